from typing import final

@final
class Words: ...

from typing import final

@final
class Footprint: ...

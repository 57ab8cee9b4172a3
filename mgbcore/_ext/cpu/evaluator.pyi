from typing import final

@final
class Evaluator: ...

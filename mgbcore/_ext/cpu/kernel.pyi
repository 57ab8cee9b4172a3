from collections.abc import Callable

from typing_extensions import disjoint_base

@disjoint_base
class PreparedKernel:
    @property
    def operand_count(self) -> int: ...
    @property
    def reports_errors(self) -> Callable[[], bool] | None: ...

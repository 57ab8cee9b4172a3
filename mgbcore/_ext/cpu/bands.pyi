from collections.abc import Sequence
from typing import Any, final

from mgbcore._ext.cpu.kernel import PreparedKernel

MAX_BAND_LEVELS: int

@final
class BandsKernel(PreparedKernel):
    def __init__(
        self,
        operand_count: int,
        counts: Sequence[int],
        members: list[Any],
        workspace_bytes: int,
        order: str,
    ) -> None: ...

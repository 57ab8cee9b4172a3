from typing import Any, final

from mgbcore._ext.cpu.kernel import PreparedKernel

MAX_BAND_OPERANDS: int

@final
class BandsKernel(PreparedKernel):
    def __init__(
        self,
        operand_count: int,
        stretches: list[tuple[int, list[Any]]],
        own_bytes: int,
        most_lanes: int,
    ) -> None: ...

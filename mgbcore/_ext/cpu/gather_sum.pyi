from collections.abc import Sequence
from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class GatherSumKernel(PreparedKernel):
    def __init__(
        self,
        row: TensorLayout,
        indices: list[TensorLayout],
        lookups: Sequence[tuple[int, int, int]],
        is_weighted: bool,
        group: int,
    ) -> None: ...

from collections.abc import Sequence
from typing import final

from mgbcore._ext.kernel import Kernel
from mgbcore._ext.layout import TensorLayout

@final
class WeightedRowsKernel(Kernel):
    def __init__(
        self,
        row: TensorLayout,
        indices: list[TensorLayout],
        lookups: Sequence[tuple[int, int, int]],
        is_weighted: bool,
        group: int,
    ) -> None: ...

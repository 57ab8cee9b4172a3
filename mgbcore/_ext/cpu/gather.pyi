from collections.abc import Sequence
from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.rows import RowMover

@final
class GatherScatterKernel(PreparedKernel):
    def __init__(
        self,
        layouts: list[TensorLayout],
        lookups: Sequence[tuple[int, int, int]],
        mover: RowMover | None,
        checks_first: bool,
    ) -> None: ...

def first_bad_index(
    indices: list[Tensor], lookups: Sequence[tuple[int, int, int]]
) -> IndexError: ...

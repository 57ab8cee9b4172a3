from collections.abc import Sequence
from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.cpu.kernel import Kernel
from mgbcore._ext.cpu.rows import RowMover

@final
class IndexedKernel(Kernel):
    def __init__(
        self,
        layouts: list[TensorLayout],
        lookups: Sequence[tuple[int, int, int]],
        mover: RowMover | None,
        is_atomic: bool,
    ) -> None: ...

def first_bad_index(
    indices: list[Tensor], lookups: Sequence[tuple[int, int, int]]
) -> IndexError: ...

from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.rows import RowMover

@final
class MaskKernel(PreparedKernel):
    def __init__(
        self,
        table: TensorLayout,
        mask: TensorLayout,
        kept: TensorLayout,
        table_rest: TensorLayout,
        dense_rest: TensorLayout,
        mover: RowMover | None,
    ) -> None: ...

from typing import Any, final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class ByteResampleKernel(PreparedKernel):
    def __init__(
        self,
        target: TensorLayout,
        image: TensorLayout,
        rows: Any,
        columns: Any,
        is_down_first: bool,
        first_row: int,
        rows_per_band: int,
    ) -> None: ...

from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class ProductKernel(PreparedKernel):
    def __init__(
        self, target: TensorLayout, left: TensorLayout, right: TensorLayout, adds: bool
    ) -> None: ...

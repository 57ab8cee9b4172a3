from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class BoxesKernel(PreparedKernel):
    def __init__(
        self, bins: TensorLayout, images: TensorLayout, bounds: list[TensorLayout], action: int
    ) -> None: ...

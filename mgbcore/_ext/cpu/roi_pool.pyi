from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import Kernel

@final
class BoxesKernel(Kernel):
    def __init__(
        self, bins: TensorLayout, images: TensorLayout, bounds: list[TensorLayout], action: int
    ) -> None: ...

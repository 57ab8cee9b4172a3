from typing import final

from mgbcore._ext.kernel import Kernel
from mgbcore._ext.layout import TensorLayout

@final
class BoxesKernel(Kernel):
    def __init__(
        self, bins: TensorLayout, images: TensorLayout, bounds: list[TensorLayout], action: int
    ) -> None: ...

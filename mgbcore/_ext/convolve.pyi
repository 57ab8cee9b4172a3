from typing import final

from mgbcore._ext.kernel import Kernel
from mgbcore._ext.layout import TensorLayout

@final
class ConvolveKernel(Kernel):
    def __init__(
        self,
        target: TensorLayout,
        image: TensorLayout,
        weight: TensorLayout,
        down: tuple[int, int, int],
        across: tuple[int, int, int],
    ) -> None: ...

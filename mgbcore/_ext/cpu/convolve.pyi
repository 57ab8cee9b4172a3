from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class ConvolveKernel(PreparedKernel):
    def __init__(
        self,
        target: TensorLayout,
        image: TensorLayout,
        weight: TensorLayout,
        down: tuple[int, int, int],
        across: tuple[int, int, int],
        adds: bool,
    ) -> None: ...

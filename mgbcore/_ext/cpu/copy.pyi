from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.tiled import TiledKernel

@final
class CopyKernel(TiledKernel):
    def __init__(self, target: TensorLayout, source: TensorLayout, nbytes: int) -> None: ...

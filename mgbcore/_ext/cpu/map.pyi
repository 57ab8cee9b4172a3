from collections.abc import Sequence
from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.loops import InnerLoop
from mgbcore._ext.cpu.tiled import TiledKernel

@final
class MapKernel(TiledKernel):
    def __init__(
        self,
        target: TensorLayout,
        sources: list[TensorLayout],
        instructions: Sequence[
            tuple[InnerLoop | tuple[type[Exception], str], tuple[int, ...], tuple[int, ...]]
        ],
        nbytes: int,
    ) -> None: ...

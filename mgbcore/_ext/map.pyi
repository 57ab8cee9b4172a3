from collections.abc import Sequence
from typing import final

from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.loops import InnerLoop
from mgbcore._ext.tiled import TiledKernel

@final
class MapKernel(TiledKernel):
    def __init__(
        self,
        target: TensorLayout,
        sources: list[TensorLayout],
        instructions: Sequence[tuple[InnerLoop | tuple[type[Exception], str], Sequence[int], int]],
        nbytes: int,
    ) -> None: ...

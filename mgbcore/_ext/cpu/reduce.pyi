from collections.abc import Sequence
from typing import Any, final

import numpy as np

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class ReduceKernel(PreparedKernel):
    def __init__(
        self,
        target: TensorLayout,
        sources: list[TensorLayout],
        instructions: Sequence[Any],
        ufunc: np.ufunc,
        dtype: np.dtype[Any],
        finds_position: bool,
    ) -> None: ...
    def prefetch_at(self, distances: dict[int, int]) -> None: ...

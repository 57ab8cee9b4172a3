from collections.abc import Sequence
from typing import final

import numpy as np
from typing_extensions import disjoint_base

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.loops import InnerLoop

@disjoint_base
class RowMover:
    def __init__(self, table: TensorLayout, dense: TensorLayout) -> None: ...

@final
class RowReader(RowMover):
    def __init__(self, table: TensorLayout, dense: TensorLayout, nbytes: int) -> None: ...

@final
class RowWriter(RowMover):
    def __init__(
        self,
        table: TensorLayout,
        dense: TensorLayout,
        casts: Sequence[InnerLoop],
        ufunc: np.ufunc | None,
        fallback: Sequence[InnerLoop],
    ) -> None: ...

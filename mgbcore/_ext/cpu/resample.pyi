from typing import Any, final

from typing_extensions import disjoint_base

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@disjoint_base
class RowKernel(PreparedKernel):
    first_row: int
    rows_per_band: int
    def __init__(self, target: TensorLayout, image: TensorLayout, nbytes: int) -> None: ...

@final
class ResampleKernel(RowKernel):
    def __init__(
        self,
        target: TensorLayout,
        image: TensorLayout,
        nbytes: int,
        rows: Any,
        columns: Any,
        takes_max: bool,
    ) -> None: ...

@final
class SampleKernel(RowKernel):
    def __init__(
        self,
        target: TensorLayout,
        image: TensorLayout,
        nbytes: int,
        placement: list[TensorLayout],
        index: TensorLayout | None,
        colour: TensorLayout | None,
        border: int,
        fill: float,
        side: int,
    ) -> None: ...

from collections.abc import Callable, Sequence
from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class PythonKernel(PreparedKernel):
    def __init__(
        self,
        calls: Sequence[tuple[Callable[..., object], list[tuple[TensorLayout, int]]]],
        work: int,
    ) -> None: ...

from collections.abc import Callable
from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class PythonKernel(PreparedKernel):
    def __init__(
        self, function: Callable[..., object], layouts: list[TensorLayout], work: int, parts: int
    ) -> None: ...

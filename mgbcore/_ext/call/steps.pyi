from collections.abc import Callable
from typing import Self, final

from mgbcore._errors import Site
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class KernelRun:
    def __new__(cls, steps: list[tuple[PreparedKernel, list[tuple[int, int]], Site]]) -> Self: ...

@final
class HostStep:
    def __new__(
        cls,
        function: Callable[..., object],
        operands: list[tuple[int, int, TensorLayout]],
        binds: int | None,
        site: Site,
    ) -> Self: ...

from typing import Self, final

from mgbcore._errors import Site
from mgbcore._ext.kernel import Kernel

@final
class KernelRun:
    def __new__(cls, steps: list[tuple[Kernel, list[tuple[int, int]], Site, bool]]) -> Self: ...

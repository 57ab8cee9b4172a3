from typing import Self, final

from mgbcore._ext.kernel import Kernel

@final
class KernelRun:
    def __new__(cls, steps: list[tuple[Kernel, list[tuple[int, int]]]]) -> Self: ...

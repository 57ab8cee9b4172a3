from typing import final

from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class RepeatedKernel(PreparedKernel):
    def __init__(self, kernel: PreparedKernel, times: int, paces: list[int]) -> None: ...

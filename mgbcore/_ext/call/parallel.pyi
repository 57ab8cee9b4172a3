from typing import final

from mgbcore._errors import Site
from mgbcore._ext.cpu.kernel import PreparedKernel

@final
class ParallelKernel(PreparedKernel):
    def __init__(self, members: list[tuple[PreparedKernel, Site]]) -> None: ...

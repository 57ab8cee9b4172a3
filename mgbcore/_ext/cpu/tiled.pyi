from typing_extensions import disjoint_base

from mgbcore._ext.cpu.kernel import Kernel

@disjoint_base
class TiledKernel(Kernel):
    def prefetch_at(self, distances: dict[int, int]) -> None: ...

from typing_extensions import disjoint_base

from mgbcore._ext.cpu.kernel import PreparedKernel

@disjoint_base
class TiledKernel(PreparedKernel):
    def prefetch_at(self, distances: dict[int, int]) -> None: ...

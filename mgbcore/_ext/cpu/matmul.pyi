from typing import final

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.kernel import PreparedKernel

PREFIXES: dict[str, str]

def suits_blas(target: TensorLayout, left: TensorLayout, right: TensorLayout) -> bool: ...

@final
class MatmulKernel(PreparedKernel):
    def __init__(self, target: TensorLayout, left: TensorLayout, right: TensorLayout) -> None: ...

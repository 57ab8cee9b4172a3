from typing import final

from mgbcore._ext.kernel import Kernel
from mgbcore._ext.layout import TensorLayout

PREFIXES: dict[str, str]

def suits_blas(target: TensorLayout, left: TensorLayout, right: TensorLayout) -> bool: ...

@final
class MatmulKernel(Kernel):
    def __init__(self, target: TensorLayout, left: TensorLayout, right: TensorLayout) -> None: ...

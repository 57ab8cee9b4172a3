"""The Array API's `linalg` extension."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.linalg.composed import cross, diagonal, matrix_power, outer, trace
from mgbcore.linalg.determinants import det, slogdet
from mgbcore.linalg.eigen import eig, eigh, eigvals, eigvalsh
from mgbcore.linalg.norms import matrix_norm, vector_norm
from mgbcore.linalg.singular import matrix_rank, svd, svdvals
from mgbcore.linalg.solving import inv, pinv, solve
from mgbcore.linalg.triangular import cholesky, qr
from mgbcore.ops.products import matmul, tensordot, vecdot
from mgbcore.ops.views.axes import matrix_transpose

_FROM_THE_TOP_LEVEL = ("matmul", "matrix_transpose", "tensordot", "vecdot")
__all__ = [
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr",
    "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip
_publish(__name__, [name for name in __all__ if name not in _FROM_THE_TOP_LEVEL])

"""Prepares matrix products: on BLAS, or on our own kernel.

BLAS has threads of its own, which spin for a tenth of a second after a product and halve the speed
of the kernels that follow. So it gets products too small to wake them, or large enough to pay.
"""

from typing import cast

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import decide, derive
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.matmul import MatmulKernel, suits_blas
from mgbcore.kernels.descriptions import MatrixProduct
from mgbcore.kernels.kernel import Kernel

_FEWEST_OWN, _MOST_OWN = 1 << 20, 1 << 31  # multiplications in a product that is not for BLAS
_THINNEST = 32


def prepare_product(kernel: MatrixProduct) -> PreparedKernel:
    target, left, right = matrices = _matrices(kernel)
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    is_own = _FEWEST_OWN <= rows * depth * columns < _MOST_OWN and min(depth, columns) >= _THINNEST
    if is_own and target.dtype.char in "fd":
        return _own_product(kernel)
    return derive(MatmulKernel, *matrices)


def prepare_product_in_band(kernel: Kernel) -> PreparedKernel | None:
    """BLAS must not start its threads beside those of the bands. None leaves it to NumPy."""
    is_float = type(kernel) is MatrixProduct and kernel.target.dtype.char in "fd"
    return _own_product(cast(MatrixProduct, kernel)) if is_float else None


def _own_product(kernel: MatrixProduct) -> PreparedKernel:
    from mgbcore._ext.cpu.product import ProductKernel  # most programs need none of its routines

    return derive(ProductKernel, *_matrices(kernel), kernel.adds)


def is_for_blas(kernel: Kernel) -> bool:
    return (
        type(kernel) is MatrixProduct
        and not kernel.is_empty
        and decide(suits_blas, *_matrices(kernel))
    )


def _matrices(kernel: MatrixProduct) -> tuple[TensorLayout, TensorLayout, TensorLayout]:
    """The three layouts with equal batch axes, or with none if the batch folds into the rows."""
    target, (left, right) = kernel.target.layout, (x.layout for x in kernel.sources)
    left, right = (x.broadcast((*target.shape[:-2], *x.shape[-2:])) for x in (left, right))
    rows = [x.try_reshape((-1, x.shape[-1])) for x in (target, left)]
    is_shared = all(
        n == 1 or not step for n, step in zip(right.shape[:-2], right.stride, strict=False)
    )
    if is_shared and rows[0] is not None and rows[1] is not None:
        return rows[0], rows[1], TensorLayout(right.shape[-2:], right.dtype, right.stride[-2:])
    return target, left, right

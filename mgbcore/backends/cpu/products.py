"""Prepares matrix products: on BLAS, or on our own kernel.

BLAS has threads of its own, which spin for a tenth of a second after a product and halve the speed
of the kernels that follow. So it gets products too small to wake them, or large enough to pay.
"""

from typing import cast

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import decide, derive
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.matmul import MatmulKernel, suits_blas
from mgbcore._ext.cpu.simd import current_level
from mgbcore._ext.shapes.derivation import smaller
from mgbcore.kernels.descriptions import MatrixProduct, Reduce
from mgbcore.kernels.kernel import Kernel

# The multiplications of a product for our own kernel. With fewer, OpenBLAS starts no threads.
FEWEST_OWN, _MOST_OWN = 1 << 19, 1 << 32
NARROW_ITEMS = 16  # a product is narrow if its right matrix has no more
_FEWEST_TO_SHARE = 1 << 13  # items of a result; our threads divide the result, never the depth
# For a matrix times a vector: the matrix's shorter side, and the length of each sum.
_SHORTEST_SIDE, _LONGEST_SUM = 32, 1 << 16


def prepare_product(kernel: MatrixProduct) -> PreparedKernel:
    return _own_product(kernel) if _is_own(kernel) else derive(MatmulKernel, *_matrices(kernel))


def _is_own(kernel: MatrixProduct) -> bool:
    target, left, _ = _matrices(kernel)
    depth, (rows, columns) = left.shape[-1], target.shape[-2:]
    # BLAS would take a stack of small products one by one, on one thread.
    is_stack = rows * depth * columns < FEWEST_OWN <= target.size * depth
    return target.dtype.char in "fd" and (is_stack or is_as_fast_as_blas(rows, depth, columns))


def is_as_fast_as_blas(rows: int, depth: int, columns: int) -> bool:
    """Whether a product of floats would wake BLAS's threads, and ours would be no slower."""
    if not FEWEST_OWN <= rows * depth * columns < _MOST_OWN:
        return False
    is_shared = rows * columns >= _FEWEST_TO_SHARE and smaller(rows, columns) > 1
    return bool(depth * columns <= NARROW_ITEMS or (is_shared and current_level() != "baseline"))


def prepare_vector_product(kernel: Reduce) -> PreparedKernel | None:
    """For a matrix with a long dense axis, times a vector. None leaves it to the reduction."""
    target = kernel.target.layout
    if not (kernel.is_product and len(kernel.operations) == 1 and len(kernel.sources) == 2):
        return None
    if not all(x.dtype == target.dtype for x in kernel.sources):
        return None
    # The loop of a product runs over the stack, the rows, the depth and the columns.
    *_, rows, depth, columns = target.shape
    left, right = (x.aligned(target).layout for x in kernel.sources)
    if target.stride[-2] or left.stride[-1] or right.stride[-3]:
        return None
    matrix, vector, outward = (left, right, -3) if columns == 1 else (right, left, -1)
    is_dot = matrix.stride[-2] == 1 == vector.stride[-2]
    if not (is_dot or matrix.stride[outward] == 1):
        return None
    if smaller(depth, rows * columns) < _SHORTEST_SIDE or depth > _LONGEST_SUM:
        return None
    from mgbcore._ext.cpu.product import ProductKernel

    target, left, right = map(_without_axis, (target, left, right), (-2, -1, -3))
    return derive(ProductKernel, target, left, right, False)


def _without_axis(layout: TensorLayout, axis: int) -> TensorLayout:
    kept = [own for own in range(layout.ndim) if own != layout.ndim + axis]
    return TensorLayout(
        [layout.shape[x] for x in kept], layout.dtype, [layout.stride[x] for x in kept]
    )


def prepare_product_in_band(kernel: Kernel) -> PreparedKernel | None:
    """BLAS must not start its threads beside those of the bands. None leaves it to NumPy."""
    is_float = type(kernel) is MatrixProduct and kernel.target.dtype.char in "fd"
    return _own_product(cast(MatrixProduct, kernel)) if is_float else None


def _own_product(kernel: MatrixProduct) -> PreparedKernel:
    from mgbcore._ext.cpu.product import ProductKernel  # most programs need none of its routines

    return derive(ProductKernel, *_matrices(kernel), kernel.adds)


def is_native_product(kernel: Kernel) -> bool:
    """Whether our kernel or BLAS runs it, and not NumPy. Asking BLAS imports SciPy."""
    if type(kernel) is not MatrixProduct or kernel.is_empty:
        return False
    return bool(_is_own(kernel) or decide(suits_blas, *_matrices(kernel)))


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

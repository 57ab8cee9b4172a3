"""Prepares matrix products: on BLAS, or as a convolution with one tap.

BLAS has threads of its own, which spin for a tenth of a second after a product and halve the speed
of the kernels that follow. So it gets products too small to wake them, or large enough to pay.
"""

from collections.abc import Sequence

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import decide, derive
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.matmul import MatmulKernel, suits_blas
from mgbcore.kernels.descriptions import MatrixProduct, Window
from mgbcore.kernels.kernel import Kernel

_FEWEST_OWN, _MOST_OWN = 1 << 20, 1 << 31  # multiplications in a product that is not for BLAS
_THINNEST = 32
_ONE_TAP = Window(stride=1, origin=0, dilation=1)


def prepare_product(kernel: MatrixProduct) -> PreparedKernel:
    target, left, right = matrices = _matrices(kernel)
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    is_own = _FEWEST_OWN <= rows * depth * columns < _MOST_OWN and min(depth, columns) >= _THINNEST
    own = _as_convolution(matrices, False) if is_own and target.dtype.char in "fd" else None
    return derive(MatmulKernel, *matrices) if own is None else own


def prepare_product_in_band(kernel: Kernel) -> PreparedKernel | None:
    """BLAS must not start its threads beside those of the bands. None leaves it to NumPy."""
    if type(kernel) is not MatrixProduct or kernel.target.dtype.char not in "fd":
        return None
    return _over_batches(_matrices(kernel), kernel.adds)


def _over_batches(matrices: Sequence[TensorLayout], adds: bool) -> PreparedKernel:
    """Loops over the outer batch axes, where strides keep them from merging into one."""
    if (prepared := _as_convolution(matrices, adds)) is not None:
        return prepared
    from mgbcore._ext.call.repeated import RepeatedKernel

    inner = _over_batches([x.subtensor((0,))[0] for x in matrices], adds)
    paces = [x.stride[0] * x.dtype.itemsize for x in matrices]
    return derive(RepeatedKernel, inner, matrices[0].shape[0], paces)


def _as_convolution(matrices: Sequence[TensorLayout], adds: bool) -> PreparedKernel | None:
    from mgbcore._ext.cpu.convolve import ConvolveKernel

    stacks = [x.try_reshape((-1, *x.shape[-2:])) for x in matrices]
    if None in stacks:
        return None
    # Each matrix is a group, and each of its rows a pixel.
    patterns = (-1, 0, 2, -1, 1), (-1, 0, 2, -1, 1), (2, 0, 1, -1, -1)
    result, image, weight = (
        x.dimshuffle(p) for x, p in zip(stacks, patterns, strict=True) if x is not None
    )
    return derive(ConvolveKernel, result, image, weight, _ONE_TAP, _ONE_TAP, adds)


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

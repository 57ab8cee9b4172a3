"""The matrix product, and the contractions that come down to it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.layout import integers, normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import check_cast
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Spec, broadcast_shapes, broadcasts_to, may_be_equal
from mgbcore.kernels.descriptions import Map, MatrixProduct, Reduce
from mgbcore.kernels.expression import Apply, Region, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.ops.copies import converted
from mgbcore.ops.dtypes import WIDE_FLOATS
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.elementwise.ufuncs import conj
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.values import without_surplus_axes
from mgbcore.ops.views.axes import moveaxis

_FEWEST_PRODUCTS_TO_REDUCE = 1 << 18


class Matmul(LibraryOperator):
    """The product of matrices of one dtype. Their batch axes broadcast."""

    inputs = ("left", "right")
    broadcasts = True

    def infer(self, *inputs: Spec) -> Spec:
        left, right = inputs
        refuse_bfloat16(self.name, left.dtype)
        is_plain = min(len(left.shape), len(right.shape)) >= 2 and left.dtype == right.dtype
        if not (is_plain and may_be_equal(left.shape[-1:], right.shape[-2:-1])):
            raise ValueError(
                f"matmul: the rows of the first must be as long as the columns of the second, "
                f"got {left} and {right}"
            )
        batch = broadcast_shapes(self.name, left.shape[:-2], right.shape[:-2])
        return Spec((*batch, left.shape[-2], right.shape[-1]), left.dtype)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        xp.matmul(*inputs, out=out)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        if not inputs[0].layout.shape[-1]:
            return [Map(result, constant(0, result.dtype))]
        left, right = inputs
        is_by_vector = 1 in result.layout.shape[-2:] and result.dtype in WIDE_FLOATS
        is_by_vector = is_by_vector and not _shares_a_matrix(result, left, right)
        if (
            is_by_vector
            and result.layout.size * left.layout.shape[-1] >= _FEWEST_PRODUCTS_TO_REDUCE
        ):
            # A product with a vector is limited by memory, so it is a reduction, into which
            # its operands' maps can be inlined.
            target, rows, columns = (
                x.viewed(x.layout.add_axis(x.layout.ndim + 1 - axis))
                for x, axis in ((result, 2), (left, 1), (right, 3))
            )
            loop = broadcast_shapes(self.name, rows.layout.shape, columns.layout.shape)
            target = target.viewed(target.layout.broadcast(loop))
            products = Apply(np.multiply, (rows, columns), result.dtype)
            return [Reduce(target, products, np.add, is_product=True)]
        return [MatrixProduct(result, inputs, self.call)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        left, right = inputs
        return [matmul(upstream, right.mT), matmul(left.mT, upstream)]


def _shares_a_matrix(result: Region, left: Region, right: Region) -> bool:
    """Whether a stack of vectors all meet one matrix, which makes them a matrix themselves."""
    *stack, rows, columns = result.layout.shape
    matrix = (right if rows == 1 else left).layout
    is_single = matrix.size == matrix.shape[-2] * matrix.shape[-1]
    return is_single and rows * columns > 1 and math.prod(stack) > 1


_MATMUL = Matmul()


def _promoted(name: str, x1: ArrayLike, x2: ArrayLike) -> list[Tensor]:
    tensors = as_tensor(x1), as_tensor(x2)
    refuse_bfloat16(name, *(x.dtype for x in tensors))
    dtype = np.result_type(*(x.dtype for x in tensors))
    return [converted(x, dtype, copy=False) for x in tensors]


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The product of the matrices in the last two axes. A vector counts as a row, or a column."""
    left, right = _promoted("matmul", x1, x2)
    if not (left.ndim and right.ndim):
        raise ValueError(f"matmul: each needs an axis, got shapes {left.shape} and {right.shape}")
    if left.ndim > 1 and right.ndim > 1:
        return apply(_MATMUL, left, right)
    matrices = left[None] if left.ndim == 1 else left, right[:, None] if right.ndim == 1 else right
    kept = tuple(0 if x.ndim == 1 else slice(None) for x in (left, right))
    product = apply(_MATMUL, *matrices)
    return product[kept if product.ndim == 2 else (..., *kept)]


def matmul_operator(x1: ArrayLike, x2: ArrayLike, /, *, out: Tensor | None = None) -> Tensor:
    product = matmul(x1, x2)
    if out is None:
        return product
    out = as_target(out, "matmul")
    _MATMUL.check_out(Spec(product.shape, product.dtype), Spec(out.shape, out.dtype))
    out[...] = _fitted(product, out, out.ndim) if None in (*product.shape, *out.shape) else product
    return out


def matmul_into(x1: ArrayLike, x2: ArrayLike, /, *, out: ArrayLike | None = None) -> Tensor:
    """As `numpy.matmul`. Unlike in `@=`, the batch axes broadcast to those of `out`."""
    left, right = as_tensor(x1), as_tensor(x2)
    product = matmul(left, right)
    if out is None:
        return product
    target = as_target(out, "matmul")
    check_cast("matmul", product.dtype, target.dtype, "same_kind")
    if product.shape != target.shape or None in product.shape:
        product = _fitted(product, target, (left.ndim > 1) + (right.ndim > 1))
    target[...] = product
    return target


def _fitted(product: Tensor, target: Tensor, own_ndim: int) -> Tensor:
    """Checks that the product fits the target. Its last `own_ndim` axes must not broadcast."""
    product = without_surplus_axes(product, max(target.ndim, own_ndim))
    message = (
        f"matmul: a result of shape {product.shape} does not fit a target of shape {target.shape}"
    )
    if not broadcasts_to(product.shape, target.shape):
        raise ValueError(message)
    # The reshape makes a graph wait for the check of open lengths.
    lengths, wanted = list(lengths_of(product)), lengths_of(target)
    for axis in range(-own_ndim, 0):
        lengths[axis] = unless(lengths[axis] != wanted[axis], lengths[axis], ValueError, message)
    return product.reshape(lengths)


def _summed_length(name: str, left: Tensor, right: Tensor, pairs: Sequence[tuple[int, int]]) -> Any:
    """The product of the lengths that are summed over, which must be the same in both."""
    total = math.prod(lengths_of(left)[one] for one, _ in pairs)
    for one, other in pairs:
        if (differ := lengths_of(left)[one] != lengths_of(right)[other]) is not False:
            axes = f"the axes {list(pairs)} of {left.shape} and {right.shape}"
            total = unless(differ, total, ValueError, f"{name}: {axes} must pair up in length")
    return total


def tensordot(
    x1: ArrayLike, x2: ArrayLike, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Tensor:
    """Sums products over pairs of axes: those listed, or the last few of `x1` and first of `x2`."""
    left, right = _promoted("tensordot", x1, x2)
    given: Any = axes if isinstance(axes, Sequence | np.ndarray) else (range(-axes, 0), range(axes))
    own, other = (
        normalize_axes(integers(listed, "axes"), x.ndim, "tensordot")
        for listed, x in zip(given, (left, right), strict=True)
    )
    if len(own) != len(other):
        raise ValueError(f"tensordot: as many axes of each are needed, got {axes}")
    return contracted("tensordot", left, right, [], list(zip(own, other, strict=True)))


def contracted(
    name: str,
    left: Tensor,
    right: Tensor,
    shared: list[tuple[int, int]],
    summed: list[tuple[int, int]],
) -> Tensor:
    """Sums products over the `summed` pairs of axes, as one batched matrix product.

    The result has the `shared` pairs of axes, which broadcast, and then the other axes of `left`
    and of `right`.
    """
    depth, matrices, free_lengths = _summed_length(name, left, right, summed), [], []
    for side, x in enumerate((left, right)):
        batch, inner = ([pair[side] for pair in pairs] for pairs in (shared, summed))
        free = [axis for axis in range(x.ndim) if axis not in batch + inner]
        lengths = lengths_of(x)
        free_lengths += [lengths[axis] for axis in free]
        shape = [*(lengths[axis] for axis in batch), math.prod(lengths[a] for a in free), depth]
        if side:
            free, inner, shape[-2:] = inner, free, shape[:-3:-1]
        matrices.append(x.transpose(batch + free + inner).reshape(shape))
    product = matmul(*matrices)
    return product.reshape([*lengths_of(product)[:-2], *free_lengths])


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The sum of `conj(x1) * x2` along `axis`. The other axes broadcast."""
    left, right = (
        moveaxis(x, normalize_axis(axis, x.ndim, "vecdot"), -1) for x in _promoted("vecdot", x1, x2)
    )
    depth = _summed_length("vecdot", left, right, [(left.ndim - 1, right.ndim - 1)])
    left = conj(left) if left.dtype.kind == "c" else left
    # The slice makes a graph wait for the check of open lengths.
    return reductions.sum(left[..., :depth] * right, axis=-1, dtype=left.dtype)

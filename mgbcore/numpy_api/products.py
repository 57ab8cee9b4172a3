"""Products of vectors and matrices under NumPy's signatures."""

import operator
import string
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import check_cast
from mgbcore.dispatch.operator import ArrayLike, Casting
from mgbcore.linalg.composed import cross
from mgbcore.numpy_api.keywords import stored_if_alike
from mgbcore.numpy_api.registry import implements
from mgbcore.ops import products
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.dtypes import result_type
from mgbcore.ops.einsum import einsum
from mgbcore.ops.elementwise.ufuncs import multiply
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.views.axes import moveaxis


@implements(np.dot)
def _dot(a: ArrayLike, b: ArrayLike) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    if not (left.ndim and right.ndim):
        return left * right
    if right.ndim <= 2:
        return products.matmul(left, right)
    return products.tensordot(left, right, axes=([-1], [-2]))


@implements(np.inner)
def _inner(a: ArrayLike, b: ArrayLike) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    if not (left.ndim and right.ndim):
        return left * right
    return products.tensordot(left, right, axes=([-1], [-1]))[()]


@implements(np.einsum)
def _einsum(
    *given: Any,
    out: ArrayLike = None,
    dtype: OptionalDType = None,
    casting: Casting = "safe",
    optimize: Any = False,
) -> Any:
    subscripts, *operands = given if isinstance(given[0], str) else _from_sublists(given)
    tensors = list(map(as_tensor, operands))
    is_lone_view = len(tensors) == 1 and out is None
    if is_lone_view and dtype is not None:
        return NotImplemented  # NumPy ignores the dtype where it can give a view
    working = result_type(*tensors, *([] if out is None else [out])) if dtype is None else dtype
    for x in tensors:
        check_cast("einsum", x.dtype, as_dtype(working), casting)
    result = einsum(subscripts, *(converted(x, working, copy=False) for x in tensors))
    return stored_if_alike(result[()], out)


def _from_sublists(given: tuple[Any, ...]) -> tuple[Any, ...]:
    """Rewrites the form in which a list of numbers follows each operand, as subscripts."""
    letters = dict(enumerate(string.ascii_uppercase + string.ascii_lowercase))

    def term(numbers: Any) -> str:
        if any(number is not ... and operator.index(number) not in letters for number in numbers):
            raise ValueError(f"einsum: a label is a number from 0 to 51, got {numbers}")
        return "".join("..." if x is ... else letters[operator.index(x)] for x in numbers)

    result = f"->{term(given[-1])}" if len(given) % 2 else ""
    return ",".join(map(term, given[1::2])) + result, *given[:-1:2]


@implements(np.cross)
def _cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Any:
    """Covers vectors of three components. NumPy has deprecated those of two."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    one, other = as_array(a), as_array(b)
    if not (one.ndim and other.ndim):
        return NotImplemented
    one, other = moveaxis(one, axisa, -1), moveaxis(other, axisb, -1)
    if not (one.shape[-1] in (3, None) and other.shape[-1] in (3, None)):
        return NotImplemented
    return moveaxis(cross(one, other), -1, axisc)


@implements(np.outer)
def _outer(a: ArrayLike, b: ArrayLike, out: ArrayLike = None) -> Tensor:
    return multiply(as_array(a).reshape(-1)[:, None], as_array(b).reshape(-1), out=out)

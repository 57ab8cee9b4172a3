"""The keywords `out=` and `where=`, which many of NumPy's functions take."""

from typing import Any

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import may_be_equal
from mgbcore.ops.copies import ascontiguous, converted
from mgbcore.ops.indexing.gather import as_array, holds_traced
from mgbcore.ops.values import from_python


def stored(result: Tensor, out: ArrayLike) -> Tensor:
    """The result, cast into `out` if there is one."""
    if out is None:
        return result
    return ascontiguous(converted(result, as_tensor(out).dtype, copy=False), out=out)


def stored_if_alike(result: Tensor, out: ArrayLike) -> Any:
    """As `stored`, but NotImplemented unless `out` has the result's shape and dtype.

    It is for the functions in which NumPy does part of the arithmetic in the dtype of `out`.
    """
    if out is None:
        return result
    target = as_tensor(out)
    if target.dtype != result.dtype or not may_be_equal(target.shape, result.shape):
        return NotImplemented
    return ascontiguous(result, out=out)


def as_mask(name: str, where: ArrayLike) -> Tensor:
    """The argument `where=`. Python's values count by their truth, and an array must hold bools."""
    if isinstance(where, int | float | list | tuple) and not holds_traced(where):
        return from_python(where, bool)
    mask = as_array(where)
    if mask.dtype.kind != "b":
        raise TypeError(f"{name}: where= must hold bools, got {mask.dtype}")
    return mask

"""NumPy's functions that reshape a tensor, or add, move, reverse or cross its axes."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.numpy_api.registry import implements
from mgbcore.ops import copies
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.movement import rearranging
from mgbcore.ops.shapes import as_lengths, lengths_of
from mgbcore.ops.views.axes import expand_dims, flip, moveaxis, permute_dims, swapaxes
from mgbcore.ops.views.base import broadcast_to, viewed


def at_least(ndim: int, array: ArrayLike) -> Tensor:
    """As `np.atleast_1d` and its kin: the first two axes are added in front, the third behind."""
    x = as_array(array)
    while x.ndim < ndim:
        x = expand_dims(x, 0 if x.ndim < 2 else -1)
    return x


def _implement_at_least(theirs: Callable[..., Any], ndim: int) -> None:
    @implements(theirs)
    def _at_least(*arys: ArrayLike) -> Tensor | tuple[Tensor, ...]:
        results = tuple(at_least(ndim, x) for x in arys)
        return results[0] if len(results) == 1 else results


_implement_at_least(np.atleast_1d, 1)
_implement_at_least(np.atleast_2d, 2)
_implement_at_least(np.atleast_3d, 3)


@implements(np.flipud)
def _flipud(m: Tensor) -> Tensor:
    return flip(m, axis=normalize_axis(0, m.ndim, "flipud"))


@implements(np.fliplr)
def _fliplr(m: Tensor) -> Tensor:
    return flip(m, axis=normalize_axis(1, m.ndim, "fliplr"))


@implements(np.rot90)
def _rot90(m: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    if len(axes) != 2:
        raise ValueError(f"rot90: a plane has two axes, got {axes}")
    first, second = normalize_axes(axes, m.ndim, "rot90")
    turns = operator.index(k) % 4
    flipped = flip(m, axis=[(), (second,), (first, second), (first,)][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.rollaxis)
def _rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    axis = normalize_axis(axis, a.ndim, "rollaxis")
    before = a.ndim if start == a.ndim else normalize_axis(start, a.ndim, "rollaxis")
    return moveaxis(a, axis, before - (axis < before))


@implements(np.diagonal)
def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    view = diagonals("diagonal", a, offset, axis1, axis2)
    return broadcast_to(view, lengths_of(view))  # read-only, as NumPy's is


@implements(np.fill_diagonal)
def _fill_diagonal(a: Tensor, val: ArrayLike, wrap: bool = False) -> Any:
    """Covers only a matrix, with one value or with one for each element of the diagonal."""
    if wrap or a.ndim != 2:
        return NotImplemented
    target = diagonals("fill_diagonal", a, 0, 0, 1)
    if as_array(val).shape not in ((), target.shape):
        return NotImplemented
    target[...] = val
    return None


def diagonals(name: str, x: Tensor, offset: int, axis1: int, axis2: int) -> Tensor:
    matrices = moveaxis(x, normalize_axes((axis1, axis2), x.ndim, name), (-2, -1))
    return viewed(matrices, rearranging.Diagonal(operator.index(offset)))


@implements(np.size)
def _size(a: Tensor, axis: Axes | None = None) -> int:
    if axis is None:
        return a.size
    size: int = math.prod(lengths_of(a)[own] for own in normalize_axes(axis, a.ndim, "size"))
    return size


@implements(np.reshape)
def reshape(a: Tensor, shape: Axes, order: str = "C", *, copy: bool | None = None) -> Tensor:
    if order not in ("C", "F", "A"):
        raise ValueError(f"reshape: order must be 'C', 'F' or 'A', got {order!r}")
    if order == "C" or (order == "A" and copies.axis_order("A", a.layout)[:1] in ((), (0,))):
        return copies.reshape(a, shape, copy=copy)
    return copies.reshape(a.T, as_lengths(shape, "shape")[::-1], copy=copy).T


@implements(np.transpose)
def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return permute_dims(a, range(a.ndim)[::-1] if axes is None else axes)

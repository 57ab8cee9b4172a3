"""NumPy's shorthands for views that add, move, reverse or cross axes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.numpy_api.functions import implements
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.movement import rearranging
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views import base as views
from mgbcore.ops.views.axes import expand_dims, flip, moveaxis, swapaxes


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
def _diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    view = diagonals("diagonal", a, offset, axis1, axis2)
    return views.broadcast_to(view, lengths_of(view))  # read-only, as NumPy's is


@implements(np.fill_diagonal)
def _fill_diagonal(a: Tensor, val: ArrayLike, wrap: bool = False) -> Any:
    """Of a matrix, with one number or one for each element."""
    if wrap or a.ndim != 2:
        return NotImplemented
    diagonal = diagonals("fill_diagonal", a, 0, 0, 1)
    if as_array(val).shape not in ((), diagonal.shape):
        return NotImplemented
    diagonal[...] = val
    return None


def diagonals(name: str, x: Tensor, offset: int, axis1: int, axis2: int) -> Tensor:
    matrices = moveaxis(x, normalize_axes((axis1, axis2), x.ndim, name), (-2, -1))
    return views.viewed(matrices, rearranging.Diagonal(operator.index(offset)))

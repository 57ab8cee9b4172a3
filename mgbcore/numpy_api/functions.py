"""Our functions under NumPy's signatures. An argument that is left out here does not trace."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.convert import as_target
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Axes, Casting
from mgbcore.dispatch.spec import Shape
from mgbcore.ops import copies, creation
from mgbcore.ops.elementwise import selection
from mgbcore.ops.indexing import counting
from mgbcore.ops.indexing.gather import as_array, holds_traced
from mgbcore.ops.shapes import as_lengths, lengths_of
from mgbcore.ops.values import from_python
from mgbcore.ops.views import base as views
from mgbcore.ops.views.axes import (
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    squeeze,
    swapaxes,
)

# A key is a function, a ufunc that has no operator, or a ufunc's method such as `np.add.reduce`.
# An implementation returns NotImplemented for a form of the call that it does not cover.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.astype: copies.astype,
    np.broadcast_arrays: views.broadcast_arrays,
    np.matrix_transpose: matrix_transpose,
    np.meshgrid: creation.meshgrid,
}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def implements(*functions: Callable[..., Any]) -> Callable[[_Function], _Function]:
    def register(implementation: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def as_mask(name: str, where: ArrayLike) -> Tensor:
    """The argument `where=`. Python's values count by their truth, and an array must hold bools."""
    if isinstance(where, int | float | list | tuple) and not holds_traced(where):
        return from_python(where, bool)
    mask = as_array(where)
    if mask.dtype.kind != "b":
        raise TypeError(f"{name}: where= must hold bools, got {mask.dtype}")
    return mask


@implements(np.shape)
def _shape(a: Tensor) -> Shape:
    return a.shape


@implements(np.ndim)
def _ndim(a: Tensor) -> int:
    return a.ndim


@implements(np.size)
def _size(a: Tensor, axis: Axes | None = None) -> int:
    if axis is None:
        return a.size
    size: int = math.prod(lengths_of(a)[own] for own in normalize_axes(axis, a.ndim, "size"))
    return size


@implements(np.iscomplexobj)
def _iscomplexobj(x: Tensor) -> bool:
    return x.dtype.kind == "c"


@implements(np.isrealobj)
def _isrealobj(x: Tensor) -> bool:
    return x.dtype.kind != "c"


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in arrays_and_dtypes))


@implements(np.reshape)
def reshape(a: Tensor, shape: Axes, order: str = "C", *, copy: bool | None = None) -> Tensor:
    if order not in ("C", "F", "A"):
        raise ValueError(f"reshape: order must be 'C', 'F' or 'A', got {order!r}")
    if order == "C" or (order == "A" and copies.axis_order("A", a.layout)[:1] in ((), (0,))):
        return copies.reshape(a, shape, copy=copy)
    return copies.reshape(a.T, as_lengths(shape, "shape")[::-1], copy=copy).T


@implements(np.ravel)
def _ravel(a: Tensor, order: str = "C") -> Tensor:
    return copies.ravel(a, order)


@implements(np.transpose)
def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return permute_dims(a, range(a.ndim)[::-1] if axes is None else axes)


@implements(np.swapaxes)
def _swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    return swapaxes(a, axis1, axis2)


@implements(np.moveaxis)
def _moveaxis(a: Tensor, source: Axes, destination: Axes) -> Tensor:
    return moveaxis(a, source, destination)


@implements(np.expand_dims)
def _expand_dims(a: Tensor, axis: Axes) -> Tensor:
    return expand_dims(a, axis)


@implements(np.squeeze)
def _squeeze(a: Tensor, axis: Axes | None = None) -> Tensor:
    return squeeze(a, axis)


@implements(np.flip)
def _flip(m: Tensor, axis: Axes | None = None) -> Tensor:
    return flip(m, axis=axis)


@implements(np.broadcast_to)
def _broadcast_to(array: Tensor, shape: Axes) -> Tensor:
    return views.broadcast_to(array, shape)


@implements(np.copy)
def _copy(a: Tensor, order: str = "K") -> Tensor:
    return copies.copy(a, order)


@implements(np.copyto)
def _copyto(
    dst: ArrayLike, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True
) -> None:
    if where is True:
        return copies.copy_with_casting(dst, src, casting)
    target = as_target(dst, "copyto")
    mask = views.broadcast_to(as_mask("copyto", where), lengths_of(target))
    values = creation.empty_like(target)
    copies.copy_with_casting(values, src, casting)
    selection.where(mask, values, target, out=target)
    return None


@implements(np.where)
def _where(condition: ArrayLike, *choices: ArrayLike) -> Any:
    if not choices:
        return counting.nonzero(condition)
    return selection.where(condition, *choices) if len(choices) == 2 else NotImplemented


@implements(np.clip)
def _clip(
    a: ArrayLike,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
    out: ArrayLike = None,
    *,
    min: ArrayLike = None,
    max: ArrayLike = None,
) -> Tensor:
    return selection.clip(
        a, min if a_min is None else a_min, max if a_max is None else a_max, out=out
    )


@implements(np.tril)
def _tril(m: Tensor, k: int = 0) -> Any:
    return creation.tril(m, k=k) if m.ndim > 1 else NotImplemented


@implements(np.triu)
def _triu(m: Tensor, k: int = 0) -> Any:
    return creation.triu(m, k=k) if m.ndim > 1 else NotImplemented

"""Joining, splitting and padding under NumPy's signatures."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import current_trace
from mgbcore.dispatch.builtin import check_cast
from mgbcore.dispatch.operator import ArrayLike, Casting
from mgbcore.numpy_api.registry import implements
from mgbcore.numpy_api.views import at_least, diagonal
from mgbcore.ops import copies
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.elementwise.base import WEAK_TYPES
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.indexing.gather import as_array, holds_traced, take
from mgbcore.ops.movement import joining, padding, rearranging
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.values import as_values
from mgbcore.ops.views.axes import moveaxis
from mgbcore.ops.views.base import broadcast_to


@implements(np.concatenate)
def _concatenate(
    arrays: Sequence[ArrayLike],
    /,
    axis: int | None = 0,
    out: ArrayLike = None,
    *,
    dtype: OptionalDType = None,
    casting: Casting = "same_kind",
) -> Tensor:
    return joining.concat(_pieces("concatenate", arrays, out, dtype, casting), axis=axis, out=out)


@implements(np.unstack)
def _unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """NumPy gives a vector's elements as scalars, which are copies."""
    return tuple(piece if piece.ndim else piece[()] for piece in joining.unstack(x, axis=axis))


@implements(np.stack)
def _stack(
    arrays: Sequence[ArrayLike],
    axis: int = 0,
    out: ArrayLike = None,
    *,
    dtype: OptionalDType = None,
    casting: Casting = "same_kind",
) -> Tensor:
    return joining.stack(_pieces("stack", arrays, out, dtype, casting), axis=axis, out=out)


def _pieces(
    name: str, arrays: Sequence[ArrayLike], out: ArrayLike, dtype: OptionalDType, casting: Casting
) -> Sequence[ArrayLike]:
    """The arrays to join. If the call gives `dtype=` or `casting=`, they are checked and cast."""
    if current_trace() is not None:
        arrays = [x if type(x) in WEAK_TYPES else as_array(x) for x in arrays]
    if dtype is None and casting == "same_kind":
        return arrays
    if dtype is not None and out is not None:
        raise TypeError(f"{name}: give out or dtype, not both; got dtype {np.dtype(dtype)}")
    tensors = list(map(as_tensor, arrays))
    if dtype is None:
        dtype = np.result_type(*(x.dtype for x in (tensors if out is None else [as_tensor(out)])))
    for x in tensors:
        check_cast(name, x.dtype, np.dtype(dtype), casting)
    return [copies.converted(x, dtype, copy=False) for x in tensors]


@implements(np.hstack)
def _hstack(
    tup: Sequence[ArrayLike], *, dtype: OptionalDType = None, casting: Casting = "same_kind"
) -> Tensor:
    pieces = [at_least(1, x) for x in tup]
    return _concatenate(pieces, min(pieces[0].ndim - 1, 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def _vstack(
    tup: Sequence[ArrayLike], *, dtype: OptionalDType = None, casting: Casting = "same_kind"
) -> Tensor:
    return _concatenate([at_least(2, x) for x in tup], 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def _dstack(tup: Sequence[ArrayLike]) -> Tensor:
    return joining.concat([at_least(3, x) for x in tup], axis=2)


@implements(np.column_stack)
def _column_stack(tup: Sequence[ArrayLike]) -> Tensor:
    columns = [x if x.ndim > 1 else at_least(2, x).T for x in map(as_array, tup)]
    return joining.concat(columns, axis=1)


@implements(np.append)
def _append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    return joining.concat([as_array(arr), as_array(values)], axis=axis)


@implements(np.insert)
def _insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Any:
    """Covers only one position, given as a Python int."""
    if type(obj) is not int:
        return NotImplemented
    x, axis = _along("insert", arr, axis)
    length = x.shape[axis]
    if length is not None and not -length <= obj <= length:
        raise IndexError(f"insert: position {obj} is outside axis {axis} of shape {x.shape}")
    if length is None and obj:
        return NotImplemented
    new = as_array(values) if holds_traced(values) else as_values(values, x.dtype)
    new = copies.converted(new[(*[None] * (x.ndim - new.ndim), ...)], x.dtype, copy=False)
    new = moveaxis(new, 0, axis)
    shape = list(lengths_of(x))
    shape[axis] = lengths_of(new)[axis]
    before, after = joining.split(x, [obj], axis)
    return joining.concat([before, broadcast_to(new, shape), after], axis=axis)


@implements(np.delete)
def _delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Any:
    """Covers only positions that are not traced, along an axis of known length."""
    x, axis = _along("delete", arr, axis)
    if x.shape[axis] is None or holds_traced(obj):
        return NotImplemented
    positions = obj.numpy() if isinstance(obj, Tensor) else obj
    return take(x, np.delete(np.arange(x.shape[axis]), positions), axis=axis)


def _along(name: str, array: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    x = as_array(array)
    return (x.reshape(-1), 0) if axis is None else (x, normalize_axis(axis, x.ndim, name))


@implements(np.split)
def _split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, list | tuple) or np.ndim(indices_or_sections):
        return joining.split(ary, indices_or_sections, axis)
    x, count = as_tensor(ary), operator.index(indices_or_sections)
    axis = normalize_axis(axis, x.ndim, "split")
    length = lengths_of(x)[axis]
    is_open = isinstance(length, Tensor)
    message = (
        f"split: {'the axis' if is_open else f'length {length}'} makes no {count} equal pieces"
    )
    checked = unless(count > 0 and length % count != 0, length, ValueError, message)
    # The slice makes a graph wait for the check of an open length.
    return joining.split(x[*[slice(None)] * axis, :checked] if is_open else x, count, axis)


def _implement_split(theirs: Callable[..., Any], axis: int, fewest_axes: int) -> None:
    @implements(theirs)
    def _split_along(ary: ArrayLike, indices_or_sections: Any) -> list[Tensor]:
        x = as_tensor(ary)
        if x.ndim < fewest_axes:
            raise ValueError(
                f"{theirs.__name__}: needs {fewest_axes} or more axes, got shape {x.shape}"
            )
        return _split(x, indices_or_sections, min(axis, x.ndim - 1))


_implement_split(np.hsplit, axis=1, fewest_axes=1)
_implement_split(np.vsplit, axis=0, fewest_axes=2)
_implement_split(np.dsplit, axis=2, fewest_axes=3)


@implements(np.pad)
def _pad(array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in padding.MODES or isinstance(pad_width, dict):
        return NotImplemented
    values = as_array(constant_values)
    is_fixed = not (values._is_traced or holds_traced(pad_width))
    if mode != "constant":
        is_plain = is_fixed and not values.numpy().any()
        return padding.pad(array, pad_width, mode) if is_plain else NotImplemented
    if is_fixed and not values.ndim:
        return padding.pad(array, pad_width, mode, constant_values)
    return padding.pad_with_constants(array, pad_width, values)


@implements(np.diag)
def _diag(v: Tensor, k: int = 0) -> Tensor:
    return diagonal(v, k) if v.ndim == 2 else rearranging.diag(v, k)

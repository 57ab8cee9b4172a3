"""NumPy's functions that find positions, convert them, and read or write at them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.dispatch.spec import Lengths
from mgbcore.numpy_api.registry import implements
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise.selection import clip, unless, where
from mgbcore.ops.indexing import counting
from mgbcore.ops.indexing.gather import (
    ScatterSet,
    along_axis,
    as_array,
    as_index,
    take,
    take_along_axis,
)
from mgbcore.ops.movement import joining
from mgbcore.ops.shapes import as_lengths, lengths_of
from mgbcore.ops.values import as_values, without_surplus_axes
from mgbcore.ops.views.axes import expand_dims

_LARGEST_SIZE = 2**63 - 1


@implements(np.flatnonzero)
def _flatnonzero(a: Tensor) -> Tensor:
    return counting.nonzero(a.reshape(-1))[0]


@implements(np.argwhere)
def _argwhere(a: Tensor) -> Tensor:
    if a.ndim == 0:
        return _argwhere(a[None])[:, :0]
    return joining.stack(counting.nonzero(a), axis=1)


@implements(np.compress)
def _compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: ArrayLike = None
) -> Tensor:
    mask, x = converted(as_array(condition), bool, copy=False), as_array(a)
    if mask.ndim != 1:
        raise ValueError(f"compress: the condition must have 1 axis, got shape {mask.shape}")
    if axis is None or x.ndim == 0:
        x = x.reshape(-1)
    axis = normalize_axis(axis or 0, x.ndim, "compress")
    if out is None and None not in mask.shape and mask.shape[0] == x.shape[axis]:
        return x[*[slice(None)] * axis, mask]
    # Unlike a mask in a key, the condition may be shorter than the axis, or longer.
    return take(x, counting.nonzero(mask)[0], axis=axis, out=out)


@implements(np.extract)
def _extract(condition: ArrayLike, arr: ArrayLike) -> Tensor:
    return _compress(as_array(condition).reshape(-1), arr)


@implements(np.ix_)
def _open_mesh(*args: ArrayLike) -> tuple[Tensor, ...]:
    mesh = []
    for axis, line in enumerate(map(as_index, args)):
        if line.ndim != 1:
            raise ValueError(f"ix_: each index must have 1 axis, got shape {line.shape}")
        positions = counting.nonzero(line)[0] if line.dtype.kind == "b" else line
        mesh.append(expand_dims(positions, [i for i in range(len(args)) if i != axis]))
    return tuple(mesh)


@implements(np.unravel_index)
def _unravel_index(indices: ArrayLike, shape: Axes, order: str = "C") -> Any:
    lengths = _lengths("unravel_index", shape)
    if not lengths:
        return NotImplemented
    rest = _checked_in_range(
        "unravel_index", _positions("unravel_index", indices), math.prod(lengths)
    )
    coordinates = {}
    for axis in _fastest_first("unravel_index", len(lengths), order):
        coordinates[axis], rest = rest % lengths[axis], rest // lengths[axis]
    return tuple(coordinates[axis] for axis in range(len(lengths)))


@implements(np.ravel_multi_index)
def _ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Axes,
    mode: str | Sequence[str] = "raise",
    order: str = "C",
) -> Any:
    name = "ravel_multi_index"
    lengths = _lengths(name, dims)
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(lengths):
        raise ValueError(
            f"{name}: {len(lengths)} axes each need an index and a mode, "
            f"got {len(multi_index)} and {len(modes)}"
        )
    flat: Any = 0
    for axis in _fastest_first(name, len(lengths), order)[::-1]:
        positions = _positions(name, multi_index[axis])
        flat = flat * lengths[axis] + _in_mode(name, positions, lengths[axis], modes[axis])
    return flat


def _in_mode(name: str, positions: Tensor, length: Any, mode: str) -> Tensor:
    """Brings int64 positions into an axis of this length, by one of NumPy's three modes."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{name}: the mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    if mode != "raise":
        positions = positions % length if mode == "wrap" else clip(positions, 0, length - 1)
        if isinstance(length, int) and length:
            return positions
    return _checked_in_range(name, positions, length)


def _checked_in_range(name: str, positions: Tensor, length: Any) -> Tensor:
    is_outside = (positions < 0) | (positions >= length)
    limit = "the length" if isinstance(length, Tensor) else length
    message = f"{name}: an index must be at least 0 and less than {limit}"
    # A traced check stays elementwise, so that it fuses with the operators around it.
    is_broken = is_outside if is_outside._is_traced else is_outside.any()
    checked: Tensor = unless(is_broken, positions, ValueError, message)
    return checked


def _positions(name: str, given: ArrayLike) -> Tensor:
    positions = as_index(given)
    if positions.dtype.kind not in "iub":
        raise TypeError(f"{name}: indices must be integers, got {positions.dtype}")
    return converted(positions, np.int64, copy=False)


def _lengths(name: str, shape: Axes) -> Lengths:
    lengths = as_lengths(shape, f"{name}'s shape")
    known = [length for length in lengths if not isinstance(length, Tensor)]
    if min(known, default=0) < 0 or math.prod(known) > _LARGEST_SIZE:
        raise ValueError(f"{name}: a shape has no negative length and fits int64, got {shape}")
    return tuple(converted(n, np.int64) if isinstance(n, Tensor) else n for n in lengths)


def _fastest_first(name: str, ndim: int, order: str) -> range:
    if order not in ("C", "F"):
        raise ValueError(f"{name}: order must be 'C' or 'F', got {order!r}")
    return range(ndim)[:: -1 if order == "C" else 1]


@implements(np.take)
def _take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: ArrayLike = None,
    mode: str = "raise",
) -> Any:
    if mode == "raise":
        return take(a, indices, axis=axis, out=out)
    x, positions = as_tensor(a), as_index(indices)
    if mode not in ("wrap", "clip") or positions.dtype.kind not in "iub":
        return NotImplemented
    is_flat = axis is None or x.ndim == 0
    length = x.size if is_flat else lengths_of(x)[normalize_axis(axis or 0, x.ndim, "take")]
    positions = converted(positions, np.int64, copy=False)
    positions = positions % length if mode == "wrap" else clip(positions, 0, length - 1)
    return take(x, positions, axis=axis, out=out)


@implements(np.take_along_axis)
def _take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    table = as_tensor(arr).reshape(-1) if axis is None else arr
    return take_along_axis(table, indices, axis=axis or 0)


@implements(np.put_along_axis)
def _put_along_axis(arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None) -> Any:
    if axis is None:
        return NotImplemented
    table, indices = as_target(arr, "put_along_axis"), as_tensor(indices)
    operator = ScatterSet(along_axis("put_along_axis", table, indices, axis))
    written = without_surplus_axes(as_values(values, table.dtype), table.ndim)
    apply(operator, table, written, indices, out=table)
    return None


def _write_where(
    name: str, array: Any, mask: ArrayLike, values: ArrayLike, *, by_position: bool
) -> Any:
    """Covers a mask of the array's shape with one value, or `by_position` with one for each."""
    target, chosen = as_target(array, name), as_array(mask)
    new = as_values(values, target.dtype)
    shapes = [(), (1,), *[target.shape] * by_position]
    if chosen.shape != target.shape or None in target.shape or new.shape not in shapes:
        return NotImplemented
    if not (target.ndim and np.can_cast(new.dtype, target.dtype)):
        return NotImplemented
    where(chosen, converted(new, target.dtype, copy=False), target, out=target)
    return None


@implements(np.place)
def _place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike) -> Any:
    return _write_where("place", arr, mask, vals, by_position=False)


@implements(np.putmask)
def _putmask(a: ArrayLike, /, mask: ArrayLike, values: ArrayLike) -> Any:
    return _write_where("putmask", a, mask, values, by_position=True)

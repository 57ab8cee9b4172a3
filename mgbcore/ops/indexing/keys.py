"""Reads a key by NumPy's rules: its basic part is a view, and its arrays select from that view."""

import operator
from typing import Any, NamedTuple

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.indexing.counting import coordinates
from mgbcore.ops.indexing.gather import as_index, count_true
from mgbcore.ops.indexing.selectors import ByIndices, ByMask, Selector, check_mask
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import moveaxis
from mgbcore.ops.views.subtensor import Key, subtensor

_WHOLE = slice(None)
# A mask's kernel scans it again for each position of the axes before it. For a mask up to this size
# it is faster to find its true entries once, and index by those.
_LONGEST_LISTED_MASK = 4096


class Selection(NamedTuple):
    view: Tensor
    selector: Selector | None = None  # None for a basic key
    keys: tuple[Tensor, ...] = ()


class _Array(NamedTuple):
    key: Tensor
    axis: int  # the first axis of the view that it covers
    label: int  # that axis as the user counts it, in the indexed tensor


def entries_of(key: Any) -> Key:
    return tuple(map(_entry, key)) if isinstance(key, tuple) else (_entry(key),)


def select(x: Tensor, entries: Key) -> Selection:
    if not any(map(is_array, entries)):
        return Selection(subtensor(x, entries))
    basic, arrays, position = _split_arrays_off(x, entries)
    view = x if all(entry is _WHOLE for entry in basic) else subtensor(x, basic)
    match arrays:
        case [(mask, axis, label)] if mask.dtype.kind == "b" and _is_worth_scanning(mask, axis):
            if position != axis:
                view = moveaxis(view, range(axis, axis + mask.ndim), range(mask.ndim))
            return Selection(view, ByMask(position, label), (mask,))
    keys, axes, labels = zip(*(i for array in arrays for i in _indices(view, array)), strict=True)
    rank = max(key.ndim for key in keys)
    return Selection(view, ByIndices.inserted(view.ndim, axes, position, rank, labels), keys)


def is_array(entry: Any) -> bool:
    return isinstance(entry, Tensor) and (entry.ndim > 0 or entry.dtype.kind == "b")


def _entry(entry: Any) -> Any:
    """One entry of a key, as a slice, None, Ellipsis, an int, or a tensor of integers or bools."""
    if entry is None or entry is Ellipsis or type(entry) in (int, slice):
        return entry
    try:
        if not hasattr(entry, "__len__") and not isinstance(entry, bool | np.bool_):
            return operator.index(entry)
        index = as_index(entry)
    except TypeError as error:
        if type(error) is not TypeError:
            raise
    else:
        if index.dtype.kind in "iub":
            return index
    got = f"an array of {entry.dtype}" if hasattr(entry, "dtype") else f"a {type(entry).__name__}"
    raise IndexError(
        f"an index is an integer, a slice, None, Ellipsis or an integer or bool array; got {got}"
    )


def _split_arrays_off(x: Tensor, entries: Key) -> tuple[Key, list[_Array], int]:
    """Splits a key into a basic key, its arrays, and the position of their axes in the result."""
    named = sum(map(_axes_named, entries))
    if named > x.ndim:
        raise IndexError(f"too many indices: got {named} for shape {x.shape}")
    basic: list[Any] = []
    arrays: list[_Array] = []
    advanced: dict[int, int] = {}  # an entry's position in the key -> its axis in the view
    axis = label = 0
    for number, entry in enumerate(entries):
        width = x.ndim - named if entry is Ellipsis else _axes_named(entry)
        if is_array(entry):
            advanced[number] = axis
            # A 0-d mask acts as a mask of length 1 over a new axis.
            arrays.append(_Array(entry if width else entry[None], axis, label))
            basic += [_WHOLE] * width or [None]
            axis += width or 1
        elif entry is None or entry is Ellipsis or isinstance(entry, slice):
            basic.append(entry)
            axis += 1 if entry is None else width
        else:
            # NumPy counts an integer among the arrays when it decides where their axes go.
            advanced[number] = axis
            basic.append(entry)
        label += width
    first = min(advanced)
    is_adjacent = max(advanced) - first + 1 == len(advanced)
    return tuple(basic), arrays, advanced[first] if is_adjacent else 0


def _axes_named(entry: Any) -> int:
    if isinstance(entry, Tensor) and entry.dtype.kind == "b":
        return entry.ndim
    return entry is not None and entry is not Ellipsis


def _is_worth_scanning(mask: Tensor, axis: int) -> bool:
    return mask._is_traced or mask.size > (_LONGEST_LISTED_MASK if axis else 0)


def _indices(view: Tensor, array: _Array) -> list[_Array]:
    """The array itself, or the coordinates of a mask's true entries."""
    mask, axis, label = array
    if mask.dtype.kind != "b":
        return [array]
    covered = view.shape[axis : axis + mask.ndim]
    # NumPy lets an empty axis of a mask cover any length.
    stretched = tuple(own or length for own, length in zip(mask.shape, covered, strict=True))
    check_mask("indexing", stretched, covered, label)
    count = count_true(mask)
    for own, length in zip(lengths_of(mask), lengths_of(view)[axis:], strict=False):
        is_wrong = (own != length) & (own != 0)
        count = unless(
            is_wrong, count, IndexError, "indexing: a mask must match the axes it covers"
        )
    return [_Array(key, axis + i, label + i) for i, key in enumerate(coordinates(mask, count))]

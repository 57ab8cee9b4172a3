"""Rules for subscripts, assignments and `ufunc.at`.

A key's integers and slices make a view first. They then decide only where an operand lies, and are
no part of any signature.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mgbcore._ext.capture.deferring import Deferring, is_same_view
from mgbcore._ext.capture.signatures import Rule
from mgbcore._ext.capture.stand_ins import is_pending
from mgbcore._ext.capture.survey import is_basic, layout_of
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.twins.watcher import call_unwatched, method_named
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise import selection
from mgbcore.ops.indexing import subscripts as indexing
from mgbcore.ops.indexing.gather import count_true

_WHOLE, _FIRST = slice(None), slice(1)
_ARRAYS = np.ndarray | Tensor


def _assign(target: Any, value: Any) -> None:
    target[...] = value


def _assign_at(target: Any, key: Any, value: Any) -> None:
    target[key] = value


def _assign_where_in_trace(target: Tensor, key: tuple[Tensor], value: Tensor) -> None:
    """Assigns through a mask as one map, which fuses with the mask and the target's old values."""
    mask = key[0][(..., *[None] * (target.ndim - key[0].ndim))]
    selection.where(mask, converted(value, target.dtype, copy=False), target, out=target)


def _dtype_of_target(target: Any, *others: Any) -> list[Any]:
    return [target] * (1 + len(others))


def _dtype_for_copy(
    target: Any, source: Any, casting: Any = "same_kind", **others: Any
) -> list[Any]:
    np.copyto(np.empty((), target), source, casting)  # raises unless `casting` allows it
    return [target] * 2


_ITEM = Rule("indexing", operator.itemgetter(()))
_GATHER = Rule("indexing", operator.getitem, follows_first=True)
_ASSIGN = Rule("an assignment", _assign, number_dtypes=_dtype_of_target, is_elementwise=True)
_SCATTER = Rule("an assignment", _assign_at, number_dtypes=_dtype_of_target)
_ASSIGN_WHERE = Rule(
    "an assignment", _assign_at, _assign_where_in_trace, number_dtypes=_dtype_of_target
)


def _entries(deferrer: Deferring, key: Any) -> list[Any]:
    """The key as integers, slices, None, Ellipsis and arrays with axes. Anything else raises."""
    return [_entry(deferrer, entry) for entry in (key if isinstance(key, tuple) else (key,))]


def _entry(deferrer: Deferring, entry: Any) -> Any:
    if isinstance(entry, slice):
        bounds = entry.start, entry.stop, entry.step
        return slice(*(x if x is None else operator.index(x) for x in bounds))
    if isinstance(entry, list | tuple | range):
        entry = deferrer.apply(np.asarray, entry) if len(entry) else np.zeros(0, np.intp)
    if entry is None or entry is ... or (isinstance(entry, _ARRAYS) and entry.ndim):
        return entry
    if isinstance(entry, bool | np.bool_ | np.ndarray) or getattr(entry, "dtype", None) == np.bool_:
        raise TypeError("a truth value, or an array without axes, is among the indices")
    return operator.index(entry)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, _ARRAYS) and entry.dtype.kind == "b"


def _split(deferrer: Deferring, x: Any, entries: list[Any]) -> tuple[Any, tuple[Any, ...]]:
    """Splits an advanced key into a view of `x`, and a key for that view whose only number is 0."""
    if sum(isinstance(entry, _ARRAYS) for entry in entries) > 1 and any(map(_is_mask, entries)):
        entries = [
            index
            for entry in entries
            for index in (_coordinates(deferrer, x, entries, entry) if _is_mask(entry) else [entry])
        ]
    basic: list[Any] = []
    rest: list[Any] = []
    for entry in entries:
        if isinstance(entry, _ARRAYS):
            basic += [_WHOLE] * (entry.ndim if _is_mask(entry) else 1)
            rest.append(entry)
        elif isinstance(entry, int):
            # Beside arrays, an integer counts as an array in deciding where the result's axes go.
            basic.append(slice(entry, entry + 1 or None))
            rest.append(0)
        else:
            basic += [] if entry is None else [entry]
            rest.append(_WHOLE if isinstance(entry, slice) else entry)
    return deferrer.index(x, tuple(basic)), tuple(rest)


def _coordinates(deferrer: Deferring, x: Any, entries: list[Any], mask: Any) -> tuple[Any, ...]:
    widths = [e.ndim if _is_mask(e) else e is not None and e is not ... for e in entries]
    position = next(i for i, entry in enumerate(entries) if entry is mask)
    is_from_end = any(entry is ... for entry in entries[:position])
    axis = x.ndim - sum(widths[position:]) if is_from_end else sum(widths[:position])
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not match an array of shape {x.shape}")
    return np.nonzero(np.asarray(deferrer.peek(mask, "a mask's positions")))


def _is_small(deferrer: Deferring, x: Any, key: tuple[Any, ...]) -> bool:
    """Whether the key selects so few elements of a real array that NumPy is faster."""
    indices = [entry for entry in key if isinstance(entry, _ARRAYS)]
    if deferrer.records_all or deferrer.tapes or any(map(is_pending, (x, *indices))):
        return False
    if any(map(_is_mask, indices)) or isinstance(x, Tensor):
        return False
    others = x.shape[len(key) :] if len(indices) == len(key) else sorted(x.shape)[len(indices) :]
    points: int = np.broadcast(*indices).size
    return points * math.prod(others) < deferrer.smallest


def _is_all_indices(key: Any) -> bool:
    """Whether the key holds only real integer arrays: a common case that needs no `_split`."""
    return type(key) is tuple and all(
        type(entry) is np.ndarray and entry.ndim and entry.dtype.kind == "i" for entry in key
    )


def _get(deferrer: Deferring, x: Any, key: Any) -> Any:
    if type(x) is np.ndarray and _is_all_indices(key):
        return NotImplemented if _is_small(deferrer, x, key) else deferrer.defer(_GATHER, x, key)
    entries = _entries(deferrer, key)
    if isinstance(x, np.generic):
        return deferrer.defer(_GATHER, x, tuple(entries))
    if is_basic(tuple(entries)):
        return deferrer.index(x, tuple(entries))
    view, key = _split(deferrer, x, entries)
    if _is_small(deferrer, view, key):
        return NotImplemented
    masks = list(filter(_is_mask, key))
    if not masks:
        return deferrer.defer(_GATHER, view, key)
    elements = deferrer.peek(masks[0], "the number of a mask's true entries")
    return deferrer.defer_with_lengths(
        _GATHER, call_unwatched(count_true, as_tensor(elements)), (view, key), {}
    )


def _as_value(x: Any, value: Any) -> Any:
    """Converts a list of numbers to the target's dtype, as NumPy's assignment does."""
    is_list = isinstance(value, list | tuple)
    if is_list and not any(isinstance(item, _ARRAYS | np.generic) for item in value):
        return np.array(value, x.dtype)
    # NumPy checks that a scalar fits an integer target, but we would cast it unchecked.
    is_checked = isinstance(value, np.generic) and x.dtype.kind in "iu"
    if is_checked and not np.can_cast(value.dtype, x.dtype):
        raise TypeError("a scalar may not fit the target")
    return value


def assign_to_view(deferrer: Deferring, view: Any, value: Any) -> Any:
    if is_same_view(view, value):
        return None  # the end of `x[key] += y`
    value = _as_value(view, value)
    if isinstance(value, list | tuple):
        value = deferrer.apply(np.array, value, view.dtype)
    return deferrer.assign(_ASSIGN, view, value)


def _set(deferrer: Deferring, x: Any, key: Any, value: Any) -> Any:
    entries = _entries(deferrer, key)
    if isinstance(x, np.generic):
        return NotImplemented
    if is_basic(tuple(entries)):
        has_ellipsis = any(entry is ... for entry in entries)
        view = deferrer.index(x, (*entries, *[...] * (not has_ellipsis)))
        if not (view.ndim or has_ellipsis) and np.ndim(value):  # an array for one element
            return NotImplemented
        return assign_to_view(deferrer, view, value)
    view, key = _split(deferrer, x, entries)
    value = _as_value(x, value)
    has_axes = getattr(value, "ndim", 0)
    if _is_mask(key[0]) and key[0].ndim == x.ndim and has_axes > 1:
        return NotImplemented
    if not has_axes and _is_one_leading_mask(view, key) and any(map(is_pending, (view, key[0]))):
        return deferrer.assign(_ASSIGN_WHERE, view, key[:1], value)
    return _update(_SCATTER, deferrer, view, key, value)


def _is_one_leading_mask(view: Any, key: tuple[Any, ...]) -> bool:
    """Whether a leading mask alone selects. An empty view may hide an integer out of range."""
    mask, *others = key
    is_leading = _is_mask(mask) and mask.shape == view.shape[: mask.ndim] and view.size > 0
    return is_leading and all(x is _WHOLE or x is ... or type(x) is int for x in others)


def _update(rule: Rule, deferrer: Deferring, view: Any, key: tuple[Any, ...], value: Any) -> Any:
    if is_pending(view):
        result = deferrer.assign(rule, view, key, value)
        if is_pending(view) or result is not NotImplemented:
            return result
    if _is_small(deferrer, view, key) or isinstance(value, list | tuple) or layout_of(view) is None:
        return NotImplemented
    if getattr(value, "dtype", view.dtype).kind == "c" != view.dtype.kind:
        return NotImplemented
    # A pure operator would copy the whole array, so our eager kernel updates it in place.
    deferrer.at_once(InPlace(rule), (view, key, value), {}, (view,))
    return None


class InPlace:
    """Our eager kernel for an update. If it raises, the target is as it was."""

    def __init__(self, rule: Rule) -> None:
        self._function, self.__name__ = rule.plain, rule.name

    def __call__(self, view: Any, key: tuple[Any, ...], value: Any) -> None:
        self._function(as_tensor(view), key, value)


def _combine(rule: Rule, deferrer: Deferring, x: Any, key: Any, value: Any, /) -> Any:
    entries = _entries(deferrer, key)
    if is_basic(tuple(entries)):
        return deferrer.defer(rule, x, tuple(entries), value)
    value = indexing.as_combined(value, x.dtype)
    value = value if isinstance(value, _ARRAYS) else deferrer.apply(np.asarray, value)
    return _update(rule, deferrer, *_split(deferrer, x, entries), value)


def _fill(deferrer: Deferring, x: Any, value: Any, /) -> Any:
    return NotImplemented if np.ndim(value) else assign_to_view(deferrer, x, value)


def _combining(function: Callable[..., Any], name: str, *, is_ours: bool = False) -> Rule:
    handler = partial(_combine, Rule(name, function, is_ours=is_ours))
    return Rule(name, handler=handler, written=_FIRST, is_ours=is_ours)


RULES: dict[Any, Rule] = {
    "one element": _ITEM,
    "assignment": _ASSIGN,
    operator.getitem: Rule("indexing", handler=_get, written=slice(0)),
    operator.setitem: Rule("an assignment", handler=_set, written=_FIRST),
    method_named("fill"): Rule("x.fill", handler=_fill, written=_FIRST),
    np.copyto: Rule("np.copyto", np.copyto, number_dtypes=_dtype_for_copy, written=_FIRST),
    **{x.at: _combining(x.at, f"np.{x.__name__}.at") for x in (np.add, np.maximum, np.minimum)},
    **{
        x: _combining(x, f"mg.{x.__name__}", is_ours=True)
        for x in (indexing.add_at, indexing.max_at, indexing.min_at)
    },
}

"""`x[key]`, and the updates of it: assignment, `add_at` and its kin, and `x.at[key]`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mgbcore._ext.call import direct
from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.tensor import Tensor, may_overlap
from mgbcore.dispatch.apply import apply, current_trace, tracing_into
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import broadcasts_to
from mgbcore.kernels.records import record
from mgbcore.ops.copies import COPY, Item, copy
from mgbcore.ops.elementwise.base import ARE_NUMBERS_ALWAYS_WEAK, UFUNCS, WEAK_TYPES
from mgbcore.ops.formats import copy_in_format
from mgbcore.ops.indexing.gather import (
    Gather,
    Scatter,
    ScatterAdd,
    ScatterMax,
    ScatterMin,
    ScatterSet,
    gather,
)
from mgbcore.ops.indexing.keys import entries_of, select
from mgbcore.ops.indexing.selectors import ByMask
from mgbcore.ops.values import as_values, assignable, without_surplus_axes

_ITEM = Item()


def getitem(x: Tensor, key: Any) -> Tensor:
    if (parts := direct.split_key(x, key)) is not None:
        pattern, view, arrays = parts
        if arrays:
            return apply(_for_pattern(Gather, pattern), view, *arrays)
        return view if view.ndim or ... in pattern else apply(_ITEM, view)
    is_mask = type(key) in (Tensor, np.ndarray) and key.dtype == np.bool
    if (
        is_mask
        and current_trace() is None
        and (kept := direct.select_by_mask(x, as_tensor(key))) is not None
    ):
        return kept
    entries = entries_of(key)
    view, selector, keys = select(x, entries)
    if selector is not None:
        return gather(selector, view, *keys)
    is_scalar = view.ndim == 0 and not any(entry is Ellipsis for entry in entries)
    # A 0-d NumPy array indexes as an integer does, but gives a copy. A 0-d tensor stands for a
    # NumPy scalar, and so gives a view.
    given = key if isinstance(key, tuple) else (key,)
    return apply(_ITEM, view) if is_scalar or np.ndarray in map(type, given) else view


@lru_cache(maxsize=1024)
def _for_pattern(kind: Callable[[Any], Any], pattern: tuple[Any, ...]) -> Any:
    """The gather or scatter that serves every key for which `split_key` gives this pattern."""
    ndim, *codes = pattern
    markers = {None: None, ...: ..., -1: slice(None), 0: 0}
    key = tuple(markers[code] if code in markers else np.zeros((1,) * code, int) for code in codes)
    with tracing_into(None):
        selector: Any = select(as_tensor(np.zeros((1,) * ndim)), entries_of(key)).selector
    return kind(selector)


def setitem(x: Tensor, key: Any, value: ArrayLike) -> None:
    _update("assignment", ScatterSet, x, key, value)


def add_at(x: ArrayLike, key: Any, values: ArrayLike, /) -> None:
    """Adds `values` to `x[key]` in place, once for each time that an element is selected."""
    _update("add_at", ScatterAdd, x, key, values)


def max_at(x: ArrayLike, key: Any, values: ArrayLike, /) -> None:
    """Raises `x[key]` in place to the largest of the values that select each element."""
    _update("max_at", ScatterMax, x, key, values)


def min_at(x: ArrayLike, key: Any, values: ArrayLike, /) -> None:
    """Lowers `x[key]` in place to the smallest of the values that select each element."""
    _update("min_at", ScatterMin, x, key, values)


def as_combined(value: Any, dtype: np.dtype[Any]) -> Any:
    """Gives a Python number the dtype that `ufunc.at` would give it for a target of `dtype`."""
    is_weak = ARE_NUMBERS_ALWAYS_WEAK and type(value) in WEAK_TYPES
    return np.asarray(value, np.result_type(dtype, value)) if is_weak else value


def _update(name: str, kind: type[Scatter], x: ArrayLike, key: Any, given: ArrayLike) -> None:
    target = as_target(x, name)
    keys: Sequence[Tensor]
    if (parts := direct.split_key(target, key)) is not None:
        entries, view, keys = parts
        scatter = _for_pattern(kind, entries) if keys else None  # type: ignore[arg-type]
    else:
        view, selector, keys = select(target, entries := entries_of(key))
        scatter = None if selector is None else kind(selector)
    values = (
        as_values(given, target.dtype)
        if kind.ufunc is None
        else as_tensor(as_combined(given, target.dtype))
    )
    if scatter is None:
        if values.ndim and not view.ndim and not any(entry is ... for entry in entries):
            raise ValueError(f"{name}: one element takes a 0-d value, got shape {values.shape}")
        _update_view(name, kind.ufunc, view, values)
        return
    if kind.ufunc is None:
        is_masked = isinstance(scatter.selector, ByMask)
        ndim = view.ndim - keys[0].ndim + 1 if is_masked else len(scatter.selector.walks)
        values = without_surplus_axes(values, ndim)
    # An input that overlaps the target is copied here, or `apply` would copy the whole table.
    inputs = [copy(x) if not x._is_traced and may_overlap(x, view) else x for x in (values, *keys)]
    apply(scatter, view, *inputs, out=view)


def _update_view(name: str, ufunc: np.ufunc | None, view: Tensor, values: Tensor) -> None:
    if ufunc is None:
        apply(COPY, assignable(name, values, view.shape), out=view)
    elif not broadcasts_to(values.shape, view.shape):
        raise ValueError(f"{name}: values of shape {values.shape} do not broadcast to {view.shape}")
    elif np.can_cast(np.result_type(view.dtype, values.dtype), view.dtype, "same_kind"):
        apply(UFUNCS[ufunc], view, values, out=view)
    else:
        apply(COPY, apply(UFUNCS[ufunc], view, values), out=view)


@record
class At:
    """`x.at[key]`. Its methods return an updated copy of `x`."""

    _x: Tensor
    _key: Any = ...

    def __getitem__(self, key: Any) -> "At":
        return At(self._x, key)

    def set(self, values: ArrayLike, /) -> Tensor:
        """As `x[key] = values`."""
        return self._updated("at.set", ScatterSet, values)

    def add(self, values: ArrayLike, /) -> Tensor:
        """As `add_at`."""
        return self._updated("at.add", ScatterAdd, values)

    def max(self, values: ArrayLike, /) -> Tensor:
        """As `max_at`."""
        return self._updated("at.max", ScatterMax, values)

    def min(self, values: ArrayLike, /) -> Tensor:
        """As `min_at`."""
        return self._updated("at.min", ScatterMin, values)

    def _updated(self, name: str, kind: type[Scatter], values: ArrayLike) -> Tensor:
        updated = copy_in_format(self._x)
        _update(name, kind, updated, self._key, values)
        return updated

    __iter__ = None

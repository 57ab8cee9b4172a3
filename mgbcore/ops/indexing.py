"""`x[key]` and `x[key] = value`."""

from typing import Any

import numpy as np

from mgbcore._ext.convert import as_target
from mgbcore._ext.tensor import Tensor
from mgbcore.ops.apply import apply
from mgbcore.ops.copies import COPY, as_values, assignable
from mgbcore.ops.operator import ArrayLike
from mgbcore.ops.subtensor import Key, subtensor


def getitem(x: Tensor, key: Any) -> Tensor:
    entries = _entries(key)
    view = subtensor(x, entries)
    is_scalar = view.ndim == 0 and not any(entry is Ellipsis for entry in entries)
    return apply(COPY, view) if is_scalar else view


def setitem(x: Tensor, key: Any, value: ArrayLike) -> None:
    target = subtensor(as_target(x, "assignment"), _entries(key))
    apply(COPY, assignable("assignment", as_values(value, x.dtype), target.shape), out=target)


def _entries(key: Any) -> Key:
    entries = tuple(key) if isinstance(key, tuple) else (key,)
    for entry in entries:
        if not _is_basic(entry):
            raise IndexError(f"an index is an integer, a slice, None or Ellipsis, got {entry!r}")
    return entries


def _is_basic(entry: Any) -> bool:
    if isinstance(entry, Tensor | np.ndarray):
        return entry.ndim == 0 and entry.dtype.kind in "iu"
    is_integer = hasattr(entry, "__index__") and not isinstance(entry, bool | np.bool_)
    return is_integer or entry is None or entry is Ellipsis or isinstance(entry, slice)

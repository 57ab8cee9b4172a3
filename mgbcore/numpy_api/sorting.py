"""Sorting and sets under NumPy's signatures."""

import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.numpy_api.registry import implements
from mgbcore.ops import sets, sorting


def _implement_sort(theirs: Callable[..., Any], ours: Callable[..., Tensor]) -> None:
    @implements(theirs)
    def _sort(
        a: Tensor, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
    ) -> Any:
        if kind not in (None, "quicksort", "stable", "mergesort") or (kind and stable is not None):
            return NotImplemented
        if axis is None or (theirs is np.argsort and not a.ndim):
            a, axis = a.reshape(-1), axis or 0
        return ours(a, axis=axis, stable=bool(stable) or kind in ("stable", "mergesort"))


_implement_sort(np.sort, sorting.sort)
_implement_sort(np.argsort, sorting.argsort)


def sort_in_place(self: Tensor, /, axis: int = -1, *args: Any, **kwargs: Any) -> None:
    """As `numpy.ndarray.sort`."""
    self[...] = np.sort(self, operator.index(axis), *args, **kwargs)  # None would flatten it


def partition_in_place(
    self: Tensor, /, kth: Any, axis: int = -1, *args: Any, **kwargs: Any
) -> None:
    """As `numpy.ndarray.partition`."""
    self[...] = np.partition(self, kth, operator.index(axis), *args, **kwargs)


@implements(np.digitize)
def _digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Any:
    """The bins must be known while tracing, since their direction decides what is computed."""
    if as_tensor(bins)._is_traced or as_tensor(x).dtype.kind == "c":
        return NotImplemented
    edges = as_tensor(bins).numpy()
    side: Literal["left", "right"] = "left" if right else "right"
    np.digitize([], edges)  # raises unless they are monotonic
    if edges.size and edges[0] > edges[-1]:
        return len(edges) - sorting.searchsorted(edges[::-1], x, side=side)
    return sorting.searchsorted(edges, x, side=side)


@implements(np.unique)
def _unique(
    ar: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    if ar.dtype.kind == "c":
        return NotImplemented
    equal_nan = equal_nan and ar.dtype.kind == "f"
    if not (return_index or return_inverse or return_counts):
        return sets.distinct_values(ar, equal_nan=equal_nan)
    wanted = True, return_index, return_inverse, return_counts
    found = sets.all_about_distinct(ar, equal_nan=equal_nan)
    return tuple(part for part, is_wanted in zip(found, wanted, strict=True) if is_wanted)

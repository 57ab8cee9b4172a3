"""Sorting, sets and running totals under NumPy's signatures."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.numpy_api.functions import FUNCTIONS, implements
from mgbcore.ops import sets, sorting
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.reductions import prod as factors
from mgbcore.ops.reductions import scans

FUNCTIONS.update({
    np.cumulative_prod: factors.cumulative_prod,
    np.cumulative_sum: scans.cumulative_sum,
    np.unique_all: sets.unique_all,
    np.unique_counts: sets.unique_counts,
    np.unique_inverse: sets.unique_inverse,
    np.unique_values: sets.unique_values,
})  # fmt: skip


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
    self[...] = np.sort(self, axis + 0, *args, **kwargs)


@implements(np.searchsorted)
def _searchsorted(
    a: ArrayLike, v: ArrayLike, side: Any = "left", sorter: ArrayLike = None
) -> Tensor:
    return sorting.searchsorted(a, v, side=side, sorter=sorter)


@implements(np.digitize)
def _digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Any:
    """The bins must be known while tracing, since their direction decides what is computed."""
    if as_tensor(bins)._is_traced or as_tensor(x).dtype.kind == "c":
        return NotImplemented
    edges, side = as_tensor(bins).numpy(), "left" if right else "right"
    np.digitize([], edges)  # raises unless they are monotonic
    if edges.size and edges[0] > edges[-1]:
        return len(edges) - _searchsorted(edges[::-1], x, side)
    return _searchsorted(edges, x, side)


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


@implements(np.isin)
def _isin(
    element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    return sets.isin(element, test_elements, invert=invert)


def _implement_scan(
    theirs: Callable[..., Any], ufunc: np.ufunc, ours: Callable[..., Tensor]
) -> None:
    @implements(ufunc.accumulate)
    def _accumulate(array: Tensor, axis: int = 0, dtype: OptionalDType = None) -> Any:
        return ours(array, axis=axis, dtype=dtype) if array.ndim else NotImplemented

    @implements(theirs)
    def _scan(a: Tensor, axis: int | None = None, dtype: OptionalDType = None) -> Tensor:
        return ours(a.reshape(-1) if axis is None else a, axis=axis, dtype=dtype)


_implement_scan(np.cumsum, np.add, scans.cumulative_sum)
_implement_scan(np.cumprod, np.multiply, factors.cumulative_prod)

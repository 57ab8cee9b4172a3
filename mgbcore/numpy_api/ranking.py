"""Medians, quantiles and partitions under NumPy's signatures."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.dispatch.spec import Shape
from mgbcore.numpy_api.keywords import stored_if_alike
from mgbcore.numpy_api.registry import implements
from mgbcore.ops.copies import ascontiguous
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.routines import partitions, quantiles
from mgbcore.ops.views.axes import expand_dims

# Earlier versions find the ranks in the dtype of the data, where that is a narrow float.
_ARE_RANKS_IN_DTYPE_OF_Q = np.lib.NumpyVersion(np.__version__) >= "2.4.1"
_SHORTEST_ROW_TAKEN_ALONE = 600  # `np.nanmedian` takes shorter ones together, as a masked array


def _axes(name: str, x: Tensor, axis: Axes | None) -> Shape:
    return tuple(range(x.ndim)) if axis is None else normalize_axes(axis, x.ndim, name)


def _finished(result: Tensor, kept_axes: Shape | None, out: ArrayLike) -> Any:
    if kept_axes is None:
        return stored_if_alike(ascontiguous(result) if result.ndim else result[()], out)
    return stored_if_alike(expand_dims(ascontiguous(result), kept_axes), out)


def _implement_median(theirs: Callable[..., Any]) -> None:
    @implements(theirs)
    def _median(
        a: ArrayLike,
        axis: Axes | None = None,
        out: ArrayLike = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Any:
        x = as_array(a)
        skips_nan = theirs is np.nanmedian and x.dtype.kind in "fc"
        if overwrite_input or 0 in x.shape or (skips_nan and x.dtype.kind == "c"):
            return NotImplemented
        axes = _axes(theirs.__name__, x, axis)
        if skips_nan:
            lengths = [x.shape[own] or _SHORTEST_ROW_TAKEN_ALONE for own in axes]
            is_masked = len(axes) < x.ndim and math.prod(lengths) < _SHORTEST_ROW_TAKEN_ALONE
            result = quantiles.median_of_numbers(x, axes, adds_twice=is_masked)
        else:
            result = quantiles.median(x, axes)
        return _finished(result, axes if keepdims else None, out)


_implement_median(np.median)
_implement_median(np.nanmedian)


def _implement_quantile(theirs: Callable[..., Any]) -> None:
    @implements(theirs)
    def _quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes | None = None,
        out: ArrayLike = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike = None,
    ) -> Any:
        x, fractions = as_array(a), as_array(q)
        if x.dtype.kind == "c":
            raise TypeError(f"{theirs.__name__}: needs real numbers, got {x.dtype}")
        if overwrite_input or weights is not None or method not in quantiles.METHODS:
            return NotImplemented
        fractions = fractions / 100 if theirs is np.percentile else fractions
        if not _is_usual(x, fractions, method):
            return NotImplemented
        axes = _axes(theirs.__name__, x, axis)
        is_weak = type(q) in (int, float) or getattr(q, "_is_weak", False)
        result = quantiles.quantile(x, fractions, axes, method, is_weak=is_weak)
        kept_axes = tuple(fractions.ndim + own for own in axes)
        return _finished(result, kept_axes if keepdims else None, out)


def _is_usual(x: Tensor, q: Tensor, method: str) -> bool:
    if 0 in (*x.shape, *q.shape) or q.ndim > 2:
        return False
    if x.dtype.char in "ef" and not _ARE_RANKS_IN_DTYPE_OF_Q:
        return False
    return q.dtype.char in "fd" or (q.dtype == np.int64 and method in quantiles.BY_LAST_RANK)


_implement_quantile(np.quantile)
_implement_quantile(np.percentile)


def _implement_partition(theirs: Callable[..., Any], ours: type[partitions.PartialSort]) -> None:
    @implements(theirs)
    def _partition(
        a: ArrayLike,
        kth: ArrayLike,
        axis: int | None = -1,
        kind: str = "introselect",
        order: Any = None,
    ) -> Any:
        x, positions = as_tensor(a), as_array(kth)
        is_plain = kind == "introselect" and order is None and x.ndim and positions.ndim < 2
        if not is_plain or positions.dtype.kind not in "iu":
            return NotImplemented
        x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
        return partitions.partitioned(ours, x, positions, axis)


_implement_partition(np.partition, partitions.Partition)
_implement_partition(np.argpartition, partitions.Argpartition)

"""Ranges, weighted averages, traces, and the reductions that skip NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgbcore._errors import TraceError
from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.dispatch.spec import Lengths, may_be_equal
from mgbcore.kernels.device import CPU
from mgbcore.numpy_api.keywords import stored
from mgbcore.numpy_api.reductions import neutral
from mgbcore.numpy_api.registry import FUNCTIONS, implements
from mgbcore.numpy_api.views import diagonals
from mgbcore.ops.copies import converted, copy
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.elementwise.selection import unless, where
from mgbcore.ops.elementwise.ufuncs import isnan, subtract
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.reductions import statistics
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import dimshuffle
from mgbcore.ops.views.base import broadcast_to


@implements(np.ptp)
def _ptp(
    a: ArrayLike, axis: Axes | None = None, out: ArrayLike = None, keepdims: bool = False
) -> Tensor:
    highest = reductions.max(a, axis=axis, keepdims=keepdims)
    return subtract(highest, reductions.min(a, axis=axis, keepdims=keepdims), out=out)


@implements(np.trace)
def _trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: OptionalDType = None,
    out: ArrayLike = None,
) -> Any:
    return diagonals("trace", as_tensor(a), offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.average)
def _average(
    a: ArrayLike,
    axis: Axes | None = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    x = as_array(a)
    axes = None if axis is None else normalize_axes(axis, x.ndim, "average")
    if weights is None:
        average = statistics.mean(x, axis=axes, keepdims=keepdims)
        if not returned:
            return average
        ones = broadcast_to(
            as_tensor(np.ones((), average.dtype)).to_device(x.device), lengths_of(x)
        )
        return average, reductions.sum(ones, axis=axes, keepdims=keepdims)
    weights = _aligned(as_array(weights), x, axes)
    dtype = np.result_type(x.dtype, weights.dtype, np.result_type(x.dtype, 1.0))
    weights = converted(weights, dtype, copy=False)
    weights = weights if weights.device is not CPU else weights.to_device(x.device)
    total = reductions.sum(weights, axis=axes, keepdims=keepdims)
    # A traced check runs only if its result is used, so the total is made to depend on it.
    message = "average: the weights must not sum to zero"
    total = where(unless(reductions.any(total == 0), 1, ZeroDivisionError, message), total, 0)
    average = reductions.sum(x * weights, axis=axes, keepdims=keepdims) / total
    return (average, copy(broadcast_to(total, lengths_of(average)))) if returned else average


def _aligned(weights: Tensor, x: Tensor, axes: tuple[int, ...] | None) -> Tensor:
    """Gives the weights as many axes as `x`. They come in its shape, or in that of its `axes`."""
    if may_be_equal(weights.shape, x.shape):
        is_permuted = axes is not None and len(axes) == x.ndim and list(axes) != sorted(axes)
        if is_permuted and None in (*x.shape, *weights.shape):
            raise TraceError(
                f"average: how weights lie along axes {axes} of shape {x.shape} depends on open "
                "lengths. Write the axes, and those of the weights, in increasing order"
            )
        return _with_lengths(weights, lengths_of(x), TypeError if axes is None else ValueError)
    if axes is None:
        raise TypeError(f"average: weights of shape {weights.shape} for {x.shape} need an axis")
    if not may_be_equal(weights.shape, tuple(x.shape[axis] for axis in axes)):
        raise ValueError(
            f"average: weights must match axes {axes} of shape {x.shape}, got {weights.shape}"
        )
    weights = _with_lengths(weights, tuple(lengths_of(x)[axis] for axis in axes), ValueError)
    return dimshuffle(weights, [axes.index(i) if i in axes else -1 for i in range(x.ndim)])


def _with_lengths(weights: Tensor, lengths: Lengths, error: type[Exception]) -> Tensor:
    """Checks open lengths when they are known, since NumPy never broadcasts the weights."""
    message = "average: the weights must have the shape of the array, or that of its axes"
    for own, wanted in zip(lengths_of(weights), lengths, strict=True):
        if isinstance(own, Tensor) or isinstance(wanted, Tensor):
            weights = where(unless(own != wanted, 1, error, message), weights, weights.dtype.type())
    return broadcast_to(weights, lengths)


def _without_nan(x: Tensor, ufunc: np.ufunc) -> Tensor:
    return where(isnan(x), neutral(ufunc, x.dtype), x) if x.dtype.kind in "fc" else x


def _implement_total(
    theirs: Callable[..., Any], plain: Callable[..., Any], ufunc: np.ufunc
) -> None:
    @implements(theirs)
    def _reduce(
        a: ArrayLike,
        axis: Axes | None = None,
        dtype: OptionalDType = None,
        out: ArrayLike = None,
        keepdims: bool = False,
    ) -> Any:
        return FUNCTIONS[plain](_without_nan(as_tensor(a), ufunc), axis, dtype, out, keepdims)


_implement_total(np.nansum, np.sum, np.add)
_implement_total(np.nanprod, np.prod, np.multiply)


def _numbers_in(x: Tensor) -> Tensor | bool:
    return ~isnan(x) if x.dtype.kind in "fc" else True


@implements(np.nanmean)
def _nanmean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: OptionalDType = None,
    out: ArrayLike = None,
    keepdims: bool = False,
) -> Any:
    x = as_tensor(a)
    return FUNCTIONS[np.mean](x, axis, dtype, out, keepdims, where=_numbers_in(x))


def _implement_spread(theirs: Callable[..., Any], plain: Callable[..., Any]) -> None:
    @implements(theirs)
    def _reduce(
        a: ArrayLike,
        axis: Axes | None = None,
        dtype: OptionalDType = None,
        out: ArrayLike = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Any:
        x = as_tensor(a)
        is_number = _numbers_in(x)
        if is_number is True or not ddof:
            return FUNCTIONS[plain](x, axis, dtype, out, ddof, keepdims, where=is_number)
        spread = FUNCTIONS[plain](x, axis, dtype, None, ddof, keepdims, where=is_number)
        if spread is NotImplemented:
            return spread
        # With too few numbers the plain function gives infinity, and this one NaN.
        count = reductions.sum(is_number, axis=axis, keepdims=keepdims)
        return stored(where(count > ddof, spread, np.nan), out)


_implement_spread(np.nanvar, np.var)
_implement_spread(np.nanstd, np.std)


def _implement_extreme(
    theirs: Callable[..., Any], ours: Callable[..., Tensor], ufunc: np.ufunc
) -> None:
    @implements(theirs)
    def _reduce(
        a: ArrayLike, axis: Axes | None = None, out: ArrayLike = None, keepdims: bool = False
    ) -> Any:
        x = as_tensor(a)
        if x.dtype.kind == "c":
            return NotImplemented
        extreme = ours(_without_nan(x, ufunc), axis=axis, keepdims=keepdims)
        if x.dtype.kind == "f":
            extreme = where(reductions.all(isnan(x), axis=axis, keepdims=keepdims), np.nan, extreme)
        return stored(extreme, out)


_implement_extreme(np.nanmax, reductions.max, np.maximum)
_implement_extreme(np.nanmin, reductions.min, np.minimum)

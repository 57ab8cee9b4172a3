"""Reductions and running totals, as NumPy's functions and as the methods of its ufuncs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.kernels.expression import DType
from mgbcore.numpy_api.keywords import as_mask, stored
from mgbcore.numpy_api.registry import implements
from mgbcore.ops import copies
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.elementwise import selection
from mgbcore.ops.elementwise.base import UFUNCS
from mgbcore.ops.elementwise.ufuncs import square
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.movement import padding
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.reductions import scans, statistics
from mgbcore.ops.reductions.base import (
    argmax,
    argmin,
    count_nonzero,
    reduced_axes,
    rounded,
    working_dtype,
)
from mgbcore.ops.reductions.prod import cumulative_prod, prod
from mgbcore.ops.reductions.statistics import root_of_sum
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.values import as_values, from_python
from mgbcore.ops.views.base import broadcast_to

_Reduce = Callable[..., Tensor]


def neutral(ufunc: np.ufunc, dtype: DType) -> Tensor:
    """The element that leaves a reduction's result as it is."""
    if ufunc.identity is not None:
        return from_python(ufunc.identity, dtype)
    lowest: complex = complex(-np.inf, -np.inf) if dtype.kind == "c" else -np.inf
    highest = -lowest
    if dtype.kind in "biu":
        lowest, highest = (
            (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
    return from_python(lowest if ufunc is np.maximum else highest, dtype)


def _mask_for(name: str, x: Tensor, where: ArrayLike) -> Tensor:
    return broadcast_to(as_mask(name, where), lengths_of(x))


def _masked(ufunc: np.ufunc, x: Tensor, where: ArrayLike) -> Tensor:
    """`x`, with the neutral element wherever `where` leaves one out."""
    if where is True:
        return x
    return selection.where(_mask_for(ufunc.__name__, x, where), x, neutral(ufunc, x.dtype))


def _with_initial(ufunc: np.ufunc, result: Tensor, initial: ArrayLike) -> Tensor:
    if initial is None:
        return result
    start = copies.converted(as_values(initial, result.dtype), result.dtype, copy=False)
    if start.ndim:
        raise ValueError(f"{ufunc.__name__}: initial must be one number, got shape {start.shape}")
    return apply(UFUNCS[ufunc], start, result)


def _implement_method(ufunc: np.ufunc, function: _Reduce) -> None:
    """`ufunc.reduce` differs from its function in the default axis, and always takes a dtype."""

    @implements(ufunc.reduce)
    def _reduce(array: ArrayLike, axis: Any = 0, dtype: OptionalDType = None, **others: Any) -> Any:
        if ufunc in (np.add, np.multiply):
            return function(array, axis, dtype, **others)
        if ufunc.identity is not None and (dtype is not None or "initial" in others):
            return NotImplemented
        x = as_tensor(array)
        return function(x if dtype is None else copies.converted(x, dtype), axis, **others)


def _implement_plain(ours: _Reduce, theirs: Callable[..., Any]) -> None:
    @implements(theirs)
    def _reduce(a: Tensor, axis: Any = None, out: Any = None, keepdims: bool = False) -> Tensor:
        return stored(ours(a, axis=axis, keepdims=keepdims), out)


_implement_plain(argmax, np.argmax)
_implement_plain(argmin, np.argmin)
_implement_plain(count_nonzero, np.count_nonzero)


def _implement_truth(ours: _Reduce, ufunc: np.ufunc, theirs: Callable[..., Any]) -> None:
    @implements(theirs)
    def _reduce(
        a: ArrayLike,
        axis: Axes | None = None,
        out: ArrayLike = None,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
    ) -> Tensor:
        return stored(ours(_masked(ufunc, as_tensor(a), where), axis=axis, keepdims=keepdims), out)

    _implement_method(ufunc, _reduce)


_implement_truth(reductions.any, np.logical_or, np.any)
_implement_truth(reductions.all, np.logical_and, np.all)


def _implement_extreme(ours: _Reduce, ufunc: np.ufunc, *theirs: Callable[..., Any]) -> None:
    @implements(*theirs)
    def _reduce(
        a: ArrayLike,
        axis: Axes | None = None,
        out: ArrayLike = None,
        keepdims: bool = False,
        initial: ArrayLike = None,
        where: ArrayLike = True,
    ) -> Tensor:
        name = theirs[0].__name__
        if initial is None and where is not True:
            raise ValueError(f"{name}: where= may leave no elements, so it needs initial=")
        x = _masked(ufunc, as_tensor(a), where)
        if initial is not None:
            x = _never_empty(ufunc, x, reduced_axes(name, x, axis))
        return stored(_with_initial(ufunc, ours(x, axis=axis, keepdims=keepdims), initial), out)

    _implement_method(ufunc, _reduce)


def _never_empty(ufunc: np.ufunc, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Appends a neutral element to `x` along each of these axes that may be empty."""
    widths = [(0, int(axis in axes and not length)) for axis, length in enumerate(x.shape)]
    if (0, 1) not in widths:
        return x
    return padding.pad(x, widths, constant_values=neutral(ufunc, x.dtype))


_implement_extreme(reductions.max, np.maximum, np.max, np.amax)
_implement_extreme(reductions.min, np.minimum, np.min, np.amin)


def _accumulator_dtype(x: Tensor, dtype: OptionalDType, out: ArrayLike) -> OptionalDType:
    if out is None or dtype is not None or as_tensor(out).dtype.kind not in "fc":
        return dtype
    return np.result_type(x.dtype, as_tensor(out).dtype)


def _implement_total(ours: _Reduce, ufunc: np.ufunc, theirs: Callable[..., Any]) -> None:
    @implements(theirs)
    def _reduce(
        a: ArrayLike,
        axis: Axes | None = None,
        dtype: OptionalDType = None,
        out: ArrayLike = None,
        keepdims: bool = False,
        initial: ArrayLike = None,
        where: ArrayLike = True,
    ) -> Tensor:
        x = _masked(ufunc, as_tensor(a), where)
        result = ours(x, axis=axis, dtype=_accumulator_dtype(x, dtype, out), keepdims=keepdims)
        return stored(_with_initial(ufunc, result, initial), out)

    _implement_method(ufunc, _reduce)


_implement_total(reductions.sum, np.add, np.sum)
_implement_total(prod, np.multiply, np.prod)


@implements(np.mean)
def _mean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: OptionalDType = None,
    out: ArrayLike = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Any:
    x = as_tensor(a)
    given = _accumulator_dtype(x, dtype, out)
    if given is not None and as_dtype(given).kind in "biu":
        return NotImplemented
    wanted = np.result_type(x.dtype, 1.0) if given is None else as_dtype(given)
    if where is True:
        return stored(statistics.mean_in(None if given is None else wanted, x, axis, keepdims), out)
    result = _masked_mean(wanted, x, _mask_for("mean", x, where), axis, keepdims)
    return stored(rounded(result, wanted), out)


def _masked_mean(
    dtype: DType, x: Tensor, mask: Tensor, axis: Axes | None, keepdims: bool, correction: float = 0
) -> Tensor:
    """The mean of the elements where `mask` is true, in float32 or wider."""
    working = working_dtype(dtype)
    total = reductions.sum(_masked(np.add, x, mask), axis=axis, dtype=working, keepdims=keepdims)
    count = reductions.sum(mask, axis=axis, keepdims=keepdims)
    return total / copies.converted(selection.maximum(count - correction, 0), working)


def _masked_variance(
    dtype: DType, x: Tensor, mask: Tensor, axis: Axes | None, correction: float, keepdims: bool
) -> Tensor:
    inexact = np.result_type(dtype, 1.0)
    centre = _masked_mean(inexact, x, mask, axis, True)
    deviation = _masked(np.add, copies.converted(x, centre.dtype, copy=False) - centre, mask)
    squares = square(abs(deviation) if inexact.kind == "c" else deviation)
    return _masked_mean(squares.dtype, squares, mask, axis, keepdims, correction)


def _implement_spread(theirs: Callable[..., Any], finish: Callable[[Tensor], Tensor]) -> None:
    @implements(theirs)
    def _reduce(
        a: Tensor,
        axis: Axes | None = None,
        dtype: OptionalDType = None,
        out: ArrayLike = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
        correction: float | None = None,
    ) -> Any:
        x = as_tensor(a)
        wanted = as_dtype(x.dtype if dtype is None else dtype)
        if dtype is not None and (wanted.kind != "f" or x.dtype.kind == "c"):
            return NotImplemented
        if ddof and correction is not None:
            raise ValueError(f"{theirs.__name__}: give ddof or correction, not both")
        ddof = ddof if correction is None else correction
        if where is True:
            variance = statistics.variance_in(wanted, x, axis, ddof, keepdims)
        else:
            mask = _mask_for(theirs.__name__, x, where)
            variance = _masked_variance(wanted, x, mask, axis, ddof, keepdims)
        return stored(rounded(finish(variance), wanted), out)


_implement_spread(np.var, lambda variance: variance)
_implement_spread(np.std, root_of_sum)


@implements(np.diff)
def _diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Tensor:
    first, last = (None if end is None else as_array(end) for end in (prepend, append))
    return scans.diff(as_array(a), axis=axis, n=n, prepend=first, append=last)


def _implement_scan(theirs: Callable[..., Any], ours: Callable[..., Tensor]) -> None:
    @implements(theirs)
    def _scan(a: Tensor, axis: int | None = None, dtype: OptionalDType = None) -> Tensor:
        return ours(a.reshape(-1) if axis is None else a, axis=axis, dtype=dtype)


_implement_scan(np.cumsum, scans.cumulative_sum)
_implement_scan(np.cumprod, cumulative_prod)

"""Interpolation and convolution of vectors under NumPy's signatures."""

from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.numpy_api.registry import implements
from mgbcore.numpy_api.views import at_least
from mgbcore.ops.copies import converted
from mgbcore.ops.dtypes import float64, result_type
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.routines import interpolation
from mgbcore.ops.routines.base import checked
from mgbcore.ops.routines.convolution import Convolve1d

_MODES = ("full", "same", "valid")


@implements(np.interp)
def _interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: ArrayLike = None,
) -> Any:
    positions, knots, values = map(as_array, (x, xp, fp))
    left, right, period = (None if y is None else as_tensor(y) for y in (left, right, period))
    numbers = [number for number in (left, right, period) if number is not None]
    reals = [positions, knots, period, *(() if values.dtype.kind == "c" else (left, right))]
    if any(y.ndim for y in numbers) or any(y is not None and y.dtype.kind == "c" for y in reals):
        return NotImplemented
    interpolation.check_table(knots, values)
    knots = converted(knots, float64, copy=False)
    values = converted(values, np.result_type(values.dtype, float64), copy=False)
    if period is None:
        return interpolation.interp(positions, knots, values, left, right)
    period = checked(period == 0, period, ValueError, "interp: the period must not be 0")
    return interpolation.periodic_interp(positions, knots, values, abs(converted(period, float64)))


def _promoted(*vectors: Tensor) -> list[Tensor]:
    return [converted(x, result_type(*vectors), copy=False) for x in vectors]


@implements(np.convolve)
def _convolve(a: ArrayLike, v: ArrayLike, mode: Any = "full") -> Any:
    if mode not in _MODES:
        return NotImplemented
    return apply(Convolve1d(mode), *_promoted(at_least(1, a), at_least(1, v)))


@implements(np.correlate)
def _correlate(a: ArrayLike, v: ArrayLike, mode: Any = "valid") -> Any:
    first, second = _promoted(as_array(a), as_array(v))
    if mode not in _MODES or not second.ndim:
        return NotImplemented
    return apply(Convolve1d(mode, is_correlation=True), first, second[::-1].conj())

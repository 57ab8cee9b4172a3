"""Medians and quantiles, as arithmetic on order statistics that rounds just as NumPy's does."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.spec import Shape
from mgbcore.ops.copies import converted
from mgbcore.ops.dtypes import int64
from mgbcore.ops.elementwise.rounding import round
from mgbcore.ops.elementwise.selection import maximum, minimum, where
from mgbcore.ops.elementwise.ufuncs import ceil, floor, isnan
from mgbcore.ops.movement.joining import concat, stack
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.routines.base import checked, length_as
from mgbcore.ops.routines.ranks import OrderStatistics, OrderStatisticsByRow
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import moveaxis

# Hyndman and Fan's alpha and beta, for the methods that they define by plotting positions.
_PLOTTING_POSITIONS: dict[str, tuple[float, float]] = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# These give one of the elements, whose rank they find by rounding its position.
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "lower": floor,
    "higher": ceil,
    "nearest": round,
    "inverted_cdf": ceil,
    "closest_observation": lambda x: where(x % 2 == 1, x, floor(x) + 1),
}
# These find a position as `q` times the last rank, so an integer `q` gives a rank as it is.
BY_LAST_RANK = ("linear", "lower", "higher", "nearest")
METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_PLOTTING_POSITIONS, *_ROUNDINGS)


def _rows_last(x: Tensor, axes: Shape) -> tuple[Tensor, Any]:
    """`x` with these axes at the end, and the number of elements along them."""
    return moveaxis(x, axes, range(-len(axes), 0)), math.prod(lengths_of(x)[i] for i in axes)


def median(x: Tensor, axes: Shape) -> Tensor:
    rows, count = _rows_last(x, axes)
    count = length_as(int64, count)
    middle = apply(OrderStatistics(len(axes), any_zero=True), rows, _middle_ranks(count))
    return _mean_of_middle(middle, count)


def median_of_numbers(x: Tensor, axes: Shape, *, adds_twice: bool) -> Tensor:
    """Skips NaN. With `adds_twice` even a lone middle is added up and halved, and may overflow."""
    rows, _ = _rows_last(x, axes)
    count = reductions.sum(~isnan(x), axis=axes)
    middle = apply(OrderStatisticsByRow(len(axes)), rows, _middle_ranks(count))
    if adds_twice:
        return (middle[..., 0] + middle[..., 1] + 0) / 2
    return _mean_of_middle(middle, count)


def _middle_ranks(count: Tensor) -> Tensor:
    return (count[..., None] - np.array([1, 0])) // 2


def _mean_of_middle(middle: Tensor, count: Tensor) -> Tensor:
    """The mean of the two middle values of an even count, of one for an odd one, or of none."""
    dtype = np.result_type(middle.dtype, 1.0)
    wide = converted(middle, reductions.working_dtype(dtype), copy=False)
    terms = minimum(2 - count % 2, count)
    total = wide[..., 0] + where(terms == 2, wide[..., 1], 0) + 0  # no sum is a negative zero
    mean = converted(total / terms, dtype, copy=False)
    # Complex division would spread a NaN to the other part.
    return where(isnan(middle[..., 0]), middle[..., 0], mean) if dtype.kind == "c" else mean


def quantile(x: Tensor, q: Tensor, axes: Shape, method: str, *, is_weak: bool) -> Tensor:
    """The axes of `q` come first. If it `is_weak`, it takes the dtype of floats, as numbers do."""
    rows, count = _rows_last(x, axes)
    is_empty = length_as(int64, count) == 0
    fractions = checked(is_empty, q.reshape(-1), IndexError, "quantile: there are no elements")
    is_outside = ~reductions.all((fractions >= 0) & (fractions <= 1))
    message = "quantile: q must lie from 0 to 1, or from 0 to 100 for a percentile"
    fractions = checked(is_outside, fractions, ValueError, message)
    position, select = _position(method, fractions, count), OrderStatistics(len(axes))
    if method in _ROUNDINGS or q.dtype.kind != "f":
        ranks = _ROUNDINGS[method](position) if q.dtype.kind == "f" else position
        found = apply(select, rows, converted(ranks, int64))
    else:
        below, weight = _rank_and_weight(method, position, length_as(q.dtype, count - 1))
        # NumPy also settles rank 0, which can decide the sign of a zero that it finds.
        ranks = concat([as_tensor(np.zeros(1, int64)), stack([below, below + 1], axis=1).ravel()])
        pairs = apply(select, rows, ranks)
        found = _between(pairs[..., 1::2], pairs[..., 2::2], weight, is_weak)
    return moveaxis(found, -1, 0).reshape([*lengths_of(q), *lengths_of(found)[:-1]])


def _position(method: str, q: Tensor, count: Any) -> Tensor:
    """Where each quantile lies among the ranks."""
    if q.dtype.kind != "f":
        return q * length_as(int64, count - 1)
    if method in (*BY_LAST_RANK, "midpoint"):
        position = length_as(q.dtype, count - 1) * q
        return (floor(position) + ceil(position)) / 2 if method == "midpoint" else position
    scaled = length_as(q.dtype, count) * q
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return scaled + (alpha + q * (1 - alpha - beta)) - 1
    return scaled - 1 - 0.5 if method == "closest_observation" else scaled - 1


def _rank_and_weight(method: str, position: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """The rank below each position, and the weight of the next.

    Beyond either end both ranks give the same element. The weight then decides only the sign of a
    zero, for which it has the sign and the side of 1 that NumPy's has.
    """
    below = floor(position)
    weight = where(position >= last, minimum(position + 1, 2), position - maximum(below, 0))
    if method == "midpoint":
        weight = position - below
    elif method == "averaged_inverted_cdf":
        weight = where(weight == 0, position.dtype.type(0.5), 1)
    return converted(below, int64), weight


def _between(low: Tensor, high: Tensor, weight: Tensor, is_weak: bool) -> Tensor:
    """Steps from the nearer end, so that the weights 0 and 1 give the ends exactly."""
    dtype = np.result_type(low.dtype, 1.0 if is_weak else weight.dtype)
    up, down = (converted(x, dtype, copy=False) for x in (weight, 1 - weight))
    gap = high - low
    return where(weight >= 0.5, high - gap * down, low + gap * up)

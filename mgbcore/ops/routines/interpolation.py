"""Piecewise linear interpolation in a table."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Spec, may_be_equal
from mgbcore.ops.copies import converted, zero_gradient
from mgbcore.ops.dtypes import complex128, float64
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import clip, maximum, where
from mgbcore.ops.indexing.gather import take
from mgbcore.ops.indexing.subscripts import add_at
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.movement.joining import concat, stack
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.routines.base import BLOCK_SIZE, blocks
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.sorting import argsort, searchsorted


class Interp(LibraryOperator):
    """The knots increase. `outside` has the two results for an `x` below and above them all."""

    inputs = ("x", "knots", "values", "outside")
    tables, scratch_per_element = (1, 2, 3), 32
    gives_scalars = True

    def infer(self, *inputs: Spec) -> Spec:
        x, knots, values, outside = inputs
        refuse_bfloat16(self.name, x.dtype)
        if x.dtype.kind == "c" or knots.dtype != float64:
            raise TypeError(f"interp: needs real positions and float64 knots, got {x} and {knots}")
        check_table(knots, values)
        is_pair = may_be_equal(outside.shape, (2,)) and outside.dtype == values.dtype
        if values.dtype not in (float64, complex128) or not is_pair:
            raise ValueError(
                f"interp: needs 2 outer values, and double precision; got {outside} and {values}"
            )
        return Spec(x.shape, values.dtype)

    def working_axes(self, ndim: int) -> Collection[int]:
        return ()

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        x, outside = inputs[0], inputs[3]
        knots, values = map(xp.ascontiguousarray, inputs[1:3])
        # NumPy starts each search where the last ended, which shows if the knots are out of order.
        is_one_piece = xp is not np or x.size <= BLOCK_SIZE or not are_in_order(knots)
        for key in [(...,)] if is_one_piece else blocks(xp, x.shape):
            positions = xp.ascontiguousarray(x[key], float64)
            found = xp.interp(positions, knots, values, outside[0], outside[1])
            out[key] = found.reshape(out[key].shape)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """At a knot it is that of the piece to the right, and at the last, of the last piece."""
        x, knots, values, _ = inputs
        is_below, is_above = x < knots[0], x > knots[-1]
        is_outside = is_below | is_above
        high = clip(searchsorted(knots, x, side="right"), 1, lengths_of(knots)[0] - 1)
        low = maximum(high - 1, 0)
        start = take(knots, low)
        width = take(knots, high) - start
        is_flat = is_outside | (width == 0)
        width = where(is_flat, 1, width)
        share = where(is_flat, 1, where(is_flat, 0, x - start) / width)
        inside = where(is_outside, 0, upstream)
        by_x = where(is_flat, 0, inside * (take(values, high) - take(values, low)) / width)
        by_x = converted(by_x, float64, copy=False)

        def shared_out(table: Tensor, amounts: Tensor) -> Tensor:
            totals = zero_gradient(table)
            add_at(totals, low, amounts * (1 - share))
            add_at(totals, high, amounts * share)
            return totals

        by_outside = [reductions.sum(where(side, upstream, 0)) for side in (is_below, is_above)]
        return [by_x, shared_out(knots, -by_x), shared_out(values, inside), stack(by_outside)]


def are_in_order(knots: NDArray[Any]) -> bool:
    return bool((knots[:-1] <= knots[1:]).all())


def check_table(knots: Spec | Tensor, values: Spec | Tensor) -> None:
    if len(knots.shape) != 1 or not may_be_equal(knots.shape, values.shape) or 0 in knots.shape:
        raise ValueError(
            "interp: xp and fp must be vectors of one length, which is at least 1; "
            f"got shapes {knots.shape} and {values.shape}"
        )


def interp(
    x: Tensor, knots: Tensor, values: Tensor, left: Tensor | None, right: Tensor | None
) -> Tensor:
    ends = values[:1] if left is None else left[None], values[-1:] if right is None else right[None]
    outside = concat([converted(end, values.dtype, copy=False) for end in ends])
    return apply(Interp(), x, knots, values, outside)


def periodic_interp(x: Tensor, knots: Tensor, values: Tensor, period: Tensor) -> Tensor:
    """Brings all into the first period, and continues the table by one knot on each side."""
    order = argsort(phases := knots % period, stable=False)
    ring = concat([order[-1:], order, order[:1]])
    knots, values = take(phases, ring), take(values, ring)
    knots = concat([knots[:1] - period, knots[1:-1], knots[-1:] + period])
    return interp(converted(x, float64, copy=False) % period, knots, values, None, None)

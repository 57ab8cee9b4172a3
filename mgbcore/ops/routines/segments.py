"""`accumulate` and `reduceat` of the ufuncs whose operands may be grouped in any way."""

from collections.abc import Collection
from typing import Any

import numpy as np

from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Lengths, Spec
from mgbcore.kernels.expression import DType
from mgbcore.kernels.records import record
from mgbcore.ops.copies import zero_gradient
from mgbcore.ops.creation import arange
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import maximum, unless, where
from mgbcore.ops.indexing.counting import runs
from mgbcore.ops.indexing.gather import ScatterAdd, along_axis, take
from mgbcore.ops.indexing.subscripts import add_at
from mgbcore.ops.library_calls import STEPS_WITHOUT_GIL, LibraryOperator
from mgbcore.ops.movement.joining import concat
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.reductions.scans import cumulative_sum
from mgbcore.ops.routines.base import KeepsOrder, check_positions
from mgbcore.ops.shapes import lengths_of, shape_of
from mgbcore.ops.views.axes import expand_dims

_EXTREMES = ("maximum", "minimum", "fmax", "fmin")
ASSOCIATIVE = (
    "add", "multiply", "logaddexp", *_EXTREMES, "logical_and", "logical_or", "logical_xor",
    "bitwise_and", "bitwise_or", "bitwise_xor",
)  # fmt: skip


def result_dtype(ufunc: str, dtype: DType, wanted: Any) -> DType:
    """The dtype that NumPy works in, given this argument `dtype=`."""
    refuse_bfloat16(ufunc, dtype)
    found: DType = getattr(np, ufunc).accumulate(np.zeros(1, dtype), dtype=wanted).dtype
    return found


@record
class Folding(LibraryOperator, KeepsOrder, abstract=True):
    """CuPy has these methods for few ufuncs, so a GPU combines runs that double in length."""

    ufunc: str
    axis: int
    scratch_per_element = 0

    def infer(self, *inputs: Spec) -> Spec:
        x = inputs[0]
        if self.ufunc not in ASSOCIATIVE:
            raise ValueError(f"{self.name}: the ufunc is one of {ASSOCIATIVE}, got {self.ufunc!r}")
        result_dtype(self.ufunc, x.dtype, x.dtype)
        if self.axis != normalize_axis(self.axis, len(x.shape), self.name):
            raise ValueError(f"{self.name}: the axis is counted from the front, got {self.axis}")
        return Spec(x.shape, x.dtype)

    def working_axes(self, ndim: int) -> Collection[int]:
        return (self.axis,)

    def fewest_lines(self, shape: Lengths) -> int:
        return STEPS_WITHOUT_GIL

    def check_has_gradient(self, *ufuncs: str) -> None:
        if self.ufunc not in ufuncs:
            raise TypeError(f"{self.ufunc}.{self.name} has no gradient. Use mg.stop_gradient")


class Accumulate(Folding):
    inputs = ("x",)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        ufunc = getattr(xp, self.ufunc)
        if xp is np:
            ufunc.accumulate(inputs[0], self.axis, out.dtype, out)
            return
        out[...] = inputs[0]
        totals, span = xp.moveaxis(out, self.axis, 0), 1
        while span < len(totals):
            totals[span:], span = ufunc(totals[:-span], totals[span:]), 2 * span

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The latest element that equals a running extreme gets its gradient."""
        self.check_has_gradient(*_EXTREMES)
        (x,) = inputs
        later_axes = range(1, x.ndim - self.axis)
        positions = expand_dims(arange(lengths_of(x)[self.axis]), later_axes)
        winners = apply(Accumulate("maximum", self.axis), where(x == result, positions, 0))
        scatter = ScatterAdd(along_axis(self.name, x, winners, self.axis))
        return [apply(scatter, zero_gradient(x), upstream, winners)]


class Reduceat(Folding):
    """A segment runs from its start up to the next one, and has at least one element."""

    inputs = ("x", "starts")
    tables = (1,)

    def infer(self, *inputs: Spec) -> Spec:
        x, starts = inputs
        shape = list(super().infer(x).shape)
        check_positions(self.name, "the indices", starts)
        shape[self.axis] = starts.shape[0]
        return Spec(shape, x.dtype)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        ufunc, (x, starts) = getattr(xp, self.ufunc), inputs
        if xp is np:
            ufunc.reduceat(x, starts, self.axis, out.dtype, out)
            return
        spans = xp.moveaxis(x, self.axis, 0).astype(reductions.working_dtype(x.dtype))
        stops = xp.concatenate([starts[1:], xp.full(1, len(spans), starts.dtype)])
        totals, done, left = spans[starts], starts + 1, xp.maximum(stops - starts - 1, 0)
        for bit in range((len(spans) - 1).bit_length()):
            # Each of `spans` now combines 2 ** bit elements, from its own on.
            span, is_due = 1 << bit, (left >> bit) & 1
            joined = ufunc(totals, spans[xp.minimum(done, len(spans) - 1)])
            totals = xp.where(is_due.reshape(-1, *[1] * (x.ndim - 1)), joined, totals)
            spans[:-span], done = ufunc(spans[:-span], spans[span:]), done + is_due * span
        xp.moveaxis(out, self.axis, 0)[...] = totals

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """Segments may overlap, so it lists the members of each. Extremes that tie share theirs."""
        self.check_has_gradient("add", *_EXTREMES)
        (x, starts), before = inputs, (slice(None),) * self.axis
        stops = concat([starts, shape_of(x, axis=self.axis)[None]])[1:]
        counts = maximum(stops - starts, 1)
        segments = runs(counts)
        shifts = starts + counts - cumulative_sum(counts)
        members = arange(lengths_of(segments)[0]) + take(shifts, segments)
        shares = take(upstream, segments, axis=self.axis)
        if self.ufunc != "add":
            wins = take(x, members, axis=self.axis) == take(result, segments, axis=self.axis)
            add_at(winners := zero_gradient(result), (*before, segments), wins)
            shares = where(wins, shares / maximum(take(winners, segments, axis=self.axis), 1), 0)
        add_at(gradient := zero_gradient(x), (*before, members), shares)
        return [gradient]


def reduceat(ufunc: str, x: Tensor, starts: Tensor, axis: int) -> Tensor:
    name = f"{ufunc}.reduceat"
    axis = normalize_axis(axis, x.ndim, name)
    is_outside = reductions.any((starts < 0) | (starts >= lengths_of(x)[axis]))
    message = f"{name}: each index must be at least 0, and less than the length of axis {axis}"
    return apply(Reduceat(ufunc, axis), x, unless(is_outside, starts, IndexError, message))

"""Histograms. A bin holds its lower edge, and the last holds its upper one too."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.axes import kept_order
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Spec, total
from mgbcore.kernels.expression import DType
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted, copy
from mgbcore.ops.creation import linspace, zeros
from mgbcore.ops.dtypes import float64, int64
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import minimum, where
from mgbcore.ops.indexing.gather import take
from mgbcore.ops.indexing.subscripts import add_at
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.reductions.scans import cumulative_sum, diff
from mgbcore.ops.routines.base import blocks
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.sorting import searchsorted, sortable


@record
class EvenEdges(Builtin):
    """The edges of `count` equal bins for data of `dtype`. An end that is None is an input.

    If the inputs `are_weak`, they promote as Python's numbers do.
    """

    count: int
    dtype: DType
    low: float | None
    high: float | None
    are_weak: bool
    inputs = ("*ends",)
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        refuse_bfloat16("histogram", self.dtype, *(x.dtype for x in inputs))
        are_numbers = all(not x.shape and x.dtype.kind in "iuf" for x in inputs)
        if self.count < 1 or not are_numbers or len(inputs) != (self.low, self.high).count(None):
            raise ValueError(
                "histogram: needs at least 1 bin, and a real number for each end of the range; "
                f"got {self.count} bins, the range {self.low, self.high} and the inputs {inputs}"
            )
        dtype = np.result_type(self.dtype, *self._ends([x.dtype.type(0) for x in inputs]))
        return Spec((self.count + 1,), np.result_type(dtype, 1.0))

    def _ends(self, given: Sequence[Any]) -> list[Any]:
        remaining = (end.item() if self.are_weak else end for end in given)
        return [next(remaining) if end is None else end for end in (self.low, self.high)]

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        low, high = self._ends([x[()] for x in inputs])
        with np.errstate(all="ignore"):
            edges = np.histogram_bin_edges(np.empty(0, self.dtype), self.count, (low, high))
        return edges.astype(self.infer(*(Spec((), x.dtype) for x in inputs)).dtype, copy=False)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        share = linspace(0, 1, self.count + 1)
        pairs = zip((self.low, self.high), (1 - share, share), strict=True)
        return [reductions.sum(upstream * weights) for end, weights in pairs if end is None]


class CountBetween(LibraryOperator):
    """How many elements lie in each bin. To sort blocks is faster than to search for each."""

    inputs = ("x", "edges")
    tables, scratch_per_element = (0, 1), 0

    def infer(self, *inputs: Spec) -> Spec:
        x, edges = inputs
        refuse_bfloat16("histogram", x.dtype, edges.dtype)
        if len(edges.shape) != 1 or 0 in edges.shape:
            raise ValueError(f"histogram: the edges must be a vector, got shape {edges.shape}")
        return Spec((total((edges.shape[0], -1)),), int64)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        x, edges = inputs
        dtype = np.result_type(x.dtype, edges.dtype)
        edges, below = edges.astype(dtype), xp.zeros(len(edges), int64)
        for key in blocks(xp, x.shape) if x.size else ():
            block = sortable(xp, x[key]).flatten()
            block.sort()
            block = block.astype(dtype, copy=False)
            below[:-1] += xp.searchsorted(block, edges[:-1], "left")
            below[-1:] += xp.searchsorted(block, edges[-1:], "right")
        out[...] = below[1:] - below[:-1]


def in_even_bins(x: Tensor, edges: Tensor, weights: Tensor | None, is_kept: Any = True) -> Tensor:
    """Works out each element's bin, and mends what rounding did by a look at that bin's edges."""
    if weights is None and x._has_layout and is_kept is True:
        x = x.transpose(kept_order(x.layout))
    x, count = converted(x, edges.dtype, copy=False), len(edges) - 1
    is_inside = (x >= edges[0]) & (x <= edges[-1])
    is_inside = is_inside if is_kept is True else is_inside & is_kept
    wide, low, high = (converted(y, float64, copy=False) for y in (x, edges[0], edges[-1]))
    share = where(is_inside, (wide - low) / (high - low), 0)
    guess = converted(minimum(share * count, count - 1), np.int32 if count < 1 << 31 else int64)
    is_above = (x >= take(edges[1:], guess)) & (guess < count - 1)
    bins = where(is_inside, guess - (x < take(edges, guess)) + is_above, count)
    totals = _totals(bins, count + 1, weights)[:-1]
    return copy(totals) if weights is None else converted(totals, weights.dtype)


def in_any_bins(x: Tensor, edges: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return apply(CountBetween(), x, edges)
    slots = searchsorted(edges, x, side="right") - (x == edges[-1])
    # NumPy takes differences of running totals, so a NaN among the weights spoils all later bins.
    running = cumulative_sum(_totals(slots, lengths_of(edges)[0] + 1, weights)[:-1])
    return diff(converted(running, weights.dtype, copy=False))


def _totals(bins: Tensor, count: Any, weights: Tensor | None) -> Tensor:
    dtype = int64 if weights is None else np.result_type(weights.dtype, float64)
    totals = zeros([count], dtype=dtype, device=bins.device)
    add_at(totals, bins, 1 if weights is None else converted(weights, dtype, copy=False))
    return totals

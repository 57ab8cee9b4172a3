"""Histograms under NumPy's signatures."""

import operator
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import may_be_equal
from mgbcore.numpy_api.reductions import neutral
from mgbcore.numpy_api.registry import FUNCTIONS, implements
from mgbcore.ops.copies import converted, copy
from mgbcore.ops.elementwise.selection import unless, where
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.reductions.scans import diff
from mgbcore.ops.routines import histograms
from mgbcore.ops.routines.base import checked
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.base import broadcast_to

_MOST_BINS_OF_FLOAT16 = 256  # with more, NumPy's own arithmetic misplaces elements


def _has_edges(bins: Any) -> bool:
    return not isinstance(bins, str) and as_array(bins).ndim > 0


def _ends(x: Tensor, given: Any) -> list[Any]:
    """The ends of the range, each a Python number or a 0-d tensor."""
    if given is not None:
        low, high = given
        return [end if type(end) in (int, float) else as_tensor(end) for end in (low, high)]
    if 0 in x.shape:
        return [0, 1]
    if None not in x.shape:
        return [reductions.min(x), reductions.max(x)]
    lowest, highest = neutral(np.maximum, x.dtype), neutral(np.minimum, x.dtype)
    ends = FUNCTIONS[np.min](x, initial=highest), FUNCTIONS[np.max](x, initial=lowest)
    return [where(x.size == 0, usual, end) for usual, end in enumerate(ends)]


def _edges(x: Tensor, bins: Any, given_range: Any) -> Any:
    if isinstance(bins, str) or x.dtype.kind not in "iuf":
        return NotImplemented
    if _has_edges(bins):
        edges = as_array(bins)
        if edges.ndim != 1 or edges.dtype.kind not in "iuf" or edges.shape[0] in (0, 1):
            return NotImplemented
        is_falling = reductions.any(edges[:-1] > edges[1:])
        return checked(is_falling, edges, ValueError, "histogram: the edges must not decrease")
    count, ends = operator.index(bins), _ends(x, given_range)
    if x.dtype == np.float16 and count > _MOST_BINS_OF_FLOAT16:
        return NotImplemented
    low, high = (None if isinstance(end, Tensor) else end for end in ends)
    inputs = [end for end in ends if isinstance(end, Tensor)]
    are_weak = all(getattr(end, "_is_weak", False) for end in inputs)
    even = histograms.EvenEdges(count, x.dtype, low, high, are_weak)
    edges = apply(even, *inputs) if inputs else copy(even.compute())
    return edges.to_device(x.device)


def _returned(edges: Tensor, bins: Any) -> Tensor:
    """NumPy gives back an array of edges itself."""
    return bins if isinstance(bins, Tensor) and bins.ndim else edges


@implements(np.histogram)
def _histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: Any = None, weights: ArrayLike = None
) -> Any:
    x = as_array(a)
    if (edges := _edges(x, bins, range)) is NotImplemented:
        return NotImplemented
    if weights is not None:
        weights = as_array(weights)
        if weights.dtype.kind not in "iufc":
            return NotImplemented
        weights = _shaped_like(x, weights)
    if _has_edges(bins):
        totals = histograms.in_any_bins(x, edges, weights)
    else:
        totals = histograms.in_even_bins(x, edges, weights, _is_within(x, range))
    if density:
        totals = totals / converted(diff(edges), float) / reductions.sum(totals)
    return totals, _returned(edges, bins)


def _shaped_like(x: Tensor, weights: Tensor) -> Tensor:
    message = f"histogram: the weights must have the shape {x.shape}, got {weights.shape}"
    if not may_be_equal(weights.shape, x.shape):
        raise ValueError(message)
    pairs = zip(lengths_of(weights), lengths_of(x), strict=True)
    return broadcast_to(weights, [unless(own != n, n, ValueError, message) for own, n in pairs])


def _is_within(x: Tensor, given_range: Any) -> Any:
    """The edges are floats, which cannot tell a long integer from its neighbours at either end."""
    if given_range is None or x.dtype.kind == "f" or x.itemsize < 8:
        return True
    low, high = ends = _ends(x, given_range)
    are_integers = all(as_tensor(end).dtype.kind in "iu" for end in ends)
    return (x >= low) & (x <= high) if are_integers else True

"""Moves between a list of tensors and one flat buffer."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorShape, integers
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.dispatch.spec import may_be_equal, product
from mgbcore.ops.movement.joining import concat
from mgbcore.ops.views.base import broadcast_to


def param_pack_concat(inps: Sequence[ArrayLike], /, offsets: Sequence[int]) -> Tensor:
    """A vector with tensor `i` at [offsets[2i], offsets[2i + 1]), and zeros in the gaps."""
    tensors = list(map(as_tensor, inps))
    ranges = _ranges("param_pack_concat", offsets, [product(x.shape) for x in tensors])
    dtypes = dict.fromkeys(str(x.dtype) for x in tensors)
    if len(dtypes) > 1:
        raise TypeError(f"param_pack_concat: tensors need one dtype, got {', '.join(dtypes)}")
    zero, pieces, filled = np.zeros((), tensors[0].dtype), [], 0
    for x, (begin, end) in zip(tensors, ranges, strict=True):
        if begin > filled:
            pieces.append(broadcast_to(zero, begin - filled).copy())
        pieces.append(x.reshape(end - begin))
        filled = end
    return concat(pieces)


def param_pack_split(
    inp: ArrayLike, /, offsets: Sequence[int], shapes: Sequence[Axes]
) -> list[Tensor]:
    """The views of a vector that `param_pack_concat` filled, under these shapes."""
    x, checked = as_tensor(inp), list(map(TensorShape, shapes))
    ranges = _ranges("param_pack_split", offsets, list(map(math.prod, checked)))
    if not may_be_equal(x.shape, (ranges[-1][1],)):
        raise ValueError(f"param_pack_split: needs shape ({ranges[-1][1]},), got {x.shape}")
    x = x.reshape(ranges[-1][1])
    return [x[slice(*span)].reshape(shape) for span, shape in zip(ranges, checked, strict=True)]


def _ranges(name: str, offsets: Sequence[int], sizes: list[int | None]) -> list[tuple[int, int]]:
    edges = integers(offsets, "offsets")
    if not sizes or 0 in sizes:
        raise ValueError(f"{name}: needs at least one tensor and none empty, got sizes {sizes}")
    ranges = list(pairwise(edges))[::2]
    is_rising = all(first <= second for first, second in pairwise((0, *edges)))
    spans = tuple(end - begin for begin, end in ranges)
    if len(edges) % 2 or not is_rising or not may_be_equal(spans, tuple(sizes)):
        raise ValueError(
            f"{name}: offsets must be a rising begin and end for each of the sizes {sizes}, "
            f"got {edges}"
        )
    return ranges

"""Pooling over boxes of an image, its regions of interest (RoIs)."""

from collections.abc import Sequence
from functools import reduce
from typing import ClassVar

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, DepType, Gradients
from mgbcore.dispatch.spec import Lengths, Spec, broadcast_shapes, may_be_equal
from mgbcore.kernels.descriptions import BoxAction, Boxes, Map
from mgbcore.kernels.expression import Region, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.nn.arguments import PairLike, as_pair, check_gradient, check_images
from mgbcore.nn.pooling import avg_pool2d, max_pool2d
from mgbcore.ops.copies import ascontiguous, converted
from mgbcore.ops.creation import arange, zeros_like
from mgbcore.ops.dtypes import WIDE_FLOATS
from mgbcore.ops.elementwise.rounding import round_half_away
from mgbcore.ops.elementwise.selection import clip, maximum, where
from mgbcore.ops.elementwise.ufuncs import add, isnan
from mgbcore.ops.gradients import stop_gradient
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.movement.joining import stack
from mgbcore.ops.operands import as_floats, as_mode, as_number, widened
from mgbcore.ops.shapes import lengths_of
from mgbcore.vision.warps import WarpAffine, image_index

_MODES = ("average", "max")
_FARTHEST = 1e290  # corners are clipped to this, so that their products below stay finite
_SPLITTER = 2.0**27 + 1  # cuts a float64 into two halves of 26 bits
_PAST_ANY_IMAGE = 2.0**50  # edges are clipped to this, which is far outside even once divided


def _boxes(name: str, inp: ArrayLike, rois: ArrayLike) -> tuple[Tensor, Tensor, Tensor]:
    """The images, the index of each box's image, and each box's corners (x1, y1, x2, y2)."""
    check_images(name, x := as_tensor(inp))
    rois = as_floats(name, "rois", as_array(rois))
    if not may_be_equal(rois.shape, (None, 5)):
        raise ValueError(f"{name}: rois must be (R, 5), got {rois.shape}")
    rois = stop_gradient(widened(rois))
    return x, image_index(name, rois[:, 0], x), rois[:, 1:].reshape(lengths_of(rois)[0], 4)


def roi_align(
    inp: ArrayLike,
    /,
    rois: ArrayLike,
    output_shape: PairLike,
    mode: str = "average",
    spatial_scale: ArrayLike = 1.0,
    sample_points: PairLike = 2,
    aligned: bool = True,
) -> Tensor:
    """Pools a grid of linear samples of each region (image, x1, y1, x2, y2) to (R, C, PH, PW)."""
    name = "roi_align"
    pool = max_pool2d if as_mode(name, "mode", mode, _MODES) == "max" else avg_pool2d
    bins = as_pair(name, "output_shape", output_shape)
    points = as_pair(name, "sample_points", sample_points)
    size = as_pair(name, "output_shape times sample_points", np.multiply(bins, points).tolist())
    x, index, corners = _boxes(name, inp, rois)
    factor = as_number(name, "spatial_scale", spatial_scale, np.dtype(np.float64))
    scaled = converted(corners, np.float64) * factor - 0.5 * bool(aligned)
    left, top, right, bottom = (scaled[:, side] for side in range(4))
    across, down = maximum(right - left, 0) / size[1], maximum(bottom - top, 0) / size[0]
    zero = zeros_like(left)
    rows = [across, zero, left + across / 2], [zero, down, top + down / 2]
    matrices = stack([stack(row, axis=1) for row in rows], axis=1)
    samples = WarpAffine("constant", 0.0, True, size).of(widened(x), matrices, index)
    return converted(pool(samples, points), x.dtype, "C", copy=False)


def roi_pooling(
    inp: ArrayLike,
    /,
    rois: ArrayLike,
    output_shape: PairLike,
    mode: str = "max",
    scale: ArrayLike = 1.0,
) -> Tensor:
    """Pools the whole pixels of each region (image, x1, y1, x2, y2) to (R, C, PH, PW)."""
    name = "roi_pooling"
    mode, bins = as_mode(name, "mode", mode, _MODES), as_pair(name, "output_shape", output_shape)
    x, index, corners = _boxes(name, inp, rois)
    _, channels, height, width = lengths_of(x)
    factor = as_number(name, "scale", scale, corners.dtype)
    corners = round_half_away(corners * factor)[..., None, None, None]
    has_long_digits, corners = corners.itemsize == 8, converted(corners, np.float64, copy=False)
    corners = where(isnan(corners), -_FARTHEST, clip(corners, -_FARTHEST, _FARTHEST))
    starts, ends = corners[:, :2], maximum(corners[:, :2], corners[:, 2:])
    parts = (
        list(zip(_halves(starts), _halves(ends), strict=True))
        if has_long_digits
        else [(starts, ends)]
    )
    top, bottom = (edges.mT for edges in _bin_edges(parts, 1, bins[0], height))
    left, right = _bin_edges(parts, 0, bins[1], width)
    index = index[:, None, None, None]
    inputs = widened(x), index, top, bottom, left, right
    if mode == "average":
        sums = apply(BoxSums(), *inputs)
        areas = maximum((bottom - top) * (right - left), 1).astype(sums.dtype)
        return converted(sums / areas, x.dtype, copy=False)
    positions = apply(BoxWinners(), *inputs)
    found, planes = maximum(positions, 0), arange(channels, device=x.device)[:, None, None]
    return ascontiguous(where(positions < 0, 0, x[index, planes, found // width, found % width]))


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Splits `x` into two terms, each short enough in digits to multiply by a count exactly."""
    scaled = x * _SPLITTER
    high = scaled - (scaled - x)
    return high, x - high


def _bin_edges(
    parts: Sequence[tuple[Tensor, Tensor]], axis: int, count: int, length: int | Tensor
) -> tuple[Tensor, Tensor]:
    """Edge `p` is `((count - p) * start + p * end + p) / count`, from the parts of both corners.

    The products are exact, so a sum is rounded only where it lies far outside the image.
    """
    p = arange(count + 1, dtype=np.float64, device=parts[0][0].device)
    sums = [(count - p) * starts[:, axis] + p * ends[:, axis] for starts, ends in parts]
    edges = clip(reduce(add, sums) + p, -_PAST_ANY_IMAGE, _PAST_ANY_IMAGE).astype(np.int64)
    first, stop = edges[..., :-1] // count, (edges[..., 1:] + (count - 1)) // count
    return clip(first, 0, length), clip(stop, 0, length)


class OverBoxes(Builtin, abstract=True):
    inputs: ClassVar[tuple[str, ...]] = ("images", "index", "top", "bottom", "left", "right")
    broadcasts = False
    action: ClassVar[BoxAction]

    def bins(self, x: Spec, *edges: Spec) -> Lengths:
        check_images(self.name, x, WIDE_FLOATS)
        shape = broadcast_shapes(self.name, *(edge.shape for edge in edges))
        are_int64 = {y.dtype.name for y in edges} == {"int64"}
        if not (are_int64 and may_be_equal(shape, (None, 1, None, None))):
            raise ValueError(f"{self.name}: bounds must be int64 (R, 1, PH, PW), got {edges}")
        if x.shape[0] == 0 and shape[0]:
            raise IndexError("roi_pooling: an index is out of range for 0 images")
        return shape[0], x.shape[1], *shape[2:]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [Boxes(result, inputs, self.action)]


class BoxWinners(OverBoxes):
    action = BoxAction.FIND_MAX

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(self.bins(*inputs), np.int64)


class BoxSums(OverBoxes):
    action = BoxAction.SUM

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(self.bins(*inputs), inputs[0].dtype)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [apply(BoxSpread(), upstream, *inputs)]


class BoxSpread(OverBoxes):
    inputs = ("upstream", *OverBoxes.inputs)
    needs: ClassVar = {"images": DepType.SHAPE}

    def infer(self, *inputs: Spec) -> Spec:
        upstream, x, *edges = inputs
        check_gradient("roi_pooling", upstream, Spec(self.bins(x, *edges), x.dtype))
        return x

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        upstream, _, *edges = inputs
        spread = Boxes(result, (upstream, *edges), BoxAction.SPREAD)
        return [Map(result, constant(0, result.dtype)), *([spread] if upstream.layout.size else [])]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [apply(BoxSums(), upstream, *inputs[2:])]

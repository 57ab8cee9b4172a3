"""The affine and perspective warps, and `remap`."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Lengths, Spec, may_be_equal
from mgbcore.kernels.descriptions import BORDERS
from mgbcore.kernels.expression import Region
from mgbcore.kernels.records import record
from mgbcore.nn.arguments import MAX_SIDE, Pair, PairLike, as_pair, check_pair
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import arange
from mgbcore.ops.dtypes import PIXELS
from mgbcore.ops.elementwise.rounding import saturated
from mgbcore.ops.elementwise.selection import unless, where
from mgbcore.ops.elementwise.ufuncs import isfinite
from mgbcore.ops.formats import in_format_of
from mgbcore.ops.indexing.gather import as_array, as_index
from mgbcore.ops.movement.joining import stack
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.operands import as_mode, as_number, widened
from mgbcore.ops.shapes import lengths_of
from mgbcore.vision.axis_order import as_given, logical_images
from mgbcore.vision.sampling import Sampler


def _sampler_fields(
    name: str, border_mode: str, value: ArrayLike, interp_mode: str
) -> tuple[tuple[str, float, bool], Tensor | None]:
    """Checks the arguments. It returns a sampler's first three fields, and the fill if traced."""
    is_linear = as_mode(name, "interp_mode", interp_mode, ("linear", "nearest")) == "linear"
    border = as_mode(name, "border_mode", border_mode, BORDERS)
    if value is None or isinstance(value, str):
        raise TypeError(f"{name}: the border's value must be a real number, got {value!r}")
    value = float(value) if isinstance(value, int) else value
    fill = as_number(name, "the border's value", value, np.dtype(np.float64))
    if isinstance(fill, Tensor):
        return (border, 0.0, is_linear), fill if border == "constant" else None
    return (border, fill, is_linear), None


def _sampled(
    sampler: Sampler, fill: Tensor | None, x: Tensor, placement: Tensor, *index: Tensor
) -> Tensor:
    """Applies the sampler, with a border value `fill` that may be traced.

    A traced one is stored as pixels after the last row and column, which the "wrap" mode also finds
    before the first. No coordinate near the image moves, so the result has the same bits as with a
    known value.
    """
    if fill is None:
        return sampler.of(x, placement, *index)
    placement = sampler.as_placement(x, placement)
    sampler.infer(*(Spec(y.shape, y.dtype) for y in (widened(x), placement, *index)))
    is_bytes, (_, _, height, width) = x.dtype.kind != "f", lengths_of(x)
    fill = converted(fill, placement.dtype)
    images = converted(x, placement.dtype, copy=False)
    framed = pad(images, [(0, 0), (0, 0), (0, 2), (0, 2)], constant_values=fill)
    maps = Coordinates(sampler)(placement)
    columns, rows = maps[..., 0], maps[..., 1]
    is_near = (columns >= -1) & (columns < width) & (rows >= -1) & (rows < height)
    # Far coordinates read midway between pixels of fill, whose halves add up to it exactly even if
    # it is infinite.
    amid_fill = stack([converted(as_tensor(n), maps.dtype) + 0.5 for n in (width, height)])
    maps = where(is_near[..., None], maps, amid_fill)
    result = Remap("wrap", 0.0, sampler.is_linear).of(framed, maps, *index)
    result = saturated(result, x.dtype) if is_bytes else converted(result, x.dtype, copy=False)
    return in_format_of(x, result)


@record
class Coordinates(Builtin):
    """Where a sampler reads, as a map for `remap`."""

    sampler: Sampler
    inputs = ("placement",)
    broadcasts = False

    def expand(self, *inputs: Tensor) -> Tensor:
        return stack(self.sampler.coordinates(*inputs), axis=-1)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """Differentiating `expand` would give NaN on a perspective's horizon."""
        return [self.sampler.placement_gradient(inputs[0], upstream[..., 0], upstream[..., 1])]


@record
class Warp(Sampler, abstract=True):
    """A sampler whose matrices map each pixel of the result to coordinates in the image."""

    size: Pair
    matrix_rows: ClassVar[int]

    def output_size(self, placement: Lengths) -> Lengths:
        if not may_be_equal(placement, (None, self.matrix_rows, 3)):
            raise ValueError(
                f"{self.name}: mat must be (N, {self.matrix_rows}, 3), got {placement}"
            )
        return check_pair(self.name, "out_shape", self.size)

    def placement_sources(self, placement: Region) -> list[Region]:
        entries = np.ndindex(self.matrix_rows, 3)
        keys = [(slice(None), *entry, None, None, None) for entry in entries]
        return [placement.viewed(*placement.layout.subtensor(key)) for key in keys]

    def _grid(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = (arange(n, dtype=matrices.dtype, device=matrices.device) for n in self.size)
        return columns, rows[:, None]

    def _products(self, matrices: Tensor) -> list[Tensor]:
        (x, y), m = self._grid(matrices), matrices[..., None, None]
        return [m[:, r, 0] * x + (m[:, r, 1] * y + m[:, r, 2]) for r in range(self.matrix_rows)]

    def _by_matrix(self, matrices: Tensor, by_products: Sequence[Tensor]) -> Tensor:
        x, y = self._grid(matrices)
        rows = [[term.sum(axis=(1, 2)) for term in (g * x, g * y, g)] for g in by_products]
        return stack([stack(row, axis=1) for row in rows], axis=1)


class WarpAffine(Warp):
    matrix_rows = 2

    def coordinates(self, placement: Tensor) -> tuple[Tensor, Tensor]:
        x, y = self._products(placement)
        return x, y

    def placement_gradient(self, placement: Tensor, by_x: Tensor, by_y: Tensor) -> Tensor:
        return self._by_matrix(placement, [by_x, by_y])


def warp_affine(
    inp: ArrayLike,
    /,
    mat: ArrayLike,
    out_shape: PairLike,
    border_mode: str = "replicate",
    border_val: ArrayLike = 0.0,
    format: str = "NCHW",
    interp_mode: str = "linear",
) -> Tensor:
    """Pixel (x, y) of image `n` is read at `mat[n] @ (x, y, 1)`; `mat` is (N, 2, 3)."""
    name = "warp_affine"
    x, is_nhwc = logical_images(name, inp, format, PIXELS)
    fields, fill = _sampler_fields(name, border_mode, border_val, interp_mode)
    warp = WarpAffine(*fields, as_pair(name, "out_shape", out_shape))
    return as_given(_sampled(warp, fill, x, as_array(mat)), is_nhwc)


class WarpPerspective(Warp):
    matrix_rows = 3

    def coordinates(self, placement: Tensor) -> tuple[Tensor, Tensor]:
        a, b, depth = self._products(placement)
        return a / depth, b / depth

    def placement_gradient(self, placement: Tensor, by_x: Tensor, by_y: Tensor) -> Tensor:
        depth, (x, y) = self._products(placement)[2], self.coordinates(placement)
        by_products = by_x / depth, by_y / depth, -(by_x * x + by_y * y) / depth
        is_finite = isfinite(x) & isfinite(y)  # not so on the horizon
        return self._by_matrix(placement, [where(is_finite, g, 0) for g in by_products])


def warp_perspective(
    inp: ArrayLike,
    /,
    mat: ArrayLike,
    out_shape: PairLike,
    mat_idx: ArrayLike | None = None,
    border_mode: str = "replicate",
    border_val: ArrayLike = 0.0,
    format: str = "NCHW",
    interp_mode: str = "linear",
) -> Tensor:
    """Pixel (x, y) of result `n` is read at (a/w, b/w), where (a, b, w) = `mat[n] @ (x, y, 1)`.

    `mat` is (M, 3, 3). Result `n` comes from image `mat_idx[n]`, or from image `n`.
    """
    name = "warp_perspective"
    x, is_nhwc = logical_images(name, inp, format, PIXELS)
    fields, fill = _sampler_fields(name, border_mode, border_val, interp_mode)
    warp = WarpPerspective(*fields, as_pair(name, "out_shape", out_shape))
    index = [] if mat_idx is None else [as_index(mat_idx)]
    if index and index[0].dtype.kind not in "iu":
        raise TypeError(f"{name}: mat_idx must be integers, got {index[0].dtype}")
    result = _sampled(warp, fill, x, as_array(mat), *(image_index(name, each, x) for each in index))
    return as_given(result, is_nhwc)


def image_index(name: str, index: Tensor, images: Tensor) -> Tensor:
    """The index as int64. It raises IndexError unless each entry is the number of an image."""
    is_inside = ((index >= 0) & (index < lengths_of(images)[0])).all()
    count = "N" if images.shape[0] is None else images.shape[0]
    message = f"{name}: each index of an image must be in [0, {count})"
    checked: Tensor = unless(~is_inside, converted(index, np.int64), IndexError, message)
    return checked


class Remap(Sampler):
    def output_size(self, placement: Lengths) -> Lengths:
        if not may_be_equal(placement, (None, None, None, 2)) or (placement[2] or 0) > MAX_SIDE:
            raise ValueError(
                f"remap: map_xy must be (N, OH, OW, 2) with OW up to {MAX_SIDE:,}, got {placement}"
            )
        return placement[1:3]

    def placement_sources(self, placement: Region) -> list[Region]:
        keys = [(slice(None), None, ..., axis) for axis in range(2)]
        return [placement.viewed(*placement.layout.subtensor(key)) for key in keys]

    def coordinates(self, placement: Tensor) -> tuple[Tensor, Tensor]:
        return placement[..., 0], placement[..., 1]

    def placement_gradient(self, placement: Tensor, by_x: Tensor, by_y: Tensor) -> Tensor:
        return stack([by_x, by_y], axis=-1)


def remap(
    inp: ArrayLike,
    /,
    map_xy: ArrayLike,
    border_mode: str = "replicate",
    scalar: ArrayLike = 0.0,
    interp_mode: str = "linear",
) -> Tensor:
    """Pixel (x, y) of image `n` is read at `map_xy[n, y, x]`. `scalar` is the border's value."""
    x, _ = logical_images("remap", inp, "NCHW", PIXELS)
    fields, fill = _sampler_fields("remap", border_mode, scalar, interp_mode)
    return _sampled(Remap(*fields), fill, x, as_array(map_xy))

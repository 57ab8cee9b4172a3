"""The affine and perspective warps, and `remap`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Lengths, may_be_equal
from mgbcore.kernels.descriptions import BORDERS
from mgbcore.kernels.expression import Region
from mgbcore.kernels.records import record
from mgbcore.nn.arguments import MAX_SIDE, PIXELS, Pair, PairLike, as_pair, check_pair
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import arange
from mgbcore.ops.elementwise.selection import unless, where
from mgbcore.ops.elementwise.ufuncs import isfinite
from mgbcore.ops.indexing.gather import as_array, as_index
from mgbcore.ops.movement.joining import stack
from mgbcore.ops.operands import as_mode
from mgbcore.ops.shapes import lengths_of
from mgbcore.vision.axis_order import logical_images
from mgbcore.vision.border_values import fill_and_colour
from mgbcore.vision.sampling import Sampler

_MODES = ("linear", "nearest", "cubic")


def _sampled(
    kind: type[Sampler],
    inp: ArrayLike,
    placement: ArrayLike,
    index: ArrayLike | None,
    border_mode: str,
    border_value: ArrayLike,
    format: str,
    interp_mode: str,
    **fields: Any,
) -> Tensor:
    """Checks the arguments that the public functions share, and applies a sampler of this kind."""
    name, mode = kind.name, as_mode(kind.name, "interp_mode", interp_mode, _MODES)
    x, order = logical_images(name, inp, format, None if mode == "nearest" else PIXELS)
    border = as_mode(name, "border_mode", border_mode, BORDERS)
    fill, colour = fill_and_colour(name, border_value, x, border == "constant")
    fields |= {"is_cubic": mode == "cubic", "has_colour": bool(colour)}
    sampler, placement = kind(border, fill, mode == "linear", **fields), as_array(placement)
    if order.is_single and placement.ndim == kind.placement_ndim - 1:
        placement = placement[None]
    if index is None:
        return order.as_given(sampler.of(x, placement, *colour))
    if order.is_single:
        raise ValueError(f"{name}: mat_idx is for a batch with 4 axes, got {order.ndim} axes")
    if (index := as_index(index)).dtype.kind not in "iu":
        raise TypeError(f"{name}: mat_idx must be integers, got {index.dtype}")
    return order.as_given(sampler.of(x, placement, image_index(name, index, x), *colour))


@record
class Warp(Sampler, abstract=True):
    """A sampler whose matrices map each pixel of the result to coordinates in the image."""

    size: Pair
    is_cubic: bool = False
    has_colour: bool = False
    matrix_rows: ClassVar[int]
    placement_ndim = 3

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
    """Pixel (x, y) of image `n` is read at `mat[n] @ (x, y, 1)`; `mat` is (N, 2, 3).

    A single image takes a single matrix. `border_val` is a number, or one for each channel.
    """
    size = as_pair("warp_affine", "out_shape", out_shape)
    options = border_mode, border_val, format, interp_mode
    return _sampled(WarpAffine, inp, mat, None, *options, size=size)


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
    A single image takes a single matrix. `border_val` is a number, or one for each channel.
    """
    size = as_pair("warp_perspective", "out_shape", out_shape)
    options = border_mode, border_val, format, interp_mode
    return _sampled(WarpPerspective, inp, mat, mat_idx, *options, size=size)


def image_index(name: str, index: Tensor, images: Tensor) -> Tensor:
    """The index as int64. It raises IndexError unless each entry is the number of an image."""
    is_inside = ((index >= 0) & (index < lengths_of(images)[0])).all()
    count = "N" if images.shape[0] is None else images.shape[0]
    message = f"{name}: each index of an image must be in [0, {count})"
    checked: Tensor = unless(~is_inside, converted(index, np.int64), IndexError, message)
    return checked


@record
class Remap(Sampler):
    is_cubic: bool = False
    has_colour: bool = False
    placement_ndim = 4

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
    format: str = "NCHW",
) -> Tensor:
    """Pixel (x, y) of image `n` is read at `map_xy[n, y, x]`.

    A single image takes a single map. `scalar` is the border's value, or one for each channel.
    """
    return _sampled(Remap, inp, map_xy, None, border_mode, scalar, format, interp_mode)

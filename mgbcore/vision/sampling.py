"""Reading images at real coordinates: what the warps and `remap` share."""

from collections.abc import Iterator, Sequence

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin, Input
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Lengths, Spec, may_be_equal
from mgbcore.kernels.descriptions import BORDERS, Sample
from mgbcore.kernels.expression import DType, Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.nn.arguments import check_images
from mgbcore.nn.separable import KERNEL_DTYPES
from mgbcore.ops.copies import converted, zero_gradient
from mgbcore.ops.creation import arange, ones_like
from mgbcore.ops.dtypes import float32, float64
from mgbcore.ops.elementwise.rounding import round
from mgbcore.ops.elementwise.selection import clip, maximum, where
from mgbcore.ops.elementwise.ufuncs import floor, isfinite
from mgbcore.ops.gradients import stop_gradient
from mgbcore.ops.operands import as_floats, as_mode, widened
from mgbcore.ops.shapes import lengths_of

_FAR_LEFT = -(1 << 30)  # where the kernels put a coordinate that is not finite


@record
class Sampler(Builtin, abstract=True):
    """Reads images at the coordinates that `placement`, a matrix or a map for each result, gives.

    An optional `index` says which image each result is read from.
    """

    border: str
    fill: float
    is_linear: bool
    inputs = ("images", "placement", "*index")
    keeps_format = True
    broadcasts = False

    def output_size(self, placement: Lengths) -> Lengths:
        """The result's height and width. It also checks the placement's shape."""
        raise NotImplementedError(f"{self.name} has no shape rule")

    def placement_sources(self, placement: Region) -> list[Region]:
        """The placement as the kernel's sources: one for each matrix entry, or for x and for y."""
        raise NotImplementedError(f"{self.name} has no kernel")

    def coordinates(self, placement: Tensor) -> tuple[Tensor, Tensor]:
        """The x and y that are read, each of shape (M, OH, OW), with the kernel's rounding."""
        raise NotImplementedError(f"{self.name} has no coordinates")

    def placement_gradient(self, placement: Tensor, by_x: Tensor, by_y: Tensor) -> Tensor:
        raise NotImplementedError(f"{self.name} has no gradient")

    def as_placement(self, x: Tensor, given: Tensor) -> Tensor:
        """Casts the matrices or maps to the dtype that the images `x` are computed in."""
        placement = as_floats(self.name, "matrices and maps", given)
        return converted(placement, _coordinate_dtype(x.dtype), copy=False)

    def of(self, x: Tensor, placement: Tensor, *index: Tensor) -> Tensor:
        """Applies the operator, with the casts that float16 images and any float placement need."""
        placement = self.as_placement(x, placement)
        return converted(apply(self, widened(x), placement, *index), x.dtype, copy=False)

    def infer(self, *inputs: Spec) -> Spec:
        x, placement, *index = inputs
        check_images(self.name, x, KERNEL_DTYPES)
        as_mode(self.name, "border_mode", self.border, BORDERS)
        wanted = [_coordinate_dtype(x.dtype), np.int64][: len(inputs) - 1]
        if [y.dtype for y in inputs[1:]] != wanted:
            raise TypeError(f"{self.name}: no kernel takes {inputs}")
        size = self.output_size(placement.shape)
        counted = index[0].shape if index else x.shape[:1]
        if not may_be_equal(counted, placement.shape[:1]):
            raise ValueError(
                f"{self.name}: each {'index' if index else 'image'} needs one matrix or map, "
                f"got {placement.shape} for {(index[0] if index else x).shape}"
            )
        if x.shape[0] == 0 and placement.shape[0]:
            raise IndexError(f"{self.name}: an index is out of range for 0 images")
        return Spec((placement.shape[0], x.shape[1], *size), x.dtype)

    def format_inputs(self, inputs: Sequence[Input]) -> Sequence[Input]:
        return inputs[:1]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        x, placement, *index = inputs
        index = [y.viewed(y.layout.dimshuffle((0, -1, -1, -1))) for y in index]
        sources = x, *self.placement_sources(placement), *index
        return [Sample(result, sources, self.border, self.fill, self.is_linear, bool(index))]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The adjoint is a scatter of each tap, so its additions have one order on every device."""
        images, placement, *index = inputs
        count, _, height, width = lengths_of(images)
        chosen = (index[0] if index else arange(count, device=images.device))[:, None, None]
        x, y = (where(isfinite(c), c, _FAR_LEFT) for c in self.coordinates(placement))
        pixels, upstream = images.transpose(0, 2, 3, 1), upstream.transpose(0, 2, 3, 1)
        by_images, by_x, by_y = zero_gradient(pixels), [], []
        for row, has_row, down, down_slope in self._taps(y, height):
            for column, has_column, across, across_slope in self._taps(x, width):
                key, is_inside = (chosen, row, column), (has_row & has_column)[..., None]
                share = _weighted(upstream, (down * across)[..., None])
                by_images = by_images.at[key].add(where(is_inside, share, 0))
                pull = (upstream * where(is_inside, pixels[key], self.fill)).sum(axis=-1)
                by_x.append(_weighted(pull, down) * across_slope)
                by_y.append(_weighted(pull, across) * down_slope)
        gradients: list[Tensor | None] = [by_images.transpose(0, 3, 1, 2)]
        if self.is_linear:
            totals = [(a + b) + (c + d) for a, b, c, d in (by_x, by_y)]
            gradients.append(self.placement_gradient(placement, *totals))
        return gradients

    def _taps(
        self, coordinates: Tensor, length: int | Tensor
    ) -> list[tuple[Tensor, Tensor, Tensor, int]]:
        """Each tap along one axis, as (index, whether it reads a pixel, weight, weight's slope)."""
        first = stop_gradient(floor(coordinates) if self.is_linear else round(coordinates))
        fraction = coordinates - first
        weights = [1 - fraction, fraction] if self.is_linear else [ones_like(coordinates)]
        pairs = zip(self._resolved(converted(first, np.float64), length), weights, strict=False)
        return [(*tap, weight, 2 * step - 1) for step, (tap, weight) in enumerate(pairs)]

    def _resolved(self, first: Tensor, length: int | Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Applies the border mode to the whole coordinates `first`, and then to `first + 1`.

        It yields each one's index in the image, and whether it reads that pixel and not the fill.
        """
        if self.border in ("replicate", "constant"):
            near = clip(first, -2, length).astype(np.int64)
            for tap in (near, near + 1):
                index = clip(tap, 0, length - 1)
                yield index, (index == tap) | (self.border == "replicate")
            return
        period = length if self.border == "wrap" else 2 * length
        period = maximum(period - 2, 1) if self.border == "reflect_101" else period
        near = (first % period).astype(np.int64)
        for tap in (near, (near + 1) % period):
            yield where(tap < length, tap, period - tap - (self.border == "reflect")), tap >= 0


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    """`values * weights`, where a zero weight gives zero even for a NaN or an infinity.

    Finite values are not masked, since they are the product's derivative by the weight.
    """
    return where((weights != 0) | isfinite(values), values, 0) * weights


def _coordinate_dtype(dtype: DType) -> DType:
    return float64 if dtype == float64 else float32

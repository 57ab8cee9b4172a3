"""Reading images at real coordinates: what the warps and `remap` share."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin, Input
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Lengths, Spec, may_be_equal
from mgbcore.kernels.descriptions import BORDERS, COMPUTED_PIXELS, Sample
from mgbcore.kernels.expression import DType, Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.nn.arguments import check_images
from mgbcore.ops.copies import converted, zero_gradient
from mgbcore.ops.creation import arange, ones_like
from mgbcore.ops.dtypes import float16, float32, float64, int64
from mgbcore.ops.elementwise.rounding import round
from mgbcore.ops.elementwise.selection import clip, maximum, where
from mgbcore.ops.elementwise.ufuncs import floor, isfinite
from mgbcore.ops.gradients import stop_gradient
from mgbcore.ops.movement.joining import stack
from mgbcore.ops.operands import as_floats, as_mode
from mgbcore.ops.shapes import lengths_of
from mgbcore.vision.filters import SHARPNESS

_FAR_LEFT = -(1 << 30)  # where the kernels put a coordinate that is not finite


@record
class Sampler(Builtin, abstract=True):
    """Reads images at the coordinates that `placement`, a matrix or a map for each result, gives.

    An optional `index` says which image each result is read from. An optional `colour`, one number
    or one for each channel, takes the place of `fill`.
    """

    border: str
    fill: float
    is_linear: bool
    # These are fields of the subclasses, where they can follow those that have no default.
    is_cubic = False
    has_colour = False
    inputs = ("images", "placement", "*index", "*colour")
    placement_ndim: ClassVar[int]  # with its batch axis
    keeps_format = True
    broadcasts = False

    @property
    def side(self) -> int:
        """The number of taps along each axis."""
        return 4 if self.is_cubic else 2 if self.is_linear else 1

    def group_sizes(self, count: int) -> Sequence[int]:
        return [count - 2 - self.has_colour, self.has_colour]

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

    def of(self, x: Tensor, placement: Tensor, *others: Tensor) -> Tensor:
        """Applies the operator, with the casts that float16 images and any float placement need."""
        placement = as_floats(self.name, "matrices and maps", placement)
        placement = converted(placement, coordinate_dtype(x.dtype), copy=False)
        images = converted(x, float32) if x.dtype == float16 else x
        return converted(apply(self, images, placement, *others), x.dtype, copy=False)

    def _optional(self, inputs: Sequence[Input]) -> tuple[Sequence[Input], Sequence[Input]]:
        """The index and the colour, each as a sequence of one or none."""
        end = len(inputs) - self.has_colour
        return inputs[2:end], inputs[end:]

    def infer(self, *inputs: Spec) -> Spec:
        (x, placement), (index, colour) = inputs[:2], self._optional(inputs)
        check_images(self.name, x, COMPUTED_PIXELS if self.side > 1 else None)
        as_mode(self.name, "border_mode", self.border, BORDERS)
        number, is_copied = coordinate_dtype(x.dtype), x.dtype not in COMPUTED_PIXELS
        wanted = [number, *[int64][: len(index)]]
        wanted += [x.dtype if is_copied else number] * len(colour)
        if [y.dtype for y in inputs[1:]] != wanted or (is_copied and self.fill != 0):
            raise TypeError(f"{self.name}: no kernel takes {inputs} with the fill {self.fill}")
        for values in colour:
            check_colour(self.name, values.shape, x.shape[1])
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
        (x, placement), (index, colour) = inputs[:2], self._optional(inputs)
        index = [y.viewed(y.layout.dimshuffle((0, -1, -1, -1))) for y in index]
        colour = [y.viewed(y.layout.dimshuffle((*range(y.layout.ndim), -1, -1))) for y in colour]
        sources = x, *self.placement_sources(placement), *index, *colour
        reading = self.border, self.fill, self.side
        return [Sample(result, sources, *reading, bool(index), bool(colour))]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The adjoint is a scatter of each tap, so its additions have one order on every device."""
        (images, placement), (index, colour) = inputs[:2], self._optional(inputs)
        count, _, height, width = lengths_of(images)
        chosen = (index[0] if index else arange(count, device=images.device))[:, None, None]
        maps, fill = Coordinates(self)(placement), colour[0] if colour else self.fill
        x, y = (where(isfinite(c), c, _FAR_LEFT) for c in (maps[..., 0], maps[..., 1]))
        pixels, upstream = images.transpose(0, 2, 3, 1), upstream.transpose(0, 2, 3, 1)
        by_images, by_x, by_y, by_colour = zero_gradient(pixels), [], [], []
        columns = self._taps(x, width)
        for row, has_row, down, down_slope in self._taps(y, height):
            for column, has_column, across, across_slope in columns:
                key, is_inside = (chosen, row, column), (has_row & has_column)[..., None]
                share = _weighted(upstream, (down * across)[..., None])
                by_images = by_images.at[key].add(where(is_inside, share, 0))
                by_colour += [where(is_inside, 0, share).sum(axis=(0, 1, 2)) for _ in colour]
                if self.side > 1:
                    pull = (upstream * where(is_inside, pixels[key], fill)).sum(axis=-1)
                    by_x.append(_sloped(_weighted(pull, down), across_slope))
                    by_y.append(_sloped(_weighted(pull, across), down_slope))
        return [
            by_images.transpose(0, 3, 1, 2),
            self.placement_gradient(placement, _total(by_x), _total(by_y)) if by_x else None,
            *(None for _ in index),
            *(_total(by_colour) for _ in colour),
        ]

    def _taps(
        self, coordinates: Tensor, length: int | Tensor
    ) -> list[tuple[Tensor, Tensor, Tensor, Tensor | int]]:
        """Each tap along one axis, as (index, whether it reads a pixel, weight, weight's slope)."""
        whole = stop_gradient(floor(coordinates) if self.side > 1 else round(coordinates))
        pairs = zip(
            self._resolved(converted(whole, np.float64), length),
            self._weights(coordinates - whole),
            strict=True,
        )
        return [(*tap, *weight) for tap, weight in pairs]

    def _weights(self, fraction: Tensor) -> list[tuple[Tensor, Tensor | int]]:
        """Each tap's weight, and its slope by the coordinate."""
        if self.side == 1:
            return [(ones_like(fraction), 0)]
        rest, a = 1 - fraction, SHARPNESS
        if self.side == 2:
            return [(rest, -1), (fraction, 1)]

        def near(d: Tensor, sign: int) -> tuple[Tensor, Tensor]:
            return ((a + 2) * d - (a + 3)) * d * d + 1, sign * (3 * (a + 2) * d - 2 * (a + 3)) * d

        def far(d: Tensor, other: Tensor, sign: int) -> tuple[Tensor, Tensor]:
            return a * d * other * other, sign * a * other * (other - 2 * d)

        return [far(fraction, rest, 1), near(fraction, 1), near(rest, -1), far(rest, fraction, -1)]

    def _resolved(self, whole: Tensor, length: int | Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Applies the border mode to each tap around the whole coordinates.

        It yields each one's index in the image, and whether it reads that pixel and not the fill.
        """
        steps = range(-1, 3) if self.is_cubic else range(self.side)
        if self.border in ("replicate", "constant"):
            near = clip(whole, -self.side, length + 1).astype(np.int64)
            for tap in (near + step if step else near for step in steps):
                index = clip(tap, 0, length - 1)
                yield index, (index == tap) | (self.border == "replicate")
            return
        period = length if self.border == "wrap" else 2 * length
        period = maximum(period - 2, 1) if self.border == "reflect_101" else period
        near = (whole % period).astype(np.int64)
        for tap in ((near + step) % period if step else near for step in steps):
            yield where(tap < length, tap, period - tap - (self.border == "reflect")), tap >= 0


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


def check_colour(name: str, shape: Lengths, channels: int | None) -> None:
    if shape and not may_be_equal(shape, (channels,)):
        raise ValueError(
            f"{name}: the border's value must be one number, got shape {shape}. "
            f"A colour has one for each channel, and so the shape ({channels},)"
        )


def _total(terms: Sequence[Tensor]) -> Tensor:
    half = len(terms) // 2
    return _total(terms[:half]) + _total(terms[half:]) if half else terms[0]


def _sloped(values: Tensor, slope: Tensor | int) -> Tensor:
    return _weighted(values, slope) if isinstance(slope, Tensor) else values * slope


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    """`values * weights`, where a zero weight gives zero even for a NaN or an infinity.

    Finite values are not masked, since they are the product's derivative by the weight.
    """
    return where((weights != 0) | isfinite(values), values, 0) * weights


def coordinate_dtype(dtype: DType) -> DType:
    return float64 if dtype == float64 else float32

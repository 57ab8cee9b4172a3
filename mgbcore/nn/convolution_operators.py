"""The convolution and its two gradients: one kernel, with the roles of the axes exchanged."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin, Input
from mgbcore.dispatch.operator import DepType, Gradients
from mgbcore.dispatch.spec import Spec, channels_last, is_channels_last, may_be_equal, product
from mgbcore.kernels.descriptions import Convolve, Map, Window
from mgbcore.kernels.expression import Region, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.nn.arguments import Geometry, check_gradient, check_images
from mgbcore.ops.dtypes import WIDE_FLOATS

_SWAPPED = (2, 1, 0, 3, 4)  # exchanges the batch axis and the channel axis


@record
class Conv2d(Builtin):
    """The weight has the axes (group, output, input, row, column)."""

    geometry: Geometry
    inputs = ("images", "weight")
    keeps_format = True
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        x, weight = inputs
        check_images(self.name, x, WIDE_FLOATS, least=0)
        if weight.dtype != x.dtype:
            raise TypeError(f"{self.name}: the weight must be {x.dtype} too, got {weight.dtype}")
        if len(weight.shape) != 5 or not may_be_equal(x.shape[1:2], (product(weight.shape[:3:2]),)):
            raise ValueError(
                f"{self.name}: the weight's groups times its inputs must be the images' channels, "
                f"got (G, OC/G, C/G, KH, KW) = {weight.shape} for {x.shape}"
            )
        size = self.geometry.output_size(self.name, x.shape[2:], weight.shape[3:])
        return Spec((x.shape[0], product(weight.shape[:2]), *size), x.dtype)

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        is_last = any(map(is_channels_last, inputs))
        return channels_last(result) if is_last else TensorLayout(result.shape, result.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        if not all(x.layout.size for x in inputs):
            return _zeros(result)
        target, images, weight = _by_group(result, *inputs)
        down, across = self.geometry.windows()
        return [Convolve(target, (images, weight), down, across)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        x, weight = inputs
        return [
            apply(Conv2dByImages(self.geometry), upstream, x, weight),
            apply(Conv2dByWeight(self.geometry), upstream, x, weight),
        ]


@record
class Conv2dGradient(Builtin, abstract=True):
    geometry: Geometry
    inputs = ("upstream", "images", "weight")
    broadcasts = False

    def check(self, upstream: Spec, *inputs: Spec) -> None:
        check_gradient("conv2d", upstream, Conv2d(self.geometry).infer(*inputs))


class Conv2dByImages(Conv2dGradient):
    """The gradient by the images.

    Pixels that lie a stride apart are read by the same taps, so each such set is one convolution.
    """

    needs: ClassVar = {"images": DepType.SHAPE}
    keeps_format = True

    def infer(self, *inputs: Spec) -> Spec:
        self.check(*inputs)
        return inputs[1]

    def format_inputs(self, inputs: Sequence[Input]) -> Sequence[Input]:
        return inputs[1:2]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        if not all(x.layout.size for x in inputs):
            return _zeros(result)
        upstream, target, weight = _by_group(inputs[0], result, inputs[2])
        weight, windows = _permuted(weight, _SWAPPED), self.geometry.windows()
        rows, columns = (list(x) for x in map(_phases, windows, weight.layout.shape[3:]))
        is_covered = (len(rows), len(columns)) == self.geometry.stride
        return ([] if is_covered else _zeros(result)) + [
            Convolve(_part(target, ys, xs), (upstream, _part(weight, kys, kxs)), down, across)
            for ys, kys, down in rows
            for xs, kxs, across in columns
        ]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        given, _, weight = inputs
        by_weight = apply(Conv2dByWeight(self.geometry), given, upstream, weight)
        return [apply(Conv2d(self.geometry), upstream, weight), None, by_weight]


class Conv2dByWeight(Conv2dGradient):
    """The gradient by the weight: the images convolved with `upstream`, summed over the batch."""

    needs: ClassVar = {"weight": DepType.SHAPE}
    keeps_format = True

    def infer(self, *inputs: Spec) -> Spec:
        self.check(*inputs)
        return inputs[2]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        if not all(x.layout.size for x in inputs):
            return _zeros(result)
        upstream, images, target = (
            _permuted(x, _SWAPPED) for x in _by_group(inputs[0], inputs[1], result)
        )
        down, across = (Window(d, origin, s) for s, origin, d in self.geometry.windows())
        return [Convolve(target, (images, upstream), down, across)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        given, x, _ = inputs
        by_images = apply(Conv2dByImages(self.geometry), given, x, upstream)
        return [apply(Conv2d(self.geometry), x, upstream), by_images]


def _phases(window: Window, size: int) -> Iterator[tuple[slice, slice, Window]]:
    """Along one side, yields each set of pixels that lie a stride apart.

    With it come the taps that read those pixels, last first, and the window by which those taps
    move over the upstream gradient.
    """
    stride, origin, dilation = window
    apart = stride // math.gcd(stride, dilation)
    for last in range(max(size - apart, 0), size):
        whole, phase = divmod(origin + last * dilation, stride)
        moves = Window(1, -whole, apart * dilation // stride)
        yield slice(phase, None, stride), slice(last, None, -apart), moves


def _by_group(outputs: Region, images: Region, weight: Region) -> list[Region]:
    """Gives all three the five axes of a `Convolve` kernel, the second of which is the group."""
    groups, split = weight.layout.shape[0], []
    for x in (outputs, images):
        (batch, channels, *size), (apart, step, *steps) = x.layout.shape, x.layout.stride
        shape = batch, groups, channels // groups, *size
        split.append(x.viewed(TensorLayout(shape, x.dtype, (apart, shape[2] * step, step, *steps))))
    return [*split, _permuted(weight, (1, 0, 2, 3, 4))]


def _permuted(x: Region, axes: tuple[int, ...]) -> Region:
    return x.viewed(x.layout.dimshuffle(axes))


def _part(x: Region, rows: slice, columns: slice) -> Region:
    return x.viewed(*x.layout.subtensor((..., rows, columns)))


def _zeros(result: Region) -> list[Kernel]:
    return [Map(result, constant(0, result.dtype))]

"""Prepares the kernels for images, in which each thread makes one element."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore.backends.cuda.expressions import c_type
from mgbcore.backends.cuda.launch import Launch, Prepared, blocks_for
from mgbcore.backends.cuda.loops import Axis, by_stride, size_of
from mgbcore.kernels.descriptions import (
    COMPUTED_PIXELS,
    BoxAction,
    Boxes,
    Convolve,
    Resample,
    ResampleBytes,
    Sample,
)
from mgbcore.kernels.expression import Region
from mgbcore.kernels.taps import FRACTION_BITS, Taps

Strides = Sequence[int]


def tables_of(kernel: Resample) -> list[NDArray[Any]]:
    """The tables of taps that a resampling's launch takes after the images."""
    sides = [(kernel.rows, kernel.columns)[axis - 2] for axis in _axes_of_tables(kernel)]
    if isinstance(kernel, ResampleBytes):
        sides = [taps._replace(weights=taps.whole_weights()) for taps in sides]
    return list(map(_table, sides))


def _axes_of_tables(kernel: Resample) -> tuple[int, int]:
    """Bytes have the taps of their second pass first."""
    return (3, 2) if isinstance(kernel, ResampleBytes) and kernel.is_down_first else (2, 3)


def _table(taps: Taps) -> NDArray[Any]:
    ones = np.ones((len(taps.first), taps.most))
    divisors = ones[:, 0] if taps.divisors is None else taps.divisors
    weights = ones if taps.weights is None else taps.weights
    return np.column_stack([taps.first, taps.counts, divisors, weights])


class _Call:
    """Collects the arguments of a template, in order."""

    def __init__(self, target: Region, *operands: Strides, counted: Sequence[int]) -> None:
        """The loop is over the target, and its last operands are the `counted` coordinates."""
        layout = target.layout
        coordinates = [[int(axis == own) for axis in range(layout.ndim)] for own in counted]
        strides = zip(layout.stride, *operands, *coordinates, strict=True)
        self.loop = by_stride(map(Axis, layout.shape, strides), 0)
        self.arguments, self.pointers = ["loop"], dict[str, str]()
        self.values: dict[str, int | list[Axis]] = {"loop": self.loop}

    def pointer(self, kind: str) -> str:
        name = f"x{len(self.pointers)}"
        self.pointers[name] = f"const {kind}" if self.pointers else kind
        return name

    def add_regions(self, *regions: Region) -> None:
        self.arguments += [self.pointer(c_type(x.dtype)) for x in regions]

    def value(self, value: int | list[Axis]) -> str:
        self.values[name := f"n{len(self.values)}"] = value
        return name

    def side(self, region: Region, axis: int) -> str:
        length, stride = region.layout.shape[axis], region.layout.stride[axis]
        return f"Side{{{self.value(length)}, {self.value(stride)}}}"

    def prepared(self, template: str) -> Prepared:
        blocks, pointers, values = blocks_for(size_of(self.loop)), self.pointers, self.values
        launch = Launch(
            "windows.cuh", template, self.arguments, pointers=pointers, values=values, blocks=blocks
        )
        return lambda *tensors: launch(*[x._address for x in tensors])


def _followed(kernel: Resample | Sample, source: int) -> Strides:
    """A source's stride along each loop axis, or 0 where the kernel computes the position."""
    region, axes = kernel.sources[source], range(kernel.target.layout.ndim)
    intervals = [kernel.reads(source, axis) for axis in axes]
    return tuple(0 if x is None or x.taps else region.layout.stride[x.axis] for x in intervals)


def prepare_resample(kernel: Resample) -> Prepared:
    (images,), target = kernel.sources, kernel.target
    call = _Call(target, _followed(kernel, 0), counted=_axes_of_tables(kernel))
    call.add_regions(target, images)
    for axis in _axes_of_tables(kernel):
        taps, stride = (kernel.rows, kernel.columns)[axis - 2], images.layout.stride[axis]
        fields = call.pointer("float64"), call.value(3 + taps.most), call.value(stride)
        call.arguments.append(f"Taps{{{', '.join(fields)}}}")
    if isinstance(kernel, ResampleBytes):
        return call.prepared(f"resample_bytes<{FRACTION_BITS}>")
    number = "float64" if target.dtype.char == "d" else "float32"
    return call.prepared(f"resample<{number}, {int(kernel.takes_max)}>")


def prepare_sample(kernel: Sample) -> Prepared:
    images, target = kernel.sources[0], kernel.target
    strides = [_followed(kernel, source) for source in range(len(kernel.sources))]
    if not kernel.has_colour:
        strides.append((0,) * 4)
    if not kernel.has_index:
        strides.insert(-1, (0,) * 4)
    call = _Call(target, *strides, counted=(2, 3))
    call.add_regions(target, images)
    numbers = [call.pointer(c_type(x.dtype)) for x in kernel.placement]
    colour = c_type((kernel.placement[0] if images.dtype in COMPUTED_PIXELS else images).dtype)
    call.arguments += [
        call.pointer("int64") if kernel.has_index else "nullptr",
        call.pointer(colour) if kernel.has_colour else "nullptr",
        *(call.side(images, axis) for axis in (0, 2, 3)),
        call.value(int(np.float64(kernel.fill).view(np.int64))),
        *numbers,
    ]
    return call.prepared(f"sample<{kernel.border.upper()}, {kernel.side}, {colour}>")


def prepare_convolve(kernel: Convolve) -> Prepared:
    images, weight = kernel.sources
    by_output, by_group = weight.layout.stride[:2]
    strides = (*images.layout.stride[:2], 0, 0, 0), (0, by_group, by_output, 0, 0)
    call = _Call(kernel.target, *strides, counted=(3, 4))
    call.add_regions(kernel.target, images, weight)
    call.arguments += [call.side(images, 2), call.side(weight, 2)]
    for axis, window in ((3, kernel.down), (4, kernel.across)):
        fields = call.side(images, axis), call.side(weight, axis), *map(call.value, window)
        call.arguments.append(f"Window{{{', '.join(fields)}}}")
    return call.prepared("convolve")


def prepare_boxes(kernel: Boxes) -> Prepared:
    (bins, images), (source, *bounds) = kernel.bins_and_images, kernel.sources
    strides = [x.aligned(bins.layout).layout.stride for x in bounds]
    by_channel = 0, source.layout.stride[1], 0, 0
    if spreads := kernel.action is BoxAction.SPREAD:
        call = _Call(images, by_channel, counted=(0, 2, 3))
        axes = list(map(Axis, bins.layout.shape, zip(bins.layout.stride, *strides, strict=True)))
        call.arguments.append(call.value([axes[3], axes[2], axes[0]]))
    else:
        call = _Call(bins, by_channel, *strides, counted=())
    call.add_regions(kernel.target, source)
    call.arguments += [call.side(images, axis) for axis in (0, 2, 3)]
    call.add_regions(*bounds)
    return call.prepared("spread_boxes" if spreads else "pool_boxes")

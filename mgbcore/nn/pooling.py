"""Max and average pooling, with fixed windows or with a fixed output size."""

from collections.abc import Sequence

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Lengths
from mgbcore.kernels.records import record
from mgbcore.kernels.taps import Taps
from mgbcore.nn.arguments import Geometry, Pair, PairLike, as_pair, check_images, check_pair
from mgbcore.nn.separable import Separable
from mgbcore.ops.dtypes import REALS
from mgbcore.ops.operands import as_mode
from mgbcore.ops.reductions.statistics import mean

_AVERAGES = ("average_count_exclude_padding", "average")


@record
class Pool(Separable, abstract=True):
    kernel: Pair
    stride: Pair
    padding: Pair

    def output_size(self, image: Lengths) -> Sequence[int | None]:
        check_pair(self.name, "kernel_size", self.kernel)
        if any(padding >= size for padding, size in zip(self.padding, self.kernel, strict=True)):
            raise ValueError(
                f"{self.name}: padding must be less than kernel_size {self.kernel}, "
                f"got {self.padding}"
            )
        return Geometry(self.stride, self.padding, (1, 1)).output_size(
            self.name, image, self.kernel
        )

    def taps(self, side: int, length: int, count: int) -> Taps:
        starts = np.arange(count) * self.stride[side] - self.padding[side]
        return Taps.between(starts, starts + self.kernel[side], length)


def _window(
    name: str, kernel_size: PairLike, stride: PairLike | None, padding: PairLike
) -> tuple[Pair, Pair, Pair]:
    kernel = as_pair(name, "kernel_size", kernel_size)
    steps = kernel if stride is None else as_pair(name, "stride", stride)
    return kernel, steps, as_pair(name, "padding", padding, 0)


class MaxPool2d(Pool):
    takes_max = True


def max_pool2d(
    inp: ArrayLike, /, kernel_size: PairLike, stride: PairLike | None = None, padding: PairLike = 0
) -> Tensor:
    """The largest value in each window, padding aside. NaN wins."""
    check_images("max_pool2d", x := as_tensor(inp), REALS)
    return MaxPool2d(*_window("max_pool2d", kernel_size, stride, padding)).apply_any_dtype(x)


@record
class AvgPool2d(Pool):
    counts_padding: bool

    def taps(self, side: int, length: int, count: int) -> Taps:
        taps = super().taps(side, length, count)
        whole = np.full(count, self.kernel[side])
        return taps._replace(divisors=whole if self.counts_padding else taps.counts)


def avg_pool2d(
    inp: ArrayLike,
    /,
    kernel_size: PairLike,
    stride: PairLike | None = None,
    padding: PairLike = 0,
    mode: str = "average_count_exclude_padding",
) -> Tensor:
    """The mean of each window. With `mode="average"`, padding counts as zeros."""
    check_images("avg_pool2d", x := as_tensor(inp))
    counts_padding = as_mode("avg_pool2d", "mode", mode, _AVERAGES) == "average"
    return AvgPool2d(
        *_window("avg_pool2d", kernel_size, stride, padding), counts_padding
    ).apply_any_dtype(x)


@record
class AdaptivePool(Separable, abstract=True):
    size: Pair

    def output_size(self, image: Lengths) -> Sequence[int | None]:
        return check_pair(self.name, "oshp", self.size)

    def taps(self, side: int, length: int, count: int) -> Taps:
        edges = np.arange(count + 1) * length
        taps = Taps.between(edges[:-1] // count, -(-edges[1:] // count), length)
        return taps if self.takes_max else taps._replace(divisors=taps.counts)


class AdaptiveMaxPool2d(AdaptivePool):
    takes_max = True


def adaptive_max_pool2d(inp: ArrayLike, /, oshp: PairLike) -> Tensor:
    """The largest value in each of `oshp` windows that cover the image."""
    check_images("adaptive_max_pool2d", x := as_tensor(inp), REALS)
    return AdaptiveMaxPool2d(as_pair("adaptive_max_pool2d", "oshp", oshp)).apply_any_dtype(x)


class AdaptiveAvgPool2d(AdaptivePool):
    pass


def adaptive_avg_pool2d(inp: ArrayLike, /, oshp: PairLike) -> Tensor:
    """The mean of each of `oshp` windows that cover the image."""
    check_images("adaptive_avg_pool2d", x := as_tensor(inp))
    size = as_pair("adaptive_avg_pool2d", "oshp", oshp)
    return (
        mean(x, axis=(2, 3), keepdims=True)
        if size == (1, 1)
        else AdaptiveAvgPool2d(size).apply_any_dtype(x)
    )

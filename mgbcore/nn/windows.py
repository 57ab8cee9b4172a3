"""The windows of an image as a tensor, and the adjoint of that."""

import operator
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import ClassVar

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, DepType, Gradients
from mgbcore.dispatch.spec import Spec, may_be_equal
from mgbcore.kernels.descriptions import Map, Window
from mgbcore.kernels.expression import Apply, Region, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.nn.arguments import Geometry, Pair, PairLike, as_pair, check_images, check_pair
from mgbcore.ops.copies import converted, copy
from mgbcore.ops.creation import arange, zeros
from mgbcore.ops.elementwise.selection import unless, where
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.movement.rearranging import sliding_window_view
from mgbcore.ops.operands import widened
from mgbcore.ops.shapes import lengths_of

_USUAL_PADDING = 8  # the widest padding that is stored, if the image's size is unknown


@record
class SlidingWindow(Builtin):
    kernel: Pair
    geometry: Geometry
    inputs = ("images",)
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        check_images(self.name, x, None, least=0)
        check_pair(self.name, "kernel_size", self.kernel)
        size = self.geometry.output_size(self.name, x.shape[2:], self.kernel)
        return Spec((*x.shape[:2], *size, *self.kernel), x.dtype)

    def expand(self, *inputs: Tensor) -> Tensor:
        (x,), (stride, padding, dilation) = inputs, self.geometry
        longest = [_USUAL_PADDING if length is None else length for length in x.shape[2:]]
        if max(*stride, *dilation) > 1 and any(map(operator.gt, padding, longest)):
            return self._gathered(x)
        if any(padding):
            x = pad(x, [(0, 0), (0, 0), *((width, width) for width in padding)])
        reach = [d * (size - 1) + 1 for d, size in zip(dilation, self.kernel, strict=True)]
        steps = [slice(None, None, step) for step in (*stride, *dilation)]
        return copy(sliding_window_view(x, reach, (2, 3))[:, :, *steps])

    def _gathered(self, x: Tensor) -> Tensor:
        """Gathers the windows, with one row and one column of zeros standing for all the padding.

        Strided windows may skip most of a wide padding, so storing it would waste memory.
        """
        if 0 in x.shape[:2] and None not in x.shape:
            return zeros(self.infer(Spec(x.shape, x.dtype)).shape, dtype=x.dtype, device=x.device)
        indices, rule = [], f"{self.name}: kernel {self.kernel} must fit the padded image"
        sides = zip(lengths_of(x)[2:], self.kernel, *self.geometry, strict=True)
        for length, taps, stride, padding, dilation in sides:
            count = (length + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
            count = unless(count < 1, count, ValueError, rule)
            starts = arange(count, device=x.device)[:, None] * stride - padding
            index = starts + arange(taps, device=x.device) * dilation
            indices.append(where((index >= 0) & (index < length), index, length))
        framed = pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)])
        return framed[:, :, indices[0][:, None, :, None], indices[1][None, :, None, :]]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [_folded(self, upstream, *inputs)]


def sliding_window(
    inp: ArrayLike,
    /,
    kernel_size: PairLike,
    padding: PairLike = 0,
    stride: PairLike = 1,
    dilation: PairLike = 1,
) -> Tensor:
    """A copy of every window, as (N, C, OH, OW, KH, KW), with zeros in the padding."""
    return apply(_windows("sliding_window", kernel_size, stride, padding, dilation), inp)


def _windows(name: str, kernel_size: PairLike, *geometry: PairLike) -> SlidingWindow:
    return SlidingWindow(as_pair(name, "kernel_size", kernel_size), Geometry.of(name, *geometry))


@record
class SlidingWindowTranspose(Builtin):
    """Adds windows back into images, which have the height and the width of `like`."""

    forward: SlidingWindow
    inputs = ("windows", "like")
    needs: ClassVar = {"like": DepType.SHAPE}
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        x, like = inputs
        if x.dtype.kind not in "iufc":
            raise TypeError(f"{self.name}: windows must be integers or floats, got {x.dtype}")
        check_images(self.name, like, None, least=0)
        kernel, size = self.forward.kernel, like.shape[2:]
        wanted = *self.forward.geometry.output_size(self.name, size, kernel), *kernel
        if not may_be_equal(x.shape[2:], wanted):
            raise ValueError(
                f"{self.name}: the windows of images of size {size} have the shape "
                f"(N, C, {', '.join(map(str, wanted))}), got {x.shape}"
            )
        return Spec((*x.shape[:2], *size), x.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        x, kernels = inputs[0], [Map(result, constant(0, result.dtype))]
        size = result.layout.shape[2:]
        rows, columns = (
            list(_disjoint_blocks(window, size[side], *x.layout.shape[2 + side :: 2]))
            for side, window in enumerate(self.forward.geometry.windows())
        )
        for top, own_rows, tap_rows in rows if x.layout.size else ():
            for left, own_columns, tap_columns in columns:
                part = x.viewed(
                    *x.layout.subtensor((..., own_rows, own_columns, tap_rows, tap_columns))
                )
                stride, _, dilation = self.forward.geometry
                batch, channel, *steps = result.layout.stride
                strides = batch, channel, *np.multiply(stride, steps), *np.multiply(dilation, steps)
                layout = TensorLayout(part.layout.shape, result.dtype, strides)
                pixels = result.viewed(layout, top * steps[0] + left * steps[1])
                kernels.append(Map(pixels, Apply(np.add, (pixels, part), result.dtype)))
        return kernels

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [apply(self.forward, upstream)]


def _disjoint_blocks(
    window: Window, length: int, count: int, taps: int
) -> Iterator[tuple[int, slice, slice]]:
    """Cuts the (position, tap) pairs of one side into blocks that one map can add.

    A block lies inside the image, and reaches no pixel twice. Each is yielded as its first pixel,
    its positions and its taps.
    """
    stride, origin, dilation = window
    together = taps if count == 1 else max(stride // dilation, 1)

    def inside(tap: int) -> range:
        start = origin + tap * dilation
        return range(max(-(start // stride), 0), min(-((start - length) // stride), count))

    for positions, group in groupby(range(taps), inside):
        run = list(group)
        for first in run[::together] if positions else ():
            pixel = origin + positions.start * stride + first * dilation
            last = min(first + together, run[-1] + 1)
            yield pixel, slice(positions.start, positions.stop), slice(first, last)


def _folded(forward: SlidingWindow, x: Tensor, like: Tensor) -> Tensor:
    return converted(apply(SlidingWindowTranspose(forward), widened(x), like), x.dtype, copy=False)


def sliding_window_transpose(
    inp: ArrayLike,
    /,
    output_size: PairLike,
    kernel_size: PairLike,
    padding: PairLike = 0,
    stride: PairLike = 1,
    dilation: PairLike = 1,
) -> Tensor:
    """Adds windows of shape (N, C, OH, OW, KH, KW) into images of `output_size` that are zero."""
    name = "sliding_window_transpose"
    like = np.empty((0, 0, *as_pair(name, "output_size", output_size)), bool)
    forward = _windows(name, kernel_size, stride, padding, dilation)
    return _folded(forward, as_tensor(inp), as_tensor(like))

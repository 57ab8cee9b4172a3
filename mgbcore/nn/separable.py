"""Operators that filter the rows and the columns of an image separately, and their gradients."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, DepType, Gradients
from mgbcore.dispatch.spec import Lengths, Spec
from mgbcore.kernels.descriptions import COMPUTED_PIXELS, Resample
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.kernels.taps import Taps
from mgbcore.nn.arguments import check_gradient, check_images
from mgbcore.ops.copies import converted, zero_gradient
from mgbcore.ops.creation import zeros
from mgbcore.ops.dtypes import float16
from mgbcore.ops.formats import in_format_of
from mgbcore.ops.indexing.gather import Gather, ScatterAdd, along_axis, take
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.reductions.base import argmax
from mgbcore.ops.shapes import lengths_of


class Separable(Builtin, abstract=True):
    """Each pixel of the result is a weighted sum, or the maximum, of a rectangle of taps."""

    inputs = ("images",)
    keeps_format = True
    broadcasts = False
    takes_max: ClassVar[bool] = False

    def output_size(self, image: Lengths) -> Sequence[int | None]:
        """The result's height and width. It also checks the operator's parameters."""
        raise NotImplementedError(f"{self.name} has no shape rule")

    def taps(self, side: int, length: int, count: int) -> Taps:
        """The taps of `count` results over `length` inputs. Side 0 is the rows, 1 the columns."""
        raise NotImplementedError(f"{self.name} has no taps")

    def both_taps(self, image: Lengths) -> list[Taps]:
        sides = zip(image, self.output_size(image), strict=True)
        return [self.taps(side, length, count or 0) for side, (length, count) in enumerate(sides)]

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        check_images(self.name, x, COMPUTED_PIXELS)
        return Spec((*x.shape[:2], *self.output_size(x.shape[2:])), x.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        if not result.layout.size:
            return []  # the taps of an empty batch could still take gigabytes
        rows, columns = derive(self.both_taps, inputs[0].layout.shape[2:])
        # A single unweighted tap is taken as a maximum, which copies its bits unchanged.
        is_copy = rows.weights is None and rows.divisors is None
        return [Resample(result, inputs, rows, columns, self.takes_max or is_copy)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        (x,) = inputs
        if 0 in x.shape:
            return []
        if not self.takes_max:
            return [apply(SeparableAdjoint(self), upstream, x)]
        # The gradient goes to the first maximum in row-major order: so find each row's first
        # maximum, and then the first row that holds the largest.
        across, columns = _winners(x, apply(TapPositions(self, 1), x), 3)
        _, rows = _winners(across, apply(TapPositions(self, 0), x), 2)
        return [_put_back(_put_back(upstream, across, rows, 2), x, columns, 3)]

    def apply_any_dtype(self, x: Tensor) -> Tensor:
        """Applies the operator, also to dtypes that the kernel lacks.

        Those that float32 cannot hold come only without weights, so gathers can serve them.
        """
        if x.dtype in COMPUTED_PIXELS:
            return apply(self, x)
        if x.dtype == float16:
            return converted(apply(self, converted(x, np.float32)), x.dtype)
        size = self.output_size(x.shape[2:])
        if 0 in x.shape[:2] and None not in size:
            shape: Lengths = *lengths_of(x)[:2], *size
            return in_format_of(x, zeros(shape, dtype=x.dtype, device=x.device))
        rows, columns = (apply(TapPositions(self, side), x) for side in range(2))
        if not self.takes_max:
            return in_format_of(x, x[:, :, rows[:, :1], columns[:, 0]])
        down = reductions.max(take(x, rows, axis=2), axis=3)
        return in_format_of(x, reductions.max(take(down, columns, axis=3), axis=4))


def _winners(x: Tensor, taps: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The maximum of each window along an axis, and its position on that axis."""
    first = taps[:, 0] if axis == 3 else taps[:, :1]
    positions = argmax(take(x, taps, axis=axis), axis=axis + 1) + first
    return apply(Gather(along_axis("max_pool2d", x, positions, axis)), x, positions), positions


def _put_back(upstream: Tensor, x: Tensor, positions: Tensor, axis: int) -> Tensor:
    selector = along_axis("max_pool2d", x, positions, axis)
    return apply(ScatterAdd(selector), zero_gradient(x), upstream, positions)


@record
class SeparableAdjoint(Builtin):
    forward: Separable
    inputs = ("upstream", "like")
    needs: ClassVar = {"like": DepType.SHAPE}
    keeps_format = True
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        upstream, like = inputs
        check_gradient(self.forward.name, upstream, self.forward.infer(like))
        return like

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        if not result.layout.size:
            return []
        image = result.layout.shape[2:]
        rows, columns = map(Taps.transposed, self.forward.both_taps(image), image)
        return [Resample(result, inputs[:1], rows, columns, False)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [apply(self.forward, upstream)]


@record
class TapPositions(Builtin):
    """An index array of the taps of each result along one side, for gathers."""

    forward: Separable
    side: int
    inputs = ("like",)
    needs: ClassVar = {"like": DepType.SHAPE}

    def infer(self, *inputs: Spec) -> Spec:
        check_images(self.forward.name, inputs[0], None)
        image = inputs[0].shape[2:]
        shape = self.forward.output_size(image)[self.side], None
        return Spec(shape if None in image else self._positions(image).shape, np.int64)

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        return self._positions(inputs[0].shape[2:])

    def _positions(self, image: Lengths) -> NDArray[Any]:
        return self.forward.both_taps(image)[self.side].positions().astype(np.int64)

"""The cost volume of two images, as FlowNet computes it."""

import math
from collections.abc import Sequence

import numpy as np

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Spec, may_be_equal
from mgbcore.kernels.descriptions import Map, Reduce
from mgbcore.kernels.expression import Apply, Region, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.nn.box_sum import BoxSum
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import asarray, zeros
from mgbcore.ops.dtypes import WIDE_FLOATS
from mgbcore.ops.elementwise.ufuncs import sign
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.movement.rearranging import Diagonal, sliding_window_view
from mgbcore.ops.operands import as_floats, as_integer
from mgbcore.ops.reductions.base import rounded, working_dtype
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import moveaxis

_WIDEST_FREE_PADDING = 1024
_MOST_GROWTH = 16


@record
class CostVolume(Builtin, abstract=True):
    kernel_size: int
    max_displacement: int
    stride1: int
    stride2: int
    is_multiply: bool
    inputs = ("data1", "data2")

    @property
    def border(self) -> int:
        """How far the first patch's centre lies from the padded image's edge."""
        return self.max_displacement + self.kernel_size // 2

    @property
    def reach(self) -> int:
        """The largest displacement that is taken."""
        return self.max_displacement // self.stride2 * self.stride2

    @property
    def side(self) -> int:
        """The number of displacements along one axis."""
        return 2 * (self.max_displacement // self.stride2) + 1

    def volume(self, first: Spec, second: Spec, pad_size: int) -> Spec:
        if self.kernel_size < 1 or self.kernel_size % 2 == 0:
            raise ValueError(
                f"correlation: kernel_size must be odd and positive, got {self.kernel_size}"
            )
        if min(self.stride1, self.stride2) < 1 or min(self.max_displacement, pad_size) < 0:
            raise ValueError(
                f"correlation: the strides must be positive, and max_displacement and pad_size "
                f"not negative; got {self.stride1}, {self.stride2}, {self.max_displacement} "
                f"and {pad_size}"
            )
        if first.dtype not in WIDE_FLOATS or first.dtype != second.dtype:
            raise TypeError(
                f"correlation: both must be float32, or both float64; got {first} and {second}"
            )
        if len(first.shape) != 4 or not may_be_equal(first.shape, second.shape):
            raise ValueError(
                f"correlation: both images must have one shape (N, C, H, W), "
                f"got {first.shape} and {second.shape}"
            )
        batch, channels, *sizes = first.shape
        spans = [None if size is None else size + 2 * (pad_size - self.border) for size in sizes]
        if channels == 0 or any(span is not None and span < 1 for span in spans):
            raise ValueError(
                f"correlation: the padded images need a channel and {2 * self.border + 1} rows and "
                f"columns, got shape {first.shape} with {pad_size} more on each side"
            )
        lengths = [None if span is None else -(-span // self.stride1) for span in spans]
        return Spec((batch, self.side**2, *lengths), first.dtype)


class PaddedCorrelation(CostVolume):
    """Correlates images that are padded already. As one reduction, it stores no products."""

    def infer(self, *inputs: Spec) -> Spec:
        first, second = inputs
        return self.volume(first, second, 0)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        if not result.layout.size:
            return []
        batch, _, *lengths = result.layout.shape
        channels, size, dtype = inputs[0].layout.shape[1], self.kernel_size, result.dtype
        shape = (batch, self.side, self.side, *lengths, channels, size, size)

        def patches(x: Region, corner: int, shift: int) -> Region:
            n, c, h, w = x.layout.stride
            steps = (n, shift * h, shift * w, self.stride1 * h, self.stride1 * w, c, h, w)
            stride = [step * (length > 1) for step, length in zip(steps, shape, strict=True)]
            return x.viewed(TensorLayout(shape, dtype, stride), corner * (h + w))

        pair = (
            patches(inputs[0], self.max_displacement, 0),
            patches(inputs[1], self.max_displacement - self.reach, self.stride2),
        )
        cost = Apply(np.multiply if self.is_multiply else np.subtract, pair, dtype)
        cost = cost if self.is_multiply else Apply(np.absolute, (cost,), dtype)
        n, c, h, w = result.layout.stride
        target = result.viewed(TensorLayout(shape, dtype, (n, self.side * c, c, h, w, 0, 0, 0)))
        mean = Apply(np.divide, (result, constant(channels * size**2, dtype)), dtype)
        return [Reduce(target, cost, np.add), Map(result, mean)]


@record
class Correlation(CostVolume):
    pad_size: int

    def infer(self, *inputs: Spec) -> Spec:
        first, second = inputs
        result = self.volume(first, second, self.pad_size)
        if self.pad_size > _WIDEST_FREE_PADDING and not self._pays_for_padding(first, result):
            raise ValueError(
                f"correlation: with a pad_size over {_WIDEST_FREE_PADDING:,}, the sides must be "
                f"known, and a padded plane at most {_MOST_GROWTH} times a plane and one image's "
                f"result together; got {self.pad_size} for shape {first.shape} and a result of "
                f"{result.shape}"
            )
        return result

    def _pays_for_padding(self, image: Spec, result: Spec) -> bool:
        """Whether the padded images, which are stored, are not much larger than what is used."""
        if None in image.shape[2:]:
            return False
        padded: int = math.prod(side + 2 * self.pad_size for side in image.shape[2:])
        used: int = math.prod(image.shape[2:]) + math.prod(result.shape[1:])
        return padded <= _MOST_GROWTH * used

    def expand(self, *inputs: Tensor) -> Tensor:
        operator = PaddedCorrelation(
            self.kernel_size, self.max_displacement, self.stride1, self.stride2, self.is_multiply
        )
        return operator(*(_framed(x, self.pad_size) for x in inputs))

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """Each pixel gathers from its partners, so the products fuse into two reductions."""
        first, second = inputs
        if 0 in first.shape:
            return []
        weights = self._weights(upstream, first)
        by_first = moveaxis(_unframed(weights, self.reach), (1, 2), (-2, -1))
        # Pixel (y, x) of the second image met (y - j, x - i) of the first, at displacement (j, i).
        by_second = moveaxis(self._around(weights)[..., ::-1, ::-1], (1, 2), (-3, -2))
        by_second = moveaxis(by_second._apply_view(Diagonal(0)), -1, -3)._apply_view(Diagonal(0))
        partners = (
            self._around(_framed(second, self.reach)),
            self._around(_framed(first, self.reach))[..., ::-1, ::-1],
        )
        return [
            (by[:, None] * (met if self.is_multiply else sign(x[..., None, None] - met))).sum(
                (-2, -1)
            )
            for x, met, by in zip(inputs, partners, (by_first, by_second.mT), strict=True)
        ]

    def _weights(self, upstream: Tensor, image: Tensor) -> Tensor:
        """The weight of each pixel of the first image at each displacement.

        Its shape is (N, D, D, rows, columns), with a frame of `reach` pixels around the image.
        """
        batch, channels, *sizes = lengths_of(image)
        margin = max(self.reach, self.pad_size - self.border)
        shape = [batch, self.side, self.side, *(size + 2 * margin for size in sizes)]
        weights = zeros(shape, dtype=upstream.dtype, device=upstream.device)
        start = margin + self.border - self.pad_size
        centres = slice(start, -start or None, self.stride1)
        shares = upstream / asarray(channels * self.kernel_size**2, dtype=upstream.dtype)
        weights[..., centres, centres] = shares.reshape([*shape[:3], *lengths_of(upstream)[2:]])
        if self.kernel_size > 1:
            weights = BoxSum(self.kernel_size // 2, (3, 4))(weights)
        return _unframed(weights, margin - self.reach)

    def _around(self, framed: Tensor) -> Tensor:
        """A view with two more axes, which hold the pixel at each displacement."""
        windows = sliding_window_view(framed, [2 * self.reach + 1] * 2, (-2, -1))
        return windows[..., :: self.stride2, :: self.stride2]


def _framed(x: Tensor, width: int) -> Tensor:
    return pad(x, [(0, 0), (0, 0), (width, width), (width, width)]) if width else x


def _unframed(x: Tensor, width: int) -> Tensor:
    return x[..., width:-width, width:-width] if width else x


def correlation(
    data1: ArrayLike,
    /,
    data2: ArrayLike,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """Compares each patch of `data1` with the displaced ones of `data2`: a channel for each shift.

    The cost is the mean of the products, or without `is_multiply` of the absolute differences.
    """
    images = as_floats("correlation", "data1", data1), as_floats("correlation", "data2", data2)
    operator = Correlation(
        as_integer("correlation", "kernel_size", kernel_size),
        as_integer("correlation", "max_displacement", max_displacement),
        as_integer("correlation", "stride1", stride1),
        as_integer("correlation", "stride2", stride2),
        bool(is_multiply),
        as_integer("correlation", "pad_size", pad_size),
    )
    dtype = np.result_type(*(x.dtype for x in images))
    return rounded(
        operator(*(converted(x, working_dtype(dtype), copy=False) for x in images)), dtype
    )

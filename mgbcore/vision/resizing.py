"""Resizing, without antialiasing."""

from collections.abc import Sequence

import numpy as np

from mgbcore._ext.tensor import Tensor
from mgbcore.device.records import record
from mgbcore.device.taps import Taps
from mgbcore.nn.arguments import Pair, PairLike, as_pair, check_pair
from mgbcore.nn.separable import KERNEL_DTYPES, Separable, TapPositions
from mgbcore.ops.apply import apply
from mgbcore.ops.creation import zeros
from mgbcore.ops.formats import in_format_of
from mgbcore.ops.operands import as_mode
from mgbcore.ops.operator import ArrayLike
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.spec import Lengths
from mgbcore.vision.axis_order import as_given, logical_images

_MODES = ("nearest", "linear", "cubic")
_SHARPNESS = -0.75  # of the cubic, as in OpenCV and PyTorch


@record
class Resize(Separable):
    size: Pair
    mode: str
    aligns_corners: bool

    def output_size(self, image: Lengths) -> Sequence[int | None]:
        if self.aligns_corners and self.mode != "linear":
            raise ValueError(f"resize: align_corners is for the linear mode, got {self.mode!r}")
        return check_pair(self.name, "out_shape", self.size)

    def taps(self, side: int, length: int, count: int) -> Taps:
        positions = np.arange(count)
        if self.mode == "nearest":
            return Taps(positions * length // count, np.ones_like(positions))
        if self.aligns_corners:
            centres = positions * (length - 1) / max(count - 1, 1)
        else:
            centres = (positions + 0.5) * length / count - 0.5
        reach, a = 1 if self.mode == "linear" else 2, _SHARPNESS
        starts = np.floor(centres).astype(np.int64) + 1 - reach
        d = abs(centres[:, None] - starts[:, None] - np.arange(2 * reach))
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return Taps.clamped(starts, 1 - d if reach == 1 else np.where(d <= 1, near, far), length)

    def of(self, x: Tensor) -> Tensor:
        """Dtypes that the kernel lacks are picked rows first, unless that outgrows both ends."""
        if x.dtype.char in KERNEL_DTYPES + "ehH":
            return super().of(x)
        size, (batch, channels, height, width) = self.size, x.shape
        self.output_size(x.shape[2:])
        if 0 in (batch, channels):
            shape = *lengths_of(x)[:2], *size
            return in_format_of(x, zeros(shape, dtype=x.dtype, device=x.device))
        if None not in (height, width) and (size[0] <= height or size[1] >= width):
            return super().of(x)
        rows, columns = (apply(TapPositions(self, side), x)[:, 0] for side in range(2))
        return in_format_of(x, x[:, :, rows[:, None], columns])


def resize(
    inp: ArrayLike,
    /,
    out_shape: PairLike,
    interp_mode: str = "linear",
    align_corners: bool = False,
    format: str = "NCHW",
) -> Tensor:
    """The images at the size `out_shape`, by "nearest", "linear" or "cubic" interpolation."""
    mode = as_mode("resize", "interp_mode", interp_mode, _MODES)
    x, is_nhwc = logical_images("resize", inp, format, None if mode == "nearest" else "Bbefd")
    operator = Resize(as_pair("resize", "out_shape", out_shape), mode, bool(align_corners))
    return as_given(operator.of(x), is_nhwc)

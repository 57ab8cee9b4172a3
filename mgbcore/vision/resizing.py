"""Resizing, without antialiasing."""

from collections.abc import Sequence

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Lengths
from mgbcore.kernels.records import record
from mgbcore.kernels.taps import Taps
from mgbcore.nn.arguments import Pair, PairLike, as_pair, check_pair
from mgbcore.nn.separable import Separable
from mgbcore.ops.dtypes import PIXELS
from mgbcore.ops.operands import as_mode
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
    x, is_nhwc = logical_images("resize", inp, format, None if mode == "nearest" else PIXELS)
    operator = Resize(as_pair("resize", "out_shape", out_shape), mode, bool(align_corners))
    return as_given(operator.apply_any_dtype(x), is_nhwc)

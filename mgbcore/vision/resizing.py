"""Resizing, as OpenCV does it or with Pillow's antialiasing."""

from collections.abc import Sequence

from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Lengths
from mgbcore.kernels.descriptions import ResampleBytes
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.kernels.taps import Taps
from mgbcore.nn.arguments import PIXELS, Pair, PairLike, as_pair, check_pair
from mgbcore.nn.separable import Separable
from mgbcore.ops.copies import converted
from mgbcore.ops.dtypes import int8, uint8
from mgbcore.ops.operands import as_mode
from mgbcore.vision import filters
from mgbcore.vision.axis_order import logical_images

_NEAREST = ("nearest", "nearest-exact")
_MODES = (*_NEAREST, *filters.INTERPOLATING, "area")
_SIGN_BIT = 0x80  # flipping it adds 128 to an int8, and makes it a uint8


@record
class Resize(Separable):
    size: Pair
    mode: str
    aligns_corners: bool
    antialiases: bool = False

    def output_size(self, image: Lengths) -> Sequence[int | None]:
        if self.mode not in _MODES:
            raise ValueError(f"resize: the modes are {', '.join(_MODES)}; got {self.mode!r}")
        if self.aligns_corners and self.mode != "linear":
            raise ValueError(f"resize: align_corners is for the linear mode, got {self.mode!r}")
        if self.antialiases and self.mode not in filters.ANTIALIASING:
            raise ValueError(
                f"resize: antialias is for the modes {', '.join(filters.ANTIALIASING)}; "
                f"got {self.mode!r}"
            )
        if self.antialiases and self.aligns_corners:
            raise ValueError("resize: only one of antialias and align_corners may be set, got both")
        return check_pair(self.name, "out_shape", self.size)

    def both_taps(self, image: Lengths) -> list[Taps]:
        if self.mode == "area" and (image[0] < self.size[0] or image[1] < self.size[1]):
            return list(map(filters.enlarging_area_taps, image, self.size))
        return super().both_taps(image)

    def taps(self, side: int, length: int, count: int) -> Taps:
        if self.mode in _NEAREST:
            return filters.nearest_taps(length, count, self.mode == "nearest-exact")
        if self.mode == "area":
            return filters.area_taps(length, count)
        if self.antialiases:
            return filters.antialiasing_taps(self.mode, length, count)
        return filters.interpolating_taps(self.mode, length, count, self.aligns_corners)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        if not (self.antialiases and result.dtype == uint8 and result.layout.size):
            return super().kernels(result, *inputs)
        height, width = image = inputs[0].layout.shape[2:]
        rows, columns = derive(self.both_taps, image)
        # Bytes saturate between the passes, so the order shows in the result. This is Pillow's.
        lost_rows, lost_columns = height - self.size[0], width - self.size[1]
        is_down_first = bool(lost_rows > 0 and lost_rows > 2 * lost_columns)
        return [ResampleBytes(result, inputs, rows, columns, False, is_down_first=is_down_first)]

    def apply_any_dtype(self, x: Tensor) -> Tensor:
        if not (self.antialiases and x.dtype == int8):
            return super().apply_any_dtype(x)
        return converted(super().apply_any_dtype(converted(x, uint8) ^ _SIGN_BIT) ^ _SIGN_BIT, int8)


def resize(
    inp: ArrayLike,
    /,
    out_shape: PairLike,
    interp_mode: str = "linear",
    align_corners: bool = False,
    format: str = "NCHW",
    antialias: bool = False,
) -> Tensor:
    """The images, or the one image, at the size `out_shape`.

    The modes are "nearest", "nearest-exact", "linear", "cubic", "lanczos" and "area". With
    `antialias`, "linear", "cubic" and "lanczos" are Pillow's filters, which widen in a shrink.
    """
    mode = as_mode("resize", "interp_mode", interp_mode, _MODES)
    x, order = logical_images("resize", inp, format, None if mode in _NEAREST else PIXELS)
    size = as_pair("resize", "out_shape", out_shape)
    operator = Resize(size, mode, bool(align_corners), bool(antialias))
    return order.as_given(operator.apply_any_dtype(x))

"""Optical flow, with the shapes and the units of MegEngine's NvOf."""

import math
from collections.abc import Sequence

import numpy as np

from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Shape, Spec
from mgbcore.kernels.descriptions import HostCall
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted
from mgbcore.ops.dtypes import float32, int16, uint8
from mgbcore.ops.elementwise.rounding import round
from mgbcore.ops.elementwise.selection import clip
from mgbcore.ops.operands import as_integer
from mgbcore.ops.views.axes import moveaxis
from mgbcore.vision.inverse_search import Effort, block_flow, level_sizes
from mgbcore.vision.patches import LONGEST_SIDE
from mgbcore.vision.planned import planned

_BLOCK = 4  # the side of the square of pixels that share a vector
_UNITS_IN_A_PIXEL = 32
_LUMA = 0.299, 0.587, 0.114  # of red, green and blue, as in ITU-R BT.601
_EFFORTS = {
    0: Effort(halvings=0, reaches=(2, 1), steps=2),
    1: Effort(halvings=1, reaches=(2, 1), steps=2),
    2: Effort(halvings=2, reaches=(2,), steps=3),
}
# A measured bound on the memory for one pair. A *searched* pixel is one of the finest level. Most
# frames need half of its bytes, but those with too few rows to run in bands need them all.
_BYTES_A_PIXEL, _BYTES_A_SEARCHED_PIXEL, _BYTES_FOR_BANDS = 8, 160, 8 << 20


@record
class OpticalFlow(Builtin):
    """One step of a program, which searches a pair of frames at a time.

    Expanded, it would add a thousand operators to the graph, and need the frames' size to do so.
    As it is, neither the memory nor the bits of a pair's flow depend on the other pairs.
    """

    precision: int
    inputs = ("frames",)

    def infer(self, *inputs: Spec) -> Spec:
        (frames,) = inputs
        if self.precision not in _EFFORTS:
            raise ValueError(
                f"{self.name}: precision must be 0 (slow), 1 or 2 (fast), got {self.precision}"
            )
        if frames.dtype != uint8:
            raise TypeError(f"{self.name}: frames must be uint8, got {frames.dtype}")
        if len(frames.shape) != 5 or frames.shape[4] not in (1, 3, 4, None):
            raise ValueError(
                f"{self.name}: frames must be (N, T, H, W, C) with 1, 3 or 4 channels, "
                f"got shape {frames.shape}"
            )
        batch, times, *size, _ = frames.shape
        if times == 0 or any(n is not None and not 1 <= n <= LONGEST_SIDE for n in size):
            raise ValueError(
                f"{self.name}: a video needs at least one frame, and sides from 1 to "
                f"{LONGEST_SIDE:,}; got shape {frames.shape}"
            )
        blocks = [None if n is None else -(-n // _BLOCK) for n in size]
        return Spec((batch, None if times is None else times - 1, *blocks, 2), int16)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        if not result.layout.size:
            return []
        scratch = derive(self._scratch_bytes, inputs[0].layout.shape[2:4])
        return [HostCall(result, inputs, self._fill, scratch)]

    def _scratch_bytes(self, size: Shape) -> int:
        finest = level_sizes(size, _EFFORTS[self.precision])[0]
        whole = _BYTES_A_PIXEL * math.prod(size) + _BYTES_A_SEARCHED_PIXEL * math.prod(finest)
        return whole + _BYTES_FOR_BANDS

    def _fill(self, result: Tensor, frames: Tensor) -> None:
        for video, time in np.ndindex(result.shape[:2]):
            pair = _gray(frames[video, time : time + 2], frames.shape[4] > 1)
            result[video, time] = _in_units(block_flow(pair, _BLOCK, _EFFORTS[self.precision]))


@planned
def _gray(frames: Tensor, has_colour: bool) -> Tensor:
    if not has_colour:
        return converted(frames[..., 0], float32)
    red, green, blue = (converted(frames[..., c], float32) * _LUMA[c] for c in range(3))
    return red + green + blue


@planned
def _in_units(flow: Tensor) -> Tensor:
    limits = np.iinfo(int16)
    units = clip(round(flow * _UNITS_IN_A_PIXEL), limits.min, limits.max)
    return moveaxis(converted(units, int16), 0, -1)


def optical_flow(frames: ArrayLike, precision: int = 1) -> Tensor:
    """The motion from each frame to the next, for each block of 4 x 4 pixels.

    uint8 (N, T, H, W, C), gray, RGB or RGBA, gives int16 (N, T - 1, ceil(H / 4), ceil(W / 4), 2):
    x and then y, in 1/32 pixel. `precision` is 0 (slow), 1 or 2 (fast). The method is Dense Inverse
    Search, and not that of NVIDIA's hardware.
    """
    return OpticalFlow(as_integer("optical_flow", "precision", precision))(frames)

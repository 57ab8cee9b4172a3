"""Loop nests over several operands, as CUDA kernels take them. A *pack* is one wide access."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.layout import TensorLayout
from mgbcore.kernels.expression import Region

PACK_BYTES = 16


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # in items, for each operand

    def in_steps_of(self, items: int) -> "Axis":
        return Axis(-(-self.length // items), tuple(stride * items for stride in self.strides))


def axes_of(loop: TensorLayout, regions: Iterable[Region]) -> list[Axis]:
    """The loop's axes that are longer than 1, innermost first, with each region's strides."""
    strides = zip(*(region.aligned(loop).layout.stride for region in regions), strict=True)
    return [axis for axis in map(Axis, loop.shape, strides) if axis.length > 1][::-1]


def by_stride(axes: Iterable[Axis], operand: int) -> list[Axis]:
    return sorted(axes, key=lambda axis: abs(axis.strides[operand]) or math.inf)


def merged(axes: Iterable[Axis], operands: int) -> list[Axis]:
    """Merges neighbouring axes where every operand allows it. At least one axis is returned."""
    kept: list[Axis] = []
    for axis in axes:
        if kept and axis.strides == tuple(x * kept[-1].length for x in kept[-1].strides):
            kept[-1] = kept[-1]._replace(length=kept[-1].length * axis.length)
        else:
            kept.append(axis)
    return kept or [Axis(1, (0,) * operands)]


def with_coordinate(axes: Sequence[Axis], counted: int) -> list[Axis]:
    """Adds an operand whose offset is the position along one of the axes."""
    return [Axis(length, (*own, int(k == counted))) for k, (length, own) in enumerate(axes)]


def size_of(axes: Iterable[Axis]) -> int:
    return math.prod(axis.length for axis in axes)


def reach_of(axes: Sequence[Axis]) -> int:
    """A bound on the loop's positions and on its offsets."""
    moves = ([abs(stride) * length for stride in strides] for length, strides in axes)
    return max(size_of(axes), *map(sum, zip(*moves, strict=True)))


def widest_pack(itemsize: int, address: int, *multiples: int) -> int:
    """The most items in one aligned access, whose count must also divide each of `multiples`."""
    nbytes = math.gcd(PACK_BYTES, address, *(number * itemsize for number in multiples))
    return max(nbytes // itemsize, 1)


def packable(axes: Sequence[Axis], operand: int, itemsize: int, address: int, *also: int) -> int:
    """The widest aligned packs that an operand has along the first axis."""
    if axes[0].strides[operand] != 1:
        return 1
    return widest_pack(itemsize, address, *also, *(axis.strides[operand] for axis in axes[1:]))


def as_struct(axes: Sequence[Axis], bits: int) -> NDArray[Any]:
    """The `Loop` of loop.cuh, as the one-item array that CuPy passes by value."""
    numbers = [size_of(axes)]
    for length, strides in axes:
        # position // length == (high half of position * multiplier + position) >> shift
        shift = (length - 1).bit_length()
        numbers += [length, (((1 << shift) - length) << bits) // length + 1, shift, *strides]
    words = np.array([number % (1 << bits) for number in numbers], f"u{bits // 8}")
    return words.view(f"V{words.nbytes}")

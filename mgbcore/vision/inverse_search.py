"""The motion between two gray images, by Dense Inverse Search (Kroeger et al., 2016).

From a coarse copy of the images to a fine one, patches of the first image are aligned with the
second, and their motions are blended into the start of the next level.
"""

from typing import NamedTuple

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.spec import Shape
from mgbcore.ops.creation import asarray, zeros
from mgbcore.ops.dtypes import float32
from mgbcore.vision.patches import (
    SIDE,
    STRIDE,
    cut_patches,
    descend,
    drop_strays,
    from_cells,
    propagate,
    to_cells,
)
from mgbcore.vision.resizing import resize
from mgbcore.vision.warps import warp_affine

_FEWEST_LEVELS = 4  # a small image has no detail to spare, so its search ends at a finer level


class Effort(NamedTuple):
    halvings: int  # of the images, at the finest level
    reaches: tuple[int, ...]  # for each round at a level, how many patches away it takes guesses
    steps: int  # of descent, in each round


def block_flow(pair: Tensor, block: int, effort: Effort) -> Tensor:
    """The x and the y motion at the middle of each block, for float32 images (2, H, W)."""
    levels = [pair]
    for size in level_sizes(pair.shape[1:], effort):
        levels.append(resize(levels[-1], size, antialias=True))
    flow, coarser = zeros((2, 1, 1), dtype=float32, device=pair.device), levels[-1]
    for level in reversed(levels[1:]):
        cells = [side // STRIDE for side in level.shape[1:]]
        flow, coarser = _search(level, resize(flow, cells) * _scale(coarser, level), effort), level
    return _at_blocks(flow, pair.shape[1:], block) * _scale(coarser, pair)


def level_sizes(size: Shape, effort: Effort) -> list[Shape]:
    """From the finest level to one that has at most a few patches. Each holds whole cells."""
    count = max((max(size) // SIDE).bit_length(), 1)
    first = max(min(effort.halvings, count - _FEWEST_LEVELS), 0)
    return [
        tuple(max(round(side / (STRIDE << halvings)) * STRIDE, SIDE) for side in size)
        for halvings in range(first, count)
    ]


def _search(pair: Tensor, cell_flow: Tensor, effort: Effort) -> Tensor:
    patches, flow = cut_patches(pair), from_cells(cell_flow)
    for reach in effort.reaches:
        flow = propagate(patches, flow, reach)
        for _ in range(effort.steps):
            flow = descend(patches, flow)
        flow = drop_strays(flow)
    return to_cells(patches, flow)


def _scale(old: Tensor, new: Tensor) -> Tensor:
    """The factors that take a flow from the pixels of one level to those of another."""
    factors = np.divide(new.shape[1:], old.shape[1:])[::-1]
    return asarray(factors[:, None, None], dtype=float32, device=new.device)


def _at_blocks(cell_flow: Tensor, size: Shape, block: int) -> Tensor:
    """Unlike cells, the last blocks may reach past the image, so this is no plain resize."""
    down, across = np.divide(cell_flow.shape[1:], size) * block
    matrix = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]], float32)
    return warp_affine(cell_flow, matrix, [-(-side // block) for side in size])

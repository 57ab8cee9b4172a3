"""Gives buffers offsets in one arena, so that no two that are alive together overlap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Placement(NamedTuple):
    offsets: list[int]
    size: int
    lower_bound: int  # the most bytes alive at once


def place(
    starts: Sequence[int], ends: Sequence[int], sizes: Sequence[int], *, alignment: int = 1
) -> Placement:
    """Places the largest first, each in the tightest gap. A buffer lives during [start, end)."""
    rounded = [-(-size // alignment) * alignment for size in sizes]
    if sum(rounded) >= 2**63:
        raise MemoryError(f"unable to plan {sum(rounded):,} bytes of temporaries")
    start, end, size = (np.array(values, np.int64) for values in (starts, ends, rounded))
    offset, placed = np.zeros_like(size), np.zeros(len(size), bool)
    for buffer in np.argsort(-size, kind="stable"):
        rivals = np.flatnonzero(placed & (start < end[buffer]) & (start[buffer] < end))
        rivals = rivals[np.argsort(offset[rivals])]
        floors = np.maximum.accumulate(np.concatenate([[0], offset[rivals] + size[rivals]]))
        gaps = np.append(offset[rivals], np.iinfo(np.int64).max) - floors
        fitting = np.flatnonzero(gaps >= size[buffer])
        offset[buffer], placed[buffer] = floors[fitting[gaps[fitting].argmin()]], True
    change = np.zeros(end.max(initial=0) + 1, np.int64)
    np.add.at(change, start, size)
    np.subtract.at(change, end, size)
    return Placement(
        offset.tolist(), int((offset + size).max(initial=0)), int(change.cumsum().max())
    )

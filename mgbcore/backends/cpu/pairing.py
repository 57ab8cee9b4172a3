"""Runs independent scatters of short rows side by side, a thread each.

Threads that share one such scatter gain little, since each must read all of its indices.
"""

from dataclasses import replace

from mgbcore.kernels.descriptions import Kernel, Map, Scatter
from mgbcore.kernels.device import CPU
from mgbcore.schedule.schedule import Schedule, Step

_LONGEST_ROW_BYTES = 16
_FEWEST_POINTS = 32 << 10


def pair_scatters(schedule: Schedule) -> None:
    """The map that starts the second table moves before the first scatter."""
    steps = schedule.steps
    position = 0
    while position + 2 < len(steps):
        first, start, second = steps[position : position + 3]
        if _are_independent(first, start, second) and all(
            schedule.device_of(step.kernel.target) is CPU for step in (first, second)
        ):
            assert isinstance(first.kernel, Scatter)
            paired = first._replace(kernel=replace(first.kernel, is_beside_next=True))
            steps[position : position + 2] = start, paired
            position += 2
        position += 1


def _are_independent(first: Step, start: Step, second: Step) -> bool:
    if not (_has_short_rows(first.kernel) and _has_short_rows(second.kernel)):
        return False
    written = first.kernel.target.buffer
    return (
        type(start.kernel) is Map
        and written != start.kernel.target.buffer == second.kernel.target.buffer
        and all(x.buffer != written for x in (*start.kernel.sources, *second.kernel.sources))
    )


def _has_short_rows(kernel: Kernel) -> bool:
    if type(kernel) is not Scatter:
        return False
    loop, row = kernel.target.layout, 1
    for length, stride in zip(loop.shape, loop.stride, strict=True):
        row *= length if stride else 1
    return row * loop.dtype.itemsize <= _LONGEST_ROW_BYTES and loop.size > row * _FEWEST_POINTS

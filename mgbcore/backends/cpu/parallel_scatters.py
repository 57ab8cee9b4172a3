"""Runs independent scatters of short rows side by side, a thread each.

Threads that share one such scatter gain little, since each must read all of its indices.
"""

from mgbcore.kernels.descriptions import Member, Parallel, Scatter
from mgbcore.kernels.device import CPU
from mgbcore.schedule.schedule import Schedule, Step

_LONGEST_ROW_BYTES = 16
_FEWEST_POINTS = 32 << 10


def pair_scatters(schedule: Schedule) -> None:
    """A map between the two that fills the second's table moves before the first."""
    steps: list[Step] = []
    for step in schedule.steps:
        between = steps[-1:] if steps and _fills_target_of(steps[-1], step) else []
        first = steps[-1 - len(between)] if len(steps) > len(between) else None
        is_pair = first is not None and all(_has_short_rows(schedule, x) for x in (step, first))
        if first and is_pair and all(_are_apart(schedule, first, x) for x in (*between, step)):
            steps[-1 - len(between) :] = [*between, _in_parallel(first, step)]
        else:
            steps.append(step)
    schedule.steps = steps


def _fills_target_of(step: Step, scatter: Step) -> bool:
    return step.kernel.is_elementwise and step.kernel.target.buffer == scatter.kernel.target.buffer


def _are_apart(schedule: Schedule, one: Step, other: Step) -> bool:
    """Whether neither step writes memory that the other uses."""
    return not any(
        schedule.owner(writer.kernel.target.buffer) == schedule.owner(region.buffer)
        for writer, user in ((one, other), (other, one))
        for region in user.kernel.operands
    )


def _has_short_rows(schedule: Schedule, step: Step) -> bool:
    if type(step.kernel) is not Scatter or schedule.device_of(step.kernel.target) is not CPU:
        return False
    loop, row = step.kernel.target.layout, 1
    for length, stride in zip(loop.shape, loop.stride, strict=True):
        row *= length if stride else 1
    return row * loop.dtype.itemsize <= _LONGEST_ROW_BYTES and loop.size > row * _FEWEST_POINTS


def _in_parallel(*steps: Step) -> Step:
    kernel = Parallel.of(*(Member(step.kernel, step.site) for step in steps))
    return Step(kernel, (), None, members=steps)

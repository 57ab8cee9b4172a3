"""Finds each buffer's lifetime, and lays the temporaries out in the arena."""

from collections import Counter

from mgbcore.device.device import CPU
from mgbcore.graph.schedule import Buffer, Role, Schedule
from mgbcore.planner.placement import place
from mgbcore.planner.plan import MemoryPlan, PlannedBuffer, PlannedStep

ALIGNMENT = 64


def plan_memory(schedule: Schedule) -> tuple[MemoryPlan, dict[int, PlannedBuffer]]:
    """The plan, and its buffers by their numbers in the schedule. Unused ones are left out."""
    lifetimes = _lifetimes(schedule)
    temporaries = [n for n in lifetimes if schedule.buffers[n].role is Role.TEMPORARY]
    placement = place(
        [lifetimes[number][0] for number in temporaries],
        [lifetimes[number][1] for number in temporaries],
        [_nbytes(schedule.buffers[number]) for number in temporaries],
        alignment=ALIGNMENT,
    )
    offsets = dict(zip(temporaries, placement.offsets, strict=True))
    seen: Counter[Role] = Counter()
    planned = {}
    for number in sorted(lifetimes):
        buffer = schedule.buffers[number]
        planned[number] = PlannedBuffer(
            name=f"{buffer.role[0]}{seen[buffer.role]}",
            role=buffer.role,
            layout=buffer.layout,
            device=CPU,
            nbytes=_nbytes(buffer),
            offset=offsets.get(number),
            lifetime=lifetimes[number],
        )
        seen[buffer.role] += 1
    steps = tuple(
        PlannedStep(
            kernel.name,
            operators,
            writes=planned[kernel.target.buffer].name,
            reads=tuple(dict.fromkeys(planned[source.buffer].name for source in kernel.sources)),
        )
        for kernel, operators, _ in schedule.steps
    )
    plan = MemoryPlan(
        tuple(planned.values()),
        steps,
        placement.size,
        placement.lower_bound,
        schedule.unplanned_bytes,
    )
    return plan, planned


def _lifetimes(schedule: Schedule) -> dict[int, tuple[int, int]]:
    """A buffer lives from the first step that touches it, or a view of it, through the last."""
    whole_call = 0, len(schedule.steps)
    lifetimes = {
        number: whole_call
        for number, buffer in enumerate(schedule.buffers)
        if buffer.role is Role.INPUT
    }
    for position, (kernel, _, _) in enumerate(schedule.steps):
        for region in (kernel.target, *kernel.sources):
            for number in (region.buffer, schedule.owner(region.buffer)):
                first, end = lifetimes.get(number, (position, position))
                lifetimes[number] = first, max(end, position + 1)
    for result in schedule.results:
        lifetimes[result.buffer] = lifetimes.get(result.buffer, whole_call)[0], whole_call[1]
    return lifetimes


def _nbytes(buffer: Buffer) -> int:
    return 0 if buffer.role is Role.VIEW else buffer.layout.size * buffer.layout.dtype.itemsize

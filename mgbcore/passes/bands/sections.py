"""Shows a pass one section of a long schedule at a time, as if that were all of it."""

from collections.abc import Iterator

from mgbcore.schedule.schedule import TEMPORARY, Role, Schedule, Step

_STEPS = 128


def sections_of(schedule: Schedule) -> Iterator[None]:
    """Between two items the schedule holds one section. At the end it holds them all again.

    A temporary that another section uses counts as a result meanwhile, so that it stays whole.
    """
    steps, uses, start = schedule.steps, schedule.uses, 0
    rewritten: list[Step] = []
    while start < len(steps):
        # All the writers of a buffer belong to one section.
        end, position = min(start + _STEPS, len(steps)), start
        while position < end:
            last_writers = (uses.writers[x.buffer][-1] for x in steps[position].kernel.targets)
            end, position = max(end, max(last_writers) + 1), position + 1
        used = {x.buffer for step in steps[start:end] for x in step.kernel.operands}
        shared = [
            schedule.buffers[x]
            for x in used
            if schedule.buffers[x].role is TEMPORARY and uses.users[x][-1] >= end
        ]
        for buffer in shared:
            buffer.role = Role.RESULT
        schedule.steps = steps[start:end]
        yield
        rewritten += schedule.steps
        for buffer in shared:
            buffer.role = TEMPORARY
        start = end
    schedule.steps = rewritten

"""Lets an update overwrite a temporary that nothing will read again, instead of copying it."""

from mgbcore.device.expression import Region
from mgbcore.device.kernels import Kernel, Map
from mgbcore.graph.schedule import Schedule


def overwrite_in_place(schedule: Schedule) -> None:
    steps = schedule.steps
    last_read = {
        schedule.owner(source.buffer): position
        for position, step in enumerate(steps)
        for source in step.kernel.sources
    }
    # Going backwards, a buffer's successor already knows the last of its own successors.
    successors: dict[int, int] = {}
    for position, step in reversed(list(enumerate(steps))):
        match step.kernel:
            case Map(target=target, value=Region() as old) if _is_handover(schedule, target, old):
                reader = last_read[old.buffer]
                if old.buffer not in successors and (
                    reader == position
                    or (
                        reader == position + 1
                        and _survives(schedule, steps[reader].kernel, old.buffer, target.buffer)
                    )
                ):
                    successors[old.buffer] = successors.get(target.buffer, target.buffer)
    if successors:
        _merge(schedule, successors)


def _is_handover(schedule: Schedule, target: Region, old: Region) -> bool:
    """Whether a copy takes a whole temporary, byte for byte, into a whole buffer."""
    return (
        schedule.is_whole_temporary(old)
        and target.offset == 0
        and target.layout == old.layout
        and target.layout.size == schedule.buffers[target.buffer].layout.size
    )


def _survives(schedule: Schedule, update: Kernel, old: int, new: int) -> bool:
    """Whether the step after the copy still reads the old values once both buffers are one."""
    if not isinstance(update, Map) or update.target.buffer != new:
        return False
    return all(
        source.buffer == old and _same_or_apart(source, update.target)
        for source in update.sources
        if schedule.owner(source.buffer) == old
    )


def _same_or_apart(source: Region, target: Region) -> bool:
    def addressing(region: Region) -> tuple[int, list[int]]:
        layout = region.layout.broadcast(target.layout.shape)
        steps = zip(layout.shape, layout.stride, strict=True)
        return region.offset, [stride for length, stride in steps if length > 1]

    (low, high), (target_low, target_high) = source.layout.span, target.layout.span
    return (
        addressing(source) == addressing(target)
        or source.offset + high <= target.offset + target_low
        or target.offset + target_high <= source.offset + low
    )


def _merge(schedule: Schedule, successors: dict[int, int]) -> None:
    def relocate(region: Region) -> Region:
        return region._replace(buffer=successors.get(region.buffer, region.buffer))

    for buffer in schedule.buffers:
        if buffer.base is not None:
            buffer.base = successors.get(buffer.base, buffer.base)
    steps = (step._replace(kernel=step.kernel.relocated(relocate)) for step in schedule.steps)
    schedule.steps = [step for step in steps if not _copies_onto_itself(step.kernel)]


def _copies_onto_itself(kernel: Kernel) -> bool:
    return isinstance(kernel, Map) and kernel.value == kernel.target

"""Finds the inputs that a program still reads once it has begun to write a result."""

from mgbcore.kernels.expression import Region, is_in_step
from mgbcore.kernels.kernel import Kernel
from mgbcore.schedule.bands import Bands, Body
from mgbcore.schedule.schedule import Schedule


def hazards_of(schedule: Schedule, result: int) -> dict[int, bool]:
    """The inputs that are read during or after the first write of a result's buffer.

    Such an input maps to True if the result may still lie exactly over it, element for element.
    """
    written = schedule.uses.writers.items()
    writers = sorted(p for n, own in written if schedule.owner(n) == result for p in own)
    hazards: dict[int, bool] = {}
    for kernel, *_ in schedule.steps[writers[0] :] if writers else ():
        is_only_writer = len(writers) == 1 and kernel is schedule.steps[writers[0]].kernel
        for source in kernel.sources:
            if (number := schedule.owner(source.buffer)) < schedule.input_count:
                may_coincide = is_only_writer and source.buffer == number
                may_coincide = may_coincide and _may_overwrite(schedule, kernel, source, result)
                hazards[number] = hazards.get(number, True) and may_coincide
    return hazards


def _may_overwrite(schedule: Schedule, kernel: Kernel, source: Region, written: int) -> bool:
    """Whether a kernel could write that buffer over a source that lies in the same place."""
    if not isinstance(kernel, Bands):
        return kernel.is_elementwise and is_in_step(source, kernel.target)
    target = next(x for x in kernel.targets if schedule.owner(x.buffer) == written)
    read, wrote = kernel.operands.index(source), kernel.operands.index(target)
    is_alike = (source.layout, source.offset) == (target.layout, target.offset)
    is_divided = is_alike and wrote not in kernel.accumulators
    return is_divided and all(_reads_then_writes(x.body, read, wrote) for x in kernel.stretches)


def _reads_then_writes(body: Body, read: int, wrote: int) -> bool:
    """Whether a band reads of one operand just what it then writes of another, in one last step."""
    sources, targets = (
        [n for n, x in body.ports.items() if x.operand == own] for own in (read, wrote)
    )
    if (
        len(sources) != 1
        or len(targets) != 1
        or body.ports[sources[0]].pace != body.ports[targets[0]].pace
    ):
        return False
    (last, *others), readers = body.uses.users[targets[0]], body.uses.readers[sources[0]]
    writer = body.steps[last].kernel
    if others or readers[-1] > last or not writer.is_elementwise:
        return False
    regions = (x for p in readers for x in body.steps[p].kernel.sources if x.buffer == sources[0])
    is_plain = all(
        not body.steps[p].kernel.indexed_axes(1) and not body.steps[p].kernel.has_workspace
        for p in readers
    )
    return is_plain and all(
        x.layout.shape == writer.loop and is_in_step(x, writer.target) for x in regions
    )

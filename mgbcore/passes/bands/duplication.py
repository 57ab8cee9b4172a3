"""Gives each reader of a huge temporary its own copy, where no one cut suits them all.

`t * t.T` reads `t` by rows and by columns at once. Each of two copies can be made in bands.
"""

from collections import defaultdict

from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.passes.bands.policy import Policy
from mgbcore.schedule.schedule import TEMPORARY, Schedule, Step

_HUGE = 16  # times a large buffer; it must repay planning the bands a second time
_MOST_COPIES, _MOST_STEPS = 4, 32


def whole_temporaries(schedule: Schedule) -> dict[int, int]:
    """The bytes of each, by buffer."""
    buffers = schedule.buffers
    return {x: buffers[x].nbytes for x in schedule.uses.writers if buffers[x].role is TEMPORARY}


def duplicate_for_readers(schedule: Schedule, whole: dict[int, int], policy: Policy) -> bool:
    """`whole` has the temporaries that bands would leave. Returns whether any got copies."""
    changed = False
    own = [x for x in whole if x in schedule.uses.writers]  # bands have added their accumulators
    for buffer in [x for x in own if whole[x] >= _HUGE * policy.large_bytes]:
        reads = _distinct_reads(schedule, buffer)[1:]
        makers = _makers(schedule, buffer, whole, policy)
        work = sum(step.kernel.work for step in makers)
        if (
            makers
            and 0 < len(reads) < _MOST_COPIES
            and work * len(reads) <= policy.worth_of(whole[buffer])
        ):
            _duplicate(schedule, makers, reads)
            changed = True
    return changed


def _distinct_reads(schedule: Schedule, buffer: int) -> list[tuple[int, Region]]:
    """(step, region) for each way in which another step goes through the buffer."""
    reads: list[tuple[int, Region]] = []
    for position in schedule.uses.readers.get(buffer, ()):
        kernel = schedule.steps[position].kernel
        for source in kernel.sources if kernel.target.buffer != buffer else ():
            is_known = any(p == position and _are_alike(source, x) for p, x in reads)
            if source.buffer == buffer and not is_known:
                reads.append((position, source))
    return reads


def _are_alike(one: Region, other: Region) -> bool:
    return one.buffer == other.buffer and one.layout.stride == other.layout.stride


def _makers(schedule: Schedule, buffer: int, whole: dict[int, int], policy: Policy) -> list[Step]:
    """The steps that make a buffer from what exists anyway. None may have an effect."""
    found, uses = [buffer], schedule.uses
    for made in found:
        if len(found) > _MOST_STEPS or made in (
            *schedule.effects,
            *schedule.viewed,
            *uses.rewritten,
        ):
            return []
        for source in (
            x.buffer for p in uses.writers[made] for x in schedule.steps[p].kernel.sources
        ):
            own = schedule.buffers[source]
            if source in uses.rewritten:
                return []
            if (
                own.role is TEMPORARY
                and own.nbytes >= policy.large_bytes
                and source not in (*whole, *found)
            ):
                found.append(source)
    steps = [schedule.steps[p] for p in sorted(p for made in found for p in uses.writers[made])]
    return steps if all(_can_repeat(step.kernel) for step in steps) else []


def _can_repeat(kernel: Kernel) -> bool:
    return len(kernel.targets) == 1 and any(map(kernel.can_crop, range(len(kernel.loop))))


def _duplicate(schedule: Schedule, makers: list[Step], reads: list[tuple[int, Region]]) -> None:
    steps, before = list(schedule.steps), defaultdict(list)
    for position, read in reads:
        copies = {}
        for old in dict.fromkeys(step.kernel.target.buffer for step in makers):
            own = schedule.buffers[old]
            copies[old] = schedule.add_buffer(own.layout, TEMPORARY, own.device).buffer
            schedule.buffers[-1].is_recomputed = True
        for step in makers:
            regions = (x.in_buffer(copies.get(x.buffer, x.buffer)) for x in step.kernel.operands)
            before[position].append(step._replace(kernel=step.kernel.over(*regions)))
        kernel = steps[position].kernel
        regions = (
            x.in_buffer(copies[x.buffer]) if _are_alike(x, read) else x for x in kernel.operands
        )
        steps[position] = steps[position]._replace(kernel=kernel.over(*regions))
    schedule.steps = [x for position, step in enumerate(steps) for x in (*before[position], step)]

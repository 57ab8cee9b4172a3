"""Proves a plan safe by replaying it on the addresses alone. The tests run it on every plan."""

from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise, permutations

from mgbcore.kernels.descriptions import MovingView, Parallel
from mgbcore.kernels.device import CPU, Device
from mgbcore.kernels.expression import Region, are_apart
from mgbcore.kernels.kernel import Kernel
from mgbcore.planner.allocation import ALIGNMENT, Allocation
from mgbcore.planner.band_verifier import faults_of
from mgbcore.schedule.bands import Bands, Body
from mgbcore.schedule.schedule import READ_ONLY, Role, Schedule


class UnsafePlanError(Exception):
    pass


def verify(schedule: Schedule, allocation: Allocation) -> None:
    """Works out each buffer's uses afresh, and so trusts none of the planner's lifetimes."""
    _check(schedule, allocation.offsets, allocation.arenas)


def _check(schedule: Schedule, offsets: dict[int, int], arenas: dict[Device, int]) -> None:
    uses: defaultdict[int, list[int]] = defaultdict(list)
    for position, step in enumerate(schedule.steps):
        kernel = step.kernel
        if isinstance(kernel, Bands):
            for fault in faults_of(kernel, is_outermost=not isinstance(schedule, Body)):
                raise UnsafePlanError(f"step {position}: {fault}")
            for _, body in kernel.stretches:
                _check(body, body.offsets, {CPU: kernel.workspace.nbytes})
        for target in () if isinstance(kernel, MovingView) else kernel.targets:
            role = schedule.buffers[schedule.owner(target.buffer)].role
            _require(role not in READ_ONLY, f"step {position} writes the caller's memory")
        if isinstance(kernel, Parallel):
            _check_apart(schedule, [member.kernel for member in kernel.members])
        for region in kernel.operands:
            viewed = schedule.buffers[region.buffer].viewed
            uses[region.buffer if viewed is None else viewed].append(position)
    tenants: defaultdict[int, list[int]] = defaultdict(list)
    for number in uses:
        tenants[schedule.owner(number)].append(number)
    for numbers in tenants.values():
        _check_overwrites(schedule, sorted(numbers, key=lambda n: (uses[n][0], n)), uses)
    spans = {
        owner: (min(uses[n][0] for n in numbers), max(uses[n][-1] for n in numbers))
        for owner, numbers in tenants.items()
        if schedule.buffers[owner].role is Role.TEMPORARY
    }
    for device in {schedule.buffers[owner].device for owner in spans}:
        own = {n: span for n, span in spans.items() if schedule.buffers[n].device is device}
        _check_arena(schedule, offsets, arenas[device], own)


def _require(condition: object, failure: str) -> None:
    if not condition:
        raise UnsafePlanError(failure)


def _check_apart(schedule: Schedule, kernels: list[Kernel]) -> None:
    """Kernels that run at once write nothing that another uses."""
    for writer, user in permutations(kernels, 2):
        written = schedule.owner(writer.target.buffer)
        is_apart = all(schedule.owner(x.buffer) != written for x in user.operands)
        _require(is_apart, f"buffer {written} is in two steps that run at once")


def _check_overwrites(schedule: Schedule, numbers: list[int], uses: dict[int, list[int]]) -> None:
    """Buffers that share memory follow one another, and meet only in a step that allows it."""
    for old, new in pairwise(numbers):
        last, failure = uses[old][-1], f"buffer {new} overwrites buffer {old} while it is in use"
        _require(schedule.buffers[old].nbytes == schedule.buffers[new].nbytes, failure)
        _require(last <= uses[new][0], failure)
        kernel = schedule.steps[last].kernel
        for source in kernel.sources if last == uses[new][0] else ():
            if old in (source.buffer, schedule.buffers[source.buffer].viewed):
                _require(kernel.may_overwrite_source and source.buffer == old, failure)
                _require(not _clash(source, kernel.target), failure)


def _clash(source: Region, target: Region) -> bool:
    """Whether one element's write may land on what another element reads."""
    read, written = source.aligned(target.layout), target.aligned(target.layout)
    if (read.offset, read.layout) == (written.offset, written.layout):
        return False
    return not are_apart(read, written)


def _check_arena(
    schedule: Schedule, offsets: dict[int, int], arena_bytes: int, spans: dict[int, tuple[int, int]]
) -> None:
    """Sweeps through the steps with the live byte ranges in order."""
    events = [(first, 0, n) for n, (first, _) in spans.items()]
    events += [(last, 1, n) for n, (_, last) in spans.items()]
    alive: list[tuple[int, int]] = []
    for _, is_leaving, number in sorted(events):
        start = offsets[number]
        stop = start + schedule.buffers[number].nbytes
        if start == stop:
            continue
        index = bisect_left(alive, (start, stop))
        if is_leaving:
            del alive[index]
            continue
        _require(start % ALIGNMENT == 0 <= start, f"buffer {number} is misaligned")
        _require(stop <= arena_bytes, f"buffer {number} lies outside the arena")
        neighbours = alive[max(index - 1, 0) : index + 1]
        is_free = all(high <= start or stop <= low for low, high in neighbours)
        _require(is_free, f"buffer {number} overlaps another that is alive")
        alive.insert(index, (start, stop))

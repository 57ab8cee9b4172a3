"""Finds each buffer's lifetime, and lays the temporaries out in an arena for each device."""

from itertools import accumulate, chain
from typing import NamedTuple

from mgbcore._ext.core.symbols import derive
from mgbcore.kernels.device import Device
from mgbcore.planner.placement import Placement, place
from mgbcore.planner.plan import Listing, PlannedBuffer, PlannedStep
from mgbcore.schedule.schedule import TEMPORARY, Role, Schedule

ALIGNMENT = 64
_FOREIGN = (Role.INPUT, Role.CONSTANT)


class Allocation(NamedTuple):
    lifetimes: dict[int, list[int]]  # of the buffers in use: [first step, the one after the last]
    offsets: dict[int, int]  # of the temporaries, each in the arena of its device
    arenas: dict[Device, int]  # the bytes of each
    lower_bound_bytes: int


def allocate(schedule: Schedule) -> Allocation:
    lifetimes, buffers = _lifetimes(schedule), schedule.buffers
    # Memory is held from the first use of any buffer that lies in it to the last.
    held: dict[int, tuple[int, int]] = {}
    for number, (first, end) in lifetimes.items():
        owner = schedule.owner(number)
        if buffers[owner].role is TEMPORARY:
            earliest, latest = held.get(owner, (first, end))
            held[owner] = min(first, earliest), max(end, latest)
    offsets: dict[int, int] = {}
    arenas, lower_bound = {}, 0
    for device in dict.fromkeys(buffers[number].device for number in held):
        numbers = [number for number in held if buffers[number].device is device]
        placement = derive(
            _placed,
            [held[number][0] for number in numbers],
            [held[number][1] for number in numbers],
            [buffers[number].nbytes for number in numbers],
        )
        offsets.update(zip(numbers, placement.offsets, strict=True))
        arenas[device] = placement.size
        lower_bound += placement.lower_bound
    return Allocation(lifetimes, offsets, arenas, lower_bound)


def _placed(starts: list[int], ends: list[int], sizes: list[int]) -> Placement:
    return place(starts, ends, sizes, alignment=ALIGNMENT)


def _lifetimes(schedule: Schedule) -> dict[int, list[int]]:
    lifetimes = {number: [own[0], own[-1] + 1] for number, own in schedule.uses.users.items()}
    count = len(schedule.steps)
    for number in range(schedule.input_count):
        lifetimes[number] = [0, count]
    for result in schedule.results:
        lifetimes.setdefault(result.buffer, [0, 0])[1] = count
    return lifetimes


def describe(schedule: Schedule, allocation: Allocation) -> Listing:
    """The buffers and the steps, as users see them."""
    names, counts = {}, dict.fromkeys(Role, 0)
    for number in sorted({*allocation.lifetimes, *allocation.offsets}):
        role = schedule.buffers[number].role
        names[number] = f"{role[0]}{counts[role]}"
        counts[role] += 1
    listed = [step.members or (step,) for step in schedule.steps]
    starts = list(accumulate(map(len, listed), initial=0))
    buffers = []
    for number, name in names.items():
        buffer, owner = schedule.buffers[number], schedule.owner(number)
        first, end = (starts[step] for step in allocation.lifetimes.get(number, (0, 0)))
        is_foreign = schedule.buffers[owner].role in _FOREIGN
        is_view = buffer.viewed is not None
        buffers.append(
            PlannedBuffer(
                name=name,
                role=buffer.role,
                layout=buffer.layout,
                device=schedule.buffers[owner].device,
                alignment=buffer.layout.dtype.alignment if is_foreign or is_view else ALIGNMENT,
                nbytes=0 if is_view else buffer.nbytes,
                offset=None if is_view else allocation.offsets.get(owner),
                lifetime=(first, end),
                base=None if owner == number else names.get(owner),
            )
        )
    steps = [
        PlannedStep(
            kernel.name,
            operators,
            names[kernel.target.buffer],
            tuple(dict.fromkeys([names[source.buffer] for source in kernel.sources])),
            reason if kernel.is_copy else "",
        )
        for kernel, operators, _, reason, _ in chain.from_iterable(listed)
    ]
    return tuple(buffers), tuple(steps)

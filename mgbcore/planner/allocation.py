"""Finds each buffer's lifetime, and lays the temporaries out in an arena for each device."""

from typing import NamedTuple

from mgbcore._ext.core.symbols import derive
from mgbcore._ext.shapes.derivation import larger
from mgbcore.kernels.device import Device
from mgbcore.planner.placement import Placement, place
from mgbcore.schedule.bands import Bands
from mgbcore.schedule.schedule import TEMPORARY, Schedule

ALIGNMENT = 64
_GAP_IN_A_WORKSPACE = 5 * ALIGNMENT  # keeps its buffers off the same cache sets


class Allocation(NamedTuple):
    lifetimes: dict[int, list[int]]  # of the buffers in use: [first step, the one after the last]
    offsets: dict[int, int]  # of the temporaries, each in the arena of its device
    arenas: dict[Device, int]  # the bytes of each
    lower_bound_bytes: int


def allocate(schedule: Schedule, gap: int = 0) -> Allocation:
    """Also lays out the workspaces of bands. Each buffer is followed by `gap` unused bytes."""
    for step in schedule.steps:
        if isinstance(step.kernel, Bands):
            _allocate_workspace(step.kernel)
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
            [buffers[number].nbytes + gap for number in numbers],
        )
        offsets.update(zip(numbers, placement.offsets, strict=True))
        arenas[device] = placement.size
        lower_bound += placement.lower_bound
    return Allocation(lifetimes, offsets, arenas, lower_bound)


def _allocate_workspace(bands: Bands) -> None:
    for _, body in bands.stretches:
        allocation = allocate(body, _GAP_IN_A_WORKSPACE)
        body.offsets = allocation.offsets
        bands.workspace.nbytes = larger(bands.workspace.nbytes, sum(allocation.arenas.values()))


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

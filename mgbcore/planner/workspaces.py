"""Counts the memory that bands take, and decides how many of them may run at once."""

from collections.abc import Iterable, Iterator
from functools import reduce

from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.backends.threads import MAX_THREADS
from mgbcore.kernels.kernel import Kernel
from mgbcore.schedule.bands import Bands
from mgbcore.schedule.schedule import Schedule

_HEADER_BYTES = 64
# Without a limit, every thread may have a band of up to the first size, and together the second.
_ROOM_FOR_EACH_THREAD, _ROOM_FOR_ALL = 4 << 20, 24 << 20


def _kernels(schedule: Schedule) -> Iterator[Kernel]:
    return (step.kernel for step in schedule.steps)


def _bands_among(kernels: Iterable[Kernel]) -> list[Bands]:
    return [kernel for kernel in kernels if isinstance(kernel, Bands)]


def _least_bytes(kernels: Iterable[Kernel]) -> int:
    """The workspace that these kernels need with one band at a time."""
    needs = (
        _HEADER_BYTES + x.workspace.nbytes + _least_bytes(x.inner_kernels())
        for x in _bands_among(kernels)
    )
    return reduce(larger, needs, 0)


def _scratch_bytes(kernels: Iterable[Kernel]) -> int:
    needs = (
        _scratch_bytes(x.inner_kernels()) if isinstance(x, Bands) else x.scratch_bytes
        for x in kernels
    )
    return reduce(larger, needs, 0)


def least_workspace(schedule: Schedule) -> int:
    """What a schedule needs beside its arena, on one thread: for bands, and for library calls."""
    return _least_bytes(_kernels(schedule)) + _scratch_bytes(_kernels(schedule))


def share_out(schedule: Schedule, room: int | None) -> None:
    """Lets as many bands run at once as fit in the room, which is at least `least_workspace`."""
    outermost = _bands_among(_kernels(schedule))
    if room is None or not outermost:
        _allow(outermost, None, MAX_THREADS)
        return
    least, scratch = _least_bytes(outermost), _scratch_bytes(_kernels(schedule))
    calls = room // (least + scratch)
    _allow(outermost, room - calls * scratch, calls)


def _allow(kernels: list[Bands], room: int | None, most_calls: int) -> None:
    for bands in kernels:
        least, workspace = _least_bytes([bands]), bands.workspace
        if room is not None:
            at_once = smaller(room // least, most_calls if _scratch_bytes([bands]) else MAX_THREADS)
        elif least + _scratch_bytes([bands]) <= _ROOM_FOR_EACH_THREAD:
            at_once = MAX_THREADS
        else:
            at_once = _ROOM_FOR_ALL // least
        workspace.most_at_once = larger(at_once, 1)
        left = None if room is None else room - _HEADER_BYTES - workspace.nbytes
        _allow(_bands_among(bands.inner_kernels()), left, most_calls)

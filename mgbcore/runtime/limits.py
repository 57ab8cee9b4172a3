"""Memory limits: reads one, and plans a schedule ever more thriftily until it fits."""

import re
from collections.abc import Iterator
from fractions import Fraction
from numbers import Real
from typing import NamedTuple

from mgbcore._errors import Site, add_site, calling_site
from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.passes.bands import policy
from mgbcore.passes.bands.policy import Policy
from mgbcore.passes.pipeline import fuse, save_memory
from mgbcore.planner.allocation import Allocation, allocate
from mgbcore.planner.plan import in_units
from mgbcore.planner.workspaces import least_workspace, share_out
from mgbcore.schedule.bands import Bands
from mgbcore.schedule.schedule import TEMPORARY, Role, Schedule

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40}
_SIZE = re.compile(r"\s*(\d[\d_]{0,30}(?:\.\d{1,30})?)\s*([kmgt]i?)?b?\s*", re.I | re.A)
_LARGEST_LIMIT = 1 << 60
_KEPT = "other code needs it whole, or it replaces values that are still being read"
_ANY_PRICE = 1 << 12
_SHRINKINGS = 3  # the attempts with one policy, each with a smaller workspace
_SMALLEST_BANDED_BYTES = 4 << 10
_AT_ANY_COST = Policy(price=_ANY_PRICE, allows_thin_bands=True, counts_scratch=True)
# A refusal names the least that one of these needs. They do not depend on the limit, so a call with
# that number as its limit is sure to fit.
_LAST_RESORTS = (
    _AT_ANY_COST._replace(large_bytes=64 << 10, band_bytes=16 << 10, workspace_bytes=512 << 10),
    _AT_ANY_COST._replace(large_bytes=4 << 10, band_bytes=1 << 10, workspace_bytes=1),
)


class Room(NamedTuple):
    """What a limit leaves for one program."""

    limit: int
    taken: int = 0  # by the values that earlier programs have made, and that are still needed
    # The numbers of the program's results that count too, since they are not handed to the caller.
    counted: tuple[int, ...] = ()


class Need(NamedTuple):
    """A piece of memory that counts against a limit."""

    nbytes: int
    reason: str
    site: Site


class Attempt(NamedTuple):
    schedule: Schedule
    allocation: Allocation
    workspace_bytes: int

    @property
    def arena_bytes(self) -> int:
        return sum(self.allocation.arenas.values())

    @property
    def nbytes(self) -> int:
        return self.arena_bytes + self.workspace_bytes


def as_limit(limit: object) -> int | None:
    """The bytes of a `memory_limit` argument."""
    rule = "memory_limit must be a positive number of bytes, or a size such as '64MB' or '1.5GiB'"
    if limit is None:
        return None
    if isinstance(limit, str):
        match = _SIZE.fullmatch(limit)
        number = 0 if match is None else Fraction(match[1].replace("_", ""))
        nbytes = 0 if match is None else int(number * _UNITS[(match[2] or "").lower()])
    elif isinstance(limit, bool) or not isinstance(limit, Real):
        raise TypeError(f"{rule}; got {limit!r}")
    else:
        nbytes = int(min(float(limit), _LARGEST_LIMIT)) if float(limit) > 0 else 0
    if nbytes < 1:
        raise ValueError(f"{rule}; got {limit!r}")
    return min(nbytes, _LARGEST_LIMIT)


def plan_within(schedule: Schedule, room: Room | None) -> Attempt:
    """Takes a lowered schedule through the passes, and places its buffers."""
    fuse(schedule)
    if room is None:
        attempt = _attempt(schedule, policy.DEFAULT)
        share_out(attempt.schedule, None)
        return attempt
    counted = [schedule.results[number].buffer for number in room.counted]
    free = room.limit - room.taken - sum(schedule.buffers[x].nbytes for x in counted)
    failed = []
    for attempt in _attempts(schedule, free):
        if attempt.nbytes <= free:
            share_out(attempt.schedule, free - attempt.arena_bytes)
            return attempt
        failed.append(attempt)
    attempt = min(failed[-len(_LAST_RESORTS) :], key=lambda attempt: attempt.nbytes)
    needs = _needs(attempt.schedule, counted)
    unwritten = [Need(schedule.buffers[x].nbytes, _KEPT, calling_site()) for x in counted]
    largest = max(
        [*needs, *unwritten], key=lambda need: need.nbytes, default=Need(0, "", calling_site())
    )
    raise refusal(room, room.limit - free + attempt.nbytes, largest)


def _attempts(schedule: Schedule, free: int) -> Iterator[Attempt]:
    """In order of cost: shorter bands, then computing again, then cuts that are slow."""
    allowed = smaller(policy.DEFAULT.workspace_bytes, free)
    usual = policy.DEFAULT._replace(workspace_bytes=allowed, counts_scratch=True)
    large = larger(smaller(usual.large_bytes, free // 16), _SMALLEST_BANDED_BYTES)
    thrifty = usual._replace(
        large_bytes=large, band_bytes=smaller(usual.band_bytes, large // 4), price=_ANY_PRICE
    )
    for tried in (usual, thrifty) if free > 0 else ():
        before = _LARGEST_LIMIT
        for _ in range(_SHRINKINGS):
            yield (attempt := _attempt(schedule.copy(), tried))
            left = free - attempt.arena_bytes
            if left <= 0 or attempt.nbytes > before - before // 8:
                break
            before = attempt.nbytes
            # Aim an eighth lower, since a part of a workspace does not shrink with its band.
            thousandths = left * 875 // attempt.workspace_bytes
            allowed = smaller(tried.workspace_bytes, attempt.workspace_bytes) * thousandths // 1000
            tried = tried._replace(workspace_bytes=allowed)
    yield from (_attempt(schedule.copy(), tried) for tried in _LAST_RESORTS)


def _attempt(schedule: Schedule, chosen: Policy) -> Attempt:
    schedule = save_memory(schedule, chosen)
    return Attempt(schedule, allocate(schedule), least_workspace(schedule))


def refusal(room: Room, least: int, largest: Need) -> MemoryError:
    nbytes, why, site = largest
    message = f"memory_limit is {room.limit:,} bytes, but this call needs at least {least:,}."
    if room.taken:
        message += f" Values that were computed earlier in it take {in_units(room.taken)}."
    if nbytes:
        message += f" Its largest buffer takes {in_units(nbytes)}" + f": {why}" * bool(why)
    error = MemoryError(message)
    add_site(error, site)
    return error


def _needs(schedule: Schedule, counted: list[int]) -> Iterator[Need]:
    for kernel, operators, site, *_ in schedule.steps:
        yield Need(kernel.scratch_bytes, f"the library needs that for {', '.join(operators)}", site)
        for target in kernel.targets:
            owner = schedule.owner(target.buffer)
            buffer = schedule.buffers[owner]
            if buffer.role is Role.RESULT and owner in counted:
                yield Need(buffer.nbytes, _KEPT, site)
            elif buffer.role is TEMPORARY:
                yield Need(buffer.nbytes, buffer.reason, site)
        if isinstance(kernel, Bands):
            yield from _needs(kernel.typical, [])

"""Divides the members of a cut into the *groups* that can run in the same bands.

A step that needs all of another's result must wait for a later *phase*. A large temporary that is
read in several phases is either stored whole, or computed again in each.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from mgbcore.passes.bands.cuts import Cut
from mgbcore.schedule.schedule import TEMPORARY, Step
from mgbcore.schedule.uses import Uses

_MOST_RECOMPUTED_UNITS = 96


@dataclass(eq=False)
class Unit:
    """All the writers of a buffer that the cut divides, or else one step."""

    positions: list[int]
    buffers: list[int]  # several only for one step with several targets
    is_member: bool
    # Each unit that must come first, with whether a band needs only its own part of that one.
    needs: "dict[Unit, bool]" = field(default_factory=dict)
    readers: "list[Unit]" = field(default_factory=list)
    phase: int = 0
    phases: set[int] = field(default_factory=set)  # all those that compute it
    stored: list[int] = field(default_factory=list)  # those of its buffers that exist whole

    @property
    def buffer(self) -> int:
        return self.buffers[0]

    def delay_after(self, other: "Unit") -> int:
        return int(other.is_member and not self.needs[other])


@dataclass(eq=False)
class Group:
    cut: Cut
    units: list[Unit]  # in order
    phase: int

    def __post_init__(self) -> None:
        self.positions = sorted(position for unit in self.units for position in unit.positions)
        divided = [unit for unit in self.units if unit.buffer in self.cut.stripes]
        # A divided buffer is either stored whole, or local: it then exists only in workspaces.
        self.stored = dict.fromkeys(x for unit in divided for x in unit.stored)
        self.local = dict.fromkeys(
            x for unit in divided for x in unit.buffers if x not in unit.stored
        )
        self.repeated = {unit.buffer for unit in divided if self.phase > min(unit.phases)}


class Grouping:
    """The steps from a cut's first member to its last, as groups and as steps on their own.

    The `excluded` positions stay out of all groups, and no group reaches across the `splits`. The
    `revisited` buffers are complete before they are read.
    """

    def __init__(
        self, cut: Cut, excluded: set[int], splits: list[int], revisited: set[int]
    ) -> None:
        self.cut, self.schedule, self.revisited = cut, cut.schedule, revisited
        self.window = range(min(cut.members), max(cut.members) + 1)
        self.reasons: dict[int, str] = {}  # why each temporary is stored
        self.units = self._units(excluded, splits)
        self._assign_phases()
        for unit in reversed(self.units):
            if unit.is_member and len(unit.buffers) > 1:
                self._store_what_leaves(unit)
            elif unit.is_member:
                self._store_or_repeat(unit)
        self.groups = list(self._connected())

    def _units(self, excluded: set[int], splits: list[int]) -> list[Unit]:
        cut, uses = self.cut, self.schedule.uses
        units: dict[int, Unit] = {}
        for position in self.window:
            kernel = self.schedule.steps[position].kernel
            buffers, member = [x.buffer for x in kernel.targets], cut.members.get(position)
            own = uses.writers[buffers[0]] if buffers[0] in cut.stripes else [position]
            is_cut_alike = len({buffer in cut.stripes for buffer in buffers}) == 1
            is_member = member is not None and is_cut_alike and excluded.isdisjoint(own)
            unit = units[position] = units.get(own[0]) or Unit(own, buffers, is_member)
            for operand, region in enumerate(kernel.operands):
                is_written = operand < len(kernel.targets)
                is_partial = (
                    is_member
                    and member is not None
                    and member.accesses[operand] is not None
                    and region.buffer not in self.revisited
                )
                for earlier in _before(uses, region.buffer, position, is_written):
                    if (other := units.get(earlier, unit)) is not unit:
                        is_split = bisect_right(splits, earlier) < bisect_right(splits, own[-1])
                        joins = is_partial and other.is_member and not is_split
                        unit.needs[other] = unit.needs.get(other, True) and joins
        effects = [units[p] for p in self.window if self.schedule.steps[p].kernel.has_effect]
        for first, second in pairwise(effects):
            second.needs[first] = False
        ordered = sorted(set(units.values()), key=lambda unit: unit.positions[-1])
        for unit in ordered:
            for other in unit.needs:
                other.readers.append(unit)
        return ordered

    def _assign_phases(self) -> None:
        """What reads a large temporary runs as early as it can, and the rest as late."""
        for unit in self.units:
            unit.phase = _earliest(unit)
        for unit in reversed(self.units):
            unit.phase = min(
                (x.phase - x.delay_after(unit) for x in unit.readers), default=unit.phase
            )
        for unit in self.units:
            if not unit.is_member or any(self._large_inputs(unit)):
                unit.phase = _earliest(unit)

    def _large_inputs(self, unit: Unit) -> Iterator[Unit]:
        return (other for other, joins in unit.needs.items() if joins and self._is_large(other))

    def _is_large(self, unit: Unit) -> bool:
        return any(
            self.schedule.buffers[x].nbytes >= self.cut.policy.large_bytes for x in unit.buffers
        )

    def _whole_reader(self, unit: Unit) -> Step | None:
        """A step that needs the unit's buffer to exist whole."""
        positions = [x.positions[0] for x in unit.readers if not x.needs[unit]]
        positions += [
            p for p in self.schedule.uses.readers.get(unit.buffer, ()) if p >= self.window.stop
        ]
        return self.schedule.steps[positions[0]] if positions else None

    def _must_be_stored(self, unit: Unit) -> bool:
        is_temporary = self.schedule.buffers[unit.buffer].role is TEMPORARY
        is_divided = is_temporary and unit.buffer in self.cut.stripes and unit.readers
        return not is_divided or len(unit.buffers) > 1 or self._whole_reader(unit) is not None

    def _store_or_repeat(self, unit: Unit) -> None:
        wanted = {phase for reader in unit.readers for phase in reader.phases}
        if self._must_be_stored(unit):
            unit.stored = unit.buffers
            if unit.buffer in self.revisited:
                self.reasons[unit.buffer] = "bands far apart read it, and would each compute it"
            elif (reader := self._whole_reader(unit)) is not None:
                self.reasons[unit.buffer] = f"{named(reader)} needs all of it at once"
        elif wanted != {unit.phase} and not self._is_worth_repeating(unit, len(wanted)):
            unit.stored = unit.buffers
            self.reasons[unit.buffer] = "a later pass reads it, and computing it again costs more"
        unit.phases = {unit.phase} if unit.stored else wanted

    def _store_what_leaves(self, unit: Unit) -> None:
        """A step with several targets runs once, and stores those that its bands do not use up."""
        unit.phases = {unit.phase}
        near = [x for x in unit.readers if x.needs[unit] and x.phases == unit.phases]
        inside = {position for reader in near for position in reader.positions}
        for buffer in unit.buffers:
            is_used_up = near and inside.issuperset(self.schedule.uses.readers.get(buffer, ()))
            if not (is_used_up and self.schedule.buffers[buffer].role is TEMPORARY):
                unit.stored.append(buffer)
                self.reasons[buffer] = "a later pass reads it, and it is made with other results"

    def _is_worth_repeating(self, unit: Unit, times: int) -> bool:
        """Counts the large temporaries that it is made from too, as they would be repeated."""
        if not self._is_large(unit) or self._becomes_a_result(unit):
            return False
        repeated, pending = {unit}, [unit]
        while pending and len(repeated) <= _MOST_RECOMPUTED_UNITS:
            inputs = [x for x in self._large_inputs(pending.pop()) if x not in repeated]
            inputs = [x for x in inputs if not self._must_be_stored(x)]
            repeated.update(inputs)
            pending += inputs
        positions = sorted(position for x in repeated for position in x.positions)
        work = sum(self.schedule.steps[position].kernel.work for position in positions)
        worth = self.cut.policy.worth_of(self.schedule.buffers[unit.buffer].nbytes)
        return not pending and work * max(times - 1, 1) <= worth

    def _becomes_a_result(self, unit: Unit) -> bool:
        """Whether a later map will overwrite it with a result, so that storing it is free."""
        last, *others = [x for x in unit.readers if x.phases != {unit.phase}]
        kernel, own = (
            self.schedule.steps[last.positions[0]].kernel,
            self.schedule.buffers[unit.buffer],
        )
        target = self.schedule.buffers[last.buffer]
        return (
            not others
            and kernel.is_elementwise
            and any(result.buffer == last.buffer for result in self.schedule.results)
            and list(last.needs).count(unit) == len(list(self._large_inputs(last)))
            and target.layout == own.layout
        )

    def _connected(self) -> Iterator[Group]:
        by_phase = defaultdict(list)
        for unit in self.units:
            for phase in unit.phases:
                by_phase[phase].append(unit)
        for phase, units in sorted(by_phase.items()):
            left = dict.fromkeys(units)
            while left:
                found = [left.popitem()[0]]
                for unit in found:
                    joined = [other for other, joins in unit.needs.items() if joins]
                    joined += [reader for reader in unit.readers if reader.needs[unit]]
                    found += [other for other in joined if left.pop(other, False) is None]
                yield Group(self.cut, sorted(found, key=lambda unit: unit.positions[-1]), phase)

    def in_order(self, banded: list[Group]) -> Iterator[Group | Unit]:
        """These groups, and the units that must run whole, as near their old order as can be."""
        whole = {unit for x in set(self.groups).difference(banded) for unit in x.units}
        alone = [unit for unit in self.units if unit in whole or not unit.is_member]
        items: list[Group | Unit] = [*banded, *alone]
        contents = [group.units for group in banded] + [[unit] for unit in alone]
        # A unit in several items is stored only by the last of them, where it runs whole.
        maker = {unit: number for number, units in enumerate(contents) for unit in units}
        waiting, followers = [], defaultdict(list)
        for number, units in enumerate(contents):
            needed = {maker[x] for x in {x for unit in units for x in unit.needs} - set(units)}
            waiting.append(len(needed))
            for other in needed:
                followers[other].append(number)
        ranks = [(units[-1].positions[-1], number) for number, units in enumerate(contents)]
        ready = sorted(rank for rank in ranks if not waiting[rank[1]])
        while ready:
            _, number = heapq.heappop(ready)
            yield items[number]
            for follower in followers[number]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, ranks[follower])


def named(step: Step) -> str:
    return "a run of bands" if step.kernel.has_workspace else step.operators[-1]


def _earliest(unit: Unit) -> int:
    return max((other.phase + unit.delay_after(other) for other in unit.needs), default=0)


def _before(uses: Uses, buffer: int, position: int, is_written: bool) -> list[int]:
    """The last step before this one to write the buffer; for a write, also its readers since."""
    writers, users = uses.writers.get(buffer, []), uses.users[buffer]
    last = writers[: bisect_left(writers, position)][-1:]
    if not is_written:
        return last
    return users[bisect_left(users, last[0]) if last else 0 : bisect_left(users, position)]

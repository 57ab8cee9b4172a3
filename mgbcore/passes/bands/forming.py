"""Tries cuts through the large buffers, largest first, and puts the best in place of its steps."""

import math
from bisect import insort
from functools import reduce
from typing import NamedTuple

from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.kernels.kernel import Kernel
from mgbcore.passes.bands.bodies import steps_of
from mgbcore.passes.bands.cuts import Cut, loop_bytes
from mgbcore.passes.bands.duplication import duplicate_for_readers, whole_temporaries
from mgbcore.passes.bands.groups import Group, Grouping, named
from mgbcore.passes.bands.policy import Policy
from mgbcore.passes.bands.sections import sections_of
from mgbcore.passes.bands.sizing import (
    Banding,
    Objection,
    Revisits,
    banding_of,
    kinds_among,
    most_copies,
)
from mgbcore.passes.in_place import overwrite_in_place, write_into_slices
from mgbcore.schedule.bands import Bands
from mgbcore.schedule.schedule import TEMPORARY, Schedule, Step

_DEEPEST_NESTING = 8
_MOST_INDEXED_STEPS = 1 << 16  # after this many, the rest is planned in sections
_MOST_AXES_TRIED = 4
_MOST_REGROUPINGS = 12
_COPIES_OF_A_TOTAL = 3  # the total, one band's share of it, and what its additions round away


class _Choice(NamedTuple):
    grouping: Grouping
    bandings: list[Banding]

    @property
    def merit(self) -> int:
        """The time gained, and the worth of each buffer that another choice might leave whole.

        A buffer that several groups compute counts once.
        """
        cut = self.grouping.cut
        local = {buffer for banding in self.bandings for buffer in banding.group.local}
        worth = sum(cut.policy.worth_of(cut.schedule.buffers[x].nbytes) for x in sorted(local))
        worth -= sum(cut.policy.worth_of(_partial_bytes(x.group)) for x in self.bandings)
        worth += reduce(larger, (x.memory_gain for x in self.bandings), 0)
        return worth + sum(x.time_gain for x in self.bandings)


def form_bands(schedule: Schedule, policy: Policy) -> Schedule:
    """Returns the banded schedule. The one that is given may have changed too."""
    if not _seeds(schedule, policy):
        return schedule
    banded = schedule.copy()
    _form(banded, policy, 0)
    whole = whole_temporaries(banded)
    if not duplicate_for_readers(schedule, whole, policy):
        return banded
    _form(schedule, policy, 0)
    return (
        schedule if 2 * sum(whole_temporaries(schedule).values()) < sum(whole.values()) else banded
    )


def _form(schedule: Schedule, policy: Policy, depth: int) -> None:
    """A band that is still large is cut again, along another axis or through fewer steps."""
    tried: set[int] = set()
    if depth >= _DEEPEST_NESTING or _form_some(schedule, policy, depth, tried, _MOST_INDEXED_STEPS):
        return
    for _ in sections_of(schedule):
        _form_some(schedule, policy, depth, tried, math.inf)


def _form_some(
    schedule: Schedule, policy: Policy, depth: int, tried: set[int], budget: float
) -> bool:
    """Forms bands through each seed. False if it has stopped because the budget is spent.

    The budget is in steps, since each rewrite makes the schedule index all of its steps again.
    """
    for buffer in _seeds(schedule, policy):
        if buffer in tried or buffer not in schedule.uses.writers:
            continue
        if budget < 0:
            return False
        best = _best_choice(schedule, policy, buffer, tried)
        if best is not None and best.bandings:
            schedule.steps = _rewritten(schedule, best, depth)
            budget -= len(schedule.steps)
    return True


def _seeds(schedule: Schedule, policy: Policy) -> list[int]:
    """The buffers that are made or read in a large loop, the largest first.

    Among equals, those that an expression computes come first, since any axis of theirs can be cut.
    """
    steps, uses = schedule.steps, schedule.uses
    large = [step.kernel for step in steps if loop_bytes(step.kernel) >= policy.large_bytes]
    used = dict.fromkeys(region.buffer for kernel in large for region in kernel.operands)
    seeds = {
        buffer: steps[uses.writers[buffer][0]].kernel.expression is None
        for buffer in used
        if buffer in uses.writers and len(uses.users[buffer]) > 1
    }
    hungry = (x.kernel for x in steps if policy.scratch_of(x.kernel) >= policy.large_bytes)
    seeds |= {kernel.target.buffer: True for kernel in hungry}
    return sorted(seeds, key=lambda buffer: (-schedule.buffers[buffer].nbytes, seeds[buffer]))


def _best_choice(schedule: Schedule, policy: Policy, seed: int, tried: set[int]) -> _Choice | None:
    """Tries the axes of the seed's largest writer, from the outermost in memory."""
    position = max(schedule.uses.writers[seed], key=lambda p: loop_bytes(schedule.steps[p].kernel))
    step, best, reached = schedule.steps[position], None, {seed}
    for axis in _axes_of(step.kernel)[:_MOST_AXES_TRIED]:
        cut = Cut(schedule, policy, position, axis)
        if seed not in cut.stripes:
            continue
        choice = _choice_for(cut)
        if best is None or choice.merit > best.merit:
            best, reached = choice, set(cut.stripes)
        if _is_beyond_doubt(choice):
            break
    tried.update(reached)
    for buffer in (x for x in reached if schedule.buffers[x].nbytes >= policy.large_bytes):
        if best is None:
            reason = f"{named(step)} cannot make it a band at a time"
        else:
            reason = best.grouping.reasons.get(buffer, "bands would cost more than they save")
        schedule.buffers[buffer].reason = reason
    return best


def _axes_of(kernel: Kernel) -> list[int]:
    shape, stride = kernel.target.layout.shape, kernel.target.layout.stride
    axes = [axis for axis in range(len(shape)) if shape[axis] > 1 and stride[axis]]
    return sorted(axes, key=lambda axis: -stride[axis])


def _choice_for(cut: Cut) -> _Choice:
    """Groups the members again and again, until no group has an objection that could be met."""
    excluded: set[int] = set()
    splits: list[int] = []
    revisited: set[int] = set()
    for _ in range(_MOST_REGROUPINGS):
        grouping = Grouping(cut, excluded, splits, revisited)
        before = len(excluded) + len(splits) + len(revisited)
        verdicts = [(group, banding_of(group)) for group in grouping.groups]
        for group, verdict in verdicts:
            if isinstance(verdict, Revisits):
                revisited.update(verdict.buffers)
            elif verdict is Objection.COSTLY_SETUP:
                excluded.update(filter(lambda position: _has_setup(cut, position), group.positions))
            elif verdict is Objection.TOO_TANGLED and len(group.units) > 2:
                insort(splits, group.units[len(group.units) // 2].positions[0])
        if len(excluded) + len(splits) + len(revisited) == before:
            break
    return _Choice(grouping, [x for _, x in verdicts if isinstance(x, Banding)])


def _has_setup(cut: Cut, position: int) -> bool:
    member = cut.members[position]
    return member.axis is not None and member.kernel.setup_work(member.axis) > 0


def _partial_bytes(group: Group) -> int:
    """Roughly the memory that the group's reductions take, to carry their values between bands."""
    members = (group.cut.members[position] for position in group.positions)
    reductions = (x.kernel for x in members if x.accumulates and x.kernel.expression is not None)
    return sum(
        _COPIES_OF_A_TOTAL * group.cut.schedule.buffers[x.target.buffer].nbytes for x in reductions
    )


def _is_beyond_doubt(choice: _Choice) -> bool:
    """Whether one group leaves no large temporary, so that no other axis could do much better."""
    if len(choice.bandings) != 1:
        return False
    group, schedule = choice.bandings[0].group, choice.grouping.schedule
    used = (x.buffer for p in group.positions for x in schedule.steps[p].kernel.operands)
    kept = [schedule.buffers[x] for x in dict.fromkeys(used) if x not in group.local]
    sizes = [buffer.nbytes for buffer in kept if buffer.role is TEMPORARY]
    saved = reduce(larger, (schedule.buffers[x].nbytes for x in group.local), 0)
    allowed = smaller(saved // 4, group.cut.policy.workspace_bytes)
    return all(nbytes <= allowed for nbytes in (*sizes, 4 * _partial_bytes(group)))


def _rewritten(schedule: Schedule, choice: _Choice, depth: int) -> list[Step]:
    window, bandings = choice.grouping.window, {x.group: x for x in choice.bandings}
    steps = list(schedule.steps[: window.start])
    for item in choice.grouping.in_order(list(bandings)):
        if isinstance(item, Group):
            steps += _banded_steps(bandings[item], depth)
        else:
            steps += [schedule.steps[position] for position in item.positions]
    return [*steps, *schedule.steps[window.stop :]]


def _banded_steps(banding: Banding, depth: int) -> list[Step]:
    steps, policy = steps_of(banding), banding.group.cut.policy
    policy = policy._replace(
        most_copies=most_copies(banding.group) // kinds_among(banding.stretches)
    )
    if banding.fits:  # then only a faster body is of any use
        policy = policy._replace(large_bytes=2 * policy.large_bytes, allows_setups=False)
    for kernel, *_ in steps:
        for _, body in kernel.stretches if isinstance(kernel, Bands) else ():
            _form(body, policy, depth + 1)
            write_into_slices(body)
            overwrite_in_place(body)
    return steps

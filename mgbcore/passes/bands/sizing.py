"""Chooses the length of a group's bands, and weighs what they save against what they cost."""

from collections import Counter
from enum import Enum, auto
from functools import reduce
from typing import NamedTuple

from mgbcore._ext.call.bands import MAX_BAND_OPERANDS
from mgbcore._ext.core.symbols import is_symbol
from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.kernels.accumulation import MOST_CARRIED
from mgbcore.passes.bands.cuts import Member, jumping_work, loop_bytes, shortest_dense_slice
from mgbcore.passes.bands.groups import Group
from mgbcore.passes.bands.pieces import Band, Part

_FEW_STRETCHES, _MOST_STRETCHES = 8, 64  # a group that saves more memory may have more
_MOST_PLANNED_STEPS = 2048  # over all the bodies of a group
# A band is made long enough to do this many times the work of its halos, and of its setups.
_WORK_PER_HALO, _WORK_PER_SETUP = 6, 12
_GROWTH_FOR_SETUPS = 4  # such bands still fit a core's own cache
_LONGEST_GROWTH = 64  # the largest factor by which halos lengthen a band
# A split halves a group's halos, but stores a few more buffers. It pays once the halos cost this
# many times the worth of the largest one.
_HALO_WORK_OF_A_SPLIT = 8
_PASSES_SAVED = 2  # a temporary that stays in the cache is neither written to memory nor read back


class Objection(Enum):
    NO_GAIN = auto()
    COSTLY_SETUP = auto()  # without the members that have one, the rest may still gain
    TOO_TANGLED = auto()  # its halves may have shorter halos, or fewer kinds of band


class Revisits(NamedTuple):
    """Work that bands far apart each do, as when the slices of a stack share a producer."""

    work: int  # beyond doing it once
    buffers: list[int]  # to store these whole would save it


class Banding(NamedTuple):
    """How a group runs in bands."""

    group: Group
    stretches: list[Band]  # the first band of each
    memory_gain: int  # the work that its largest saved buffer is worth
    time_gain: int  # in work; it is negative if bands are slower
    fits: bool  # the policy allows its workspace, so its bodies need not be cut to save memory


class _Sample(NamedTuple):
    """What a band from the middle of a group takes."""

    workspace_bytes: int
    repeated_work: int  # over all bands, as halos are computed by both neighbours


def banding_of(group: Group) -> Banding | Objection | Revisits:
    cut, policy = group.cut, group.cut.policy
    members = [cut.members[position] for position in group.positions]
    saved = [cut.schedule.buffers[buffer].nbytes for buffer in group.local]
    saved += filter(None, (policy.scratch_of(member.kernel) for member in members))
    length = _length_of(group)
    read_again = _bytes_read_again(group, members, length)
    largest = reduce(
        larger, (larger(loop_bytes(x.kernel), policy.scratch_of(x.kernel)) for x in members)
    )
    if not (saved or read_again) or largest < policy.large_bytes:
        return Objection.NO_GAIN
    outer = {x.buffer for member in members for x in member.kernel.operands} - group.local.keys()
    if len(outer) + MOST_CARRIED * sum(x.accumulates for x in members) > MAX_BAND_OPERANDS:
        return Objection.TOO_TANGLED
    widest = reduce(larger, (loop_bytes(x.kernel) // x.length * x.scale for x in _main(group)), 1)
    size, sample = _size_of(group, length, widest, sum(saved))
    memory_gain = policy.worth_of(reduce(larger, saved, 0))
    if sample.repeated_work > _HALO_WORK_OF_A_SPLIT * memory_gain or (
        size >= length and sample.repeated_work
    ):
        return Objection.TOO_TANGLED
    if size >= length:
        return Objection.NO_GAIN
    count, stays_cached = -(-length // size), size == 1 or size * widest <= policy.large_bytes
    setup = count * _setup_work(members)
    jumps = count * sum(jumping_work(x.kernel, x.axis) for x in _main(group) if x.axis is not None)
    time_gain = _PASSES_SAVED * sum(saved) + read_again * stays_cached
    time_gain -= setup + jumps + sample.repeated_work
    if memory_gain + time_gain <= 0:
        return Objection.COSTLY_SETUP if setup else Objection.NO_GAIN
    stretches = _stretches(group, size, length, sum(saved))
    if stretches is None or not _runs_all_checks(group, stretches):
        return Objection.TOO_TANGLED
    revisits = _revisits(group, stretches)
    lost = [cut.schedule.buffers[x].nbytes for x in revisits.buffers if x in group.local]
    cost_of_storing = sum(map(policy.worth_of, lost)) + _PASSES_SAVED * sum(lost)
    if revisits.buffers and revisits.work > cost_of_storing:
        return revisits
    chosen = stretches[0].size
    fits = chosen > 1 and sample.workspace_bytes * chosen <= policy.workspace_bytes * size
    return Banding(group, stretches, memory_gain, time_gain - revisits.work, fits)


def _setup_work(members: list[Member]) -> int:
    return sum(x.kernel.setup_work(x.axis) for x in members if x.axis is not None)


def _main(group: Group) -> list[Member]:
    """The members that most bands run: all but those that only write a border."""
    members = (group.cut.members[position] for position in group.positions)
    return [member for member in members if not group.cut.is_border(member)]


def _bytes_read_again(group: Group, members: list[Member], length: int) -> int:
    """The bytes of the large whole buffers that several members go through side by side."""
    cut = group.cut
    passes: Counter[int] = Counter()
    for member in members:
        if 2 * member.length > member.scale * length:
            pairs = zip(member.kernel.operands, member.intervals, strict=True)
            passes.update({x.buffer for x, i in pairs if i and x.layout.stride[i.axis]})
    sizes = [
        cut.schedule.buffers[x].nbytes for x in passes if passes[x] > 1 and x not in group.local
    ]
    return sum(nbytes for nbytes in sizes if nbytes >= cut.policy.large_bytes)


def _length_of(group: Group) -> int:
    """The positions of the cut that the bands must cover, to complete all that they store."""
    lengths = []
    for position in group.positions:
        member = group.cut.members[position]
        for target, write in zip(member.kernel.targets, member.accesses, strict=False):
            if write is None:
                lengths.append(-(-member.length // member.scale))
            elif target.buffer in group.stored:
                stripes, (_, end) = (
                    group.cut.stripes[target.buffer],
                    write.touched(0, member.length),
                )
                lengths.append(-((stripes.origin - end) // stripes.pace))
    return reduce(larger, lengths)


def _size_of(group: Group, length: int, widest: int, saved: int) -> tuple[int, _Sample]:
    """The shortest band that is efficient, or else the longest whose workspace is allowed."""
    policy, members = group.cut.policy, _main(group)
    work = larger(sum(x.kernel.work for x in members), 1)
    size = larger(policy.band_bytes // widest, 1)
    if setup := _setup_work(members):
        size = larger(size, _WORK_PER_SETUP * setup // larger(work // length, 1))
        # Beside very heavy steps, even that share for setups may cost more than bands save.
        if setup * (length // size) > _PASSES_SAVED * saved > 0:
            size = larger(size, _GROWTH_FOR_SETUPS * policy.band_bytes // widest)
        size = smaller(size, larger(length // 2, 1))
    for member in members:
        if member.axis is not None:
            size = larger(
                size, -(-shortest_dense_slice(member.kernel, member.axis) // member.scale)
            )
    sample = _sampled(group, size := smaller(size, length), length)
    if sample.repeated_work * _WORK_PER_HALO > work:
        growth = smaller(-(-sample.repeated_work * _WORK_PER_HALO // work), _LONGEST_GROWTH)
        size = smaller(size * growth, larger(length // 2, size))
        sample = _sampled(group, size, length)
    while size > 1 and sample.workspace_bytes > policy.workspace_bytes:
        size = larger(size * policy.workspace_bytes // sample.workspace_bytes * 15 // 16, 1)
        sample = _sampled(group, size, length)
    return size, sample


def _sampled(group: Group, size: int, length: int) -> _Sample:
    band, cut = Band(group, size, length // size // 2), group.cut
    last_use: dict[Part, int] = {}
    for number, piece in enumerate(band.pieces):
        last_use.update((x.final, number) for x in piece.parts if x and not x.is_stored)
    alive: dict[Part, int] = {}
    peak = 0
    for number, piece in enumerate(band.pieces):
        kernel = cut.members[piece.position].kernel
        ending = [part for part in alive if last_use[part] == number]
        # A map can take the memory of what it reads last.
        taken = reduce(larger, (alive[part] for part in ending), 0) * kernel.is_elementwise
        for target, written in zip(kernel.targets, piece.parts, strict=False):
            if written and not written.is_stored:
                alive[written.final] = band.elements_of(written.final) * target.dtype.itemsize
        scratch = cut.policy.scratch_of(kernel) // cut.members[piece.position].length
        peak = larger(peak, sum(alive.values()) - taken + scratch * (piece.stop - piece.start))
        for part in ending:
            del alive[part]
    repeated = 0
    for position, positions in band.computed().items():
        member = cut.members[position]
        if (extra := positions - size * member.scale) > 0:
            repeated += member.kernel.work // member.length * extra * (length // size)
    return _Sample(peak, repeated)


def _revisits(group: Group, stretches: list[Band]) -> Revisits:
    """One band cannot show these. It shows the halos, which are therefore left out here."""
    members, uses = group.cut.members, group.cut.schedule.uses
    visited = dict.fromkeys(group.positions, 0)
    for band in stretches:
        for position, count in band.computed().items():
            visited[position] += band.alike * smaller(count, band.size * members[position].scale)
    again = {p: members[p] for p in visited if 2 * visited[p] > 3 * members[p].length}
    work = sum(x.kernel.work // x.length * (visited[p] - x.length) for p, x in again.items())
    made = dict.fromkeys(target.buffer for x in again.values() for target in x.kernel.targets)
    once = visited.keys() - again.keys()
    shared = [x for x in made if once.intersection(uses.readers.get(x, ())) - set(uses.writers[x])]
    return Revisits(work, shared)


def most_copies(group: Group) -> int:
    """How many bodies may each have a copy of one of the group's steps."""
    by_size = max(_MOST_PLANNED_STEPS // len(group.positions), _FEW_STRETCHES)
    return min(group.cut.policy.most_copies, by_size)


def kinds_among(stretches: list[Band]) -> int:
    """The last band counts as a kind of its own, as it is one for a class of shapes."""
    return len(stretches) + (stretches[-1].size > 1 and stretches[-1].alike > 1)


def _stretches(group: Group, size: int, length: int, saved: int) -> list[Band] | None:
    """Each kind of band takes time to plan. Where there are too many, longer bands make fewer."""
    large, most = group.cut.policy.large_bytes, _FEW_STRETCHES
    while most < _MOST_STRETCHES and saved >= 2 * most * large:
        most *= 2
    most = min(most, most_copies(group))
    found = _kinds_of_band(group, size, -(-length // size), most)
    if found is not None or saved < 2 * _FEW_STRETCHES * large or most < 4:
        return found
    size = larger(size, -(-length // (most // 2)))
    return _kinds_of_band(group, size, -(-length // size), most)


def _kinds_of_band(group: Group, size: int, count: int, most: int) -> list[Band] | None:
    # With the last band apart, a class of shapes need not care whether that is a full one.
    has_odd_end = is_symbol(count) and size > 1
    bands: list[Band] = []
    number, end = 0, count - has_odd_end
    while number < end and len(bands) <= most:
        bands.append(Band(group, size, number, end - number))
        number += bands[-1].alike
    bands += [Band(group, size, end)] if has_odd_end else []
    return bands if kinds_among(bands) <= most else None


def _runs_all_checks(group: Group, stretches: list[Band]) -> bool:
    """A step that must check its values must do that for those that nothing reads, too."""
    cut = group.cut
    for position in group.positions:
        member, reached = cut.members[position], 0
        is_checked = any(x.buffer in cut.schedule.effects for x in member.kernel.targets)
        if not (is_checked and member.kernel.can_fail):
            continue
        for band in stretches:
            distance = band.size * member.scale
            for _, start, stop, _ in (x for x in band.pieces if x.position == position):
                if start <= reached and (stop - start >= distance or band.alike == 1):
                    reached = larger(reached, stop + (band.alike - 1) * distance)
        if reached < member.length:
            return False
    return True

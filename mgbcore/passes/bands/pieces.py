"""Works out, from a group's results back to its sources, which slice of each step one band needs.

A step may be needed for several slices that lie far apart, as at the seam of a `roll`. Each then
gets its own *part* of the temporary.
"""

from dataclasses import dataclass
from typing import NamedTuple

from mgbcore._ext.core.symbols import is_symbol
from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.passes.bands.cuts import Member
from mgbcore.passes.bands.groups import Group


@dataclass(eq=False)
class Part:
    """The range [low, high) of each period of a buffer."""

    buffer: int
    low: int
    high: int
    is_stored: bool = False  # it is this band's share of the whole buffer, and not a workspace
    merged_into: "Part | None" = None

    @property
    def final(self) -> "Part":
        return self if self.merged_into is None else self.merged_into.final

    def extend(self, low: int, high: int) -> None:
        self.low, self.high = smaller(self.low, low), larger(self.high, high)


class Piece(NamedTuple):
    """The slice [start, stop) of a member's loop."""

    position: int
    start: int
    stop: int
    parts: list[Part | None]  # by operand; None for a buffer that the group does not divide


class Band:
    """The pieces of band `number`, in order, where each band has `size` positions of the cut.

    `alike` counts the bands from this one on that differ only by a shift, up to `most_alike`.
    """

    def __init__(self, group: Group, size: int, number: int, most_alike: int = 1) -> None:
        self.group, self.size, self.alike = group, size, most_alike
        self.pieces: list[Piece] = []
        self._parts: dict[int, list[Part]] = {buffer: [] for buffer in group.local}
        first = number * size
        for buffer in group.stored:
            stripes = group.cut.stripes[buffer]
            low = stripes.origin + first * stripes.pace
            self._parts[buffer] = [Part(buffer, low, low + size * stripes.pace, is_stored=True)]
        for position in reversed(group.positions):
            member = group.cut.members[position]
            for parts, start, stop in self._slices(member, first):
                if self._is_present(member, start, stop):
                    start, stop = larger(start, 0), smaller(stop, member.length)
                    self._add(position, parts, start, stop)
        self.pieces.reverse()

    def _slices(self, member: Member, first: int) -> list[tuple[dict[int, Part], int, int]]:
        """What the parts of its targets want of a member, even if that is outside its loop.

        Each slice comes with the parts that want it, by operand.
        """
        slices: list[tuple[dict[int, Part], int, int]] = []
        for operand, target in enumerate(member.kernel.targets):
            if (write := member.accesses[operand]) is None:
                return [({}, first * member.scale, (first + self.size) * member.scale)]
            stride = write.stride or 1
            for part in self._parts[target.buffer]:
                ends = (part.low - write.high) // stride + 1, -((write.low - part.high) // stride)
                shared = next((x[0] for x in slices if operand not in x[0] and x[1:] == ends), {})
                if not shared:
                    slices.append((shared, *ends))
                shared[operand] = part
        return slices

    def _is_present(self, member: Member, start: int, stop: int) -> bool:
        if start >= member.length or start >= stop:
            return False
        distance = self.size * member.scale
        if stop <= 0:
            self.alike = smaller(self.alike, -stop // distance + 1)
            return False
        self._stay_within(start, stop, member.length, distance)
        return True

    def _stay_within(self, start: int, stop: int, length: int, distance: int) -> None:
        """Bands are alike only while a range that moves with them meets no end of its axis."""
        if is_symbol(self.alike) or self.alike > 1:
            fitting = 1 if start < 0 else larger((length - stop) // distance + 1, 1)
            self.alike = smaller(self.alike, fitting)

    def _add(self, position: int, wanting: dict[int, Part], start: int, stop: int) -> None:
        member, stripes = self.group.cut.members[position], self.group.cut.stripes
        parts = [
            self._written_part(member, operand, wanting.get(operand), start, stop)
            for operand in range(len(member.kernel.targets))
        ]
        written = parts[0]
        for operand, region in enumerate(member.kernel.sources, len(parts)):
            interval, access = member.intervals[operand], member.accesses[operand]
            has_taps = interval is not None and interval.taps is not None
            if interval is not None and interval.has_halo and not has_taps:
                distance = self.size * member.scale * interval.scale
                length = region.layout.shape[interval.axis]
                self._stay_within(*interval.with_padding(start, stop), length, distance)
            if access is None or region.buffer not in self._parts:
                parts.append(None)
                continue
            if has_taps or access.pace * member.scale != stripes[region.buffer].pace:
                self.alike = 1
            # A step that writes a buffer in a workspace must read its earlier values there too.
            may_be_stored = written is None or written.is_stored or written.buffer != region.buffer
            low, high = access.touched(start, stop)
            parts.append(self._part_with(region.buffer, low, high, may_be_stored))
        for part, write in zip(parts[: len(member.kernel.targets)], member.accesses, strict=False):
            if part is not None and not part.is_stored and write is not None:
                part.final.extend(*write.touched(start, stop))
        self.pieces.append(Piece(position, start, stop, parts))

    def _written_part(
        self, member: Member, operand: int, wanting: Part | None, start: int, stop: int
    ) -> Part | None:
        """A slice that only another target wants must still write this one somewhere."""
        if (write := member.accesses[operand]) is None:
            return None
        if wanting is None:
            buffer = member.kernel.targets[operand].buffer
            return self._part_with(buffer, *write.touched(start, stop), may_be_stored=True)
        return wanting

    def _part_with(self, buffer: int, low: int, high: int, may_be_stored: bool) -> Part:
        """The part that will hold this range. Ranges that nearly meet become one part."""
        parts, gap = self._parts[buffer], self.group.cut.stripes[buffer].pace
        if may_be_stored and buffer in self.group.stored:
            stored = parts[0]
            if stored.low <= low and high <= stored.high:
                return stored
        near = [x for x in parts if not x.is_stored and x.low < high + gap and low < x.high + gap]
        if not near:
            parts.append(Part(buffer, low, high))
            return parts[-1]
        kept, *others = near
        kept.extend(low, high)
        for other in others:
            kept.extend(other.low, other.high)
            other.merged_into = kept
            parts.remove(other)
        return kept

    def computed(self) -> dict[int, int]:
        """How many positions of its loop each member computes in this band."""
        counts: dict[int, int] = {}
        for position, start, stop, _ in self.pieces:
            counts[position] = counts.get(position, 0) + stop - start
        return counts

    def elements_of(self, part: Part) -> int:
        """How many elements a part has, over all the periods of its buffer."""
        cut = self.group.cut
        size = cut.schedule.buffers[part.buffer].layout.span[1]
        return size // cut.stripes[part.buffer].period * (part.high - part.low)

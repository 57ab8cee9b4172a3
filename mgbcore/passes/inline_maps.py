"""Computes a map inside the maps and reductions that read it, so that its buffer never exists.

A *group* is a step and the maps that are inlined into it. Steps are visited last to first, so all
the readers of a map have their groups by the time it is reached. The map is inlined if one group
reads it, always through the same view. A cheap map may be inlined into several groups, where
computing it again moves fewer bytes than storing it.
"""

from collections import defaultdict

from mgbcore._ext.regions import seen_through, substitute
from mgbcore.kernels.expression import (
    MAX_MAP_OPERATIONS,
    MAX_MAP_SOURCES,
    Expression,
    Region,
    is_cheap,
)
from mgbcore.kernels.kernel import Kernel
from mgbcore.schedule.schedule import Schedule, Step

_MOST_REPEATED_OPERATIONS = 3
_SMALLEST_RECOMPUTED_BYTES = 64 << 10  # a smaller buffer stays in the cache anyway


def inline_maps(schedule: Schedule) -> None:
    producers = {
        kernel.target.buffer: kernel
        for kernel in (step.kernel for step in schedule.steps)
        if kernel.is_elementwise
        and schedule.uses.only_writer(kernel.target.buffer) is not None
        and schedule.is_whole_temporary(kernel.target)
    }
    readers: defaultdict[int, _Reads] = defaultdict(dict)
    groups: list[_Group] = []
    for step in reversed(schedule.steps):
        buffer = step.kernel.target.buffer
        joined = _join(step, readers[buffer], producers) if buffer in producers else None
        if joined is None:
            groups.append(_Group(step))
            joined = [(groups[-1], source) for source in groups[-1].sources]
        for read in joined:
            readers[read[1].buffer][read] = None
    schedule.steps = [group.as_step() for group in reversed(groups)]


def _join(
    step: Step, reads: "_Reads", producers: dict[int, Kernel]
) -> "list[tuple[_Group, Region]] | None":
    """Puts the step into every group that reads it, or into none. Returns their new reads."""
    producer = producers[step.kernel.target.buffer]
    if len(reads) != 1 and not _is_worth_repeating(producer, reads, producers):
        return None
    moves = []
    for group, read in reads:
        if (moved := group.sources_for(producer, read)) is None:
            return None
        moves.append((group, read, moved))
    for group, read, moved in moves:
        group.absorb(step, producer, read, moved)
    return [(group, source) for group, _, moved in moves for source in moved.values()]


def _is_worth_repeating(producer: Kernel, reads: "_Reads", producers: dict[int, Kernel]) -> bool:
    """Counts the maps that feed the producer too, since they would be repeated with it."""
    stored, times = _bytes(producer.target), len(reads)
    if stored < _SMALLEST_RECOMPUTED_BYTES or len({group for group, _ in reads}) < max(times, 2):
        return False
    pending, operations, loaded = [producer], 0, 0
    while pending and operations <= _MOST_REPEATED_OPERATIONS:
        kernel = pending.pop()
        if not all(map(is_cheap, kernel.operations)):
            return False
        operations += len(kernel.operations) or 1
        for source in kernel.sources:
            if source.buffer in producers and _bytes(source) >= _SMALLEST_RECOMPUTED_BYTES:
                pending.append(producers[source.buffer])
            else:
                loaded += _bytes(source)
    is_less = times * loaded < loaded + (times + 1) * stored
    return is_less and operations <= _MOST_REPEATED_OPERATIONS


def _bytes(region: Region) -> int:
    low, high = region.layout.span
    return min(high - low, region.layout.size) * region.dtype.itemsize


class _Group:
    """A step, and the maps that are computed inside it."""

    def __init__(self, root: Step) -> None:
        self.root, kernel = root, root.kernel
        self.operators, self.reason = list(root.operators[::-1]), root.reason
        # Each inlined read, its map, and where that now reads its sources. Readers come first.
        self.definitions: list[tuple[Region, Kernel, dict[Region, Region]]] = []
        self.operations_left = -1
        self.sources = set(kernel.sources)
        if kernel.expression is not None:
            self.aligned = {x: x.aligned(kernel.target.layout) for x in kernel.sources}
            self.sources = set(self.aligned.values())
            self.operations_left = MAX_MAP_OPERATIONS - len(kernel.operations)

    def sources_for(self, producer: Kernel, read: Region) -> dict[Region, Region] | None:
        """Where the group would read each of the producer's sources; None if it cannot."""
        # A value that is read more than once is cheaper to keep than to compute again.
        if len(producer.operations) > self.operations_left or not read.layout.is_non_overlapping:
            return None
        moved = seen_through(read, producer.target.layout, producer.sources)
        if moved is None or len(self.sources.union(moved.values())) - 1 > MAX_MAP_SOURCES:
            return None
        return moved

    def absorb(
        self, step: Step, producer: Kernel, read: Region, moved: dict[Region, Region]
    ) -> None:
        self.sources.discard(read)
        self.sources.update(moved.values())
        self.operations_left -= len(producer.operations)
        self.definitions.append((read, producer, moved))
        self.operators += step.operators[::-1]
        self.reason = step.reason

    def as_step(self) -> Step:
        kernel = self.root.kernel
        if not self.definitions:
            return self.root
        values: dict[Region, Expression] = {}

        def resolved(kernel: Kernel, moved: dict[Region, Region]) -> Expression:
            assert kernel.expression is not None
            replacements = {old: values.get(new, new) for old, new in moved.items()}
            return substitute(kernel.expression, replacements)

        for read, producer, moved in reversed(self.definitions):
            values[read] = resolved(producer, moved)
        fused = kernel.computing(resolved(kernel, self.aligned))
        return Step(fused, tuple(self.operators[::-1]), self.root.site, self.reason)


_Reads = dict[tuple[_Group, Region], None]

"""Computes a map inside the maps and reductions that read it, so that its buffer never exists.

Steps are visited last to first. By the time a producer is reached, all of its readers have found
their groups, so it can join when they are all in one and read it alike, through whatever view.
A cheap one may join several, if that moves fewer bytes.
"""

from collections import defaultdict

from mgbcore._ext.regions import seen_through, substitute
from mgbcore.kernels.descriptions import (
    MAX_MAP_OPERATIONS,
    MAX_MAP_SOURCES,
    Evaluating,
    Kernel,
    Map,
)
from mgbcore.kernels.expression import Expression, Region, is_cheap
from mgbcore.schedule.schedule import Schedule, Step

_MOST_REPEATED_OPERATIONS = 3
_SMALLEST_RECOMPUTED_BYTES = 64 << 10  # a smaller buffer stays in the cache anyway


def fuse_maps(schedule: Schedule) -> None:
    written: dict[int, Kernel | None] = {}  # by the one kernel that writes it, if just one does
    for kernel, _, _, _ in schedule.steps:
        written[kernel.target.buffer] = None if kernel.target.buffer in written else kernel
    producers = {
        buffer: kernel
        for buffer, kernel in written.items()
        if type(kernel) is Map and schedule.is_whole_temporary(kernel.target)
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
    step: Step, reads: "_Reads", producers: dict[int, Map]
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


def _is_worth_repeating(producer: Map, reads: "_Reads", producers: dict[int, Map]) -> bool:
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
        # What each absorbed read stands for; a later entry never uses an earlier one.
        self.definitions: list[tuple[Region, Map, dict[Region, Region]]] = []
        self.operations_left = -1
        self.sources = set(kernel.sources)
        if isinstance(kernel, Evaluating):
            self.aligned = {x: x.aligned(kernel.target.layout) for x in kernel.sources}
            self.sources = set(self.aligned.values())
            self.operations_left = MAX_MAP_OPERATIONS - len(kernel.operations)

    def sources_for(self, producer: Map, read: Region) -> dict[Region, Region] | None:
        """Where the group would read each of the producer's sources; None if it cannot."""
        # A value that is read more than once is cheaper to keep than to compute again.
        if len(producer.operations) > self.operations_left or not read.layout.is_non_overlapping:
            return None
        moved = seen_through(read, producer.target.layout, producer.sources)
        if moved is None or len(self.sources.union(moved.values())) - 1 > MAX_MAP_SOURCES:
            return None
        return moved

    def absorb(self, step: Step, producer: Map, read: Region, moved: dict[Region, Region]) -> None:
        self.sources.discard(read)
        self.sources.update(moved.values())
        self.operations_left -= len(producer.operations)
        self.definitions.append((read, producer, moved))
        self.operators += step.operators[::-1]
        self.reason = step.reason

    def as_step(self) -> Step:
        kernel = self.root.kernel
        if not (self.definitions and isinstance(kernel, Evaluating)):
            return self.root
        values: dict[Region, Expression] = {}

        def resolved(value: Expression, moved: dict[Region, Region]) -> Expression:
            return substitute(value, {old: values.get(new, new) for old, new in moved.items()})

        for read, producer, moved in reversed(self.definitions):
            values[read] = resolved(producer.value, moved)
        fused = kernel.having(kernel.target, resolved(kernel.value, self.aligned))
        return Step(fused, tuple(self.operators[::-1]), self.root.site, self.reason)


_Reads = dict[tuple[_Group, Region], None]

"""Computes a map inside the one map or reduction that reads it, so that its buffer never exists.

Steps are visited last to first. By the time a producer is reached, all of its readers have found
their groups, so it can join when they are all in one and read it alike, through whatever view.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from mgbcore._ext.compose import compose
from mgbcore._ext.layout import TensorLayout
from mgbcore.device.expression import Expression, Region, substitute
from mgbcore.device.kernels import MAX_MAP_OPERATIONS, MAX_MAP_SOURCES, Evaluating, Map
from mgbcore.graph.schedule import Schedule, Step


def fuse_maps(schedule: Schedule) -> None:
    writers = Counter(step.kernel.target.buffer for step in schedule.steps)
    readers: defaultdict[int, set[tuple[_Group, Region]]] = defaultdict(set)
    groups: list[_Group] = []
    for step in reversed(schedule.steps):
        target = step.kernel.target
        sources = None
        if len(readers[target.buffer]) == writers[target.buffer] == 1:
            [(group, read)] = readers[target.buffer]
            if schedule.is_whole_temporary(target):
                sources = group.absorb(step, read)
        if sources is None:
            group = _Group(step)
            groups.append(group)
            sources = group.sources
        for source in sources:
            readers[source.buffer].add((group, source))
    schedule.steps = [group.as_step() for group in reversed(groups)]


class _Group:
    """A step, and the maps that are computed inside it."""

    def __init__(self, root: Step) -> None:
        self.root = root
        self.operators = list(root.operators[::-1])
        # What each absorbed read stands for; a later entry never uses an earlier one.
        self.definitions: dict[Region, Expression] = {}
        self.sources = set(map(self.aligned, root.kernel.sources))
        self.operation_count = (
            len(root.kernel.operations) if isinstance(root.kernel, Evaluating) else 0
        )

    def aligned(self, source: Region) -> Region:
        """The source as the root's loop sees it, in a form that is equal for equal reads."""
        if not isinstance(self.root.kernel, Evaluating):
            return source
        layout = source.layout.broadcast(self.root.kernel.target.layout.shape)
        shape = layout.shape
        stride = [step if n > 1 else 0 for n, step in zip(shape, layout.stride, strict=True)]
        return source.viewed(TensorLayout(shape, layout.dtype, stride))

    def absorb(self, step: Step, read: Region) -> set[Region] | None:
        """Takes in the producer of `read` and returns its sources; None if it stays apart."""
        producer = step.kernel
        if not (isinstance(self.root.kernel, Evaluating) and isinstance(producer, Map)):
            return None
        # A value that is read more than once is cheaper to keep than to compute again.
        if not read.layout.is_non_overlapping:
            return None
        stored = producer.target.layout
        moved: dict[Region, Region] = {}
        for source in producer.sources:
            seen = compose(read.layout, read.offset, stored, source.layout.broadcast(stored.shape))
            if seen is None:
                return None
            moved[source] = source.viewed(*seen)
        sources = (self.sources - {read}).union(moved.values())
        operation_count = self.operation_count + len(producer.operations)
        if len(sources) > MAX_MAP_SOURCES or operation_count > MAX_MAP_OPERATIONS:
            return None
        self.sources, self.operation_count = sources, operation_count
        self.definitions[read] = substitute(producer.value, moved.__getitem__)
        self.operators += step.operators[::-1]
        return set(moved.values())

    def as_step(self) -> Step:
        kernel = self.root.kernel
        if not isinstance(kernel, Evaluating) or not self.definitions:
            return self.root
        values: dict[Region, Expression] = {}
        for read, definition in reversed(self.definitions.items()):
            values[read] = substitute(definition, lambda source: values.get(source, source))
        value = substitute(kernel.value, self.aligned)
        value = substitute(value, lambda source: values.get(source, source))
        return Step(replace(kernel, value=value), tuple(self.operators[::-1]), self.root.site)

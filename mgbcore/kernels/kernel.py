"""`Kernel`: what every description of work for a device can tell the passes about itself."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self, cast

from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.kernels.expression import Apply, Expression, Region


class Interval(NamedTuple):
    """The slice [a, b) of a loop's axis needs [a * scale + low, b * scale + high) of a source.

    Any of those positions that lie outside the source are padding, and are not read.
    """

    axis: int  # of the source
    scale: int = 1
    low: int = 0
    high: int = 0

    @property
    def has_halo(self) -> bool:
        """Whether a slice needs anything but the same positions of the source."""
        return (self.scale, self.low, self.high) != (1, 0, 0)

    def needed_by(self, start: int, stop: int, length: int) -> tuple[int, int]:
        """The part of a source of this length that a slice needs, and at least one position."""
        first = smaller(larger(start * self.scale + self.low, 0), length - 1)
        return first, smaller(larger(stop * self.scale + self.high, first + 1), length)


class Kernel:
    """Writes the `target` region from the `sources`. A kernel never changes once it is made.

    Its *loop* has the shape of its target. The passes know a kernel only by the members of this
    class, so a new kind of kernel needs no change to them.
    """

    target: Region
    sources: tuple[Region, ...]
    name: ClassVar[str]  # as plans print it
    operations: tuple[Apply, ...] = ()  # those of its `expression`, arguments first

    # Each element of the target is computed from the elements at the same position of the sources.
    is_elementwise: ClassVar[bool] = False
    # Each element of the target is made from a window of the first source.
    reads_windows: ClassVar[bool] = False
    # It changes a target that an earlier step has filled, so its slices must run in their order.
    updates_target: ClassVar[bool] = False
    # It checks something, and so must run even if nothing reads its target.
    always_runs: ClassVar[bool] = False
    # The axis of its loop, if any, along which a slice must be told where it starts.
    row_axis: ClassVar[int | None] = None

    @property
    def targets(self) -> tuple[Region, ...]:
        """All the regions that it writes."""
        return (self.target,)

    @property
    def operands(self) -> tuple[Region, ...]:
        """The regions whose memory it is handed when it runs, in order."""
        return (self.target, *self.sources)

    @property
    def workspaces(self) -> dict[int, int]:
        """The buffers that exist only inside it, with the bytes that each takes for each thread."""
        return {}

    @property
    def expression(self) -> Expression | None:
        """What it computes at each position of its loop, if maps can be inlined into that."""
        return None

    @property
    def is_copy(self) -> bool:
        return False

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing to do."""
        return not self.target.layout.size

    def can_crop(self, axis: int) -> bool:
        """Whether slices of this axis of its loop can run as kernels of their own."""
        return False

    def reads(self, source: int, axis: int) -> Interval | None:
        """What a slice of an axis that it can crop needs of a source. None means all of it.

        By default the source is broadcast to the loop.
        """
        loop, own = self.target.layout.shape, self.sources[source].layout.shape
        aligned = axis + len(own) - len(loop)
        return Interval(aligned) if aligned >= 0 and own[aligned] == loop[axis] else None

    def span(self, source: int) -> tuple[int, int]:
        """The range of elements, in a source's buffer, that all its reads of that source lie in."""
        return self.sources[source].span

    def cropped(self, axis: int, start: int, stop: int) -> Self:
        """The kernel that does the slice [start, stop) of an axis that it can crop."""
        parts = []
        for number, source in enumerate(self.sources):
            if (interval := self.reads(number, axis)) is not None:
                length = source.layout.shape[interval.axis]
                part = (
                    interval.needed_by(start, stop, length) if interval.has_halo else (start, stop)
                )
                source = source.sliced(interval.axis, *part)
            parts.append(source)
        return self.over(self.target.sliced(axis, start, stop), *parts)

    def takes_any_strides(self, region: Region) -> bool:
        """Whether one of its regions may be replaced by any other of the same shape."""
        return False

    def over(self, target: Region, *sources: Region) -> Self:
        """The same work on other regions, one for each of its own."""
        return self.changed(target=target, sources=sources)

    def changed(self, **fields: Any) -> Self:
        return cast(Self, replace(cast(Any, self), **fields))

    def computing(self, expression: Expression) -> Self:
        """The same kernel with another `expression`, if it has one."""
        raise TypeError(f"a {self.name} has no expression")

    def into_temporary(self) -> Self:
        """The kernel for a target that nobody can see after an error."""
        return self

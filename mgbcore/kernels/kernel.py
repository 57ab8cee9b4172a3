"""`Kernel`: what every description of work for a device can tell the passes about itself."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self, cast

from mgbcore._ext.core.symbols import derive
from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.kernels.expression import Apply, Expression, Region
from mgbcore.kernels.taps import Taps


class Interval(NamedTuple):
    """The slice [a, b) of a loop's axis needs [a * scale + low, b * scale + high) of a source.

    Any of those positions that lie outside the source are padding, and are not read. Where no such
    rule is exact, `taps` says what each position reads, and `scale` is only a rough guide.
    """

    axis: int  # of the source
    scale: int = 1
    low: int = 0
    high: int = 0
    taps: Taps | None = None
    is_padded: bool = False  # the loop goes on past the end of the source

    @property
    def has_halo(self) -> bool:
        """Whether a slice needs anything but the same positions of the source."""
        is_shifted = (self.scale, self.low, self.high) != (1, 0, 0)
        return is_shifted or self.is_padded or self.taps is not None

    def with_padding(self, start: int, stop: int) -> tuple[int, int]:
        if self.taps is not None:
            return derive(Taps.read_by, self.taps, start, stop)
        return start * self.scale + self.low, stop * self.scale + self.high

    def needed_by(self, start: int, stop: int, length: int) -> tuple[int, int]:
        """The part of a source of this length that a slice needs, and at least one position."""
        if not self.has_halo:
            return start, stop
        first, end = self.with_padding(start, stop)
        first = smaller(larger(first, 0), length - 1)
        return first, smaller(larger(end, first + 1), length)


class Kernel:
    """Writes the `target` region from the `sources`. A kernel never changes once it is made.

    The passes know a kernel only by the members of this class, so a new kind of kernel needs no
    change to them.
    """

    target: Region
    sources: tuple[Region, ...]
    name: ClassVar[str]  # as plans print it
    operations: tuple[Apply, ...] = ()  # those of its `expression`, arguments first

    # Each element of the target is computed from the elements at the same position of the sources.
    is_elementwise: ClassVar[bool] = False
    # It checks something, and so must run even if nothing reads its target.
    always_runs: ClassVar[bool] = False
    # Other processes see it run, so it keeps its place among the kernels of which that is true.
    has_effect: ClassVar[bool] = False
    # It is handed memory for its own use, after its operands.
    has_workspace: ClassVar[bool] = False
    # No operator asks for it, so eager calls never meet it.
    is_made_by_a_pass: ClassVar[bool] = False

    @property
    def loop(self) -> tuple[int, ...]:
        """The lengths of the axes that it runs over: its target's, and then any that it sums."""
        return self.target.layout.shape

    @property
    def targets(self) -> tuple[Region, ...]:
        """All the regions that it writes."""
        return (self.target,)

    @property
    def operands(self) -> tuple[Region, ...]:
        """The regions whose memory it is handed when it runs, in order."""
        return (*self.targets, *self.sources)

    @property
    def work(self) -> int:
        """Roughly how long it takes, as the bytes that could be copied in that time."""
        return 2 * self.target.layout.size * self.target.dtype.itemsize

    @property
    def scratch_bytes(self) -> int:
        """The most memory that it allocates while it runs."""
        return 0

    @property
    def can_fail(self) -> bool:
        """Whether some values make it raise."""
        return False

    @property
    def may_overwrite_source(self) -> bool:
        """Whether its target may lie over a source, element for element."""
        return self.is_elementwise

    @property
    def updates_target(self) -> bool:
        """Whether it changes what an earlier step has written, though that is no source of it."""
        return False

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
        return not any(target.layout.size for target in self.targets)

    def can_crop(self, axis: int) -> bool:
        """Whether slices of this axis of its loop can run as kernels of their own."""
        return False

    def accumulates(self, axis: int) -> bool:
        """Whether all slices of this axis contribute to the same elements of the target."""
        target = self.target.layout
        return axis >= target.ndim or (target.stride[axis] == 0 and target.shape[axis] > 1)

    def setup_work(self, axis: int) -> int:
        """The `work` that each slice of this axis does again, however short it is."""
        return 0

    def reads(self, source: int, axis: int) -> Interval | None:
        """What a slice of an axis that it can crop needs of a source. None means all of it.

        By default the source is broadcast to the loop.
        """
        loop, own = self.target.layout.shape, self.sources[source].layout.shape
        aligned = axis + len(own) - len(loop)
        return Interval(aligned) if aligned >= 0 and own[aligned] == loop[axis] else None

    def indexed_axes(self, operand: int) -> list[tuple[int, int]]:
        """(length, stride) for each axis of an operand that its region lacks, as data index it."""
        return []

    def cropped(self, axis: int, start: int, stop: int) -> Self:
        """The kernel that does the slice [start, stop) of an axis that it can crop.

        A source that it reads through taps stays whole, until `trimmed` cuts it.
        """
        parts = []
        for number, source in enumerate(self.sources):
            if (interval := self.reads(number, axis)) is not None and interval.taps is None:
                length = source.layout.shape[interval.axis]
                source = source.sliced(interval.axis, *interval.needed_by(start, stop, length))
            parts.append(source)
        is_own = axis < self.target.layout.ndim
        targets = (x.sliced(axis, start, stop) if is_own else x for x in self.targets)
        return self.over(*targets, *parts)

    def trimmed(self) -> Self:
        """The same work, with no more of a source than its taps read."""
        return self

    def repeated(self, axis: int, distance: int) -> Self:
        """A cropped kernel that also serves the later slices, each this far from the one before."""
        return self

    def takes_any_strides(self, region: Region) -> bool:
        """Whether one of its regions may be replaced by any other of the same shape."""
        return False

    def over(self, target: Region, *sources: Region) -> Self:
        """The same work on other regions, one for each of its operands."""
        return self.changed(target=target, sources=sources)

    def changed(self, **fields: Any) -> Self:
        return cast(Self, replace(cast(Any, self), **fields))

    def computing(self, expression: Expression) -> Self:
        """The same kernel with another `expression`, if it has one."""
        raise TypeError(f"a {self.name} has no expression")

    def into_temporary(self) -> Self:
        """The kernel for a target that nobody can see after an error."""
        return self

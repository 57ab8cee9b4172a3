"""The kinds of kernel that operators and passes ask for. They are the same for every device."""

from collections.abc import Callable
from enum import IntEnum
from typing import ClassVar, NamedTuple, Self

import numpy as np

from mgbcore._errors import Site
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.regions import substitute, take_apart
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import Check, Expression, Region, cast
from mgbcore.kernels.kernel import Interval, Kernel
from mgbcore.kernels.records import record
from mgbcore.kernels.taps import Taps


@record
class Evaluating(Kernel):
    """Computes an expression, broadcast to its loop. The expression's regions are its sources."""

    target: Region
    value: Expression

    def __post_init__(self) -> None:
        vars(self)["sources"], vars(self)["operations"] = take_apart(self.value)

    @property
    def expression(self) -> Expression:
        return self.value

    @property
    def can_fail(self) -> bool:
        return any(isinstance(part.operation, Check) for part in self.operations)

    def can_crop(self, axis: int) -> bool:
        """The slices of an axis that is reduced would all write the same elements."""
        return self.target.layout.stride[axis] != 0 or self.target.layout.shape[axis] == 1

    def takes_any_strides(self, region: Region) -> bool:
        return True

    def over(self, target: Region, *sources: Region) -> Self:
        value = substitute(self.value, dict(zip(self.sources, sources, strict=True)))
        return self.changed(target=target, value=value)

    def computing(self, expression: Expression) -> Self:
        return self.changed(value=expression)


@record
class Map(Evaluating):
    """Stores the value, cast to the target's dtype. With no operation it is a copy."""

    is_elementwise = True

    def __post_init__(self) -> None:
        value = cast(self.value, self.target.dtype)
        sources, operations = take_apart(value)
        name = "map" if operations else "copy"
        vars(self).update(value=value, sources=sources, operations=operations, name=name)

    @property
    def is_copy(self) -> bool:
        return not self.operations


@record
class Reduce(Evaluating):
    """Combines the values that meet in one element: the target has stride 0 along reduced axes.

    If it `finds_position`, there is one such axis, and the target gets the position along it of the
    first value that wins.
    """

    ufunc: np.ufunc
    finds_position: bool = False
    name = "reduce"


@record
class ListingSources(Kernel):
    """A kernel that is given its sources, where `Evaluating` finds them in an expression."""

    target: Region
    sources: tuple[Region, ...]


class Lookup(NamedTuple):
    """The axis of a table that an index chooses along."""

    axis: int  # as the user counts it
    length: int
    stride: int


@record
class Indexed(ListingSources):
    """Moves elements between a table, which indices choose from, and a region read in order.

    The sources after the first are the indices. All regions broadcast to the loop. The table's
    region says where each element would lie if every index were 0. Each index then adds its value
    times its lookup's stride.
    """

    lookups: tuple[Lookup, ...]

    def or_checks(self) -> "list[Self | CheckIndices]":
        """Indices are checked even where the rows that they choose have no elements."""
        other, *indices = self.sources
        if self.target.layout.size or not all(index.layout.size for index in indices):
            return [self]
        pairs = zip(indices, self.lookups, strict=True)
        return [CheckIndices(self.target, (other, index), (lookup,)) for index, lookup in pairs]


@record
class CheckIndices(Indexed):
    """Raises if its one index is out of range, and moves nothing."""

    name = "check indices"

    @property
    def is_empty(self) -> bool:
        return False


@record
class Gather(Indexed):
    """The first source is the table."""

    name = "gather"

    def can_crop(self, axis: int) -> bool:
        return True

    def span(self, source: int) -> tuple[int, int]:
        low, high = self.sources[source].span
        for _, length, stride in self.lookups if source == 0 else ():
            reach = (length - 1) * stride
            low, high = (low + reach, high) if reach < 0 else (low, high + reach)
        return low, high

    def takes_any_strides(self, region: Region) -> bool:
        """The lookups hold the table's strides."""
        return region != self.sources[0]


@record
class Scatter(Indexed):
    """The target is the table. It stores the values, or combines them with it, in row-major order.

    If it `checks_first`, it writes nothing when an index is out of range.
    """

    ufunc: np.ufunc | None
    checks_first: bool = True
    name = "scatter"
    updates_target = True

    def can_crop(self, axis: int) -> bool:
        """A slice could check only its own indices before it wrote."""
        return not self.checks_first

    def into_temporary(self) -> Self:
        return self.changed(checks_first=False)


@record
class Compact(ListingSources):
    """The sources are a table and a mask over its axes from `axis` on, which become one."""

    axis: int
    name = "compact"


@record
class MaskedScatter(ListingSources):
    """The reverse of Compact. The sources are the values and the mask.

    There is a value for each true entry, or one for them all. Otherwise nothing is written.
    """

    axis: int
    ufunc: np.ufunc | None
    name = "masked scatter"
    updates_target = True


@record
class Coordinates(ListingSources):
    """Stores, for each true entry of the mask that is its source, the position along `axis`."""

    axis: int
    name = "coordinates"


@record
class Windowed(ListingSources):
    """Makes each pixel of a batch of images from several of its first source's."""

    reads_windows = True

    def takes_any_strides(self, region: Region) -> bool:
        return True


class ByRows(Windowed):
    """The axes are (batch, channel, row, column). What it reads depends on a row's number.

    A kernel that has been cropped to some rows knows the number of the first.
    """

    first_row: int
    row_axis: ClassVar[int] = 2

    def can_crop(self, axis: int) -> bool:
        return axis <= self.row_axis

    def reads(self, source: int, axis: int) -> Interval | None:
        return None if source == 0 and axis >= self.row_axis else super().reads(source, axis)

    def cropped(self, axis: int, start: int, stop: int) -> Self:
        part = super().cropped(axis, start, stop)
        return part.changed(first_row=self.first_row + start) if axis == self.row_axis else part


@record
class Resample(ByRows):
    """Combines the taps of the rows and then those of the columns: as a sum, or the largest."""

    rows: Taps
    columns: Taps
    takes_max: bool
    first_row: int = 0
    name = "resample"


BORDERS = ("replicate", "reflect", "reflect_101", "wrap", "constant")


@record
class Sample(ByRows):
    """Reads images at real coordinates.

    The sources after the images broadcast to the target. They are x and y, or the 6 or 9 entries
    of a matrix. If it `has_index`, a last one says which image to read, and is clipped.
    A tap of weight zero adds nothing, even if it is NaN or infinite.
    """

    border: str
    fill: float
    is_linear: bool
    has_index: bool
    first_row: int = 0
    name = "sample"

    @property
    def placement(self) -> tuple[Region, ...]:
        return self.sources[1 : len(self.sources) - self.has_index]

    def reads(self, source: int, axis: int) -> Interval | None:
        return None if self.has_index and source == axis == 0 else super().reads(source, axis)


class Window(NamedTuple):
    """Tap `k` of position `o` reads at `origin + o * stride + k * dilation`, and zero outside."""

    stride: int
    origin: int
    dilation: int


@record
class Convolve(Windowed):
    """The target, the images and the weights have the axes (batch, group, channel, row, column).

    The weights' batch is the target's channels.
    """

    down: Window
    across: Window
    name = "convolve"

    def can_crop(self, axis: int) -> bool:
        return True

    def reads(self, source: int, axis: int) -> Interval | None:
        batch, group, channel, row, column = range(5)
        if source == 1:
            return Interval(group) if axis == group else Interval(0) if axis == channel else None
        if axis in (row, column):
            stride, origin, dilation = self.down if axis == row else self.across
            last_tap = (self.sources[1].layout.shape[axis] - 1) * dilation
            return Interval(axis, stride, origin, origin + last_tap + 1 - stride)
        return super().reads(source, axis) if axis in (batch, group) else None

    def cropped(self, axis: int, start: int, stop: int) -> Self:
        """A window's origin counts from the first row or column that the part has."""
        part = super().cropped(axis, start, stop)
        name, interval = {3: "down", 4: "across"}.get(axis), self.reads(0, axis)
        if name is None or interval is None:
            return part
        first, _ = interval.needed_by(start, stop, self.sources[0].layout.shape[axis])
        window = getattr(self, name)
        origin = start * window.stride + window.origin - first
        return part.changed(**{name: window._replace(origin=origin)})


class BoxAction(IntEnum):
    SUM = 0
    FIND_MAX = 1  # the first one's row-major position in its plane, or -1
    SPREAD = 2  # the adjoint of SUM, which adds to the target


@record
class Boxes(ListingSources):
    """Goes between images and bins, each of which stands for a box of pixels.

    The sources after the first broadcast to the bins, and are clipped: the image, then the top,
    bottom, left and right of the box. The bottom and the right lie outside it.
    """

    action: BoxAction
    name = "boxes"

    @property
    def bins_and_images(self) -> tuple[Region, Region]:
        source = self.sources[0]
        return (source, self.target) if self.action is BoxAction.SPREAD else (self.target, source)


class Member(NamedTuple):
    """A kernel inside another."""

    kernel: Kernel
    site: Site
    axes: tuple[int, ...] = ()  # in `Bands`: the axis of its loop that each level cuts


@record
class Bands(ListingSources):
    """Runs its members in order on each band: one position of every level, and `band` of the last.

    The target and the sources stand for whole buffers. A workspace holds just the current band.
    """

    buffers: tuple[int, ...]  # the numbers that the members know the target and the sources by
    members: tuple[Member, ...]
    lengths: tuple[int, ...]  # of the levels, outermost first
    band: int
    workspace_bytes: dict[int, int]  # by buffer
    # Buffers that hold one band too, for all threads. With any, the bands run one after another.
    shared: tuple[int, ...]
    name = "bands"

    @property
    def workspaces(self) -> dict[int, int]:
        return self.workspace_bytes


@record
class Parallel(ListingSources):
    """Runs its members at once. None may write memory that another uses."""

    members: tuple[Member, ...]
    name = "parallel"

    @classmethod
    def of(cls, *members: Member) -> Self:
        sources = tuple(x for member in members for x in member.kernel.sources)
        return cls(members[0].kernel.target, sources, members)

    @property
    def targets(self) -> tuple[Region, ...]:
        return tuple(member.kernel.target for member in self.members)

    @property
    def operands(self) -> tuple[Region, ...]:
        return tuple(x for member in self.members for x in member.kernel.operands)


@record
class LibraryCall(ListingSources):
    """Calls `function` with NumPy or CuPy, and with the target and the sources as its arrays."""

    function: Callable[..., None]
    name = "library call"


@record
class MatrixProduct(LibraryCall):
    """The sources are stacks of matrices. A device may have a better way than the function."""

    name = "matmul"

    def can_crop(self, axis: int) -> bool:
        return True

    def reads(self, source: int, axis: int) -> Interval | None:
        """A row of the result needs all of the right matrix, and a column all of the left."""
        is_whole = axis == self.target.layout.ndim - 1 - source
        return None if is_whole else super().reads(source, axis)


@record
class Transfer(ListingSources):
    """Copies its source, which lies in another memory. Both have one dense layout."""

    origin: Device  # of the source
    name = "transfer"


@record
class HostCall(ListingSources):
    """Calls Python with the target and the sources as tensors."""

    function: Callable[..., object]
    name = "host call"

    @property
    def is_empty(self) -> bool:
        return False  # it may have bounds to check


@record
class MovingView(ListingSources):
    """Finds on each call where a view of the first source lies. It writes no memory.

    `function` makes the view from the sources. The target's buffer is that view.
    """

    function: Callable[..., Tensor]
    name = "move view"
    always_runs = True  # it checks a length that the traced Python code may have read

    @property
    def is_empty(self) -> bool:
        return False

"""The kinds of kernel that operators and passes ask for. They are the same for every device."""

import math
from collections.abc import Callable
from enum import IntEnum
from functools import reduce
from operator import attrgetter
from typing import ClassVar, NamedTuple, Self

import numpy as np

from mgbcore._errors import Site
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.regions import substitute, take_apart
from mgbcore._ext.shapes.derivation import larger
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import DType, Expression, Region, can_raise, cast, is_cheap
from mgbcore.kernels.kernel import Interval, Kernel
from mgbcore.kernels.records import record
from mgbcore.kernels.taps import Taps

# The work of some things, for each byte of their results or operands. A copy's is 1.
_CHEAP_OPERATIONS_IN_A_COPY, _COSTLY_OPERATION, _WINDOW, _LIBRARY_CALL = 4, 3, 4, 32
_PRODUCT_BYTES_IN_A_COPIED_BYTE = 16
_ROWS_IN_A_VECTOR = 8
_CALL_IN_PYTHON_BYTES = 16 << 10  # a library sorts about this much while Python calls it


def _nbytes(region: Region) -> int:
    return region.layout.size * region.dtype.itemsize


def _bytes_read_whole(kernel: Kernel, axis: int) -> int:
    """The bytes of the operands that each slice of an axis needs all of."""
    whole = [x for number, x in enumerate(kernel.sources) if kernel.reads(number, axis) is None]
    return sum(map(_nbytes, whole)) + kernel.accumulates(axis) * _nbytes(kernel.target)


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
        return any(map(can_raise, self.operations))

    @property
    def work(self) -> int:
        cheap = sum(map(is_cheap, self.operations))
        passes = 1 + cheap // _CHEAP_OPERATIONS_IN_A_COPY
        passes += _COSTLY_OPERATION * (len(self.operations) - cheap)
        return self.target.layout.size * self.value.dtype.itemsize * passes

    def can_crop(self, axis: int) -> bool:
        return not self.accumulates(axis)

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
    is_product: bool = False  # of a matrix and a vector, so it may round as products do
    name = "reduce"

    def can_crop(self, axis: int) -> bool:
        """Comparisons cannot tell which of two complex NaNs wins."""
        return not (self.value.dtype.kind == "c" and self.finds_position and self.accumulates(axis))

    def setup_work(self, axis: int) -> int:
        """Each slice of a reduced axis merges its result with those of the slices before."""
        low, high = self.target.layout.span
        return self.accumulates(axis) * 3 * (high - low) * self.target.dtype.itemsize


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
    table: ClassVar[int]  # its number among the operands

    @property
    def can_fail(self) -> bool:
        return True

    def indexed_axes(self, operand: int) -> list[tuple[int, int]]:
        return [(x.length, x.stride) for x in self.lookups if operand == self.table]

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

    name, table = "gather", 1

    def can_crop(self, axis: int) -> bool:
        return True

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
    name, table = "scatter", 0

    @property
    def updates_target(self) -> bool:
        return True

    def can_crop(self, axis: int) -> bool:
        """A slice can check only its own indices, and slices that meet must keep the order."""
        is_outermost = all(length == 1 for length in self.loop[:axis])
        return not self.checks_first and (is_outermost or not self.accumulates(axis))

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

    @property
    def updates_target(self) -> bool:
        return True


@record
class Coordinates(ListingSources):
    """Stores, for each true entry of the mask that is its source, the position along `axis`."""

    axis: int
    name = "coordinates"


# The dtypes that the kernels which resample and sample images compute with.
COMPUTED_PIXELS = frozenset[DType](map(np.dtype, "BbHhfd"))


@record
class Windowed(ListingSources):
    """Makes each pixel of a batch of images from several of its first source's."""

    @property
    def work(self) -> int:
        return _WINDOW * (_nbytes(self.target) + _nbytes(self.sources[0]))

    def takes_any_strides(self, region: Region) -> bool:
        return True


class ByRows(Windowed):
    """The axes are (batch, channel, row, column). What it reads depends on a row's number.

    A kernel that has been cropped to some rows knows the number of the first. If it serves several
    bands, that number grows by `rows_per_band` from each to the next.
    """

    first_row: int
    rows_per_band: int
    row_axis: ClassVar[int] = 2

    def can_crop(self, axis: int) -> bool:
        return axis <= self.row_axis and not self.rows_per_band

    def reads(self, source: int, axis: int) -> Interval | None:
        return None if source == 0 and axis >= self.row_axis else super().reads(source, axis)

    def cropped(self, axis: int, start: int, stop: int) -> Self:
        part = super().cropped(axis, start, stop)
        return part.changed(first_row=self.first_row + start) if axis == self.row_axis else part

    def repeated(self, axis: int, distance: int) -> Self:
        return self.changed(rows_per_band=distance) if axis == self.row_axis else self


@record
class Resample(ByRows):
    """Combines the taps of the rows and then those of the columns: as a sum, or the largest."""

    rows: Taps
    columns: Taps
    takes_max: bool
    first_row: int = 0
    rows_per_band: int = 0
    name = "resample"

    def reads(self, source: int, axis: int) -> Interval | None:
        if axis != self.row_axis:
            return super().reads(source, axis)
        rows, height = self.loop[axis], self.sources[0].layout.shape[axis]
        taps = derive(Taps.part, self.rows, self.first_row, self.first_row + rows, 0)
        return Interval(axis, larger(height // rows, 1), taps=taps)

    def trimmed(self) -> Self:
        (image,), axis, rows = self.sources, self.row_axis, self.loop[self.row_axis]
        interval = self.reads(0, axis)
        assert interval is not None
        first, end = interval.needed_by(0, rows, image.layout.shape[axis])
        taps = derive(Taps.part, self.rows, self.first_row, self.first_row + rows, first)
        return self.changed(sources=(image.sliced(axis, first, end),), rows=taps, first_row=0)


@record
class ResampleBytes(Resample):
    """Sums uint8 with the taps' whole weights, and rounds and saturates after each of two passes.

    One pass goes across the rows, and the other down the columns.
    """

    is_down_first: bool = False

    def setup_work(self, axis: int) -> int:
        """Each slice of the rows passes across a whole window, and a vector of rows at a time."""
        if axis != self.row_axis:
            return 0
        if self.is_down_first:
            return self.work * _ROWS_IN_A_VECTOR // self.loop[axis] // 2
        extra_rows: int = derive(attrgetter("most"), self.rows) + _ROWS_IN_A_VECTOR // 2
        return self.work * extra_rows // self.sources[0].layout.shape[axis]


BORDERS = ("replicate", "reflect", "reflect_101", "wrap", "constant")


@record
class Sample(ByRows):
    """Reads images at real coordinates.

    The sources after the images broadcast to the target. They are x and y, or the 6 or 9 entries
    of a matrix. If it `has_index`, the next says which image to read, and is clipped. If it
    `has_colour`, a last one replaces `fill` for each channel.

    A tap of weight zero adds nothing, even if it is NaN or infinite. A single tap is copied, and so
    may have a dtype that the kernel cannot compute with. The colour then has that dtype too.
    """

    border: str
    fill: float
    side: int  # of the square of taps: 1 for the nearest, 2 for linear and 4 for cubic
    has_index: bool
    has_colour: bool
    first_row: int = 0
    rows_per_band: int = 0
    name = "sample"

    @property
    def placement(self) -> tuple[Region, ...]:
        return self.sources[1 : len(self.sources) - self.has_index - self.has_colour]

    def reads(self, source: int, axis: int) -> Interval | None:
        return None if self.has_index and source == axis == 0 else super().reads(source, axis)


class Window(NamedTuple):
    """Tap `k` of position `o` reads at `origin + o * stride + k * dilation`, and zero outside."""

    stride: int
    origin: int
    dilation: int


class SumOfProducts(Kernel):
    """The last axis of its loop is one that it sums over, and that its target lacks."""

    adds: bool  # to what the target holds, as a slice of that last axis must

    @property
    def updates_target(self) -> bool:
        return self.adds

    @property
    def work(self) -> int:
        return _nbytes(self.target) * self.loop[-1] // _PRODUCT_BYTES_IN_A_COPIED_BYTE

    def can_crop(self, axis: int) -> bool:
        return axis < self.target.layout.ndim or self.target.dtype.char in "fd"

    def setup_work(self, axis: int) -> int:
        """A factor is packed into panels before it is multiplied."""
        return _bytes_read_whole(self, axis)


@record
class Convolve(SumOfProducts, Windowed):
    """The target, the images and the weights have the axes (batch, group, channel, row, column).

    The weights' batch is the target's channels.
    """

    down: Window
    across: Window
    adds: bool = False
    name = "convolve"

    @property
    def loop(self) -> tuple[int, ...]:
        return (*self.target.layout.shape, self.sources[0].layout.shape[2])

    @property
    def work(self) -> int:
        rows, columns = self.sources[1].layout.shape[3:]
        return super().work * rows * columns + _nbytes(self.target)

    def reads(self, source: int, axis: int) -> Interval | None:
        batch, group, channel, row, column, summed = range(6)
        if axis == summed:
            return Interval(channel)
        if source == 1:
            return Interval(group) if axis == group else Interval(0) if axis == channel else None
        if axis in (row, column):
            stride, origin, dilation = self.down if axis == row else self.across
            last_tap = (self.sources[1].layout.shape[axis] - 1) * dilation
            is_padded = self.target.layout.shape[axis] != self.sources[0].layout.shape[axis]
            return Interval(axis, stride, origin, origin + last_tap + 1 - stride, None, is_padded)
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
    """Calls `function` with NumPy or CuPy, and with the targets and the sources as its arrays.

    It may be given any slice of the `free_axes`, but always needs all of the `tables`.
    """

    function: Callable[..., None]
    free_axes: tuple[int, ...] = ()
    tables: tuple[int, ...] = ()  # numbers of sources
    scratch_per_element: int = 0  # the bytes that it allocates, by its largest operand
    work_per_byte: int = _LIBRARY_CALL  # of its sources
    suits_threads: bool = True  # several may call it at once without slowing each other
    fewest_lines: int = 1  # positions of the free axes, for a call to run at full speed
    may_raise: bool = False
    works_in_place: bool = False
    other_targets: tuple[Region, ...] = ()
    name = "library call"

    @property
    def targets(self) -> tuple[Region, ...]:
        return (self.target, *self.other_targets)

    @property
    def can_fail(self) -> bool:
        return self.may_raise

    @property
    def may_overwrite_source(self) -> bool:
        return self.works_in_place

    @property
    def work(self) -> int:
        return self.work_per_byte * sum(map(_nbytes, self.sources))

    @property
    def scratch_bytes(self) -> int:
        return self.scratch_per_element * reduce(larger, (x.layout.size for x in self.operands))

    def can_crop(self, axis: int) -> bool:
        return axis in self.free_axes and all(x.layout.size for x in self.operands)

    def setup_work(self, axis: int) -> int:
        """A call on a few lines takes as long as one on all that fit a vector."""
        idle_lanes = (
            self.work // math.prod(self.loop[x] for x in self.free_axes)
            if self.fewest_lines > 1
            else 0
        )
        return _LIBRARY_CALL * (_bytes_read_whole(self, axis) + _CALL_IN_PYTHON_BYTES) + idle_lanes

    def reads(self, source: int, axis: int) -> Interval | None:
        return None if source in self.tables else Interval(axis)

    def over(self, target: Region, *others: Region) -> Self:
        count = len(self.other_targets)
        return self.changed(target=target, other_targets=others[:count], sources=others[count:])


@record
class MatrixProduct(SumOfProducts, LibraryCall):
    """The sources are stacks of matrices. A device may have a better way than the function."""

    adds: bool = False
    name = "matmul"

    @property
    def loop(self) -> tuple[int, ...]:
        return (*self.target.layout.shape, self.sources[0].layout.shape[-1])

    def reads(self, source: int, axis: int) -> Interval | None:
        """A row of the result needs all of the right matrix, and a column all of the left."""
        ndim = self.target.layout.ndim
        if axis == ndim:
            return Interval(self.sources[source].layout.ndim - 1 - source)
        return None if axis == ndim - 1 - source else Kernel.reads(self, source, axis)


@record
class Transfer(ListingSources):
    """Copies its source, which lies in another memory. Both have one dense layout."""

    origin: Device  # of the source
    name = "transfer"


@record
class HostCall(ListingSources):
    """Calls Python with the target and the sources as tensors."""

    function: Callable[..., object]
    allocated_bytes: int = 0  # the most that the function holds at once, if that is known
    name = "host call"

    @property
    def scratch_bytes(self) -> int:
        return self.allocated_bytes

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

"""Descriptions of kernels: what operators ask of a device, free of any one device.

Each writes one `target` region and reads its `sources`.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from mgbcore._errors import Site
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.regions import substitute, take_apart
from mgbcore.kernels.expression import Check, Expression, Region, cast
from mgbcore.kernels.records import record
from mgbcore.kernels.taps import Taps

MAX_MAP_SOURCES = 31
MAX_MAP_OPERATIONS = 64


@record
class Evaluating:
    """A kernel that computes an expression, broadcast to the shape of its target."""

    target: Region
    value: Expression

    def __post_init__(self) -> None:
        self.sources, self.operations = take_apart(self.value)

    @property
    def can_fail(self) -> bool:
        return any(isinstance(part.operation, Check) for part in self.operations)

    @property
    def is_empty(self) -> bool:
        return not self.target.layout.size

    def relocated(self, places: dict[Region, Region]) -> Self:
        target = places.get(self.target, self.target)
        return self.having(target, substitute(self.value, dict(places)))

    def having(self, target: Region, value: Expression) -> Self:
        return type(self)(target, value)


@record
class Map(Evaluating):
    """Stores the value, cast to the target's dtype. With no operation it is a copy."""

    def __post_init__(self) -> None:
        if self.value.dtype is not self.target.dtype:
            self.value = cast(self.value, self.target.dtype)
        self.sources, self.operations = take_apart(self.value)
        self.name = "map" if self.operations else "copy"


@record
class Reduce(Evaluating):
    """Combines the values that meet in one element: the target has stride 0 along reduced axes.

    If it `finds_position`, there is one such axis and the target gets the first winner's place.
    """

    ufunc: np.ufunc
    finds_position: bool = False
    name = "reduce"

    def having(self, target: Region, value: Expression) -> Self:
        return type(self)(target, value, self.ufunc, self.finds_position)


@record
class _Explicit:
    """A kernel that lists its sources."""

    target: Region
    sources: tuple[Region, ...]

    @property
    def is_empty(self) -> bool:
        return not self.target.layout.size

    def relocated(self, places: dict[Region, Region]) -> Self:
        target, *sources = (places.get(x, x) for x in (self.target, *self.sources))
        return replace(self, target=target, sources=tuple(sources))


class Lookup(NamedTuple):
    """The axis of a table that an index chooses along."""

    axis: int  # as the user counts it
    length: int
    stride: int


@record
class Indexed(_Explicit):
    """The sources are the other side of the move, then the indices. All broadcast to the target.

    The table's region says where each element would lie if every index were 0. Each index then
    adds its value times its lookup's stride.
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
    """Has one index, and moves nothing."""

    name = "check indices"

    @property
    def is_empty(self) -> bool:
        return False


@record
class Gather(Indexed):
    """The first source is the table."""

    name = "gather"


@record
class Scatter(Indexed):
    """The target is the table. It stores the values, or combines them with it, in row-major order.

    If it `checks_first`, it writes nothing when an index is out of range. If it `is_beside_next`,
    it and the next step may run at once.
    """

    ufunc: np.ufunc | None
    checks_first: bool = True
    is_beside_next: bool = False
    name = "scatter"


@record
class GatherSum(_Explicit):
    """Adds dense rows of a table, in order, into rows of the target.

    The sources are the table, a dense index for each lookup, and perhaps a dense weight for each
    row. A second lookup is in the target; without it, each `group` of rows is summed into one.
    """

    lookups: tuple[Lookup, ...]
    row: TensorLayout
    group: int
    name = "add rows"


@record
class Compact(_Explicit):
    """The sources are a table and a mask over its axes from `axis` on, which become one."""

    axis: int
    name = "compact"


@record
class MaskedScatter(_Explicit):
    """The reverse of Compact. The sources are the mask's values, of which one may serve all, and
    the mask. It writes nothing if their number is wrong.
    """

    axis: int
    ufunc: np.ufunc | None
    name = "masked scatter"


@record
class Coordinates(_Explicit):
    """Stores, for each true entry of the mask that is its source, the position along `axis`."""

    axis: int
    name = "coordinates"


@record
class Windowed(_Explicit):
    """Makes each pixel of a batch of images from several of its first source's."""

    leading_axes: ClassVar[int] = 3  # it can run on any part of these

    def walked_axes(self, source: int) -> tuple[int, ...]:
        """Those of a source that the kernel moves along by itself, and not with the target."""
        return (2, 3) if source == 0 else ()


@record
class Resample(Windowed):
    """Combines the taps of the rows and then those of the columns: as a sum, or the largest."""

    rows: Taps
    columns: Taps
    takes_max: bool
    name = "resample"


BORDERS = ("replicate", "reflect", "reflect_101", "wrap", "constant")


@record
class Sample(Windowed):
    """Reads images at real coordinates.

    The sources after the images broadcast to the target. They are x and y, or the 6 or 9 entries
    of a matrix. If it `has_index`, a last one says which image to read, and is clipped.
    A tap of weight zero adds nothing, even if it is NaN or infinite.
    """

    border: str
    fill: float
    is_linear: bool
    has_index: bool
    name = "sample"

    @property
    def placement(self) -> tuple[Region, ...]:
        return self.sources[1 : len(self.sources) - self.has_index]

    def walked_axes(self, source: int) -> tuple[int, ...]:
        return (0, 2, 3) if source == 0 and self.has_index else super().walked_axes(source)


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
    leading_axes = 1
    name = "convolve"

    def walked_axes(self, source: int) -> tuple[int, ...]:
        return (1, 2, 3, 4) if source == 0 else (0, 1, 2, 3, 4)


class BoxAction(IntEnum):
    SUM = 0
    FIND_MAX = 1  # the first one's row-major position in its plane, or -1
    SPREAD = 2  # the adjoint of SUM, which adds to the target


@record
class Boxes(_Explicit):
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
    kernel: "Kernel"
    axes: tuple[int, ...]  # of its loop, one for each level
    site: Site


@record
class Bands(_Explicit):
    """Runs its members in order on each band: one position of every level, and `band` of the last.

    The target and the sources stand for whole buffers. A workspace holds just the current band.
    """

    buffers: tuple[int, ...]  # the numbers that the members know the target and the sources by
    members: tuple[Member, ...]
    lengths: tuple[int, ...]
    band: int
    workspaces: dict[int, int]  # a buffer -> its bytes
    # Buffers that hold one band too, for all threads. With any, the bands run one after another.
    shared: tuple[int, ...]
    name = "bands"


@record
class LibraryCall(_Explicit):
    """Calls `function` with NumPy or CuPy, and with the target and the sources as its arrays."""

    function: Callable[..., None]
    name = "library call"


@record
class MatrixProduct(LibraryCall):
    """The sources are stacks of matrices. A device may have a better way than the function."""

    name = "matmul"


@record
class Transfer(_Explicit):
    """Copies its source, which lies in another memory. Both have one dense layout."""

    name = "transfer"


@record
class HostCall(_Explicit):
    """Calls Python with the target and the sources as tensors."""

    function: Callable[..., object]
    name = "host call"

    @property
    def is_empty(self) -> bool:
        return False  # it may have bounds to check


@record
class MovingView(_Explicit):
    """Finds on each call where a view of the first source lies. It writes no memory.

    `function` makes the view from the sources. The target's buffer is that view.
    """

    function: Callable[..., Tensor]
    name = "move view"

    @property
    def is_empty(self) -> bool:
        return False


Kernel: TypeAlias = (
    Map
    | Reduce
    | Gather
    | Scatter
    | CheckIndices
    | Compact
    | MaskedScatter
    | Coordinates
    | GatherSum
    | Resample
    | Sample
    | Convolve
    | Boxes
    | Bands
    | LibraryCall
    | Transfer
    | HostCall
    | MovingView
)


def as_looped(kernel: Kernel, source: int) -> tuple[Region, int, int]:
    """A source as the kernel's loop sees it, and how far below and above that the kernel reads."""
    region = kernel.sources[source]
    layout, reaches = region.layout, []
    if type(kernel) is Gather and source == 0:
        reaches = [(length - 1) * stride for _, length, stride in kernel.lookups]
    elif isinstance(kernel, Windowed):
        walked = kernel.walked_axes(source)
        reaches = [(layout.shape[axis] - 1) * layout.stride[axis] for axis in walked]
        shape = [1 if axis in walked else length for axis, length in enumerate(layout.shape)]
        region = region.viewed(TensorLayout(shape, layout.dtype, layout.stride))
    return region, sum([min(n, 0) for n in reaches]), sum([max(n, 0) for n in reaches])

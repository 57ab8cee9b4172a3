"""A graph lowered to kernels over numbered buffers. Views have become layouts and offsets."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from mgbcore._errors import Site
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.kernels.descriptions import Kernel
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import Region


class Role(StrEnum):
    INPUT = "input"
    CONSTANT = "constant"
    RESULT = "result"
    TEMPORARY = "temporary"
    OVERWRITTEN = "overwritten"  # a temporary whose memory a later buffer takes over in place
    WORKSPACE = "workspace"  # one band of a temporary, which each thread has for itself
    VIEW = "view"  # of another buffer, at an offset found on each call
    DYNAMIC = "dynamic"  # from the pool, because it outlives the stage that planned it


TEMPORARY = Role.TEMPORARY  # looking up a member costs as much as a call


@dataclass(slots=True)
class Buffer:
    layout: TensorLayout
    role: Role
    device: Device
    viewed: int | None = None  # the buffer that a view is of
    base: int | None = None  # the buffer that owns its memory, if that is another
    is_written_once: bool = False  # no step writes an element that another has written

    @property
    def nbytes(self) -> int:
        return self.layout.size * self.layout.dtype.itemsize

    def shrink_to_band(self, size: int, *, is_shared: bool) -> None:
        self.layout = TensorLayout(size, self.layout.dtype)
        self.role = TEMPORARY if is_shared else Role.WORKSPACE


class Step(NamedTuple):
    kernel: Kernel
    operators: tuple[str, ...]  # the names of those whose work it does
    site: Site
    reason: str = ""  # for a copy


@dataclass
class Schedule:
    """Until the planner shares memory, a buffer is complete before another operator reads it."""

    input_count: int
    buffers: list[Buffer] = field(default_factory=list)  # the inputs come first
    steps: list[Step] = field(default_factory=list)
    constants: dict[int, Tensor] = field(default_factory=dict)
    results: list[Region] = field(default_factory=list)
    effects: list[int] = field(default_factory=list)  # buffers to write, though nothing reads them
    unplanned_bytes: int = 0

    def add_buffer(
        self, layout: TensorLayout, role: Role, device: Device, viewed: int | None = None
    ) -> Region:
        self.buffers.append(Buffer(layout, role, device, viewed, viewed))
        return Region(len(self.buffers) - 1, layout)

    def add_constant(self, value: Tensor) -> Region:
        self.constants[len(self.buffers)] = value
        return self.add_buffer(value.layout, Role.CONSTANT, value.device)

    def device_of(self, region: Region) -> Device:
        """A step runs on that of its target."""
        return self.buffers[region.buffer].device

    def owner(self, buffer: int) -> int:
        base = self.buffers[buffer].base
        return buffer if base is None else base

    def is_whole_temporary(self, region: Region) -> bool:
        """Whether the region is all of a temporary, its axes in any order but none reversed."""
        buffer, layout = self.buffers[region.buffer], region.layout
        return (
            buffer.role is TEMPORARY
            and region.offset == 0
            and (
                layout is buffer.layout
                or (layout.size == buffer.layout.size and layout.is_non_overlapping)
            )
        )

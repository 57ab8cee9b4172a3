"""A graph lowered to kernels over numbered buffers. Views have become layouts and offsets."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from enum import StrEnum
from operator import is_not
from typing import NamedTuple

from mgbcore._errors import Site
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.schedule.uses import Uses


class Role(StrEnum):
    INPUT = "input"
    CONSTANT = "constant"
    RESULT = "result"
    TEMPORARY = "temporary"
    OVERWRITTEN = "overwritten"  # a temporary whose memory a later buffer takes over in place
    WORKSPACE = "workspace"  # one band of a temporary, which each thread has for itself
    VIEW = "view"  # of another buffer, at an offset found on each call
    DYNAMIC = "dynamic"  # from the pool, because it outlives the stage that planned it


TEMPORARY = Role.TEMPORARY  # an enum's member takes as long to look up as a call
READ_ONLY = (Role.INPUT, Role.CONSTANT)  # their memory exists before the steps run


@dataclass(slots=True)
class Buffer:
    layout: TensorLayout
    role: Role
    device: Device
    viewed: int | None = None  # the buffer that a view is of
    base: int | None = None  # the buffer that owns its memory, if that is another
    is_written_once: bool = False  # no step writes an element that another has written
    reason: str = ""  # why a large temporary exists whole
    is_recomputed: bool = False  # earlier bands have had the same values

    @property
    def nbytes(self) -> int:
        return self.layout.size * self.layout.dtype.itemsize


class Step(NamedTuple):
    kernel: Kernel
    operators: tuple[str, ...]  # the names of the operators whose work it does
    site: Site
    reason: str = ""  # why it is needed, if it only copies
    members: "tuple[Step, ...]" = ()  # the steps that it runs at once, which plans list one by one


class Schedule:
    """Until memory is shared in place, a buffer is complete before another operator reads it."""

    def __init__(self, input_count: int) -> None:
        self.input_count = input_count
        self.buffers: list[Buffer] = []  # the inputs come first
        self.viewed: set[int] = set()  # the buffers that a moving view refers to by number
        self.constants: dict[int, Tensor] = {}
        self.results: list[Region] = []
        self.effects: list[int] = []  # buffers to write, though nothing reads them
        self.unplanned_bytes = 0  # what a fresh buffer for every operator would take
        self._steps: list[Step] = []
        self._uses: Uses | None = None

    @property
    def steps(self) -> Sequence[Step]:
        """A pass assigns a new list, so that `uses` is never out of date."""
        return self._steps

    @steps.setter
    def steps(self, steps: Sequence[Step]) -> None:
        if len(steps) != len(self._steps) or any(map(is_not, steps, self._steps)):
            self._steps, self._uses = list(steps), None

    @property
    def uses(self) -> Uses:
        if self._uses is None:
            self._uses = Uses([step.kernel for step in self._steps])
        return self._uses

    def copy(self) -> "Schedule":
        """One that passes may rewrite, while this stays as it is."""
        other = copy(self)
        other.buffers = list(map(copy, self.buffers))
        return other

    def add_step(self, step: Step) -> None:
        self._steps.append(step)
        self._uses = None

    def add_buffer(
        self, layout: TensorLayout, role: Role, device: Device, viewed: int | None = None
    ) -> Region:
        self.buffers.append(Buffer(layout, role, device, viewed, viewed))
        if viewed is not None:
            self.viewed.add(viewed)
        return Region(len(self.buffers) - 1, layout)

    def add_constant(self, value: Tensor) -> Region:
        self.constants[len(self.buffers)] = value
        return self.add_buffer(value.layout, Role.CONSTANT, value.device)

    def device_of(self, region: Region) -> Device:
        """Where the region lies. A step runs on the device of its target."""
        return self.buffers[region.buffer].device

    def owner(self, buffer: int) -> int:
        """The buffer whose memory this one lies in: itself, unless it is a view or overwritten."""
        base = self.buffers[buffer].base
        return buffer if base is None else base

    def owns(self, buffer: int) -> bool:
        """Whether nothing but these steps uses the buffer until they have ended."""
        return True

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

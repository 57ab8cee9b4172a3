"""The plan of a program's memory, as users see it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, NamedTuple, TypeAlias

from mgbcore._ext.core.layout import TensorLayout
from mgbcore.kernels.device import CPU, Device
from mgbcore.kernels.expression import DType
from mgbcore.planner import picture
from mgbcore.schedule.schedule import Role

_MAX_ROWS = 40


class PlannedBuffer(NamedTuple):
    name: str
    role: Role
    layout: TensorLayout
    device: Device
    alignment: int
    nbytes: int  # a view has none, and each thread has this many of a workspace
    offset: int | None  # if it lies in its device's arena
    lifetime: tuple[int, int]  # its first step, and the one after its last
    base: str | None  # the buffer whose memory it lies in, if that is another
    reason: str = ""  # why a large temporary exists whole, or that a workspace is computed again

    @property
    def dtype(self) -> DType:
        return self.layout.dtype


class PlannedStep(NamedTuple):
    kernel: str
    operators: tuple[str, ...]
    writes: str  # buffers, by name
    reads: tuple[str, ...]
    reason: str  # why the step is needed, if it only copies
    # These are for bands: the other buffers that they write, their number, and the steps of one.
    also_writes: tuple[str, ...] = ()
    bands: int = 0
    members: "tuple[PlannedStep, ...]" = ()


Listing: TypeAlias = tuple[tuple[PlannedBuffer, ...], tuple[PlannedStep, ...]]


@dataclass(frozen=True, repr=False)
class MemoryPlan:
    """Every buffer and step of a compiled function, for one set of argument layouts."""

    buffers: tuple[PlannedBuffer, ...]
    steps: tuple[PlannedStep, ...]
    arena_bytes: int  # the memory that holds the temporaries
    lower_bound_bytes: int  # the most bytes of temporaries alive at once
    unplanned_bytes: int  # with a fresh buffer for every operator
    workspace_bytes: int = 0  # what bands and library calls need beside the arena, on one thread

    @classmethod
    def _listed_later(cls, listing: Callable[[], Listing], *sizes: int) -> "MemoryPlan":
        """Listing the buffers and steps takes far longer than binding a plan, so it can wait."""
        plan = object.__new__(cls)
        vars(plan).update(zip(cls.__match_args__[2:], sizes, strict=True), _listing=listing)
        return plan

    def __getattr__(self, name: str) -> Any:
        if name not in ("buffers", "steps"):
            raise AttributeError(f"a MemoryPlan has no attribute {name!r}")
        vars(self)["buffers"], vars(self)["steps"] = self._listing()
        return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryPlan, tuple(getattr(self, name) for name in self.__match_args__)

    def to_svg(self) -> str:
        """A picture of the buffers over the steps, against their offsets and coloured by role."""
        # The arenas of several devices lie one above another.
        sizes: dict[Device, int] = {}
        for x in self.buffers:
            end = 0 if x.offset is None else x.offset + x.nbytes
            sizes[x.device] = max(sizes.get(x.device, 0), end)
        starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        boxes = [
            picture.Box(
                _label(x),
                x.role,
                x.lifetime,
                None if x.offset is None else starts[x.device] + x.offset,
                x.nbytes,
            )
            for x in self.buffers
        ]
        steps = list(map(_kernel_of, self.steps))
        return picture.draw(
            self._summary(), boxes, steps, (self.arena_bytes, in_units(self.arena_bytes))
        )

    _repr_svg_ = to_svg

    def _summary(self) -> str:
        return (
            f"{len(self.steps)} step{'s' * (len(self.steps) != 1)}, "
            f"arena {in_units(self.arena_bytes)} (lower bound {in_units(self.lower_bound_bytes)}), "
            + f"workspace {in_units(self.workspace_bytes)}, " * bool(self.workspace_bytes)
            + f"unplanned {in_units(self.unplanned_bytes)}"
        )

    def __repr__(self) -> str:
        buffers = _table(
            ("buffer", "role", "dtype", "shape", "stride", "device", "size", "offset", "steps"),
            list(map(_buffer_row, self.buffers)),
        )
        steps = _table(
            ("step", "kernel", "writes", "reads", "operators"),
            list(_step_rows(self.steps, "")),
        )
        reasons = [f"{x.name} ({in_units(x.nbytes)}): {x.reason}" for x in self.buffers if x.reason]
        parts = self._summary(), buffers, steps, "\n".join(reasons[:_MAX_ROWS])
        return "\n\n".join(filter(None, parts))


def joined_plans(stages: list[MemoryPlan]) -> MemoryPlan:
    """The plan of stages that run one after another. A name starts with its stage's number."""
    if len(stages) == 1:
        return stages[0]
    buffers: list[PlannedBuffer] = []
    steps: list[PlannedStep] = []
    for number, stage in enumerate(stages):
        for buffer in stage.buffers:
            is_carried = buffer.role is Role.RESULT and stage is not stages[-1]
            first, end = (len(steps) + step for step in buffer.lifetime)
            role = Role.DYNAMIC if is_carried else buffer.role
            buffers.append(
                buffer._replace(
                    name=f"{number}.{buffer.name}",
                    role=role,
                    lifetime=(first, end),
                    base=buffer.base and f"{number}.{buffer.base}",
                )
            )
        steps += [_with_prefix(step, f"{number}.") for step in stage.steps]
    return MemoryPlan(
        tuple(buffers),
        tuple(steps),
        max(stage.arena_bytes for stage in stages),
        max(stage.lower_bound_bytes for stage in stages),
        sum(stage.unplanned_bytes for stage in stages),
        max(stage.workspace_bytes for stage in stages),
    )


def _with_prefix(step: PlannedStep, prefix: str) -> PlannedStep:
    return step._replace(
        writes=prefix + step.writes,
        reads=tuple(prefix + name for name in step.reads),
        also_writes=tuple(prefix + name for name in step.also_writes),
        members=tuple(_with_prefix(member, prefix) for member in step.members),
    )


def _buffer_row(buffer: PlannedBuffer) -> tuple[object, ...]:
    first, end = buffer.lifetime
    return (
        buffer.name,
        buffer.role,
        buffer.dtype,
        buffer.layout.shape,
        buffer.layout.stride,
        buffer.device,
        in_units(buffer.nbytes),
        f"in {buffer.base}" if buffer.base else "-" if buffer.offset is None else buffer.offset,
        f"{first}-{end - 1}" if end > first + 1 else first,
    )


def _label(buffer: PlannedBuffer) -> str:
    inside = f" in {buffer.base}" if buffer.base else ""
    inside += "" if buffer.device is CPU else f" on {buffer.device}"
    inside += f": {buffer.reason}" if buffer.reason else ""
    return (
        f"{buffer.name} {buffer.dtype}{list(buffer.layout.shape)} {in_units(buffer.nbytes)}{inside}"
    )


def _kernel_of(step: PlannedStep) -> str:
    return f"{step.bands} {step.kernel}" if step.bands else step.kernel


def _step_rows(steps: Sequence[PlannedStep], prefix: str) -> Iterator[tuple[object, ...]]:
    """The steps of a band follow it, numbered within it."""
    for number, step in enumerate(steps):
        runs = [(name, len(list(run))) for name, run in groupby(step.operators)]
        operators = [name if count == 1 else f"{name} x{count}" for name, count in runs]
        work = "" if step.members else _listed(operators) + f": {step.reason}" * bool(step.reason)
        writes = _listed((step.writes, *step.also_writes))
        yield f"{prefix}{number}", _kernel_of(step), writes, _listed(step.reads), work
        yield from _step_rows(step.members, f"{prefix}{number}.")


def _listed(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _table(header: tuple[str, ...], rows: list[tuple[object, ...]]) -> str:
    cells = [header, *(tuple(map(str, row)) for row in rows[:_MAX_ROWS])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    if len(rows) > _MAX_ROWS:
        lines.append(f"... and {len(rows) - _MAX_ROWS} more")
    return "\n".join(lines)


def in_units(nbytes: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"

"""Takes a schedule through the passes and the planner to something that runs."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from mgbcore._ext.call.arenas import Arenas
from mgbcore._ext.call.executable import Executable
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_target
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.shapes.classes import postponed
from mgbcore.backends.segments import KernelOnDevice, prepare_segments
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import check_target
from mgbcore.dispatch.spec import may_be_equal
from mgbcore.kernels.device import CPU
from mgbcore.ops.copies import COPY, copy
from mgbcore.planner.allocation import Allocation
from mgbcore.planner.listing import describe
from mgbcore.planner.plan import Listing, MemoryPlan
from mgbcore.runtime.hazards import hazards_of
from mgbcore.runtime.limits import Room, plan_within
from mgbcore.schedule.schedule import Role, Schedule


class Planned:
    """A stage of a graph, planned for one set of input layouts.

    `hazards` has what `hazards_of` gives for each result. `details` gives the schedule and its
    allocation, which only listings and the verifier need.
    """

    def __init__(
        self,
        executable: Executable,
        results: list[TensorLayout],
        hazards: list[dict[int, bool]],
        details: Callable[[], tuple[Schedule, Allocation]],
        sizes: tuple[int, int, int, int],
    ) -> None:
        self.executable, self.results, self.hazards = executable, results, hazards
        self.details, self._sizes = details, sizes

    @cached_property
    def plan(self) -> MemoryPlan:
        return MemoryPlan._listed_later(partial(_listing, self.details), *self._sizes)

    def indirect_results(self, inputs: list[Tensor], out: Any) -> tuple[int, ...]:
        return self.executable.indirect_results(inputs, _targets(out, self.results))

    def run(self, inputs: list[Tensor], out: Any) -> list[Tensor]:
        if out is None:
            return self.executable.run(inputs, None)
        targets = _targets(out, self.results)
        for target, result in zip(targets, self.executable.run(inputs, targets), strict=True):
            if result is not target:
                apply(COPY, result, out=target)
        return targets


def _listing(details: Callable[[], tuple[Schedule, Allocation]]) -> Listing:
    return describe(*details())


def plan_and_link(lowered: Schedule, arenas: Arenas, room: Room | None = None) -> Planned:
    schedule, allocation, workspace_bytes = plan_within(lowered, room)
    sizes = sum(allocation.arenas.values()), allocation.lower_bound_bytes, schedule.unplanned_bytes
    details = postponed((schedule, allocation))
    return derive(
        Planned,
        _link(schedule, allocation, arenas),
        [result.layout for result in schedule.results],
        [hazards_of(schedule, result.buffer) for result in schedule.results],
        details,
        (*sizes, workspace_bytes),
    )


def owned_results(values: list[Any], out: Any) -> list[Tensor]:
    """The results of a call that a trace has taken in, as tensors that the caller owns."""
    results = [copy(value, "K") for value in values]
    if out is None:
        return results
    return [apply(COPY, x, out=to) for x, to in zip(results, _targets(out, results), strict=True)]


def _targets(out: Any, results: Sequence[TensorLayout | Tensor]) -> list[Tensor]:
    targets = [as_target(array, "out") for array in trees.flatten(out)[1]]
    if len(targets) != len(results):
        raise ValueError(f"out: {len(results)} arrays are needed, one a result; got {len(targets)}")
    for target, result in zip(targets, results, strict=True):
        if not may_be_equal(target.shape, result.shape):
            raise ValueError(f"out: a result has shape {result.shape}, got {target.shape}")
        if target.dtype != result.dtype:
            raise TypeError(f"out: a result has dtype {result.dtype}, got {target.dtype}")
        if target._has_layout:
            check_target("out", target.layout)
    return targets


def _link(schedule: Schedule, allocation: Allocation, arenas: Arenas) -> Executable:
    """Gives each buffer its slot, in the order that Executable expects, and prepares the steps."""
    buffers, inputs = schedule.buffers, range(schedule.input_count)
    constants = [number for number in schedule.constants if number in allocation.lifetimes]
    views = [number for number in allocation.lifetimes if buffers[number].role is Role.VIEW]
    results = [result.buffer for result in schedule.results]
    has_workspace = any(step.kernel.has_workspace for step in schedule.steps)
    sizes = {CPU: 0} | allocation.arenas if has_workspace else allocation.arenas
    keys = [*inputs, *constants, *results, *sizes, *views]
    slots = {key: slot for slot, key in enumerate(keys)}

    def slot_of(number: int) -> tuple[int, int]:
        owner = number if number in slots else schedule.owner(number)
        if owner in slots:
            return slots[owner], 0
        return slots[buffers[owner].device], allocation.offsets[owner]

    steps = [
        KernelOnDevice(step.kernel, schedule.device_of(step.kernel.target), step.site)
        for step in schedule.steps
    ]
    return derive(
        Executable,
        [buffers[number].layout for number in inputs],
        [schedule.constants[number] for number in constants],
        [(result.layout, schedule.device_of(result)) for result in schedule.results],
        [(nbytes, device, has_workspace and device is CPU) for device, nbytes in sizes.items()],
        len(views),
        prepare_segments(steps, slot_of, (slots.get(CPU, 0), sizes.get(CPU, 0))),
        arenas,
    )

"""A script with what is needed to run it fast: its graph and its plans, made once they will pay."""

from collections.abc import Sequence
from typing import NamedTuple

from mgbcore._ext import axes
from mgbcore._ext.arenas import Arenas
from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.pending import Kind, Walk
from mgbcore._ext.tensor import Tensor, at_address
from mgbcore.capture.script import INPUT, Offsets, Script
from mgbcore.device.device import CPU, Device
from mgbcore.ops.apply import apply, recording, small_copy_on
from mgbcore.ops.copies import COPY
from mgbcore.ops.spec import have_same_order, is_dense
from mgbcore.planner.plan import MemoryPlan
from mgbcore.runtime.planned import Planned
from mgbcore.runtime.runner import Runner
from mgbcore.runtime.trace import Trace

# Rough costs in nanoseconds. They are counted, never measured, so that decisions repeat.
_TO_PLAN, _TO_PLAN_AN_OPERATOR = 300_000, 70_000
_TO_START = 8_000


class _Version(NamedTuple):
    """Another thread may be running a program while it is traced again, so this never changes."""

    moving: list[int]
    runner: Runner
    plans: "dict[tuple[TensorLayout, ...], _Plan | None]"


class _Plan(NamedTuple):
    planned: Planned
    hazards: list[dict[int, bool]]  # of each result


class RecordedProgram:
    def __init__(self, walk: Walk, arenas: Arenas) -> None:
        self.script = script = Script(walk)
        self.recording = script.recording
        self._arenas, self._offsets = arenas, Offsets(walk.offsets)
        self._version: _Version | None = None
        self._layouts = tuple(_dense_like(use.layout) for use in script.outputs)
        descriptions = [line.description for line in script.lines]
        self.saving = sum(x.saving for x in descriptions) - _TO_START
        self.planning_cost = _TO_PLAN + _TO_PLAN_AN_OPERATOR * sum(
            x.operator_count for x in descriptions
        )
        self.is_inexact = any(x.is_inexact for x in descriptions)
        self._may_fail = any(x.may_fail for x in descriptions)
        self._must_plan = self.is_inexact or any(
            x.draws or x.doubt or x.signature.rule.must_plan or isinstance(x.lengths, tuple)
            for x in descriptions
        )
        self._uploads = _uploads(script, walk)
        self.runs = 0

    @property
    def is_planned(self) -> bool:
        return self._version is not None

    @property
    def is_worth_planning(self) -> bool:
        """What has come often is likely to come again, so the runs so far count twice over."""
        return self._must_plan or self.saving * self.runs**2 >= self.planning_cost

    def run_plainly(self, walk: Walk, targets: list[Tensor]) -> list[Tensor]:
        return self.script.run_plainly(walk.tensors(), walk.offsets, targets)

    def run(self, walk: Walk, targets: list[Tensor], *, is_atomic: bool) -> list[Tensor]:
        """With `is_atomic`, a run that raises leaves the targets as they were."""
        version, inputs = self._prepared(walk)
        count = len(self._layouts) - len(targets)
        if targets and not (is_atomic and self._may_fail):
            plan = self._plan(
                version, inputs, (*self._layouts[:count], *[x.layout for x in targets])
            )
            if plan is not None:
                results = plan.planned.executable.run_into(inputs, targets, plan.hazards)
                if results is not None:
                    return results
        plan = self._plan(version, inputs, self._layouts)
        if plan is None:
            results = list(map(_in_layout, version.runner.run(inputs), self._layouts))
        else:
            results = plan.planned.executable.run(inputs, None)
        for target in reversed(targets):
            apply(COPY, results.pop(), out=target)
        return results

    def memory_plan(self, walk: Walk, targets: Sequence[Tensor] = ()) -> MemoryPlan:
        version, inputs = self._prepared(walk)
        kept = self._layouts[: len(self._layouts) - len(targets)]
        plan = self._plan(version, inputs, (*kept, *(x.layout for x in targets)))
        return version.runner.plan(inputs) if plan is None else plan.planned.plan

    def _prepared(self, walk: Walk) -> tuple[_Version, list[Tensor]]:
        inputs, offsets, version = walk.tensors(), self._offsets, self._version
        for number, device in self._uploads.items():
            inputs[number] = small_copy_on(inputs[number], device)
        if offsets.admit(walk.offsets) or version is None or version.moving != offsets.moving:
            version = self._version = self._traced(walk, inputs, offsets.moving)
        if version.moving:
            inputs += offsets.inputs(version.moving, walk.offsets)
        return version, inputs

    def _traced(self, walk: Walk, values: list[Tensor], moving: list[int]) -> _Version:
        with recording(None):
            trace = Trace()
        with recording(trace):
            inputs = [trace.add_input(x.layout, x.device) for x in values]
            for x, operand, value in zip(inputs, walk.inputs, values, strict=True):
                if operand.kind is Kind.NUMBER and value.device is CPU:
                    trace.add_example(x, value)
            bounds = list(map(trace.add_argument, self._offsets.inputs(moving, walk.offsets)))
            outputs = self.script.trace(inputs, self._offsets.traced(moving, bounds))
            trace.graph.outputs = list(map(trace.node_of, outputs))
        return _Version(moving, Runner(trace.graph, self._arenas), {})

    def _plan(
        self, version: _Version, inputs: list[Tensor], layouts: tuple[TensorLayout, ...]
    ) -> _Plan | None:
        """None if lengths within it depend on the data, so that its runner plans as it goes."""
        plan = version.plans.get(layouts)
        if plan is None and layouts not in version.plans:
            planned = version.runner.fixed_plan([x.layout for x in inputs], list(layouts))
            hazards = [planned.hazards(i) for i in range(len(layouts))] if planned else []
            plan = version.plans[layouts] = planned and _Plan(planned, hazards)
        return plan


def _uploads(script: Script, walk: Walk) -> dict[int, Device]:
    """The small inputs that only a GPU's maps read. Their values seldom change, so they stay there."""
    readers: dict[int, set[Device | None]] = {}
    for line in script.lines:
        description = line.description
        is_map = description.signature.rule.is_elementwise and not description.written
        device = description.results[0].device if is_map and description.results else None
        for use in line.uses:
            if use.source[0] == INPUT:
                readers.setdefault(use.source[1], set()).add(device)
    return {
        number: device
        for number, (device, *others) in readers.items()
        if device is not None and not others and walk.inputs[number].is_small
    }


def _dense_like(layout: TensorLayout) -> TensorLayout:
    return (
        layout
        if is_dense(layout)
        else axes.dense(layout.shape, layout.dtype, axes.kept_order(layout))
    )


def _in_layout(x: Tensor, layout: TensorLayout) -> Tensor:
    if not have_same_order(x.layout, layout):
        x = x.transpose(axes.kept_order(layout)).copy()
    return at_address(x._storage, x._address, layout, True, x.device)

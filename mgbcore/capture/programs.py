"""A *recorded program* is a script with its graph and plans, which are made when first needed."""

from collections.abc import Sequence
from typing import NamedTuple

from mgbcore._ext.call.arenas import Arenas
from mgbcore._ext.capture.pending import Kind, Walk
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.capture.in_numpy import in_layout
from mgbcore.capture.in_trace import ScriptTracer
from mgbcore.capture.script import INPUT, Offsets, Script, moving_inputs
from mgbcore.capture.weighing import cost_in_cache
from mgbcore.dispatch.apply import apply, small_copy_on, tracing_into
from mgbcore.dispatch.spec import dense_like
from mgbcore.kernels.device import CPU, Device
from mgbcore.ops.copies import COPY
from mgbcore.planner.plan import MemoryPlan
from mgbcore.runtime.link import Planned
from mgbcore.runtime.runner import Runner
from mgbcore.tracing.trace import Trace


class _Version(NamedTuple):
    """The graph for one set of moving offsets. It stays valid for a thread after it is replaced."""

    moving: tuple[int, ...]
    runner: Runner
    # By the results' layouts. None where lengths depend on the data, so that each run must plan.
    plans: dict[tuple[TensorLayout, ...], Planned | None]

    def plan(self, inputs: list[Tensor], layouts: tuple[TensorLayout, ...]) -> Planned | None:
        try:
            return self.plans[layouts]
        except KeyError:
            planned = self.runner.fixed_plan([x.layout for x in inputs], layouts)
            return self.plans.setdefault(layouts, planned)


class RecordedProgram:
    def __init__(self, walk: Walk, arenas: Arenas) -> None:
        self.script = Script(walk)
        self.recording, self.runs = self.script.recording, 0
        descriptions = [line.description for line in self.script.lines]
        ends = [x.layout for x in walk.inputs] + [use.layout for use in self.script.outputs]
        self.saving = sum(x.saving for x in descriptions) - cost_in_cache(descriptions, ends)
        self.operator_count = sum(x.operator_count for x in descriptions)
        self.is_inexact = any(x.is_inexact for x in descriptions)
        # Run unplanned, these would round differently, warn, or be impossible for NumPy.
        self.must_be_planned = self.is_inexact or any(
            x.doubt or x.draws or x.signature.rule.must_plan or isinstance(x.lengths, tuple)
            for x in descriptions
        )
        self._may_fail = any(x.may_fail for x in descriptions)
        self._layouts = tuple(dense_like(use.layout) for use in self.script.outputs)
        self._arenas, self._offsets = arenas, Offsets(walk.offsets)
        self._uploads = _uploads(self.script, walk)
        self._version: _Version | None = None

    @property
    def is_planned(self) -> bool:
        return self._version is not None

    def run(self, walk: Walk, targets: list[Tensor], is_atomic: bool) -> list[Tensor]:
        """Its last outputs go into the targets, which an error leaves intact if `is_atomic`."""
        version, inputs = self._prepared(walk)
        if targets and not (is_atomic and self._may_fail):
            direct = version.plan(inputs, self._layouts_with(targets))
            if direct is not None:
                others = direct.executable.run_into(inputs, targets, direct.hazards)
                if others is not None:
                    return others
        if (planned := version.plan(inputs, self._layouts)) is None:
            results = list(map(in_layout, version.runner.run(inputs), self._layouts))
        else:
            results = planned.executable.run(inputs, None)
        for target in reversed(targets):
            apply(COPY, results.pop(), out=target)
        return results

    def memory_plan(self, walk: Walk, targets: Sequence[Tensor]) -> MemoryPlan:
        version, inputs = self._prepared(walk)
        planned = version.plan(inputs, self._layouts_with(targets))
        return version.runner.plan(inputs) if planned is None else planned.plan

    def _layouts_with(self, targets: Sequence[Tensor]) -> tuple[TensorLayout, ...]:
        return *self._layouts[: len(self._layouts) - len(targets)], *[x.layout for x in targets]

    def _prepared(self, walk: Walk) -> tuple[_Version, list[Tensor]]:
        inputs, moving, version = walk.tensors(), self._offsets.admit(walk.offsets), self._version
        for number, device in self._uploads:
            inputs[number] = small_copy_on(inputs[number], device)
        offsets = moving_inputs(moving, walk.offsets) if moving else []
        if version is None or version.moving != moving:
            version = self._version = self._traced(
                walk, inputs, dict(zip(moving, offsets, strict=True))
            )
        return version, inputs + offsets

    def _traced(self, walk: Walk, values: list[Tensor], moving: dict[int, Tensor]) -> _Version:
        with tracing_into(None):
            trace = Trace()
        with tracing_into(trace):
            inputs = [trace.add_input(x.layout, x.device) for x in values]
            for x, operand, value in zip(inputs, walk.inputs, values, strict=True):
                if operand.kind is Kind.NUMBER and value.device is CPU:
                    trace.add_example(x, value)
            offsets = {position: trace.add_argument(x) for position, x in moving.items()}
            outputs = ScriptTracer(self._offsets.first, offsets).outputs(self.script, inputs)
            trace.graph.outputs = list(map(trace.node_of, outputs))
        return _Version(tuple(moving), Runner(trace.graph, self._arenas), {})


def _uploads(script: Script, walk: Walk) -> list[tuple[int, Device]]:
    """(number, GPU) for each small input that only that GPU's maps read, so a copy stays there."""
    readers: dict[int, set[Device | None]] = {}
    for line in script.lines:
        description = line.description
        is_map = description.signature.rule.is_elementwise and not description.written
        device = description.results[0].device if is_map and description.results else None
        for line_number, number in (use.source for use in line.uses):
            if line_number == INPUT:
                readers.setdefault(number, set()).add(device)
    return [
        (number, device)
        for number, (device, *others) in readers.items()
        if device is not None and not others and walk.inputs[number].is_small
    ]

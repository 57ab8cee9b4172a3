"""The programs that pending calls become: planned for a class of shapes, and bound for each."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

from mgbcore._ext.call.arenas import Arenas
from mgbcore._ext.capture.pending import Walk
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import is_deriving
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.shapes.classes import ShapeClasses
from mgbcore.capture.in_numpy import in_layout
from mgbcore.capture.in_trace import ScriptTracer
from mgbcore.capture.script import INPUT, Outline, Script, Shapes
from mgbcore.capture.weighing import cost_in_cache, is_one_light_call
from mgbcore.dispatch.apply import apply, small_copy_on, tracing_into
from mgbcore.dispatch.spec import dense_like
from mgbcore.kernels.device import CPU, Device
from mgbcore.ops.copies import COPY
from mgbcore.planner.plan import MemoryPlan
from mgbcore.runtime.limits import Room
from mgbcore.runtime.link import Planned
from mgbcore.runtime.runner import Runner
from mgbcore.tracing.trace import Trace

_Layouts: TypeAlias = tuple[TensorLayout, ...]

_MOST_PLANS = 64  # of one program, for the layouts of its targets and the room that a limit leaves


class ProgramForm:
    """What the programs that differ only in their lengths, strides and offsets have in common."""

    def __init__(self, walk: Walk, arenas: Arenas) -> None:
        self.outline, self.classes, self.runs = Outline.of(walk), ShapeClasses(), 0
        script = Script(self.outline, walk.shapes())
        descriptions = [line.description for line in script.lines]
        self.recording = script.recording
        self.operator_count = sum(x.operator_count for x in descriptions)
        self.is_inexact = any(x.is_inexact for x in descriptions)
        self.is_one_light_call = is_one_light_call(descriptions)
        # Run unplanned, these would round differently, warn, or be impossible for NumPy.
        self.must_be_planned = self.is_inexact or any(
            x.doubt or x.draws or x.signature.rule.must_plan or isinstance(x.lengths, tuple)
            for x in descriptions
        )
        self.may_fail = any(x.may_fail for x in descriptions)
        self.uploads = _uploads(script, walk)
        self._devices = [
            self.uploads.get(number, x.device or CPU) for number, x in enumerate(walk.inputs)
        ]
        self._arenas = arenas

    def planned(self, shapes: Shapes, targets: _Layouts, room: Room | None) -> Planned | Runner:
        """A runner where a length depends on the data, so that each run must plan."""
        inputs = shapes, targets, room
        found: Planned | None = self.classes.find(inputs)
        return found or self.classes.make(self._plan, inputs)

    def _plan(self, shapes: Shapes, targets: _Layouts, room: Room | None) -> Planned | Runner:
        script = Script(self.outline, shapes)
        with tracing_into(None):
            trace = Trace()
        with tracing_into(trace):
            inputs = list(map(trace.add_input, script.input_layouts, self._devices))
            trace.graph.outputs = list(map(trace.node_of, ScriptTracer().outputs(script, inputs)))
        runner = Runner(trace.graph, self._arenas)
        results = [*_result_layouts(script)[: len(script.outputs) - len(targets)], *targets]
        if (planned := runner.fixed_plan(list(script.input_layouts), results, room)) is not None:
            return planned
        if is_deriving():
            raise TypeError("a length depends on the data, so the graph is kept, and not a plan")
        return runner


class RecordedProgram:
    """A form with the shapes of one call."""

    def __init__(self, form: ProgramForm, walk: Walk) -> None:
        self.form, self._shapes, self.runs = form, walk.shapes(), 0
        self.saving = walk.saving() - cost_in_cache(walk, form.is_one_light_call)
        self._plans: dict[tuple[_Layouts, Room | None], Planned | Runner] = {}

    @cached_property
    def script(self) -> Script:
        return Script(self.form.outline, self._shapes)

    @property
    def is_planned(self) -> bool:
        return bool(self._plans)

    def run(
        self, walk: Walk, targets: list[Tensor], is_atomic: bool, room: Room | None
    ) -> list[Tensor]:
        """Its last outputs go into the targets, which an error leaves intact if `is_atomic`."""
        inputs = self._inputs(walk)
        if targets and not (is_atomic and self.form.may_fail):
            direct = self._planned(tuple([x.layout for x in targets]), room)
            if isinstance(direct, Planned):
                others = direct.executable.run_into(inputs, targets, direct.hazards)
                if others is not None:
                    return others
        if targets and room is not None:
            count = len(self.script.outputs)
            room = room._replace(counted=(*room.counted, *range(count - len(targets), count)))
        if isinstance(planned := self._planned((), room), Planned):
            results = planned.executable.run(inputs, None)
        else:
            made = planned.run(inputs, None, room)
            results = list(map(in_layout, made, _result_layouts(self.script)))
        for target in reversed(targets):
            apply(COPY, results.pop(), out=target)
        return results

    def memory_plan(self, walk: Walk, targets: Sequence[Tensor], room: Room | None) -> MemoryPlan:
        planned = self._planned(tuple(x.layout for x in targets), room)
        return (
            planned.plan if isinstance(planned, Planned) else planned.plan(self._inputs(walk), room)
        )

    def _planned(self, targets: _Layouts, room: Room | None) -> Planned | Runner:
        if (planned := self._plans.get((targets, room))) is None:
            if len(self._plans) == _MOST_PLANS:
                self._plans.clear()
            planned = self._plans[targets, room] = self.form.planned(self._shapes, targets, room)
        return planned

    def _inputs(self, walk: Walk) -> list[Tensor]:
        inputs = walk.tensors()
        for number, device in self.form.uploads.items():
            inputs[number] = small_copy_on(inputs[number], device)
        return inputs


def _result_layouts(script: Script) -> list[TensorLayout]:
    return [dense_like(use.layout) for use in script.outputs]


def _uploads(script: Script, walk: Walk) -> dict[int, Device]:
    """The small inputs that only one GPU's maps read. They seldom change, so copies stay there."""
    readers: dict[int, set[Device | None]] = {}
    for line in script.lines:
        description = line.description
        is_map = description.signature.rule.is_elementwise and not description.written
        device = description.results[0].device if is_map and description.results else None
        for line_number, number in (use.source for use in line.uses):
            if line_number == INPUT:
                readers.setdefault(number, set()).add(device)
    return {
        number: device
        for number, (device, *others) in readers.items()
        if device is not None and not others and walk.inputs[number].is_small
    }

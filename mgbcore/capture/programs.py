"""The programs that pending calls become: planned for a class of shapes, and bound for each."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from mgbcore._ext.call.arenas import Arenas
from mgbcore._ext.capture.pending import Walk
from mgbcore._ext.capture.repeats import Repeatable
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import is_deriving
from mgbcore._ext.core.tensor import Tensor, may_overlap
from mgbcore._ext.shapes.classes import ShapeClasses
from mgbcore.capture.in_numpy import in_layout
from mgbcore.capture.in_trace import ScriptTracer
from mgbcore.capture.script import INPUT, Outline, Script, Shapes
from mgbcore.capture.weighing import cost_in_cache, is_one_light_call
from mgbcore.dispatch.apply import apply, small_copy_on, tracing_into
from mgbcore.dispatch.spec import dense_like
from mgbcore.kernels.device import CPU, Device
from mgbcore.ops.copies import COPY, copy
from mgbcore.planner.plan import MemoryPlan
from mgbcore.runtime.limits import Room
from mgbcore.runtime.link import Planned
from mgbcore.runtime.runner import Runner
from mgbcore.tracing.trace import Trace

_Layouts: TypeAlias = tuple[TensorLayout, ...]

_SMALL_SHARE = 4  # an input with a quarter of a target's elements is cheaper to copy than it is
_MOST_PLANS = 64  # of one program, for the layouts of its targets and the room that a limit leaves


class Setting(NamedTuple):
    """What a plan depends on, apart from the shapes."""

    targets: _Layouts = ()
    room: Room | None = None
    copied: tuple[int, ...] = ()  # the inputs that are copied first, since a target lies over them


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

    def planned(self, shapes: Shapes, setting: Setting) -> Planned | Runner:
        """A runner where a length depends on the data, so that each run must plan."""
        inputs = shapes, *setting
        found: Planned | None = self.classes.find(inputs)
        return found or self.classes.make(self._plan, inputs)

    def _plan(
        self, shapes: Shapes, targets: _Layouts, room: Room | None, copied: tuple[int, ...]
    ) -> Planned | Runner:
        """Its results are the returned outputs, the copied inputs, and then the targets."""
        script = Script(self.outline, shapes)
        with tracing_into(None):
            trace = Trace()
        with tracing_into(trace):
            inputs: list[Tensor] = list(map(trace.add_input, script.input_layouts, self._devices))
            for number in copied:
                inputs[number] = copy(inputs[number], "K")
            outputs = ScriptTracer().outputs(script, inputs)
            returned = len(outputs) - len(targets)
            outputs[returned:returned] = [inputs[number] for number in copied]
            trace.graph.outputs = list(map(trace.node_of, outputs))
        runner = Runner(trace.graph, self._arenas)
        copies = [dense_like(script.input_layouts[number]) for number in copied]
        results = [*_result_layouts(script)[:returned], *copies, *targets]
        if (planned := runner.fixed_plan(list(script.input_layouts), results, room)) is not None:
            return planned
        if is_deriving():
            raise TypeError("a length depends on the data, so the graph is kept, and not a plan")
        return runner


class RecordedProgram(Repeatable):
    """A form with the shapes of one call."""

    def __init__(self, form: ProgramForm, walk: Walk) -> None:
        saving = walk.saving() - cost_in_cache(walk, form.is_one_light_call)
        super().__init__(form.recording, form.is_inexact, saving)
        self.form, self._shapes, self.runs = form, walk.shapes(), 0
        self._plans: dict[Setting, Planned | Runner] = {}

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
        may_write_early = targets and not (is_atomic and self.form.may_fail)
        if may_write_early and (others := self._run_into(inputs, targets, room)) is not None:
            return others
        if targets and room is not None:
            count = len(self.script.outputs)
            room = room._replace(counted=(*room.counted, *range(count - len(targets), count)))
        if isinstance(planned := self._planned(Setting((), room)), Planned):
            results = planned.executable.run(inputs, None)
            if not targets:
                self._keep_for_repeats(planned, len(results), 0, room)
        else:
            made = planned.run(inputs, None, room)
            results = list(map(in_layout, made, _result_layouts(self.script)))
        for target in reversed(targets):
            apply(COPY, results.pop(), out=target)
        return results

    def _run_into(
        self, inputs: list[Tensor], targets: list[Tensor], room: Room | None
    ) -> list[Tensor] | None:
        """Writes straight to the targets. None if that would spoil what is still to be read."""
        setting = Setting(tuple([x.layout for x in targets]), room)
        if not isinstance(planned := self._planned(setting), Planned):
            return None
        others = planned.executable.run_into(inputs, targets, planned.hazards)
        if others is None and room is None and (copied := self._small_hazards(inputs, targets)):
            setting = setting._replace(copied=copied)
            if isinstance(planned := self._planned(setting), Planned):
                others = planned.executable.run_into(inputs, targets, planned.hazards)
        if others is None:
            return None
        del others[len(others) - len(setting.copied) :]
        if not self.form.may_fail:
            self._keep_for_repeats(planned, len(others), len(targets), room)
        return others

    def _small_hazards(self, inputs: list[Tensor], targets: list[Tensor]) -> tuple[int, ...]:
        """The small inputs that lie among a target's elements, as the row in `x -= x[0]` does."""
        uses = [use for line in self.script.lines for use in line.uses]
        viewed = {use.source for use in uses if use.offset is not None}  # a copy has other strides
        return tuple(
            number
            for number, x in enumerate(inputs)
            if (INPUT, number) not in viewed
            and any(x.size * _SMALL_SHARE <= y.size and may_overlap(x, y) for y in targets)
        )

    def _keep_for_repeats(
        self, planned: Planned, result_count: int, target_count: int, room: Room | None
    ) -> None:
        if room is None and not self.form.uploads:
            self.repeat_with(planned.executable, planned.hazards, result_count, target_count)

    def memory_plan(self, walk: Walk, targets: Sequence[Tensor], room: Room | None) -> MemoryPlan:
        planned = self._planned(Setting(tuple(x.layout for x in targets), room))
        return (
            planned.plan if isinstance(planned, Planned) else planned.plan(self._inputs(walk), room)
        )

    def _planned(self, setting: Setting) -> Planned | Runner:
        if (planned := self._plans.get(setting)) is None:
            if len(self._plans) == _MOST_PLANS:
                self._plans.clear()
            planned = self._plans[setting] = self.form.planned(self._shapes, setting)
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

"""Runs a graph on any inputs that fit it, a stage at a time, with plans for classes of shapes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mgbcore._errors import StaleProgramError
from mgbcore._ext.call.arenas import Arenas
from mgbcore._ext.core.cache import BoundedCache
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.shapes.classes import ShapeClasses
from mgbcore.graph.graph import Graph
from mgbcore.graph.inference import host_values
from mgbcore.graph.node import Node
from mgbcore.graph.stages import Stage, awaited, cut_into_stages
from mgbcore.lowering.lowering import lower
from mgbcore.planner.plan import MemoryPlan, joined_plans
from mgbcore.runtime.limits import Room
from mgbcore.runtime.link import Planned, plan_and_link
from mgbcore.tracing.randomness import blank_keys

MAX_PLANS = 256


class Runner:
    """Runs one graph, given its inputs and then its random keys, and caches the plans."""

    def __init__(self, graph: Graph, arenas: Arenas | None = None) -> None:
        self._arenas = Arenas() if arenas is None else arenas
        self._inputs, self._stages = graph._given, cut_into_stages(graph)
        self._has_checks, self._is_fresh = bool(graph._checks), True
        self._blank_keys = blank_keys(graph)
        self._plans = BoundedCache(MAX_PLANS)
        self._classes = {id(stage): ShapeClasses() for stage in self._stages}
        self._last_use = {x: stage for stage in self._stages for x in stage.inputs + stage.awaited}

    def fixed_plan(
        self, inputs: list[TensorLayout], results: Sequence[TensorLayout], room: Room | None
    ) -> Planned | None:
        """The one plan from and to these layouts, if the inputs' values cannot change it."""
        first, *others = self._stages
        if others or first.waiting:
            return None
        return plan_and_link(lower(first, inputs, {}, results), self._arenas, room)

    def run(self, tensors: list[Tensor], out: Any = None, room: Room | None = None) -> list[Tensor]:
        may_be_stale, self._is_fresh = self._has_checks and not self._is_fresh, False
        try:
            values = self._run_to_last_stage(tensors, [], room)
            return self._run_stage(self._stages[-1], values, out, room)
        except (ValueError, IndexError) as error:
            # A length that was fixed while tracing may cause a shape error before it is checked.
            if may_be_stale:
                raise StaleProgramError(str(error)) from error
            raise

    def plan(self, tensors: list[Tensor], room: Room | None = None) -> MemoryPlan:
        """Runs all but the last stage, whose shapes depend on what they compute."""
        plans: list[Planned] = []
        values = self._run_to_last_stage(tensors + self._blank_keys, plans, room)
        plans.append(self._planned(self._stages[-1], values, room))
        return joined_plans([planned.plan for planned in plans])

    def _run_to_last_stage(
        self, tensors: list[Tensor], plans: list[Planned], room: Room | None
    ) -> dict[Node, Tensor]:
        values = dict(zip(self._inputs, tensors, strict=True))
        for stage in self._stages[:-1]:
            plans.append(self._planned(stage, values, room))
            values.update(
                zip(stage.outputs, self._run_stage(stage, values, None, room), strict=True)
            )
            values = {x: value for x, value in values.items() if self._last_use.get(x) is not stage}
        return values

    def _run_stage(
        self, stage: Stage, values: dict[Node, Tensor], out: Any, room: Room | None
    ) -> list[Tensor]:
        inputs = [values[x] for x in stage.inputs]
        if room is not None and out is not None:
            room = room._replace(
                counted=self._planned(stage, values, room).indirect_results(inputs, out)
            )
        if room is not None and (room.counted or len(self._stages) > 1):
            self._arenas.clear()  # an idle one may be larger than the room that is left
        # A stale plan is found out halfway through, and an effect could not be run again.
        if not (stage.waiting and stage.has_effect):
            try:
                return self._planned(stage, values, room).run(inputs, out)
            except StaleProgramError:
                if not stage.waiting:
                    raise
        return self._planned(stage, values, room, anew=True).run(inputs, out)

    def _planned(
        self, stage: Stage, values: dict[Node, Tensor], room: Room | None, *, anew: bool = False
    ) -> Planned:
        layouts = [values[x].layout for x in stage.inputs]
        room = room and self._room_for(stage, values, room)
        key = id(stage), room, *layouts, *(_plan_key(node, values) for node in stage.waiting)
        planned: Planned | None = None if anew else self._plans.get(key)
        if planned is None:
            planned = self._plan_for_new_shape(stage, layouts, values, room)
            is_cheap = len(self._classes[id(stage)]) > 0
            (self._plans.put_on_trial if is_cheap else self._plans.put)(key, planned)
        return planned

    def _plan_for_new_shape(
        self,
        stage: Stage,
        layouts: list[TensorLayout],
        values: dict[Node, Tensor],
        room: Room | None,
    ) -> Planned:
        # A plan keeps these values, so they must not be the caller's memory.
        inputs = layouts, [as_tensor(values[x].numpy().copy()) for x in stage.awaited], room
        classes = self._classes[id(stage)]
        found: Planned | None = classes.find(inputs)
        return found or classes.make(partial(self._plan, stage), inputs)

    def _room_for(self, stage: Stage, values: dict[Node, Tensor], room: Room) -> Room:
        """What one stage hands to another counts against the limit."""
        carried = sum(value.nbytes for node, value in values.items() if node not in self._inputs)
        counted = room.counted if stage is self._stages[-1] else tuple(range(len(stage.outputs)))
        return Room(room.limit, room.taken + carried, counted)

    def _plan(
        self, stage: Stage, layouts: list[TensorLayout], known: list[Tensor], room: Room | None
    ) -> Planned:
        values = dict(zip(stage.awaited, known, strict=True))
        return plan_and_link(lower(stage, layouts, values), self._arenas, room)


def _plan_key(node: Node, values: dict[Node, Tensor]) -> object:
    assert node.operator is not None
    waited_for = awaited(node)
    if len(waited_for) == len(node.host_inputs):
        return node.operator.plan_key(*host_values(node, values))
    return tuple((values[x].shape, values[x].numpy().tobytes()) for x in waited_for)

"""Takes a graph through the passes and the planner to something that runs."""

from mgbcore._ext.executable import Executable
from mgbcore.device import cpu
from mgbcore.graph.graph import Graph
from mgbcore.graph.lowering import lower
from mgbcore.graph.passes.dead_code import remove_dead_steps
from mgbcore.graph.passes.fusion import fuse_maps
from mgbcore.graph.schedule import Role, Schedule
from mgbcore.planner.forwarding import overwrite_in_place
from mgbcore.planner.plan import PlannedBuffer
from mgbcore.planner.planning import plan_memory

PASSES = (remove_dead_steps, fuse_maps, overwrite_in_place)


class Program:
    """A graph planned for one set of input layouts."""

    def __init__(self, graph: Graph) -> None:
        schedule = lower(graph)
        for rewrite in PASSES:
            rewrite(schedule)
        self.plan, buffers = plan_memory(schedule)
        self.results = [result.layout for result in schedule.results]
        self.executable = _link(schedule, buffers, self.plan.arena_bytes)


def _link(schedule: Schedule, buffers: dict[int, PlannedBuffer], arena_bytes: int) -> Executable:
    """Gives each buffer its slot, in the order that Executable expects, and prepares the steps."""

    def having(role: Role) -> list[int]:
        return [number for number, buffer in buffers.items() if buffer.role is role]

    inputs, constants, views = map(having, (Role.INPUT, Role.CONSTANT, Role.VIEW))
    results = [result.buffer for result in schedule.results]
    arena = None
    slots = {key: slot for slot, key in enumerate([*inputs, *constants, *results, arena, *views])}

    def locate(number: int) -> tuple[int, int]:
        offset = buffers[number].offset
        return (slots[number], 0) if offset is None else (slots[arena], offset)

    return Executable(
        [buffers[number].layout for number in inputs],
        [schedule.constants[number] for number in constants],
        [result.layout for result in schedule.results],
        arena_bytes,
        len(views),
        cpu.prepare_stages((step.kernel for step in schedule.steps), locate),
    )

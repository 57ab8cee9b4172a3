"""Lowers a graph to a schedule, with a fresh buffer for each operator."""

from mgbcore._ext import axes
from mgbcore.device.expression import Region
from mgbcore.device.kernels import Map, MovingView
from mgbcore.graph.graph import Graph, Node
from mgbcore.graph.schedule import Role, Schedule, Step
from mgbcore.ops.views import View


def lower(graph: Graph) -> Schedule:
    schedule = Schedule()
    regions = {node: schedule.add_buffer(node.layout, Role.INPUT) for node in graph.inputs}
    for node, value in graph.constants.items():
        regions[node] = schedule.add_buffer(node.layout, Role.CONSTANT)
        schedule.constants[regions[node].buffer] = value
    for node in graph.nodes:
        regions[node] = _lower_node(schedule, node, [regions[x] for x in node.inputs])
    schedule.results = [_as_result(schedule, regions[node]) for node in graph.outputs]
    return schedule


def _lower_node(schedule: Schedule, node: Node, inputs: list[Region]) -> Region:
    operator = node.operator
    assert operator is not None
    if isinstance(operator, View):
        viewed, *bounds = inputs
        if not bounds:
            return viewed.viewed(*operator.view(viewed.layout))
        view = schedule.add_buffer(node.layout, Role.VIEW, schedule.owner(viewed.buffer))
        kernel = MovingView(view, tuple(inputs), operator.locate)
        schedule.steps.append(Step(kernel, (operator.name,)))
        return view
    result = schedule.add_buffer(node.layout, Role.TEMPORARY)
    schedule.steps += [
        Step(kernel, (operator.name,)) for kernel in operator.kernels(result, *inputs)
    ]
    schedule.unplanned_bytes += node.layout.size * node.layout.dtype.itemsize
    return result


def _as_result(schedule: Schedule, value: Region) -> Region:
    """A result has a buffer to itself, which belongs to the caller."""
    if schedule.is_whole_temporary(value):
        schedule.buffers[value.buffer].role = Role.RESULT
        return value
    shape = value.layout.shape
    layout = axes.dense(shape, value.dtype, axes.common_order(shape, [value.layout]))
    result = schedule.add_buffer(layout, Role.RESULT)
    schedule.steps.append(Step(Map(result, value), ("return",)))
    return result

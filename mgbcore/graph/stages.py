"""Cuts a graph where a shape depends on a computed value. Within a stage all shapes are static."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakValueDictionary

from mgbcore._ext.core.tensor import Tensor
from mgbcore.graph.graph import Graph
from mgbcore.graph.node import Node
from mgbcore.ops.views.base import View


@dataclass
class Stage:
    inputs: list[Node]  # the graph's inputs and earlier stages' outputs
    nodes: list[Node]
    outputs: list[Node]
    waiting: list[Node]  # the nodes whose shapes depend on values that are known only in a call
    # Large constants on the GPUs that read them, which all plans of the stage share.
    uploads: WeakValueDictionary[Hashable, Tensor] = field(default_factory=WeakValueDictionary)

    @cached_property
    def awaited(self) -> list[Node]:
        """The values that the waiting nodes wait for."""
        return list(dict.fromkeys(x for node in self.waiting for x in awaited(node)))

    @cached_property
    def has_effect(self) -> bool:
        return any(node.operator is not None and node.operator.has_effect for node in self.nodes)


def awaited(node: Node) -> list[Node]:
    """The inputs whose values must be computed before the node can be planned."""
    inputs = (node.inputs[position] for position in node.host_inputs)
    return [x for x in inputs if not x.is_folded_at_plan_time]


def cut_into_stages(graph: Graph) -> list[Stage]:
    nodes = graph._live_nodes()
    last = max((node.stage for node in nodes), default=0)
    if last == 0:
        body = [node for node in nodes if node.operator or node.constant is not None]
        return [Stage(graph._given, body, graph.outputs, list(filter(awaited, body)))]
    unread = [*graph._checks, *graph._effects]
    # A node's home is the latest stage that can compute it, where it may fuse with its readers.
    home = dict.fromkeys(graph.outputs, last) | {x: x.stage for x in unread}
    for node in reversed(nodes):
        for x in node.inputs:
            home[x] = min(home.get(x, last), home[node])
        for x in awaited(node):
            home[x] = min(home[x], home[node] - 1)
    stages: list[Stage] = []
    wanted: dict[Node, None] = {}  # by later stages
    for number in reversed(range(last + 1)):
        outputs = [x for x in wanted if home[x] == number and x.operator is not None]
        outputs = graph.outputs if number == last else outputs
        checks = [x for x in unread if x.stage == number]
        stages.append(_stage(number, nodes, outputs, checks, home))
        wanted |= dict.fromkeys(stages[-1].inputs)
        wanted |= dict.fromkeys(stages[-1].awaited)
    stages[-1].inputs = graph._given
    return stages[::-1]


def _stage(
    number: int, nodes: list[Node], outputs: list[Node], checks: list[Node], home: dict[Node, int]
) -> Stage:
    needed, inputs, body = {*outputs, *checks}, [], []
    for node in reversed(nodes):
        if node not in needed:
            continue
        # Constants and views cost nothing, so each stage that needs one makes it again.
        is_free = (
            node.constant is not None
            or node.is_folded_at_plan_time
            or isinstance(node.operator, View)
        )
        if is_free or (node.operator is not None and home[node] == number):
            body.append(node)
            needed.update(node.inputs)
        else:
            inputs.append(node)
    return Stage(inputs[::-1], body[::-1], outputs, list(filter(awaited, body)))

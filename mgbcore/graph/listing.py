"""A graph as text."""

from mgbcore.graph.graph import Graph
from mgbcore.graph.node import Node
from mgbcore.kernels.device import CPU

_LONGEST_SHOWN_VALUE = 8


def listing(graph: Graph) -> str:
    inputs = set(graph.inputs)
    nodes = [node for node in graph._live_nodes() if node not in inputs]
    names = {node: f"%{number}" for number, node in enumerate([*graph.inputs, *nodes])}
    lines = [f"{names[node]}: {_type(node)} = {_definition(node, names)}" for node in nodes]
    parameters = ", ".join(f"{names[node]}: {_type(node)}" for node in graph.inputs)
    returned = ", ".join(names[node] for node in graph.outputs)
    return "\n    ".join([f"graph({parameters}):", *lines, f"return {returned}"])


def _type(node: Node) -> str:
    lengths = ", ".join("?" if length is None else str(length) for length in node.spec.shape)
    return f"{node.spec.dtype}[{lengths}]" + ("" if node.device is CPU else f" on {node.device}")


def _definition(node: Node, names: dict[Node, str]) -> str:
    if node.operator is None:
        if node.constant is None:
            return "random key"
        is_short = node.constant.size <= _LONGEST_SHOWN_VALUE
        return str(node.constant.tolist()) if is_short else "constant"
    parameters = [
        f"{name}={value}"
        for name, value in vars(node.operator.definition).items()
        if name not in ("_identity", "_latest", "reason", "destination")
        and not (value is None or (isinstance(value, tuple) and not value))
    ]
    return f"{node.operator.name}({', '.join([*(names[x] for x in node.inputs), *parameters])})"

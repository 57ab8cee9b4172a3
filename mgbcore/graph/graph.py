"""A pure dataflow graph."""

from dataclasses import dataclass, field

from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.tensor import Tensor
from mgbcore.ops.operator import Operator


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """A value. Its layout is the one that an eager call would give it."""

    layout: TensorLayout
    operator: Operator | None = None  # None for an input or a constant
    inputs: "tuple[Node, ...]" = ()


@dataclass
class Graph:
    inputs: list[Node] = field(default_factory=list)
    constants: dict[Node, Tensor] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)  # of operators, each after its inputs
    outputs: list[Node] = field(default_factory=list)

    def add_input(self, layout: TensorLayout) -> Node:
        self.inputs.append(Node(layout))
        return self.inputs[-1]

    def add_constant(self, value: Tensor) -> Node:
        node = Node(value.layout)
        self.constants[node] = value
        return node

    def add(self, operator: Operator, *inputs: Node) -> Node:
        layout = operator.result_layout(*(node.layout for node in inputs))
        self.nodes.append(Node(layout, operator, inputs))
        return self.nodes[-1]

"""Records the operators that a function applies, as a graph."""

from collections.abc import Hashable

import numpy as np

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.tensor import Tensor
from mgbcore.graph.graph import Graph, Node
from mgbcore.ops.apply import apply, recording
from mgbcore.ops.operator import Operator
from mgbcore.ops.views import View
from mgbcore.runtime.traced import TracedScalar, TracedTensor, Variable, write_error

_CAPTURED = "an array that it captured or made with plain NumPy"
_SHARED_BY_VALUE_BYTES = 256


class Trace:
    def __init__(self) -> None:
        self.graph = Graph()
        self._examples: dict[Node, Tensor] = {}  # values in the call being traced, as needed
        self._captured: dict[Hashable, Node] = {}

    def add_input(self, example: Tensor, *, is_scalar: bool) -> Tensor:
        node = self.graph.add_input(example.layout)
        self._examples[node] = example
        kind: type[TracedTensor] = TracedScalar if is_scalar else TracedTensor
        return kind._of(Variable(self, self.graph, node, "its argument"))

    def node_of(self, tensor: Tensor) -> Node:
        return tensor._read() if isinstance(tensor, TracedTensor) else self._capture(tensor)

    def record(self, operator: Operator, inputs: tuple[Tensor, ...], out: Tensor | None) -> Tensor:
        nodes = list(map(self.node_of, inputs))
        if isinstance(operator, View):
            viewed = inputs[0]
            if not isinstance(viewed, TracedTensor):
                viewed = TracedTensor._of(Variable(self, self.graph, nodes[0], _CAPTURED))
            return viewed._apply_view(operator, *nodes[1:])
        result = self.graph.add(operator, *nodes)
        if out is None:
            return TracedTensor._of(Variable(self, self.graph, result))
        if not isinstance(out, TracedTensor):
            raise write_error(_CAPTURED)
        operator.check_out(result.layout, out.layout)
        out._write(result)
        return out

    def peek(self, tensor: Tensor) -> Tensor:
        wanted = self.node_of(tensor)
        pending = [wanted]
        with recording(None):
            while pending:
                node = pending.pop()
                unknown = [x for x in node.inputs if x not in self._examples]
                if unknown:
                    pending += [node, *unknown]
                elif node not in self._examples:
                    self._examples[node] = self._evaluate(node)
        return self._examples[wanted]

    def release_examples(self) -> None:
        """A traced tensor that escapes must not keep the call's arguments alive."""
        self._examples.clear()

    def _evaluate(self, node: Node) -> Tensor:
        inputs = [self._examples[x] for x in node.inputs]
        if node.operator is None:
            return self.graph.constants[node]
        if isinstance(node.operator, View):
            return node.operator.locate(*inputs)
        return apply(node.operator, *inputs)

    def _capture(self, tensor: Tensor) -> Node:
        """A constant with the values that the tensor has now. A read-only one is not copied."""
        array = tensor.numpy()
        by_value = tensor._writable and array.nbytes <= _SHARED_BY_VALUE_BYTES
        key = array.tobytes() if by_value else array.ctypes.data, tensor.layout, tensor._writable
        known = self._captured.get(key)
        # The traced code may have changed a writable array since it was last used.
        if known is None or (tensor._writable and not self._holds(known, tensor)):
            value = as_tensor(np.array(array)) if tensor._writable else tensor
            known = self._captured[key] = self.graph.add_constant(value)
        return known

    def _holds(self, constant: Node, tensor: Tensor) -> bool:
        return self.graph.constants[constant].numpy().tobytes() == tensor.numpy().tobytes()

"""A *trace* records the operators that a function applies, as a graph."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._errors import add_site, calling_site, raising_site
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, at_address
from mgbcore.dispatch.apply import attributed_site, current_trace, expanded, tracing_into
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import DepType
from mgbcore.dispatch.spec import Spec
from mgbcore.graph.graph import Graph
from mgbcore.graph.inference import evaluate
from mgbcore.graph.node import Node
from mgbcore.kernels.device import Device, as_device
from mgbcore.ops.copies import Copy
from mgbcore.ops.gradients import WithGradientOf
from mgbcore.ops.reductions.base import Sum
from mgbcore.ops.views.base import Alias, View
from mgbcore.tracing.randomness import as_result, check_is_kept, source_in
from mgbcore.tracing.traced import TracedTensor, Variable, traced, write_error

_CAPTURED = "an array that it captured"
_SHARED_BY_VALUE_BYTES = 256


class Trace:
    def __init__(self, graph: Graph | None = None, *, keeps_gradients: bool = False) -> None:
        outer = current_trace()
        self.outer = outer if isinstance(outer, Trace) else None
        self.graph = Graph() if graph is None else graph
        self.keeps_gradients: bool = keeps_gradients or bool(outer and outer.keeps_gradients)
        # What the graph's inputs stand for: arrays, or tensors of the trace around this one.
        self.arguments: list[Tensor] = []
        self._examples: dict[Node, Tensor] = {}  # the values known in the call being traced
        self._captured: dict[Hashable, Node] = {}
        # A deferred call already knows its random keys, and its mask's count of true entries.
        self.drawn_keys: list[Tensor] = []
        self.known_count: int | None = None
        # The bit generators that the traced code has made.
        self.new_generators: list[Any] = [] if self.outer is None else self.outer.new_generators

    @property
    def is_open(self) -> bool:
        trace: Any = current_trace()
        while trace is not None and trace is not self:
            trace = trace.outer
        return trace is self

    def add_argument(self, argument: Tensor, *, is_scalar: bool = False) -> Tensor:
        if isinstance(argument, TracedTensor):
            outer = argument._read()
            node = self.graph._add_input(
                outer.spec, outer.layout, outer.device, is_contiguous=outer.is_contiguous
            )
            # Later writes to the argument must not show here.
            argument = traced(Variable(argument._variable.trace, outer))
        else:
            spec = Spec(argument.shape, argument.dtype)
            node = self.graph._add_input(spec, argument.layout, argument.device)
            self._examples[node] = argument
        self.arguments.append(argument)
        return traced(Variable(self, node, "its argument"), is_scalar=is_scalar)

    def add_input(self, layout: TensorLayout, device: Device) -> TracedTensor:
        """Adds a graph input that has no example value, and that the traced code may write to."""
        node = self.graph._add_input(Spec(layout.shape, layout.dtype), layout, device)
        return traced(Variable(self, node))

    def add_constant(self, value: Tensor) -> Tensor:
        return traced(Variable(self, self.graph._add_constant(value), _CAPTURED))

    def add_open_input(self, spec: Spec) -> Tensor:
        layout = None if spec.shape else as_tensor(np.empty((), spec.dtype)).layout
        node = self.graph._add_input(spec, layout, as_device(spec.device))
        return traced(Variable(self, node, "its argument"))

    def draw_key(self, generator: Any) -> Tensor:
        if self.drawn_keys:
            return self.drawn_keys.pop(0)
        check_is_kept(generator, self.new_generators)
        return traced(Variable(self, self.graph._add_draw(source_in(self.graph, generator))))

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        """Traces the function. Its result arrays become the outputs; returns how they nest."""
        try:
            with tracing_into(self):
                structure, results = trees.flatten(function(*args, **kwargs))
                self.graph.outputs = [self.node_of(as_tensor(result)) for result in results]
                structure = trees.replace_statics(structure, partial(as_result, self.graph))
        except (ValueError, IndexError, TypeError) as error:
            add_site(error, raising_site(error))
            raise
        finally:
            # A traced tensor that escapes must not keep the call's arguments alive.
            self._examples.clear()
        return structure

    def add(self, operator: Builtin, *inputs: Node, is_bound: bool = False) -> Node:
        site = attributed_site() or calling_site()
        return self.graph._add(operator, inputs, site, is_bound=is_bound)

    def node_of(self, tensor: Tensor) -> Node:
        if not isinstance(tensor, TracedTensor):
            return self._capture(tensor)
        node = tensor._read()
        if tensor._variable.trace is self:
            return node
        if node not in self._captured:
            self._captured[node] = self.node_of(self.add_argument(tensor))
        return self._captured[node]

    def record(self, operator: Builtin, inputs: tuple[Tensor, ...], out: Tensor | None) -> Tensor:
        if operator.expands:
            result = expanded(operator, inputs)
            has_rule = operator.defines("gradient")
            return WithGradientOf(operator.definition)(result, *inputs) if has_rule else result
        nodes = [self.node_of(x) for x in inputs]
        if isinstance(operator, View) and not (isinstance(operator, Alias) and len(nodes) > 1):
            return self._record_view(operator, inputs[0], nodes)
        moving = [nodes[i] for i in operator.positions(DepType.HOST_VALUE_DYNOUT, len(nodes))]
        fixed = self._bound_as_called(operator, nodes[0], moving) if moving else None
        node = self.add(fixed or operator, *nodes, is_bound=fixed is not None)
        if out is None:
            is_scalar = operator.gives_scalars and not node.spec.shape
            return traced(Variable(self, node), is_scalar=is_scalar)
        if not isinstance(out, TracedTensor):
            raise write_error(_CAPTURED)
        operator.check_out(node.spec, out._read().layout or out._read().spec)
        out._write(node)
        return out

    def _record_view(self, operator: View, viewed: Tensor, nodes: list[Node]) -> Tensor:
        if not isinstance(viewed, TracedTensor) or viewed._variable.trace is not self:
            viewed = traced(Variable(self, nodes[0], _CAPTURED))
        fixed = self._bound_as_called(operator, nodes[0], nodes[1:]) if nodes[1:] else None
        if isinstance(fixed, View):
            return viewed._apply_view(fixed, *nodes[1:], is_bound=True)
        return viewed._apply_view(operator, *nodes[1:])

    def _bound_as_called(self, operator: Builtin, x: Node, bounds: list[Node]) -> Builtin | None:
        """The operator with this call's bounds, if known, so that Python sees real lengths."""
        examples = map(self._peek, bounds) if x.layout is not None else ()
        values = [example.numpy() for example in examples if example is not None]
        return operator.bind(*values) if len(values) == len(bounds) else None

    def constant_value(self, tensor: Tensor) -> NDArray[Any] | int | None:
        node = self.node_of(tensor)
        if self.known_count is not None and isinstance(node.operator, Sum):
            return self.known_count
        return None if node.constant is None else node.constant.numpy()

    def _peek(self, wanted: Node) -> Tensor | None:
        """A node's value in the traced call. None if that needs an unknown input or layout.

        It is None too if it needs an effect, which may run only in its place.
        """
        pending = [wanted]
        while pending:
            node = pending.pop()
            if node in self._examples:
                continue
            if not node.has_static_layout or (node.operator and node.operator.has_effect):
                return None
            if unknown := [x for x in node.inputs if x not in self._examples]:
                pending += [node, *unknown]
            elif node.operator is not None:
                self._examples[node] = evaluate(
                    node.operator, [self._examples[x] for x in node.inputs]
                )
            elif (value := self._example_of_leaf(node)) is not None:
                self._examples[node] = value
            else:
                return None
        return self._examples[wanted]

    def _example_of_leaf(self, node: Node) -> Tensor | None:
        if node.constant is not None or self.outer is None or not self.arguments:
            return node.constant
        if node in self.graph._draws:
            return None
        return self.outer._peek(self.outer.node_of(self.arguments[self.graph.inputs.index(node)]))

    def _capture(self, tensor: Tensor) -> Node:
        """A constant with the values that the tensor has now. A read-only one is not copied."""
        by_value = tensor._writable and tensor.nbytes <= _SHARED_BY_VALUE_BYTES
        identity = tensor.numpy().tobytes() if by_value else tensor._address
        key = identity, tensor.layout, tensor.device, tensor._writable
        known = self._captured.get(key)
        # The traced code may have changed a writable array since it was last used.
        if known is None or (tensor._writable and not by_value and not _is_copy_of(known, tensor)):
            value = _read_only_copy(tensor) if tensor._writable else tensor
            known = self._captured[key] = self.graph._add_constant(value)
        return known


def _read_only_copy(tensor: Tensor) -> Tensor:
    copy = evaluate(Copy(order="K"), [tensor])
    return at_address(copy._storage, copy._address, copy.layout, False, copy.device)


def _is_copy_of(node: Node, tensor: Tensor) -> bool:
    assert node.constant is not None
    return node.constant.numpy().tobytes() == tensor.numpy().tobytes()

"""Adds one graph, and its backward pass, to the trace that is being recorded."""

from collections.abc import Callable, Sequence

from mgbcore._errors import add_site
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.symbols import is_symbol
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, attributed_to, current_trace
from mgbcore.dispatch.spec import may_be_equal
from mgbcore.graph.graph import Graph
from mgbcore.graph.node import Node
from mgbcore.ops.copies import converted, zero_gradient
from mgbcore.ops.formats import in_format_of
from mgbcore.ops.reductions.base import sum_like


def replay(
    graph: Graph,
    inputs: Sequence[Tensor],
    recall: Callable[[Node, list[Tensor]], Tensor | None] | None = None,
) -> dict[Node, Tensor]:
    """Applies the graph's operators to its inputs and keys. Returns the value of each live node.

    If the effects have run already, `recall(node, its inputs)` gives any result that is needed.
    """
    values = dict(zip(graph._given, inputs, strict=True))
    for node in graph._live_nodes():
        if node.constant is not None:
            tracer = current_trace() if is_symbol(node.constant) else None
            values[node] = node.constant if tracer is None else tracer.add_constant(node.constant)
        elif node.operator is not None:
            operands = [values[x] for x in node.inputs]
            with attributed_to(node.site):
                if recall is None or not node.operator.has_effect:
                    values[node] = apply(node.operator, *operands)
                elif (result := recall(node, operands)) is not None:
                    values[node] = result
    return values


def backward(
    graph: Graph, values: dict[Node, Tensor], wanted: Sequence[Node], upstream: Sequence[Tensor]
) -> list[Tensor]:
    """The gradients of the wanted inputs, given those of the outputs and a replay's values."""
    nodes, varying = graph._live_nodes(), set(wanted)
    for node in nodes:
        is_reached = _is_collective(node) or not varying.isdisjoint(node.inputs)
        if is_reached and node.spec.dtype.kind not in "biu":
            varying.add(node)
    gradients: dict[Node, Tensor] = {}

    def accumulate(node: Node, gradient: Tensor | None, *, may_be_larger: bool) -> None:
        if gradient is not None and node in varying:
            gradient = _fitted(as_tensor(gradient), values[node], may_be_larger)
            gradients[node] = gradients[node] + gradient if node in gradients else gradient

    for output, gradient in zip(graph.outputs, upstream, strict=True):
        accumulate(output, gradient, may_be_larger=False)
    for node in reversed(nodes):
        if _is_collective(node) and node in varying and node not in gradients:
            gradients[node] = zero_gradient(values[node])
        if node.operator is None or node not in gradients:
            continue
        operator, inputs = node.operator, [values[x] for x in node.inputs]
        try:
            with attributed_to(node.site):
                parts = operator.gradient(gradients.pop(node), values[node], *inputs)
                for x, part in zip(node.inputs, parts, strict=False):
                    accumulate(x, part, may_be_larger=operator.broadcasts)
        except (TypeError, ValueError) as error:
            add_site(error, node.site)
            raise
    return [
        in_format_of(values[x], gradients[x] if x in gradients else zero_gradient(values[x]))
        for x in wanted
    ]


def _is_collective(node: Node) -> bool:
    """Another process may vary its input or use its result, so its gradient is always taken."""
    return node.operator is not None and node.operator.is_collective


def _fitted(gradient: Tensor, x: Tensor, may_be_larger: bool) -> Tensor:
    """Undoes broadcasting, promotion and the move to another device, once for all operators."""
    if not may_be_equal(gradient.shape, x.shape) or (
        may_be_larger and (None in x.shape or None in gradient.shape)
    ):
        gradient = sum_like(gradient, x)
    return converted(gradient, x.dtype, copy=False).to_device(x.device)

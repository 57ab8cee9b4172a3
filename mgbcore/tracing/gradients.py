"""Differentiates a function inside a trace. The backward pass joins the forward one there."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import Gradients
from mgbcore.graph.autodiff import backward, replay
from mgbcore.graph.node import Node
from mgbcore.ops.copies import copy, zero_gradient
from mgbcore.ops.creation import ones_like
from mgbcore.ops.gradients import WithPullback
from mgbcore.tracing.randomness import draw_keys
from mgbcore.tracing.trace import Trace


class Differentiated:
    """The graph of `function(*tensors)`, to be replayed with its gradients in the active trace."""

    def __init__(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> None:
        trace = Trace(keeps_gradients=True)
        self.structure = trace.call(function, list(map(trace.add_argument, tensors)), {})
        self.graph = trace.graph
        # Drawn once, so that every replay sees the same keys.
        self._arguments = trace.arguments + draw_keys(self.graph._draws.values())
        self._forward: dict[Node, Tensor] = {}

    def outputs(self) -> list[Tensor]:
        self._forward = replay(self.graph, self._arguments)
        return [copy(self._forward[x], "K") for x in self.graph.outputs]

    def gradients(self, wanted: Sequence[int], upstream: Sequence[Tensor]) -> list[Tensor]:
        """The gradients by the inputs at `wanted`. Effects run in `outputs`, and not here."""
        values = replay(self.graph, self._arguments, lambda node, _: self._forward.get(node))
        inputs = [self.graph.inputs[position] for position in wanted]
        return [copy(x, "K") for x in backward(self.graph, values, inputs, upstream)]

    def of_scalar(self, wanted: Sequence[int], *, with_value: bool) -> list[Tensor]:
        """The gradients of a scalar result, followed by that result if `with_value`."""
        values = replay(self.graph, self._arguments)
        result = values[self.graph.outputs[0]]
        inputs = [self.graph.inputs[position] for position in wanted]
        gradients = backward(self.graph, values, inputs, [ones_like(result)])
        return [copy(x, "K") for x in gradients + [result] * with_value]


def with_rule(rule: Callable[..., Any], args: tuple[Any, ...], result: Any, residuals: Any) -> Any:
    """Attaches `rule(residuals, upstream)` to the result, to give the arguments' gradients."""
    structure, results = trees.flatten(result)
    saved_structure, saved = trees.flatten(residuals)
    counts = [len(trees.flatten(argument)[1]) for argument in args]

    def pullback(which: int, upstream: Tensor, *inputs: Tensor) -> Gradients:
        """Pulls back one result's gradient. By linearity, those of several results add up."""
        outputs, kept = inputs[sum(counts) :][: len(results)], inputs[sum(counts) + len(results) :]
        given = [upstream if i == which else zero_gradient(x) for i, x in enumerate(outputs)]
        parts = rule(
            trees.unflatten(saved_structure, list(kept)), trees.unflatten(structure, given)
        )
        return _flattened(trees.keyed_like(trees.flatten(args)[0], parts), counts)

    inputs = *trees.flatten(args)[1], *results, *saved
    attached = [
        WithPullback(functools.partial(pullback, which))(x, *inputs)
        for which, x in enumerate(results)
    ]
    return trees.unflatten(structure, attached)


def _flattened(parts: Any, counts: list[int]) -> Gradients:
    if isinstance(parts, tuple | list) and len(parts) == len(counts):
        gradients = [
            trees.flatten(part)[1] if part is not None and count else [None] * count
            for part, count in zip(parts, counts, strict=True)
        ]
        if list(map(len, gradients)) == counts:
            return [None if x is None else as_tensor(x) for part in gradients for x in part]
    raise TypeError(
        f"custom_vjp: the backward rule must return a tuple of {len(counts)} gradients "
        f"that nest as the arguments do, got {parts!r}"
    )

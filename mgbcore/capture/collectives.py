"""Defers a call that holds collectives while a gradient is being taken.

A gradient repeats the calls on its tape, but a collective must run once. So the call becomes two.
The first lies on no tape: it runs the collectives, and gives what they *received*. The second lies
on every open tape, and computes the call's results from that.

Each rank must also take part in the gradient of every collective, even if its own input is a
constant or its own loss ignores the result. So the second call takes each tape's *token*, a value
that the tape's gradient counts among its results, and gives the next one.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.signatures import Rule
from mgbcore._ext.capture.tapes import Tape
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import Gradients
from mgbcore.graph.autodiff import replay
from mgbcore.graph.graph import Graph
from mgbcore.graph.node import Node
from mgbcore.kernels.records import record
from mgbcore.ops.copies import copy
from mgbcore.ops.elementwise.ufuncs import add
from mgbcore.ops.gradients import stop_gradient
from mgbcore.ops.views.base import Alias
from mgbcore.tracing.randomness import draw_keys
from mgbcore.tracing.trace import Trace


class CollectiveOnTapeError(Exception):
    """Refuses a call that a gradient would repeat, so that it is split."""


class Token:
    """Holds one tape's token. A tape without collectives has none."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self.value: Any = None

    def started(self) -> Any:
        return self._tape.start(np.zeros(())) if self.value is None else self.value


@record
class Received(Alias, abstract=True):
    """What a collective gave, with its gradient. Then come its input, and the tokens."""

    collective: Builtin
    is_collective = True

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [None, *self.collective.gradient(upstream, result, inputs[1])]


def refuse_collectives(rule: Rule, graph: Graph) -> None:
    """Raises for a call under a tape that has yet to be split."""
    if getattr(rule.traced, "func", None) is not _receive and _collectives(graph):
        raise CollectiveOnTapeError


def defer_in_two(
    deferrer: Deferring, tokens: Sequence[Token], rule: Rule, args: tuple[Any, ...], kwargs: Any
) -> Any:
    """The results of the call, or NotImplemented."""
    first, second = _halves(rule)
    if (received := deferrer.defer(first, *args, **kwargs)) is NotImplemented:
        return NotImplemented
    given = received, [token.started() for token in tokens]
    if (made := deferrer.defer(second, *args, **kwargs, _given=given)) is NotImplemented:
        return NotImplemented
    for token in tokens:
        token.value = made[1]
    return made[0]


@lru_cache(maxsize=64)
def _halves(rule: Rule) -> list[Rule]:
    return [
        Rule(
            rule.name,
            partial(half, rule.traced),
            result_kind=rule.result_kind,
            is_ours=rule.is_ours,
            must_plan=True,
            sizes=(rule.sizes_position, rule.sizes_keyword),
        )
        for half in (_receive, _go_on)
    ]


def _receive(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The results of the function's collectives, and the random keys that led to them."""
    trace = Trace(keeps_gradients=True)
    trace.call(function, args, kwargs)
    keys = draw_keys(trace.graph._draws.values())
    values = replay(trace.graph, trace.arguments + keys)
    return [stop_gradient(values[x]) for x in _collectives(trace.graph)], list(map(copy, keys))


def _go_on(function: Callable[..., Any], /, *args: Any, _given: Any, **kwargs: Any) -> Any:
    """The function's results, and the next token."""
    (results, keys), tokens = _given
    trace = Trace(keeps_gradients=True)
    structure = trace.call(function, args, kwargs)
    received = dict(zip(_collectives(trace.graph), results, strict=True))

    def recall(node: Node, inputs: list[Tensor]) -> Tensor | None:
        if node.operator is None or node not in received:
            return None
        return Received(node.operator)(received[node], *inputs, *tokens)

    values = replay(trace.graph, trace.arguments + keys, recall)
    outputs = [copy(values[x], "K") for x in trace.graph.outputs]
    return trees.unflatten(structure, outputs), reduce(add, tokens, as_tensor(0.0))


def _collectives(graph: Graph) -> list[Node]:
    """The nodes that communicate, in order."""
    return [
        x
        for x in graph._effects
        if x.operator and x.operator.is_collective and x.operator.has_effect
    ]

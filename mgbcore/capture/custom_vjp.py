"""`custom_vjp`: lets a user supply a function's gradient rule."""

import functools
import inspect
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

import numpy as np

from mgbcore._ext.capture.containers import mapped
from mgbcore._ext.capture.signatures import Rule
from mgbcore._ext.capture.stand_ins import is_pending
from mgbcore._ext.capture.survey import layout_of
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.twins.watcher import call_unwatched, call_watched, current_watcher
from mgbcore.capture.deferrer import Deferrer
from mgbcore.capture.tape import must_defer
from mgbcore.dispatch.apply import current_trace, tracing_into
from mgbcore.graph.autodiff import replay
from mgbcore.graph.graph import Graph
from mgbcore.kernels.device import CPU
from mgbcore.tracing.gradients import with_rule
from mgbcore.tracing.randomness import draw_keys
from mgbcore.tracing.trace import Trace
from mgbcore.tracing.watching import watched

_in_forward_rule: ContextVar[tuple[object, ...]] = ContextVar("mgbcore.custom_vjp", default=())


class _TracedRule:
    """A backward rule, traced for the current call.

    Its Python may read anything, so each call traces it. Equal graphs then share one gradient.
    """

    def __init__(self, rule: Callable[..., Any], residuals: Any, result: Any) -> None:
        structure, arrays = trees.flatten((residuals, result))
        with tracing_into(None):
            trace = Trace(keeps_gradients=True)
        inputs = [
            trace.add_input(layout_of(x), x.device if isinstance(x, Tensor) else CPU)
            for x in (array if is_pending(array) else as_tensor(array) for array in arrays)
        ]
        arguments = trees.unflatten(structure, inputs)
        self._graph, self._error = trace.graph, None
        try:
            self._structure = call_unwatched(trace.call, watched(rule), arguments, {})
            self._identity: Hashable = self._structure, _identity_of(trace.graph)
        except Exception as error:  # it is raised only if this gradient is asked for
            self._error, self._identity = type(error)(*error.args), repr(error)

    def __call__(self, residuals: Any, upstream: Any) -> Any:
        if self._error is not None:
            raise self._error
        inputs = trees.flatten((residuals, upstream))[1]
        values = replay(self._graph, [*inputs, *draw_keys(self._graph._draws.values())])
        return trees.unflatten(self._structure, [values[x] for x in self._graph.outputs])


def _identity_of(graph: Graph) -> Hashable:
    numbers = {node: number for number, node in enumerate(graph._nodes)}
    parts: list[Hashable] = [numbers[output] for output in graph.outputs]
    for node in graph._nodes:
        if node.operator is not None:
            parts.append((node.operator._identity, *map(numbers.get, node.inputs)))
        else:
            parts.append((node.layout, None if node.constant is None else node.constant.tobytes()))
    return tuple(parts)


def _attached(rule: _TracedRule, args: tuple[Any, ...], result: Any, residuals: Any) -> Any:
    return with_rule(rule, args, result, residuals) if current_trace() else result


_ATTACH = Rule("custom_vjp", _attached)


class CustomVjp:
    """A function with a gradient of its own, which `defvjp` supplies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` returns (result, residuals).

        `backward(residuals, the result's gradient)` returns a tuple with each argument's gradient,
        or None for zero. It is traced, and may use no differentiated value but those it is given.
        """
        self._rules = forward, backward

    def _no_forward_rule(self, *args: Any) -> tuple[Any, None]:
        return call_watched(self._function, *args), None

    def _no_rule(self, residuals: Any, upstream: Any) -> Any:
        raise TypeError(f"custom_vjp: call defvjp on {self._function!r} before differentiating")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tracer, deferrer = current_trace(), current_watcher()
        if tracer is not None:
            may_be_differentiated = tracer.keeps_gradients
        else:
            may_be_differentiated = isinstance(deferrer, Deferrer) and deferrer.tapes != 0
        # A forward rule usually calls the function itself.
        if not may_be_differentiated or self in _in_forward_rule.get():
            return call_watched(self._function, *args, **kwargs)
        if kwargs:
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"custom_vjp: rules take arguments by position, got {bound.kwargs}")
            args = bound.args
        forward, rule = self._rules or (self._no_forward_rule, self._no_rule)
        token = _in_forward_rule.set((*_in_forward_rule.get(), self))
        try:
            result, residuals = call_watched(forward, *args)
        finally:
            _in_forward_rule.reset(token)
        if tracer is not None or not isinstance(deferrer, Deferrer):
            return with_rule(watched(rule), args, result, residuals)
        traced_rule = _TracedRule(rule, residuals, result)
        args, residuals = mapped(_if_array, (args, residuals))
        return must_defer(deferrer, _ATTACH, traced_rule, args, result, residuals)


def _if_array(value: Any) -> Any:
    """None for a non-array: only the backward rule reads it, and that is already traced."""
    return value if isinstance(value, np.ndarray | np.generic | Tensor) else None


def custom_vjp(function: Callable[..., Any], /) -> CustomVjp:
    """Lets `defvjp(forward, backward)` replace the gradient of a function."""
    return CustomVjp(function)

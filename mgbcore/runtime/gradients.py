"""`grad` and its kin. The backward pass is a graph too, fused and planned with the forward one."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from mgbcore._ext import trees
from mgbcore._ext.compiled import in_callers_kind
from mgbcore._ext.convert import as_tensor
from mgbcore._ext.layout import integers
from mgbcore._ext.tensor import Tensor
from mgbcore.graph.autodiff import backward, replay
from mgbcore.ops.apply import current_recorder, recording
from mgbcore.ops.copies import copy, zero_gradient
from mgbcore.ops.creation import ones_like
from mgbcore.ops.formats import copy_in_format
from mgbcore.ops.gradients import WithPullback
from mgbcore.ops.operator import Gradients
from mgbcore.ops.spec import may_be_equal
from mgbcore.runtime.randomness import draw_keys, guarded
from mgbcore.runtime.runner import Runner
from mgbcore.runtime.trace import Trace

_in_forward_rule: ContextVar[tuple[object, ...]] = ContextVar("mgbcore.custom_vjp", default=())


class _Differentiated:
    """A function's graph for one call. The first inputs are the arrays to differentiate by."""

    def __init__(
        self, function: Callable[..., Any], chosen: Sequence[Any], others: Sequence[Any] = ()
    ) -> None:
        """The function takes the chosen arguments, then the others."""
        trace = Trace(keeps_gradients=True)
        self.structure, self.arrays = _flatten_with_numbers(tuple(chosen))
        inputs = [trace.add_argument(_as_differentiable(x)) for x in self.arrays]
        structure, arrays = trees.flatten(tuple(others))
        fixed = [trace.add_argument(as_tensor(array)) for array in arrays]
        others = trees.unflatten(guarded(trace.graph, structure, by_position=False), fixed)
        args = *trees.unflatten(self.structure, inputs), *others
        self.results = trace.call(function, args, {})
        self.graph = trace.graph
        # Drawn once, so that every replay sees the same keys.
        self.arguments = trace.arguments + draw_keys(self.graph._draws.values())

    def run(self, build: Callable[..., list[Tensor]], *extra: Tensor) -> list[Any]:
        """`build(arguments, extra)`, recorded in the active trace or else compiled and run."""
        if current_recorder() is not None:
            return [copy(x, "K") for x in build(self.arguments, extra)]
        trace, tensors = Trace(), [*self.arguments, *extra]
        inputs, count = list(map(trace.add_argument, tensors)), len(self.arguments)
        trace.call(build, (inputs[:count], inputs[count:]), {})
        tensors += draw_keys(trace.graph._draws.values())
        return in_callers_kind(Runner(trace.graph).run(tensors), self.arrays)

    def outputs(self, arguments: Sequence[Tensor], extra: Sequence[Tensor]) -> list[Tensor]:
        values = replay(self.graph, arguments)
        return [values[x] for x in self.graph.outputs]

    def gradients(self, arguments: Sequence[Tensor], upstream: Sequence[Tensor]) -> list[Tensor]:
        """After `outputs`, which has had the function's effects."""
        values = replay(self.graph, arguments, with_effects=False)
        return backward(self.graph, values, self.graph.inputs[: len(self.arrays)], upstream)

    def of_scalar(self, arguments: Sequence[Tensor], *, with_value: bool) -> list[Tensor]:
        """The gradients of the one result, and perhaps that too."""
        values = replay(self.graph, arguments)
        result, wanted = values[self.graph.outputs[0]], self.graph.inputs[: len(self.arrays)]
        return backward(self.graph, values, wanted, [ones_like(result)]) + [result] * with_value


def _flatten_with_numbers(tree: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """As `trees.flatten`, but Python numbers count as arrays."""
    structure, arrays = trees.flatten(tree)
    structure = trees.replace_statics(structure, lambda x: None if x is None else as_tensor(x))
    return trees.flatten(trees.unflatten(structure, arrays))


def _as_differentiable(value: Any) -> Tensor:
    tensor = as_tensor(value)
    if tensor.dtype.kind not in "fc":
        raise TypeError(
            f"grad: an argument to differentiate by must hold floats, got {tensor.dtype}. "
            "An index or a shape has no gradient: leave it out of argnums"
        )
    return tensor


def _derivative(
    function: Callable[..., Any], argnums: int | Sequence[int], *, with_value: bool
) -> Callable[..., Any]:
    numbers = integers(argnums, "argnums")

    @functools.wraps(function, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        places = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
        if len(set(places)) != len(numbers):
            raise ValueError(f"grad: argnums must be distinct ones of {len(args)}, got {argnums}")
        rest = {place: value for place, value in enumerate(args) if place not in places}

        def reordered(*given: Any) -> Any:
            *chosen, rest, kwargs = given
            merged = rest | dict(zip(places, chosen, strict=True))
            return function(*(merged[place] for place in range(len(args))), **kwargs)

        call = _Differentiated(reordered, [args[place] for place in places], [rest, kwargs])
        specs = [x.spec for x in call.graph.outputs]
        if len(call.results) != 1 or specs[0].shape or specs[0].dtype.kind != "f":
            raise TypeError(
                f"grad: the function must return one 0-d float, got {specs}. An index or a shape "
                "has no gradient; for other results, use mg.vjp"
            )
        results = call.run(lambda arguments, _: call.of_scalar(arguments, with_value=with_value))
        gradients = trees.unflatten(call.structure, results)
        gradients = gradients if isinstance(argnums, Sequence) else gradients[0]
        return (results[-1], gradients) if with_value else gradients

    return derivative


def grad(function: Callable[..., Any], /, argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The gradient of a function with a 0-d float result, by the arguments at `argnums`.

    Those may nest in tuples, lists and dicts. Each call traces anew, unless it is compiled.
    """
    return _derivative(function, argnums, with_value=False)


def value_and_grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0
) -> Callable[..., Any]:
    """As `grad`, but the new function returns (value, gradient)."""
    return _derivative(function, argnums, with_value=True)


def vjp(function: Callable[..., Any], /, *args: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The function's result, and a pullback from its gradient to a tuple of the arguments'."""
    call = _Differentiated(function, args)
    results = trees.unflatten(call.results, call.run(call.outputs))
    # The pullback computes the forward pass again, from the arguments as they are now.
    with recording(None):
        call.arguments = [x if x._is_traced else _snapshot(x) for x in call.arguments]

    def pullback(upstream: Any) -> Any:
        _, arrays = _flatten_with_numbers(trees.keyed_like(call.results, upstream))
        given = list(map(as_tensor, arrays))
        shapes = [x.spec.shape for x in call.graph.outputs]
        if len(given) != len(shapes) or not all(
            map(may_be_equal, (x.shape for x in given), shapes)
        ):
            raise ValueError(
                f"vjp: the results have shapes {shapes}, got {[x.shape for x in given]}"
            )
        return trees.unflatten(call.structure, call.run(call.gradients, *given))

    return results, pullback


def _snapshot(x: Tensor) -> Tensor:
    """NumPy's order puts a broadcast axis innermost, which could change the format."""
    return copy(x, "K") if x.layout.is_non_overlapping else copy_in_format(x)


class CustomVjp:
    """A function with a gradient of its own, which `defvjp` supplies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` returns (result, residuals).

        `backward(residuals, the result's gradient)` returns a tuple with each argument's gradient,
        or None for zero. The only traced tensors that it may use are those that it is given.
        """
        self._rules = forward, backward

    def _no_rule(self, residuals: Any, upstream: Any) -> Any:
        raise TypeError(f"custom_vjp: call defvjp on {self._function!r} before differentiating")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        recorder = current_recorder()
        # A forward rule usually calls the function itself.
        if recorder is None or not recorder.keeps_gradients or self in _in_forward_rule.get():
            return self._function(*args, **kwargs)
        if kwargs:
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"custom_vjp: rules take arguments by position, got {bound.kwargs}")
            args = bound.args
        forward, rule = self._rules or (lambda *xs: (self._function(*xs), None), self._no_rule)
        token = _in_forward_rule.set((*_in_forward_rule.get(), self))
        try:
            result, residuals = forward(*args)
        finally:
            _in_forward_rule.reset(token)
        structure, results = trees.flatten(result)
        saved_structure, saved = trees.flatten(residuals)
        counts = [len(trees.flatten(argument)[1]) for argument in args]

        def pullback(which: int, upstream: Tensor, *inputs: Tensor) -> Gradients:
            """For one result; gradients are linear, so those of several results add up."""
            outputs, kept = (
                inputs[sum(counts) :][: len(results)],
                inputs[sum(counts) + len(results) :],
            )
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


def custom_vjp(function: Callable[..., Any], /) -> CustomVjp:
    """Lets `defvjp(forward, backward)` replace the gradient of a function."""
    return CustomVjp(function)

"""`grad`, `value_and_grad` and `vjp`.

The function runs as watched code, and the deferred calls that its arguments flow through make a
*tape*, whose gradient is derived once. Inside `mg.trace` there is nothing to defer, and the
function is differentiated as a graph.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from mgbcore._ext.capture.stand_ins import is_pending
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import integers
from mgbcore._ext.twins.watcher import call_watched, current_watcher
from mgbcore.capture.compile import CompiledFunction, can_watch
from mgbcore.capture.deferrer import Deferrer
from mgbcore.capture.tape import TapedCall
from mgbcore.dispatch.apply import current_trace
from mgbcore.dispatch.spec import may_be_equal
from mgbcore.runtime.program import trace
from mgbcore.tracing.gradients import Differentiated
from mgbcore.tracing.watching import watched


def _flatten_with_numbers(tree: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """As `trees.flatten`, but Python numbers count as arrays."""
    structure, arrays = trees.flatten(tree)
    structure = trees.replace_statics(structure, lambda x: None if x is None else as_tensor(x))
    return trees.flatten(trees.unflatten(structure, arrays))


def _differentiable(tree: Any) -> tuple[tuple[Any, ...], list[Any]]:
    structure, arrays = _flatten_with_numbers(tree)
    for array in arrays:
        dtype = (array if is_pending(array) else as_tensor(array)).dtype
        if dtype.kind not in "fc":
            raise TypeError(
                f"grad: an argument to differentiate by must hold floats, got {dtype}. "
                "An index or a shape has no gradient: leave it out of argnums"
            )
    return structure, arrays


def _check_scalar(structure: tuple[Any, ...], results: Sequence[Any]) -> None:
    if len(structure) != 1 or results[0].shape or results[0].dtype.kind != "f":
        got = ", ".join(f"{x.dtype} {tuple(x.shape)}" for x in results) or "no array"
        raise TypeError(
            f"grad: the function must return one 0-d float, got {got}. An index or a shape "
            "has no gradient; for other results, use mg.vjp"
        )


def _in_a_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function to run under a deferrer or a trace, and starts one if none is active.

    The wrapper takes an extra first argument: an array of the kind to return results in.
    """

    def ignoring_first(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    own = CompiledFunction(ignoring_first, policy="auto")
    own._always_watch()

    def call(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        if current_trace() is not None or isinstance(current_watcher(), Deferrer):
            return function(*args, **kwargs)
        if can_watch():
            return own(first, *args, **kwargs)
        if function is _vjp:
            raise RuntimeError("vjp: mgbcore cannot watch functions on this Python; use mg.trace")
        return trace(functools.partial(function, **kwargs), *args).compile()(*args)

    return call


def _first_array(tree: Any) -> Any:
    """The array that decides the kind of the results. A Python number counts as a tensor."""
    arrays = _flatten_with_numbers(tree)[1]
    return next((x for x in arrays if not isinstance(x, np.generic)), arrays[0] if arrays else None)


def _derivative(
    function: Callable[..., Any], argnums: int | Sequence[int], *, with_value: bool
) -> Callable[..., Any]:
    numbers = integers(argnums, "argnums")

    def derivative(*args: Any, **kwargs: Any) -> Any:
        count = len(args)
        positions = [number % count for number in numbers if -count <= number < count]
        if len(set(positions)) != len(numbers):
            raise ValueError(f"grad: argnums must be distinct ones of {count}, got {argnums}")
        structure, chosen = _differentiable(tuple(args[position] for position in positions))

        def of_chosen(*arrays: Any) -> Any:
            given = dict(zip(positions, trees.unflatten(structure, list(arrays)), strict=True))
            merged = [given.get(position, value) for position, value in enumerate(args)]
            result = call_watched(function, *merged, **kwargs)
            return np.float64(result) if type(result) is float else result

        deferrer = current_watcher()
        if current_trace() is not None:
            traced = Differentiated(watched(of_chosen), list(map(as_tensor, chosen)))
            _check_scalar(traced.structure, [x.spec for x in traced.graph.outputs])
            results = traced.of_scalar(range(len(chosen)), with_value=with_value)
        else:
            assert isinstance(deferrer, Deferrer)
            taped = TapedCall(deferrer, of_chosen, chosen, is_kept=False)
            _check_scalar(taped.structure, taped.results)
            taped.results.clear()
            results = taped.gradients(deferrer, None, with_value=with_value)
            if with_value:
                results[-1] = deferrer.index(results[-1], ())
        gradients = trees.unflatten(structure, results)
        gradients = gradients if isinstance(argnums, Sequence) else gradients[0]
        return (results[-1], gradients) if with_value else gradients

    watched_derivative = _in_a_call(derivative)

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        chosen = [args[number] for number in numbers if -len(args) <= number < len(args)]
        return watched_derivative(_first_array(chosen), *args, **kwargs)

    return call


def grad(function: Callable[..., Any], /, argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The gradient of a function with a 0-d float result, by the arguments at `argnums`.

    Those may nest in tuples, lists and dicts. The function's Python runs on every call.
    """
    return _derivative(function, argnums, with_value=False)


def value_and_grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0
) -> Callable[..., Any]:
    """As `grad`, but the new function returns (value, gradient)."""
    return _derivative(function, argnums, with_value=True)


def vjp(function: Callable[..., Any], /, *args: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The function's result, and a pullback from its gradient to a tuple of the arguments'."""
    first = _first_array(args)
    result, pullback = _in_a_call(_vjp)(first, function, *args)
    return result, functools.partial(_in_a_call(pullback), first)


def _vjp(function: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], Any]]:
    structure, chosen = _differentiable(args)

    def of_chosen(*arrays: Any) -> Any:
        return call_watched(function, *trees.unflatten(structure, list(arrays)))

    call: Differentiated | TapedCall
    if current_trace() is not None:
        call = Differentiated(watched(of_chosen), list(map(as_tensor, chosen)))
        results = call.outputs()
    else:
        call = TapedCall(cast(Deferrer, current_watcher()), of_chosen, chosen, is_kept=True)
        results, call.results = call.results, []
    shapes, positions = [tuple(x.shape) for x in results], range(len(chosen))

    def pullback(upstream: Any) -> Any:
        _, arrays = _flatten_with_numbers(trees.keyed_like(call.structure, upstream))
        given = [x if is_pending(x) else as_tensor(x) for x in arrays]
        got = [x.shape for x in given]
        if len(got) != len(shapes) or not all(map(may_be_equal, got, shapes)):
            raise ValueError(f"vjp: the results have shapes {shapes}, got {got}")
        if isinstance(call, Differentiated):
            return trees.unflatten(structure, call.gradients(positions, given))
        return trees.unflatten(structure, call.gradients(cast(Deferrer, current_watcher()), given))

    return trees.unflatten(call.structure, results), pullback

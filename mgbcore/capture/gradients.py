"""`grad` and its kin.

The function runs as watched code, and the deferred calls that its arguments flow through make a
*tape*. The gradient is then one more deferred call, which is derived once for each tape. Inside
`mg.trace` there is nothing to defer, and the function is differentiated as a graph.
"""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, cast

import numpy as np

from mgbcore._ext import hooks, trees
from mgbcore._ext.convert import as_tensor
from mgbcore._ext.deferring import is_pending, layout_of
from mgbcore._ext.layout import integers
from mgbcore._ext.pending import Kind, Operand, Walk
from mgbcore._ext.signatures import Rule
from mgbcore._ext.tensor import Tensor
from mgbcore.capture.compile import CompiledFunction, can_watch
from mgbcore.capture.deferrer import Deferrer
from mgbcore.capture.script import Offsets, Script
from mgbcore.device.device import CPU
from mgbcore.graph.autodiff import replay
from mgbcore.ops.apply import current_recorder, recording
from mgbcore.ops.spec import is_dense, may_be_equal
from mgbcore.runtime.gradients import Differentiated, with_rule
from mgbcore.runtime.program import trace
from mgbcore.runtime.randomness import draw_keys
from mgbcore.runtime.trace import Trace
from mgbcore.runtime.watching import watched
from mgbcore.twins.containers import mapped

_in_forward_rule: ContextVar[tuple[object, ...]] = ContextVar("mgbcore.custom_vjp", default=())


class _Tape:
    """The calls from some sources to some results, as a function of traced tensors."""

    def __init__(self, walk: Walk, result_count: int) -> None:
        self._script, self.offsets = Script(walk), Offsets(walk.offsets)
        self._input_count, self._result_count = len(walk.inputs), result_count
        self._sources = [use.source[1] for use in self._script.outputs[result_count:]]

    def gradients(
        self,
        moving: list[int],
        inputs: list[Tensor],
        upstream: list[Tensor] | None,
        with_value: bool,
    ) -> list[Tensor]:
        """Without `upstream`, those of the one result."""

        def forward(*tensors: Tensor) -> list[Tensor]:
            offsets = self.offsets.traced(moving, tensors[self._input_count :])
            return self._script.trace(tensors[: self._input_count], offsets)[: self._result_count]

        differentiated = Differentiated(forward, inputs)
        if upstream is None:
            return differentiated.of_scalar(self._sources, with_value=with_value)
        return differentiated.gradients(self._sources, upstream)


_AS_TENSORS = Rule("grad", _Tape.gradients, is_ours=True, must_plan=True)
_AS_ARRAYS = Rule("grad", _Tape.gradients, result_kind=Kind.ARRAY, must_plan=True)


class _Taped:
    """One call of a function under a tape. Its arrays `chosen` are those to differentiate by."""

    def __init__(
        self,
        deferrer: Deferrer,
        function: Callable[..., Any],
        chosen: list[Any],
        *,
        checks_later: bool,
    ) -> None:
        self._rule = _AS_TENSORS if not chosen or isinstance(chosen[0], Tensor) else _AS_ARRAYS
        bit, operands = deferrer.open_tape(), list[Operand]()
        try:
            arguments = [deferrer.start_tape(_as_source(deferrer, x), bit) for x in chosen]
            operands = sources = deferrer.operands_of(arguments)
            self.structure, self.results = trees.flatten(hooks.call_watched(function, *arguments))
            results = deferrer.operands_of(
                [x if is_pending(x) else as_tensor(x) for x in self.results]
            )
            if not checks_later:
                deferrer.keep_sources(results + sources)
            key, walk = deferrer.tape_walk(results, sources, bit)
            key = len(results), key
            if (tape := deferrer.tables.programs.get(key)) is None:
                deferrer.tables.programs.put(key, tape := _Tape(walk, len(results)))
            tape.offsets.admit(walk.offsets)
            self._tape, self._moving = tape, tape.offsets.moving
            self._inputs = [
                *walk.inputs,
                *deferrer.offset_operands(Offsets.inputs(self._moving, walk.offsets)),
            ]
        finally:
            deferrer.close_tape(bit, operands)

    def gradients(
        self, deferrer: Deferrer, upstream: list[Any] | None, *, with_value: bool = False
    ) -> list[Any]:
        gradients = deferrer.defer(
            self._rule, self._tape, self._moving, self._inputs, upstream, with_value
        )
        if gradients is NotImplemented:
            refusal = deferrer.refusal
            raise (
                type(refusal)(*refusal.args)
                if isinstance(refusal, Exception)
                else TypeError(f"grad: {refusal}")
            )
        return list(gradients)


def _as_source(deferrer: Deferrer, x: Any) -> Any:
    """An array over dense memory that no other stand-in names."""
    if not is_pending(x) and (
        layout_of(x) is None
        or (type(x) not in (np.ndarray, np.memmap) and not isinstance(x, np.generic | Tensor))
    ):
        x = as_tensor(x)
    if is_pending(x) or not is_dense(layout_of(x)):
        return deferrer.defer(_SOURCE, x)
    return x


def _dense_copy(x: Any) -> Any:
    """NumPy's order puts a broadcast axis innermost, which could change the format."""
    if isinstance(x, Tensor) and not x.layout.is_non_overlapping:
        return x.at[...].set(x)
    return np.positive(x) if not x.ndim else x.copy("K")


_SOURCE = Rule("grad", _dense_copy)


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
    """Makes sure that a deferrer or a trace is active. Only tapes make it record small work.

    The new function takes one more argument first: an array of the kind to give results in.
    """

    def ignoring_first(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    own = CompiledFunction(ignoring_first, policy="auto")
    own._always_watch()

    def call(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        if current_recorder() is not None or isinstance(hooks.current_watcher(), Deferrer):
            return function(*args, **kwargs)
        if can_watch():
            return own(first, *args, **kwargs)
        if function is _vjp:
            raise RuntimeError("vjp: mgbcore cannot watch functions on this Python; use mg.trace")
        return trace(functools.partial(function, **kwargs), *args).compile()(*args)

    return call


def _first_array(tree: Any) -> Any:
    """A Python number counts as a tensor."""
    arrays = _flatten_with_numbers(tree)[1]
    return next((x for x in arrays if not isinstance(x, np.generic)), arrays[0] if arrays else None)


def _derivative(
    function: Callable[..., Any], argnums: int | Sequence[int], *, with_value: bool
) -> Callable[..., Any]:
    numbers = integers(argnums, "argnums")

    def derivative(*args: Any, **kwargs: Any) -> Any:
        places = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
        if len(set(places)) != len(numbers):
            raise ValueError(f"grad: argnums must be distinct ones of {len(args)}, got {argnums}")
        structure, chosen = _differentiable(tuple(args[place] for place in places))

        def of_chosen(*arrays: Any) -> Any:
            given = dict(zip(places, trees.unflatten(structure, list(arrays)), strict=True))
            merged = [given.get(place, value) for place, value in enumerate(args)]
            return hooks.call_watched(function, *merged, **kwargs)

        deferrer = hooks.current_watcher()
        if current_recorder() is not None:
            traced = Differentiated(watched(of_chosen), list(map(as_tensor, chosen)))
            _check_scalar(traced.structure, [x.spec for x in traced.graph.outputs])
            results = traced.of_scalar(range(len(chosen)), with_value=with_value)
        else:
            assert isinstance(deferrer, Deferrer)
            taped = _Taped(deferrer, of_chosen, chosen, checks_later=True)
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
        return hooks.call_watched(function, *trees.unflatten(structure, list(arrays)))

    call: Differentiated | _Taped
    if current_recorder() is not None:
        call = Differentiated(watched(of_chosen), list(map(as_tensor, chosen)))
        results = call.outputs()
    else:
        call = _Taped(
            cast(Deferrer, hooks.current_watcher()), of_chosen, chosen, checks_later=False
        )
        results, call.results = call.results, []
    shapes = [tuple(x.shape) for x in results]

    def pullback(upstream: Any) -> Any:
        _, arrays = _flatten_with_numbers(trees.keyed_like(call.structure, upstream))
        given = [x if is_pending(x) else as_tensor(x) for x in arrays]
        if len(given) != len(shapes) or not all(
            map(may_be_equal, (x.shape for x in given), shapes)
        ):
            raise ValueError(
                f"vjp: the results have shapes {shapes}, got {[x.shape for x in given]}"
            )
        if isinstance(call, Differentiated):
            return trees.unflatten(structure, call.gradients(range(len(structure_arrays)), given))
        return trees.unflatten(
            structure, call.gradients(cast(Deferrer, hooks.current_watcher()), given)
        )

    structure_arrays = [None] * len(chosen)
    return trees.unflatten(call.structure, results), pullback


class _TracedRule:
    """A backward rule as it is in this call. Its Python may read anything, so each call traces it."""

    def __init__(self, rule: Callable[..., Any], residuals: Any, result: Any) -> None:
        structure, arrays = trees.flatten((residuals, result))
        self._error: Exception | None = None
        with recording(None):
            recorder = Trace(keeps_gradients=True)
        with recording(recorder):
            examples = [x if is_pending(x) else as_tensor(x) for x in arrays]
            inputs = [
                recorder.add_input(layout_of(x), x.device if isinstance(x, Tensor) else CPU)
                for x in examples
            ]
        try:
            self._structure = hooks.call_unwatched(
                recorder.call, watched(rule), trees.unflatten(structure, inputs), {}
            )
        except Exception as error:  # which matters only if the gradient is wanted
            self._error, self._identity = error, (rule, repr(error))
            return
        self._graph = graph = recorder.graph
        numbers = {
            node: number for number, node in enumerate([*graph._given, *graph._live_nodes()])
        }
        nodes = [
            (x.operator._identity, *map(numbers.get, x.inputs))
            if x.operator
            else _constant_key(x.constant)
            for x in graph._live_nodes()
        ]
        self._identity: Hashable = self._structure, *nodes, *map(numbers.get, graph.outputs)

    def __call__(self, residuals: Any, upstream: Any) -> Any:
        if self._error is not None:
            raise self._error
        inputs = trees.flatten((residuals, upstream))[1]
        values = replay(self._graph, [*inputs, *draw_keys(self._graph._draws.values())])
        return trees.unflatten(self._structure, [values[x] for x in self._graph.outputs])


def _constant_key(constant: Tensor | None) -> Hashable:
    return None if constant is None else (constant.layout, constant.tobytes())


def _attached(rule: _TracedRule, args: tuple[Any, ...], result: Any, residuals: Any) -> Any:
    return with_rule(rule, args, result, residuals) if current_recorder() else result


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
        return hooks.call_watched(self._function, *args), None

    def _no_rule(self, residuals: Any, upstream: Any) -> Any:
        raise TypeError(f"custom_vjp: call defvjp on {self._function!r} before differentiating")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        recorder, deferrer = current_recorder(), hooks.current_watcher()
        is_taped = recorder is None and isinstance(deferrer, Deferrer) and deferrer.tapes
        # A forward rule usually calls the function itself.
        if (
            not (is_taped or (recorder and recorder.keeps_gradients))
            or self in _in_forward_rule.get()
        ):
            return hooks.call_watched(self._function, *args, **kwargs)
        if kwargs:
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"custom_vjp: rules take arguments by position, got {bound.kwargs}")
            args = bound.args
        forward, rule = self._rules or (self._no_forward_rule, self._no_rule)
        token = _in_forward_rule.set((*_in_forward_rule.get(), self))
        try:
            if is_taped:
                return _call_on_tape(cast(Deferrer, deferrer), forward, rule, args)
            result, residuals = hooks.call_watched(forward, *args)
        finally:
            _in_forward_rule.reset(token)
        return with_rule(watched(rule), args, result, residuals)


def _call_on_tape(
    deferrer: Deferrer, forward: Callable[..., Any], rule: Callable[..., Any], args: tuple[Any, ...]
) -> Any:
    result, residuals = hooks.call_watched(forward, *args)
    # What is no array matters only to the rule, which has been traced with it.
    kept = [
        mapped(lambda x: x if isinstance(x, np.ndarray | np.generic | Tensor) else None, tree)
        for tree in (args, residuals)
    ]
    attached = deferrer.defer(
        _ATTACH, _TracedRule(rule, residuals, result), kept[0], result, kept[1]
    )
    if attached is NotImplemented:
        raise TypeError(f"custom_vjp: the function must return arrays; {deferrer.refusal}")
    return attached


def custom_vjp(function: Callable[..., Any], /) -> CustomVjp:
    """Lets `defvjp(forward, backward)` replace the gradient of a function."""
    return CustomVjp(function)

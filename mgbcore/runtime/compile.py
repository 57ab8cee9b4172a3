"""`compile`: trace a function once for each kind of call, and run its program."""

import functools
import os
import sys
from collections.abc import Callable
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from mgbcore._ext import trees
from mgbcore._ext.arenas import Arenas
from mgbcore._ext.cache import BoundedCache
from mgbcore._ext.compiled import CachedFunction, Call, Specialization, take_apart
from mgbcore._ext.tensor import Tensor
from mgbcore.planner.plan import MemoryPlan
from mgbcore.runtime.planned import handed_over
from mgbcore.runtime.randomness import (
    captured_states,
    check_same_states,
    draw_keys,
    generators_in,
    guarded,
)
from mgbcore.runtime.runner import Runner
from mgbcore.runtime.trace import Trace

_restored = BoundedCache(32)


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class CompiledFunction(CachedFunction):
    """Called like the function it was made from. `out=` takes arrays shaped like its results."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._arenas, self._token = function, Arenas(), os.urandom(16)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where a module has it under that name. Programs are made again after loading."""
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "")
        try:
            is_named = attrgetter(name)(sys.modules[module]) is self
        except (AttributeError, KeyError):
            is_named = False
        if is_named and module != "__main__":
            return name
        if is_named and isinstance(self._function, FunctionType):
            # A worker may lack this script, so cloudpickle must get a function to copy, while
            # pickle must still find that function under its own name.
            if "_picklable" not in vars(self):
                self._picklable = _renamed(self._function, f"{name}._picklable")
            return restore_function, (self._picklable, self._token)
        return restore_function, (self._function, self._token)

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"

    def plan(self, /, *args: Any, **kwargs: Any) -> MemoryPlan:
        """The memory plan for a call with these arguments, which is traced but not run."""
        call = take_apart(args, kwargs)
        runner: Runner = self._find(call).runner
        return runner.plan(call.tensors)

    def cache_info(self) -> CacheInfo:
        """`hits`, `misses`, `maxsize` and `currsize`, as `functools.lru_cache` gives them."""
        cache = self._cache
        return CacheInfo(cache.hits, cache.misses, cache.maxsize, len(cache))

    def cache_clear(self) -> None:
        """Forgets all programs, so that the next call traces again and captures anew."""
        self._cache.clear()
        self._token = os.urandom(16)
        self._arenas.idle.clear()

    def _specialize(self, call: Call) -> Specialization:
        trace, args, kwargs = _start_trace(call)
        results = trace.call(self._function, args, kwargs)
        trace.arguments.clear()
        if captured_states(trace.graph):
            again, args, kwargs = _start_trace(call)
            again.call(self._function, args, kwargs)
            again.arguments.clear()
            check_same_states(trace.graph, again.graph)
        runner = Runner(trace.graph, self._arenas)
        planned = runner.fixed_plan(call.tensors)
        sources = list(trace.graph._draws.values())
        draw = functools.partial(_keys_for_call, sources) if sources else None
        return Specialization(runner, planned.executable if planned else None, results, draw)

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        structure, values = trees.flatten(self._function(*args, **kwargs))
        return trees.unflatten(structure, handed_over(values, trees.keyed_like(structure, out)))


def _start_trace(call: Call) -> tuple[Trace, tuple[Any, ...], dict[str, Any]]:
    """A new trace, and the arguments and keywords that stand for the call's in it."""
    trace = Trace()
    inputs = [
        trace.add_argument(tensor, is_scalar=isinstance(array, np.generic))
        for array, tensor in zip(call.arrays, call.tensors, strict=True)
    ]
    structure = guarded(trace.graph, call.structure, by_position=True)
    args, *kwargs = trees.unflatten(structure, inputs)
    return trace, args, dict(*kwargs)


def _keys_for_call(sources: list[Any], call: Call) -> list[Tensor]:
    """A call that is traced again midway keeps the keys that it has drawn."""
    drawn = call.drawn or []
    call.drawn = drawn + draw_keys(sources[len(drawn) :], generators_in(call.structure))
    return call.drawn[: len(sources)]


def compile(function: Callable[..., Any], /) -> CompiledFunction:
    """Makes a NumPy function run as fused kernels in one planned arena.

    The function is traced once for each combination of its arrays' dtypes, shapes and strides and
    of its other arguments' values. Results come back in the kind of the first array argument.
    """
    if not callable(function):
        raise TypeError(f"compile: a function is needed, got {function!r}")
    return CompiledFunction(function)


def restore_function(function: Callable[..., Any], token: bytes) -> CompiledFunction:
    """A worker that gets the same function with every task traces it once. Pickles name this."""
    if not isinstance(function, FunctionType) or function.__closure__:
        return CompiledFunction(function)  # it has state, which may differ from copy to copy
    compiled: CompiledFunction | None = _restored.get(token)
    if compiled is None:
        _restored.put(token, compiled := CompiledFunction(function))
        compiled._token = token
    return compiled


def _renamed(function: FunctionType, name: str) -> FunctionType:
    parts = function.__code__, function.__globals__, function.__name__, function.__defaults__
    twin = FunctionType(*parts, function.__closure__)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, name
    twin.__module__ = "__main__"
    return twin

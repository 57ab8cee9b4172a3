"""`compile`: trace a function once for each kind of call, and run its program."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from mgbcore._ext import trees
from mgbcore._ext.arenas import Arenas
from mgbcore._ext.compiled import CachedFunction, Call, Specialization, take_apart
from mgbcore.planner.plan import MemoryPlan
from mgbcore.runtime.planned import handed_over
from mgbcore.runtime.randomness import guard_generator
from mgbcore.runtime.runner import Runner
from mgbcore.runtime.trace import Trace


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class CompiledFunction(CachedFunction):
    """Called like the function it was made from. `out=` takes arrays shaped like its results."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._arenas = function, Arenas()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"

    def plan(self, /, *args: Any, **kwargs: Any) -> MemoryPlan:
        """The memory plan for a call with these arguments, which is traced but not run."""
        call = take_apart(args, kwargs)
        runner: Runner = self._find(call).runner
        return runner.plan(call.tensors)

    def cache_info(self) -> CacheInfo:
        cache = self._cache
        return CacheInfo(cache.hits, cache.misses, cache.maxsize, len(cache))

    def cache_clear(self) -> None:
        """Forgets all programs, so that the next call traces again and captures anew."""
        self._cache.clear()
        self._arenas.idle.clear()

    def _specialize(self, call: Call) -> Specialization:
        trace = Trace()
        inputs = [
            trace.add_argument(tensor, is_scalar=isinstance(array, np.generic))
            for array, tensor in zip(call.arrays, call.tensors, strict=True)
        ]
        structure = trees.replace_statics(call.structure, guard_generator)
        args, *kwargs = trees.unflatten(structure, inputs)
        results = trace.call(self._function, args, dict(*kwargs))
        trace.arguments.clear()
        runner = Runner(trace.graph, self._arenas)
        planned = runner.fixed_plan(call.tensors)
        return Specialization(runner, planned.executable if planned else None, results)

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        structure, values = trees.flatten(self._function(*args, **kwargs))
        return trees.unflatten(structure, handed_over(values, trees.keyed_like(structure, out)))


def compile(function: Callable[..., Any], /) -> CompiledFunction:
    """Makes a NumPy function run as fused kernels in one planned arena.

    The function is traced once for each combination of its arrays' dtypes, shapes and strides and
    of its other arguments' values. Results come back in the kind of the first array argument.
    """
    if not callable(function):
        raise TypeError(f"compile: a function is needed, got {function!r}")
    return CompiledFunction(function)

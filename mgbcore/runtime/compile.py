"""`compile`: trace a function once for each kind of call, and run its program."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from mgbcore._ext import trees
from mgbcore._ext.compiled import CachedFunction, Call, Specialization
from mgbcore._ext.convert import as_target, as_tensor
from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.tensor import Tensor
from mgbcore.ops.apply import apply, recording
from mgbcore.ops.copies import COPY, copy
from mgbcore.ops.operator import check_target
from mgbcore.planner.plan import MemoryPlan
from mgbcore.runtime.program import Program
from mgbcore.runtime.randomness import guard_generator, warning_of_global_draws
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
        self._function = function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"

    def plan(self, /, *args: Any, **kwargs: Any) -> MemoryPlan:
        """The memory plan for a call with these arguments, which is traced but not run."""
        program: Program = self._find(args, kwargs).program
        return program.plan

    def cache_info(self) -> CacheInfo:
        cache = self._cache
        return CacheInfo(cache.hits, cache.misses, cache.maxsize, len(cache))

    def cache_clear(self) -> None:
        """Forgets all programs, so that the next call traces again and captures anew."""
        self._cache.clear()

    def _specialize(self, call: Call) -> Specialization:
        trace = Trace()
        inputs = [
            trace.add_input(tensor, is_scalar=isinstance(array, np.generic))
            for array, tensor in zip(call.arrays, call.tensors, strict=True)
        ]
        structure = trees.replace_statics(call.structure, guard_generator)
        args, *kwargs = trees.unflatten(structure, inputs)
        try:
            with recording(trace), warning_of_global_draws(stacklevel=2):
                structure, results = trees.flatten(self._function(*args, **dict(*kwargs)))
                trace.graph.outputs = [trace.node_of(as_tensor(result)) for result in results]
        finally:
            trace.release_examples()
        return Specialization(Program(trace.graph), structure)

    def _run_into(self, specialization: Specialization, inputs: list[Tensor], out: Any) -> Any:
        program: Program = specialization.program
        targets = _targets(out, program.results)
        for target, result in zip(targets, program.executable.run(inputs, targets), strict=True):
            if result is not target:
                apply(COPY, result, out=target)
        return trees.unflatten(specialization.structure, trees.flatten(out)[1])

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        structure, values = trees.flatten(self._function(*args, **kwargs))
        results = [copy(value, "K") for value in values]
        if out is not None:
            targets = _targets(out, [result.layout for result in results])
            results = [apply(COPY, x, out=to) for x, to in zip(results, targets, strict=True)]
        return trees.unflatten(structure, results)


def _targets(out: Any, results: list[TensorLayout]) -> list[Tensor]:
    targets = [as_target(array, "out") for array in trees.flatten(out)[1]]
    if len(targets) != len(results):
        raise ValueError(f"out: {len(results)} arrays are needed, one a result; got {len(targets)}")
    for target, result in zip(targets, results, strict=True):
        if target.shape != result.shape:
            raise ValueError(f"out: a result has shape {result.shape}, got {target.shape}")
        if target.dtype != result.dtype:
            raise TypeError(f"out: a result has dtype {result.dtype}, got {target.dtype}")
        check_target("out", target.layout)
    return targets


def compile(function: Callable[..., Any], /) -> CompiledFunction:
    """Makes a NumPy function run as fused kernels in one planned arena.

    The function is traced once for each combination of its arrays' dtypes, shapes and strides and
    of its other arguments' values. Results come back in the kind of the first array argument.
    """
    if not callable(function):
        raise TypeError(f"compile: a function is needed, got {function!r}")
    return CompiledFunction(function)

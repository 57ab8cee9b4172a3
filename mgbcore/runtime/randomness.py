"""Draws a graph's random keys, and guards against other draws, which tracing would freeze."""

import itertools
import pickle
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from mgbcore._errors import TraceError
from mgbcore._ext import trees
from mgbcore._ext.convert import as_tensor
from mgbcore._ext.tensor import Tensor
from mgbcore.graph.graph import Graph
from mgbcore.ops.randomness import KEY, draw_key, is_generator

_ADVICE = "would be repeated on every call. Draw outside the function and pass the numbers in"


class GeneratorArgument:
    """What a traced function gets for a Generator. Only an operator's `rng` can use it."""

    def __init__(self, graph: Graph, source: Any) -> None:
        self._graph, self._source = graph, source

    @property
    def bit_generator(self) -> NoReturn:
        """Having one makes it count as a Generator."""
        self.__getattr__("bit_generator")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise TraceError(f"a draw from a Generator argument ({name}) {_ADVICE}")


def guarded(graph: Graph, structure: tuple[Any, ...], *, by_position: bool) -> tuple[Any, ...]:
    """The arguments with stand-ins for Generators: for these very ones, or for each call's."""
    positions = itertools.count()

    def guard(value: object) -> object:
        if not is_generator(value):
            return value
        return GeneratorArgument(graph, next(positions) if by_position else value)

    return trees.replace_statics(structure, guard)


def source_in(graph: Graph, generator: Any) -> Any:
    """Another graph's stand-in is left for the trace that replays this one."""
    is_own = isinstance(generator, GeneratorArgument) and generator._graph is graph
    return generator._source if is_own else generator


def as_result(graph: Graph, value: Any) -> Any:
    """A function's result that is no array. A program would hand it to every later caller."""
    source = source_in(graph, value)
    if isinstance(value, GeneratorArgument) and type(source) is int:
        raise TraceError(
            "a compiled function cannot return its Generator argument. Each call advances that "
            "Generator in place, so leave it out of the results and go on using the one passed in"
        )
    return source


def captured_states(graph: Graph) -> list[Any]:
    """The bit generator behind each key that is drawn from no argument, nor from the system."""
    return [source.bit_generator for source in graph._draws.values() if is_generator(source)]


def check_same_states(graph: Graph, traced_again: Graph) -> None:
    """Only a second run shows whether a function finds its Generators, or makes them."""
    if list(map(id, captured_states(graph))) != list(map(id, captured_states(traced_again))):
        raise TraceError(
            "rng: this function uses a new Generator each time it runs, but a compiled one would "
            "keep the first. Write rng=seed for the same mask on every call or rng=None for a new "
            "one, or make the Generator outside the function"
        )


def generators_in(structure: tuple[Any, ...]) -> list[Any]:
    statics: list[Any] = []
    trees.replace_statics(structure, statics.append)
    return list(filter(is_generator, statics))


def draw_keys(sources: Iterable[Any], generators: Sequence[Any] = ()) -> list[Tensor]:
    """All of a call's keys are drawn before it runs, in the order that its code asked for them."""
    return [draw_key(generators[source] if type(source) is int else source) for source in sources]


def blank_keys(graph: Graph) -> list[Tensor]:
    """For making a plan, which must not advance a Generator."""
    return [as_tensor(np.zeros(KEY.shape, KEY.dtype)) for _ in graph._draws]


@contextmanager
def warning_of_global_draws(stacklevel: int) -> Iterator[None]:
    before = _global_state()
    yield
    after = _global_state()
    if after is not None and after != (before or _initial_state()):
        message = f"a draw from NumPy's global random state while tracing {_ADVICE}"
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 2)


def _global_state() -> bytes | None:
    """None until something imports numpy.random, which takes ten times as long as a trace."""
    if "numpy.random" not in sys.modules:
        return None
    return pickle.dumps(np.random.mtrand.get_bit_generator().state)


def _initial_state() -> bytes:
    generator = np.random.mtrand.get_bit_generator()
    return pickle.dumps(type(generator)(generator.seed_seq).state)  # type: ignore[arg-type]

"""Draws a graph's random keys, and guards against other draws, which tracing would freeze."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from mgbcore._errors import TraceError
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.graph.graph import Graph
from mgbcore.ops.randomness import KEY, draw_key, is_generator

_ADVICE = "would be repeated on every call. Draw outside the function and pass the numbers in"


class GeneratorArgument:
    """What a traced function gets for a Generator. Only an operator's `rng` can use it."""

    def __init__(self, graph: Graph, source: Any) -> None:
        self._graph, self._source = graph, source

    @property
    def bit_generator(self) -> NoReturn:
        """`is_generator` looks for this attribute. Reading it raises, as any draw does."""
        self.__getattr__("bit_generator")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise TraceError(f"a draw from a Generator argument ({name}) {_ADVICE}")


def guarded(graph: Graph, structure: tuple[Any, ...], *, by_position: bool) -> tuple[Any, ...]:
    """Wraps each Generator argument. `by_position` draws from each call's, and not from these."""
    positions = itertools.count()

    def guard(value: object) -> object:
        if not is_generator(value):
            return value
        return GeneratorArgument(graph, next(positions) if by_position else value)

    return trees.replace_statics(structure, guard)


def source_in(graph: Graph, generator: Any) -> Any:
    """Unwraps this graph's GeneratorArgument. Another graph's is left for that graph's trace."""
    is_own = isinstance(generator, GeneratorArgument) and generator._graph is graph
    return generator._source if is_own else generator


def as_result(graph: Graph, value: Any) -> Any:
    """Checks and unwraps a non-array result, which the program will return to every caller."""
    source = source_in(graph, value)
    if isinstance(value, GeneratorArgument) and type(source) is int:
        raise TraceError(
            "a traced function cannot return its Generator argument. Each call advances that "
            "Generator in place, so leave it out of the results and go on using the one passed in"
        )
    return source


def check_is_kept(generator: Any, new_generators: list[Any]) -> None:
    is_real = is_generator(generator) and not isinstance(generator, GeneratorArgument)
    if is_real and any(generator.bit_generator is made for made in new_generators):
        raise TraceError(
            "rng: this function uses a new Generator each time it runs, but a trace would keep "
            "the first. Write rng=seed for the same mask on every call or rng=None for a new "
            "one, or make the Generator outside the function"
        )


def generators_in(structure: tuple[Any, ...]) -> list[Any]:
    statics: list[Any] = []
    trees.replace_statics(structure, statics.append)
    return list(filter(is_generator, statics))


def draw_error(name: str) -> TraceError:
    return TraceError(f"a random draw ({name}) {_ADVICE}")


def draw_keys(sources: Iterable[Any], generators: Sequence[Any] = ()) -> list[Tensor]:
    """All of a call's keys are drawn before it runs, in the order that its code asked for them."""
    return [draw_key(generators[source] if type(source) is int else source) for source in sources]


def blank_keys(graph: Graph) -> list[Tensor]:
    """Keys of zeros, for making a plan without advancing any Generator."""
    return [as_tensor(np.zeros(KEY.shape, KEY.dtype)) for _ in graph._draws]

"""`trace` and `load`: one graph for many shapes, and the program that runs it."""

from collections.abc import Callable, Iterator
from functools import cached_property
from os import PathLike, fspath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mgbcore._errors import StaleProgramError, TraceError
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore._ext.core.kinds import in_callers_kind
from mgbcore._ext.core.tensor import Tensor
from mgbcore.backends.backend import hand_back
from mgbcore.dispatch.apply import current_trace, tracing_into
from mgbcore.dispatch.operator import Operator
from mgbcore.dispatch.spec import Lengths, Spec, may_be_equal, placeholder_layout
from mgbcore.graph.autodiff import replay
from mgbcore.graph.graph import Graph
from mgbcore.graph.listing import listing
from mgbcore.graph.node import InferType, Node
from mgbcore.kernels.device import as_device
from mgbcore.ops.randomness import is_generator
from mgbcore.ops.values import from_python
from mgbcore.planner.plan import MemoryPlan
from mgbcore.runtime.limits import Room, as_limit
from mgbcore.runtime.link import owned_results
from mgbcore.runtime.runner import Runner
from mgbcore.saving.archive import Archive, open_file, write_archive
from mgbcore.saving.constants import ConstantReader, ConstantWriter
from mgbcore.saving.document import Document, check_version, describe, rebuild
from mgbcore.tracing.randomness import draw_keys, guarded
from mgbcore.tracing.trace import Trace
from mgbcore.tracing.traced import TracedTensor
from mgbcore.tracing.watching import watched

_LONGEST_REASON = 600


class InferTypes(NamedTuple):
    shape: InferType
    value: InferType


class TracedGraph(Graph):
    """What `trace` returns. Its queries take an input, an output or a tensor of the trace."""

    _parameters: tuple[Any, ...]  # the specs, as they nest
    _results: tuple[Any, ...]  # how the outputs nest

    @property
    def operators(self) -> list[Operator]:
        """The operators that the outputs depend on, in order."""
        return [x.operator.definition for x in self._live_nodes() if x.operator is not None]

    def infer_type(self, x: Node | Tensor, /) -> InferTypes:
        """When the shape of `x` is known, and when its value is."""
        return InferTypes(_node(x).shape_type, _node(x).value_type)

    def infer_shape(self, x: Node | Tensor, /) -> Lengths | None:
        """The shape, if it is the same on every call."""
        shape = _node(x).spec.shape
        return None if None in shape else shape

    def infer_value(self, x: Node | Tensor, /) -> NDArray[Any] | None:
        """The value, if it is small and the same on every call."""
        value = _node(x).constant
        return None if value is None else value.numpy().copy()

    def compile(self, *, memory_limit: int | str | None = None) -> "Program":
        """A program that runs the graph on any arrays that fit its specs.

        Apart from its arguments and results, a call takes at most `memory_limit`.
        """
        return Program(self, memory_limit=memory_limit)

    def __repr__(self) -> str:
        return listing(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """As its program, whose format is stable where that of the nodes is not."""
        return getattr, (Program(self), "_graph")


def _node(x: Node | Tensor) -> Node:
    if not isinstance(x, Node | TracedTensor):
        raise TypeError(f"a graph's input, output or traced tensor is needed, got {x!r}")
    return x if isinstance(x, Node) else x._node


def trace(function: Callable[..., Any], /, *specs: Any) -> TracedGraph:
    """The graph of a function, for all arguments that fit the specs, whatever their strides.

    Specs may nest in tuples, lists and dicts, as the arguments then do.
    """
    graph = TracedGraph()
    tracer, args = _start_trace(graph, specs)
    graph._results = tracer.call(watched(function), args, {})
    return graph


def _start_trace(graph: TracedGraph, specs: tuple[Any, ...]) -> tuple[Trace, tuple[Any, ...]]:
    """A trace into the graph, and the arguments that stand for the specs in it."""
    with tracing_into(None):
        tracer = Trace(graph, keeps_gradients=True)

    def argument(value: object) -> object:
        if not isinstance(value, Spec):
            return value
        placeholder_layout(value)
        return tracer.add_open_input(Spec(value.shape, as_dtype(value.dtype), value.device))

    structure, arrays = trees.flatten(specs)
    examples = [Spec(x.shape, x.dtype, x.device) for x in map(as_tensor, arrays)]
    graph._parameters = trees.unflatten(structure, examples)
    structure = guarded(graph, trees.flatten(graph._parameters)[0], by_position=True)
    return tracer, trees.unflatten(trees.replace_statics(structure, argument), [])


class Program:
    """A graph, called like its function. It plans once for each class of shapes."""

    def __init__(self, graph: TracedGraph, *, memory_limit: int | str | None = None) -> None:
        self._graph, limit = graph, as_limit(memory_limit)
        self._room = None if limit is None else Room(limit)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._graph)

    def __call__(self, /, *args: Any, out: Any = None) -> Any:
        arrays, tensors, generators = self._inputs(args)
        out = trees.keyed_like(self._graph._results, out)
        if self._graph._draws:
            tensors += draw_keys(self._graph._draws.values(), generators)
        if current_trace() is not None:
            values = replay(self._graph, tensors)
            results = owned_results([values[x] for x in self._graph.outputs], out)
        elif out is None:
            results = in_callers_kind(self._run(tensors, None), arrays)
            hand_back(arrays)
        else:
            self._run(tensors, out)
            results = trees.flatten(out)[1]
            hand_back(arrays + results)
        return trees.unflatten(self._graph._results, results)

    def plan(self, /, *args: Any) -> MemoryPlan:
        """The memory plan for a call with these arguments."""
        return self._runner.plan(self._inputs(args)[1], self._room)

    def save(self, path: str | PathLike[str], /) -> None:
        """Writes one file that `load` reads. If that fails, any file at `path` stays as it was."""
        constants = ConstantWriter()
        document = self._described(constants, None)
        try:
            rebuild(Graph(), document, constants.written, [])
        except Exception as error:
            raise ValueError(f"save: the program could not be loaded again: {error}") from error
        write_archive(path, document, constants.blocks, constants.nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        constants, foreign = ConstantWriter(), list[object]()
        document = self._described(constants, foreign)
        return restored, (document, constants.joined(), foreign, self._room and self._room.limit)

    def _described(self, constants: ConstantWriter, foreign: list[object] | None) -> Document:
        graph = self._graph
        return describe(graph, graph._parameters, graph._results, constants, foreign)

    def _run(self, tensors: list[Tensor], out: Any) -> list[Tensor]:
        try:
            return self._runner.run(tensors, out, self._room)
        except StaleProgramError as error:
            # There is no function to trace again.
            reason = f"a length that was fixed while tracing has changed: {error}"
            raise error.__cause__ or ValueError(reason) from None

    def _inputs(self, args: tuple[Any, ...]) -> tuple[list[Any], list[Tensor], list[Any]]:
        """The arrays as they were given, all the inputs as tensors, and the Generators."""
        generators: list[Any] = []
        arrays: list[Any] = []
        tensors: list[Tensor] = []
        for spec, given in _paired(self._graph._parameters, args):
            if spec is None:
                generators.append(given)
                continue
            is_python = type(given) in (bool, int, float, complex, list, tuple)
            if is_python and np.can_cast(np.asarray(given).dtype, spec.dtype, "same_kind"):
                tensor = from_python(given, spec.dtype)
            else:
                tensor = as_tensor(given)
            if tensor.dtype != spec.dtype or not may_be_equal(tensor.shape, spec.shape):
                error = ValueError if tensor.dtype == spec.dtype else TypeError
                raise error(
                    f"input {len(tensors)} must fit {spec}, got {tensor.dtype} {tensor.shape}"
                )
            if tensor._is_traced and current_trace() is None:
                raise TraceError("a traced tensor was used outside its trace")
            device = as_device(spec.device)
            if tensor.device.gpu not in (None, device.gpu):
                raise ValueError(f"input {len(tensors)} must be on {device}, got {tensor.device}")
            arrays += [] if is_python else [given]
            tensors.append(tensor.to_device(device))
        return arrays, tensors, generators


def load(path: str | PathLike[str], /, *, memory_limit: int | str | None = None) -> Program:
    """Reads a saved program, and runs no code from the file.

    A file that is damaged, inconsistent, over the limits or too new raises `ValueError`.
    """
    limit = as_limit(memory_limit)
    with open_file(path) as file:
        try:
            archive = Archive(file)
            document = archive.document()
            check_version(document)
            return restored(document, archive.constants(document["constant_bytes"]), [], limit)
        except MemoryError:
            raise
        # Parsers and shape rules refuse bad input with errors of many classes.
        except Exception as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            reason = reason[:_LONGEST_REASON] or type(error).__name__
            raise ValueError(f"cannot load {fspath(path)!r}: {reason}") from error


def restored(
    document: Document,
    constants: NDArray[np.uint8],
    foreign: list[object],
    limit: int | None = None,  # older pickles do not give it
) -> Program:
    """The program that a document describes. Only a pickle has `foreign` objects."""
    check_version(document)
    graph = TracedGraph()
    reader = ConstantReader(constants)
    graph._parameters, graph._results = rebuild(graph, document, reader.read, foreign)
    return Program(graph, memory_limit=limit)


def _paired(parameter: Any, given: Any) -> Iterator[tuple[Spec | None, Any]]:
    """Each array with its spec, and each Generator with None."""
    if isinstance(parameter, Spec):
        yield parameter, given
    elif is_generator(parameter) and is_generator(given):
        yield None, given
    elif (
        isinstance(parameter, dict) and isinstance(given, dict) and given.keys() == parameter.keys()
    ):
        for key, own in parameter.items():
            yield from _paired(own, given[key])
    elif (
        isinstance(parameter, tuple | list)
        and isinstance(given, tuple | list)
        and len(given) == len(parameter)
    ):
        for pair in zip(parameter, given, strict=True):
            yield from _paired(*pair)
    elif isinstance(parameter, dict | tuple | list) or (
        trees.identity(parameter) != trees.identity(given)
    ):
        got = f"{len(given)} items" if isinstance(given, tuple | list) else repr(given)
        got = f"the keys {list(given)}" if isinstance(given, dict) else got
        raise TypeError(f"the program was traced for {parameter!r}, got {got}")

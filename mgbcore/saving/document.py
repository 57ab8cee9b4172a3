"""Converts a graph to a JSON document and back. Loading infers every node again, to check it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from mgbcore._ext.core import trees
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import tracing_into
from mgbcore.dispatch.builtin import as_builtin
from mgbcore.dispatch.operator import DepType, Operator
from mgbcore.dispatch.spec import Spec, may_be_equal, placeholder_layout
from mgbcore.graph.graph import Graph
from mgbcore.graph.node import Node
from mgbcore.ops.randomness import is_generator
from mgbcore.ops.views.base import View
from mgbcore.saving.constants import ConstantWriter
from mgbcore.saving.encoding import Decoder, Encoder, Output
from mgbcore.saving.migrations import migrated
from mgbcore.tracing.randomness import generators_in
from mgbcore.tracing.trace import Trace

Document: TypeAlias = dict[str, Any]
FORMAT, VERSION = "mgbcore.program", 1
MAX_NODES = 1_000_000


def describe(
    graph: Graph,
    parameters: tuple[Any, ...],
    results: tuple[Any, ...],
    constants: ConstantWriter,
    foreign: list[object] | None,
) -> Document:
    """The graph's document. Node numbers start with the inputs, in the parameters' order."""
    encode, entries = Encoder(foreign).encode, []
    numbers = {node: number for number, node in enumerate(graph.inputs)}
    for node in graph._live_nodes():
        entry: dict[str, Any]
        if node.constant is not None:
            entry = {"constant": constants.add(node.constant)}
        elif node in graph._draws:
            entry = {"draw": encode(graph._draws[node])}
        elif node.operator is not None:
            entry = {
                "apply": encode(node.operator.definition),
                "inputs": [numbers[x] for x in node.inputs],
                "shape": encode(node.spec.shape),
                "dtype": node.spec.dtype.name,
            }
            if _is_bound(node):
                entry["bound"] = True
        else:
            continue
        numbers[node] = len(numbers)
        entries.append(entry)
    return {
        "format": FORMAT,
        "version": VERSION,
        "constant_bytes": constants.nbytes,
        "parameters": encode(parameters),
        "nodes": entries,
        "results": encode(trees.unflatten(results, [Output(numbers[x]) for x in graph.outputs])),
    }


def _is_bound(node: Node) -> bool:
    assert node.operator is not None
    needs_values = node.operator.positions(DepType.HOST_VALUE, len(node.inputs))
    return bool(needs_values) and not node.host_inputs


def check_version(document: Any) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"its JSON does not have the format {FORMAT!r}")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"a format version is a positive integer, got {version!r}")
    if version > VERSION:
        raise ValueError(
            f"its format version is {version}, and this mgbcore reads up to {VERSION}. "
            "Upgrade mgbcore"
        )


def rebuild(
    graph: Graph,
    document: Document,
    constant: Callable[[dict[str, Any]], Tensor],
    foreign: list[object],
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Fills an empty graph. Returns its parameters, and how its outputs nest."""
    decoder, entries = Decoder(foreign), document["nodes"]
    if not isinstance(entries, list) or not isinstance(document["parameters"], list):
        raise ValueError("the nodes and the parameters must be arrays")
    if len(entries) > MAX_NODES:
        raise ValueError(f"a graph has at most {MAX_NODES} nodes, got {len(entries)}")
    parameters = decoder.decode(document["parameters"])
    _add_inputs(graph, parameters)
    nodes, generator_count = list(graph.inputs), len(generators_in(trees.flatten(parameters)[0]))
    for entry in migrated(entries, len(nodes)):
        try:
            if "constant" in entry:
                nodes.append(graph._add_constant(constant(entry["constant"])))
            elif "draw" in entry:
                nodes.append(_add_draw(graph, decoder.decode(entry["draw"]), generator_count))
            else:
                nodes.append(_add_operator(graph, entry, nodes, decoder))
        except (ValueError, IndexError, TypeError) as error:
            raise ValueError(f"node {len(nodes)}: {error}") from error
    return parameters, _set_outputs(graph, decoder.decode(document["results"]), nodes)


def _add_inputs(graph: Graph, parameters: tuple[Any, ...]) -> None:
    with tracing_into(None):
        tracer = Trace(graph)

    def add_input(value: object) -> None:
        if isinstance(value, Spec):
            placeholder_layout(value)
            tracer.add_open_input(value)

    trees.replace_statics(trees.flatten(parameters)[0], add_input)


def _add_draw(graph: Graph, source: object, generator_count: int) -> Node:
    is_argument = type(source) is int and 0 <= source < generator_count
    if not (source is None or is_argument or is_generator(source)):
        raise ValueError(f"a key is drawn from the system or from a Generator, got {source!r}")
    return graph._add_draw(source)


def _add_operator(graph: Graph, entry: dict[str, Any], nodes: list[Node], decoder: Decoder) -> Node:
    decoded = decoder.decode(entry["apply"])
    if not isinstance(decoded, Operator) or (operator := as_builtin(decoded)).expands:
        raise ValueError(f"an operator that does not expand is needed, got {decoded!r}")
    inputs = tuple(_earlier(nodes, number) for number in entry["inputs"])
    needs, is_bound = operator.dependencies(len(inputs)), "bound" in entry
    moves = DepType.HOST_VALUE if isinstance(operator, View) else DepType.HOST_VALUE_DYNOUT
    if is_bound and not any(moves in need for need in needs):
        raise ValueError(f"{operator.name} has no bounds to hold")
    node = graph._add(operator, inputs, None, is_bound=is_bound)
    placeholder_layout(node.spec)
    shape, dtype = tuple(entry["shape"]), entry["dtype"]
    # A later version may infer a length that this one left open.
    if node.spec.dtype.name != dtype or not may_be_equal(node.spec.shape, shape):
        raise ValueError(f"{operator.name} gives {node.spec}, but was saved as {dtype} {shape}")
    return node


def _earlier(nodes: list[Node], number: object) -> Node:
    if type(number) is not int or not 0 <= number < len(nodes):
        raise ValueError(f"one of the first {len(nodes)} nodes is needed, got {number!r}")
    return nodes[number]


def _set_outputs(graph: Graph, results: object, nodes: list[Node]) -> tuple[Any, ...]:
    placeholder = np.empty(0)

    def add_output(value: object) -> object:
        if not isinstance(value, Output):
            return value
        graph.outputs.append(_earlier(nodes, value.node))
        return placeholder

    structure = trees.replace_statics(trees.flatten(results)[0], add_output)
    return trees.flatten(trees.unflatten(structure, []))[0]

"""Fills in a call's description (results, writes, risks) by tracing it alone, without values."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mgbcore._errors import TraceError
from mgbcore._ext.capture.pending import Description, Kind, Operand, Result
from mgbcore._ext.capture.signatures import Growth, Signature
from mgbcore._ext.core import axes, trees
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.twins.watcher import call_unwatched
from mgbcore.capture.collectives import refuse_collectives
from mgbcore.capture.in_trace import as_variable, traced_call
from mgbcore.capture.probing import Probed, probe
from mgbcore.capture.script import TENSOR_KINDS
from mgbcore.capture.weighing import weigh
from mgbcore.dispatch.apply import tracing_into
from mgbcore.dispatch.operator import DepType
from mgbcore.dispatch.spec import dense_like
from mgbcore.graph.node import Node
from mgbcore.kernels.device import CPU, Device
from mgbcore.ops.copies import AsContiguous
from mgbcore.ops.gradients import StopGradient
from mgbcore.ops.indexing.gather import Scatter
from mgbcore.ops.views.assignment import Overwrite
from mgbcore.ops.views.base import Alias, View
from mgbcore.tracing.trace import Trace
from mgbcore.tracing.traced import TracedTensor

_UNKNOWN_ORDER = "the memory order of NumPy's result is not known"
_UNKNOWN_SHARING = "it is not known whether NumPy's result is a view or a copy"


class OpenShapeError(TraceError):
    """The lengths of a call's results depend on its operands' values."""


class _Result(NamedTuple):
    """The fields of a `Result`, whose layout and offset may still be symbolic."""

    kind: Kind
    layout: TensorLayout
    device: Device | None
    is_writable: bool = True
    viewed: int = -1
    offset: int = 0
    is_operand: bool = False


def describe(
    signature: Signature, operands: list[Operand], layouts: Any, lengths: Any, sizes: Any
) -> Description:
    """For a call that none of the signature's templates fits."""
    miniature_call = partial(probe, signature, operands, sizes)
    function = partial(_describe, signature, operands, miniature_call)
    try:
        description: Description = call_unwatched(
            signature.classes.make, function, (layouts, lengths, sizes)
        )
    except Exception as error:
        # The error is cached, so it must not keep the frames of this call alive.
        error.__context__ = error.__cause__ = None
        description = Description(signature).for_shapes(layouts, lengths, sizes, (), 0, 0)
        description.refusal = error.with_traceback(None)
    return description


def _describe(
    signature: Signature,
    operands: list[Operand],
    miniature_call: Callable[[], list[Probed] | None],
    layouts: tuple[TensorLayout, ...],
    lengths: Any,
    sizes: Any,
) -> Description:
    """The operands give only what is in the signature. Their layouts are the next argument."""
    with tracing_into(None):
        trace = Trace(keeps_gradients=signature.is_differentiated)
    with tracing_into(trace):
        inputs = [_input_for(trace, *pair) for pair in zip(operands, layouts, strict=True)]
        before = list(trace.graph.inputs)
        structure, arrays = trees.flatten(traced_call(trace, signature, inputs, lengths, sizes))
        nodes = [trace.node_of(array) for array in arrays]
    if signature.is_differentiated:
        refuse_collectives(signature.rule, trace.graph)
    after = [x._variable.node for x in inputs]
    written = {
        position: node for position, node in enumerate(after) if node is not before[position]
    }
    if not (arrays or written):
        raise TraceError(f"{signature.rule.name} gives no array")
    if any(None in node.spec.shape for node in nodes):
        raise OpenShapeError(f"the shape that {signature.rule.name} gives depends on the values")
    results = [_result(signature, x, node, inputs) for x, node in zip(arrays, nodes, strict=True)]
    trace.graph.outputs = [*written.values(), *nodes]
    description = Description(signature)
    size, saving = weigh(
        description, trace.graph._live_nodes(), is_numpys=not _gives_tensors(signature)
    )
    description.is_inexact |= signature.rule.rounds and nodes[0].spec.dtype.kind in "fc"
    description.structure, description.written = structure, tuple(written)
    results = _as_in_numpy(description, results, layouts, miniature_call)
    fresh = [node for node, x in zip(nodes, results, strict=True) if x.viewed < 0]
    description.writes_all = all(map(_is_whole_write, written.values()))
    description.flows = tuple(_flow(node, before) for node in (*written.values(), *fresh))
    description.draws = tuple(trace.graph._draws.values())
    description.find_form([(x.viewed, x.device) for x in results], type(lengths) is tuple)
    made = tuple(derive(Result, *result) for result in results)
    return derive(description.for_shapes, layouts, lengths, sizes, made, size, saving)


def _input_for(trace: Trace, operand: Operand, layout: TensorLayout) -> TracedTensor:
    x = trace.add_input(layout, operand.device or CPU)
    return as_variable(trace, x, operand.kind, is_writable=operand.is_writable)


# Results


def _result(signature: Signature, array: Any, node: Node, inputs: list[TracedTensor]) -> _Result:
    kind, device = _kind_of(signature, array, node), None if node.device is CPU else node.device
    owners = [x._variable for x in inputs]
    if isinstance(array, TracedTensor) and array._variable in owners:
        position = owners.index(array._variable)
        found = _layout_and_offset(array, inputs[position], signature.is_differentiated)
        # `mg.asarray(x)` and `np.asarray(x)` give `x` itself only if it is of their own kind.
        converts = signature.rule.is_ours or signature.rule.result_kind is not None
        is_alike = (signature.kinds[position] in TENSOR_KINDS) == (kind in TENSOR_KINDS)
        is_operand = array is inputs[position] and (is_alike or not converts)
        if found is not None and signature.kinds[position] not in (Kind.SCALAR, Kind.NUMBER):
            return _Result(kind, found[0], device, array._writable, position, found[1], is_operand)
    layout = node.layout or TensorLayout(node.spec.shape, node.spec.dtype)
    return _Result(kind, dense_like(layout), device)


def _gives_tensors(signature: Signature) -> bool:
    rule = signature.rule
    deciding = signature.kinds[:1] if rule.follows_first else signature.kinds
    return rule.is_ours or any(kind in TENSOR_KINDS for kind in deciding)


def _kind_of(signature: Signature, array: Any, node: Node) -> Kind:
    if signature.rule.result_kind is not None and node.device is CPU:
        return signature.rule.result_kind
    is_scalar = isinstance(array, Tensor) and array._is_scalar
    if _gives_tensors(signature) or node.device is not CPU:
        return Kind.TENSOR_SCALAR if is_scalar else Kind.TENSOR
    return Kind.SCALAR if is_scalar else Kind.ARRAY


def _layout_and_offset(
    view: TracedTensor, viewed: TracedTensor, is_differentiated: bool
) -> tuple[TensorLayout, int] | None:
    """Where the view lies in `viewed`. None if it may be a copy, or does more than view."""
    chain = []
    while view is not viewed and view._origin is not None:
        chain.append(view._origin)
        view = view._origin.parent
    layout, offset = viewed.layout, 0
    for origin in reversed(chain):
        operator = origin.view
        if not isinstance(operator, View) or origin.bounds or operator.destination is not None:
            return None
        alters_gradient = isinstance(operator, Alias) and not isinstance(operator, AsContiguous)
        if not operator.can_view(layout) or (alters_gradient and is_differentiated):
            return None
        layout, shift = operator.view(layout)
        offset += shift
    return layout, offset


def _as_in_numpy(
    description: Description,
    results: list[_Result],
    layouts: Sequence[TensorLayout],
    miniature_call: Callable[[], list[Probed] | None],
) -> list[_Result]:
    """The results with NumPy's types and memory order. Sets `doubt` where those are unsure."""
    signature = description.signature
    if not results or any(x.kind in TENSOR_KINDS for x in results) or signature.rule.must_plan:
        return results
    if any(not layout.size for layout in layouts):
        description.doubt = "an operand is empty"  # NumPy has warnings of its own for that
    if description.doubt is not None:
        return results  # a probe would issue the same warning
    if signature.probed is None:
        signature.probed = miniature_call() or []
    if len(signature.probed) != len(results):
        if not all(_shares_as_its_rule_says(description, x) for x in results):
            description.doubt = _UNKNOWN_SHARING
        elif any(x.viewed < 0 and x.layout.ndim != 1 for x in results):
            description.doubt = _UNKNOWN_ORDER
        return results
    return [_reconciled(description, *pair) for pair in zip(results, signature.probed, strict=True)]


def _shares_as_its_rule_says(description: Description, result: _Result) -> bool:
    """Without a probe, we trust only views from view functions, and copies or `out` from others."""
    gives_views: bool = description.signature.rule.growth == Growth.NEVER
    return result.viewed in description.written or (result.viewed >= 0) == gives_views


def _reconciled(description: Description, ours: _Result, theirs: Probed) -> _Result:
    layout, is_scalar = ours.layout, issubclass(theirs.type, np.generic)
    is_plain = is_scalar or theirs.type is np.ndarray or theirs.is_operand
    if not is_plain or theirs.dtype is not layout.dtype or len(theirs.order) != layout.ndim:
        description.doubt = f"NumPy's result is a {theirs.type.__name__} of {theirs.dtype!r}"
        return ours
    if theirs.viewed not in (-1, ours.viewed):
        description.doubt = "NumPy's result is a view"
        return ours
    if theirs.viewed >= 0:
        is_tensor = description.signature.kinds[ours.viewed] in TENSOR_KINDS
        is_operand = theirs.is_operand and not is_tensor
        return _Result(
            Kind.ARRAY, layout, None, theirs.is_writable, ours.viewed, ours.offset, is_operand
        )
    if ours.viewed >= 0 and not is_scalar:
        description.doubt = _UNKNOWN_SHARING  # NumPy may have copied only because of the lengths
    moving = [length for length, real in zip(theirs.shape, layout.shape, strict=True) if real > 1]
    if len(moving) > 1 and min(moving) < 2:
        description.doubt = _UNKNOWN_ORDER  # an axis of the miniature was too short to show it
    layout = axes.dense(layout.shape, layout.dtype, theirs.order)
    return _Result(Kind.SCALAR if is_scalar else Kind.ARRAY, layout, None, theirs.is_writable)


# Writes and gradients


def _is_whole_write(node: Node) -> bool:
    if isinstance(node.operator, Overwrite):
        original, value, *bounds = node.inputs
        part = original.layout
        if part is None or bounds:
            return False
        for view in node.operator.views:
            part = view.view(part)[0]
        return part.size == math.prod(node.spec.shape) and _is_whole_write(value)
    return not isinstance(node.operator, Scatter)


def _flow(output: Node, inputs: Sequence[Node]) -> tuple[int, ...]:
    """The positions of the inputs that a gradient of the output reaches."""
    reached, pending = set(), [output]
    while pending:
        node = pending.pop()
        if node in reached or node.spec.dtype.kind in "biu":
            continue
        reached.add(node)
        if node.operator is not None and not isinstance(node.operator, StopGradient):
            shapes_only = node.operator.positions(DepType.SHAPE, len(node.inputs))
            pending += [x for i, x in enumerate(node.inputs) if i not in shapes_only]
    return tuple(position for position, node in enumerate(inputs) if node in reached)

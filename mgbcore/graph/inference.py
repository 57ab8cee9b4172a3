"""Static inference: a node's shape and small value, while building and for each new call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, tracing_into
from mgbcore.dispatch.binding import bound, without
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import DepType
from mgbcore.dispatch.spec import Spec, may_be_equal, product, spec_with_value
from mgbcore.graph.node import InferType, Node
from mgbcore.kernels.device import CPU, Device

# A larger value is not worth keeping as a constant, nor computing on the host.
MAX_FOLDED_SIZE = 1024


def infer_node(operator: Builtin, inputs: tuple[Node, ...], *, is_bound: bool) -> Node:
    """A new node. With `is_bound`, the operator already holds the values of its bounds."""
    node = Node(inputs[0].spec if inputs else Spec((), bool), None, operator, inputs)
    node.device = device_of(operator, inputs)
    if not (is_bound or operator.has_static_kernels):
        node.host_inputs = tuple(operator.positions(DepType.HOST_VALUE, len(inputs)))
    layouts = [x.layout for x in inputs if x.layout is not None]
    node.has_static_layout = len(layouts) == len(inputs) and not node.host_inputs
    if node.has_static_layout:
        node.layout = operator.result_layout(*layouts)
        node.spec = Spec(node.layout.shape, node.layout.dtype)
        node.is_contiguous = node.layout.is_contiguous
        node.stage = max([x.stage for x in inputs], default=0)
    else:
        _infer_open(node, operator)
    _infer_value(node, operator)
    return node


def device_of(operator: Builtin, inputs: tuple[Node, ...]) -> Device:
    devices = [x.device for x in inputs]
    is_plainly_cpu = operator.destination is None and devices.count(CPU) == len(devices)
    return CPU if is_plainly_cpu else operator.device_for(*devices)


def _infer_open(node: Node, operator: Builtin) -> None:
    specs = [x.spec for x in node.inputs]
    types = [x.shape_type for x in node.inputs]
    stages = [x.stage for x in node.inputs]
    for position in node.host_inputs:
        x = node.inputs[position]
        types.append(x.value_type)
        if x.constant is not None:
            specs[position] = spec_with_value(x.constant.numpy())
        elif x.operator is not None and not x.is_folded_at_plan_time:
            stages.append(x.stage + 1)
    node.spec, node.stage = operator.checked_spec(*specs), max(stages)
    node.is_contiguous = operator.is_contiguous(*node.inputs)
    if None in node.spec.shape:
        node.shape_type = max(InferType.RT_STATIC, *types)
    elif node.is_contiguous and not node.host_inputs:
        node.layout = TensorLayout(node.spec.shape, node.spec.dtype)


def _infer_value(node: Node, operator: Builtin) -> None:
    size = product(node.spec.shape)
    if size is None or size > MAX_FOLDED_SIZE or operator.has_effect:
        return
    shapes_only = operator.positions(DepType.SHAPE, len(node.inputs))
    read = without(node.inputs, shapes_only) if shapes_only else node.inputs
    node.is_folded_at_plan_time = node.device is CPU and all(x.is_folded_at_plan_time for x in read)
    # A value that depends on the inputs can decide a shape only if it is an integer.
    if node.is_folded_at_plan_time or node.spec.dtype.kind in "iu":
        types = [x.value_type for x in read] + [node.inputs[i].shape_type for i in shapes_only]
        node.value_type = max(InferType.RT_STATIC, node.shape_type, *types)
    if node.is_folded_at_plan_time and all(x.constant is not None for x in read):
        node.constant = derive(_value_from_shapes, operator, [x.spec for x in node.inputs])
        if node.constant is None and node.has_static_layout:
            operands = [(x.constant, x.layout) for x in node.inputs]
            node.constant = derive(_value_from_operands, operator, operands)
        if node.constant is not None:
            node.value_type = InferType.CONST


def _value_from_shapes(operator: Builtin, specs: list[Spec]) -> Tensor | None:
    value = operator.infer_value(*specs)
    return None if value is None else as_tensor(value)


def _value_from_operands(
    operator: Builtin, operands: Sequence[tuple[Tensor | None, TensorLayout | None]]
) -> Tensor:
    return evaluate(operator, [_or_placeholder(*operand) for operand in operands])


def _or_placeholder(value: Tensor | None, layout: TensorLayout | None) -> Tensor:
    """The value, or else a tensor of that layout for an operator that needs only its shape."""
    if value is not None:
        return value
    assert layout is not None
    item = np.zeros(1, layout.dtype)
    strides = [stride * item.itemsize for stride in layout.stride]
    return as_tensor(np.lib.stride_tricks.as_strided(item, layout.shape, strides, writeable=False))


def evaluate(operator: Builtin, inputs: Sequence[Tensor]) -> Tensor:
    with tracing_into(None):
        return apply(operator, *inputs)


class Facts(NamedTuple):
    """What a node is in one call."""

    operator: Builtin  # with its host inputs bound
    layout: TensorLayout
    value: Tensor | None  # if it is folded at plan time


def facts_of(node: Node, layouts: list[TensorLayout], values: dict[Node, Tensor]) -> Facts:
    """Infers a node for the layouts that its inputs have in one call."""
    facts = _infer_for_call(node, layouts, values)
    # Later nodes may have static layouts that rely on the shape inferred while tracing.
    if not may_be_equal(facts.layout.shape, node.spec.shape):
        raise ValueError(
            f"{facts.operator.name}: a result must fit {node.spec}, as inferred while "
            f"tracing; got shape {facts.layout.shape}"
        )
    return facts


def _infer_for_call(node: Node, layouts: list[TensorLayout], values: dict[Node, Tensor]) -> Facts:
    operator, positions = node.operator, list(node.host_inputs)
    assert operator is not None
    if not (positions or node.is_folded_at_plan_time):
        return Facts(operator, operator.result_layout(*layouts), None)
    inputs = list(zip(node.inputs, layouts, strict=True))
    if positions:
        operator = bound(operator, positions, host_values(node, values))
        inputs, layouts = without(inputs, positions), without(layouts, positions)
    if not node.is_folded_at_plan_time:
        return Facts(operator, operator.result_layout(*layouts), None)
    value = derive(_value_from_shapes, operator, [Spec(x.shape, x.dtype) for x in layouts])
    if value is None:
        operands = [(values.get(x), layout) for x, layout in inputs]
        value = derive(_value_from_operands, operator, operands)
    return Facts(operator, value.layout, value)


def host_values(node: Node, values: dict[Node, Tensor]) -> list[NDArray[Any]]:
    return [values[node.inputs[position]].numpy() for position in node.host_inputs]

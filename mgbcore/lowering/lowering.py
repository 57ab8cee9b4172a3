"""Lowers a stage of a graph to a schedule, with a fresh buffer for each operator."""

from collections.abc import Hashable, Sequence
from typing import cast

from mgbcore._errors import add_site
from mgbcore._ext.core import axes
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.binding import without
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import DepType
from mgbcore.dispatch.several import ResultOf
from mgbcore.dispatch.spec import Spec, channels_last, have_same_order, is_channels_last
from mgbcore.graph.inference import facts_of
from mgbcore.graph.node import Node
from mgbcore.graph.stages import Stage, awaited
from mgbcore.kernels.descriptions import Map, MovingView
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.lowering.transfers import Transfers
from mgbcore.ops.copies import NO_VIEW
from mgbcore.ops.views.base import Alias, View
from mgbcore.schedule.schedule import TEMPORARY, Role, Schedule, Step

_KEPT = "an update may not overwrite the old values"
# Operators that need a row-major copy of the same region on the same device share one.
_Conversions = dict[tuple[Region, Device], Region]


def lower(
    stage: Stage,
    layouts: list[TensorLayout],
    known: dict[Node, Tensor],
    results: Sequence[TensorLayout] | None = None,
) -> Schedule:
    """`known` has the values that the stage's shapes wait for. `results` may fix their layouts."""
    schedule, values = Schedule(len(layouts)), dict(known)
    regions = {
        node: schedule.add_buffer(layout, Role.INPUT, node.device)
        for node, layout in zip(stage.inputs, layouts, strict=True)
    }
    node = None
    transfers = Transfers(schedule, stage.uploads)
    conversions: _Conversions = {}
    siblings = _siblings(stage)
    try:
        for node in stage.nodes:
            if node in regions:
                continue
            inputs = [regions[x] for x in node.inputs]
            operator, layout, value = node.operator, node.layout, node.constant
            if not node.has_static_layout or (node.is_folded_at_plan_time and value is None):
                operator, layout, value = facts_of(node, [x.layout for x in inputs], values)
                if node.host_inputs and not _moves(node):
                    inputs = without(inputs, list(node.host_inputs))
            if value is not None:
                values[node], regions[node] = value, schedule.add_constant(value)
            else:
                assert operator is not None
                assert layout is not None
                inputs = transfers.inputs_for(node, operator, inputs)
                if node in siblings:
                    regions |= _lower_together(schedule, siblings[node], inputs)
                    continue
                regions[node] = _lower_node(schedule, node, operator, layout, inputs, conversions)
    except (ValueError, IndexError, TypeError) as error:
        add_site(error, node.site if node else None)
        raise
    wanted: Sequence[TensorLayout | None] = results or [None] * len(stage.outputs)
    schedule.results = [
        _as_result(schedule, regions[node], node.device, layout)
        for node, layout in zip(stage.outputs, wanted, strict=True)
    ]
    return schedule


def _siblings(stage: Stage) -> dict[Node, list[Node]]:
    """The results that one call of an operator gives, by the first of them."""
    calls: dict[Hashable, list[Node]] = {}
    for node in stage.nodes:
        if isinstance(node.operator, ResultOf) and not node.is_folded_at_plan_time:
            calls.setdefault((node.operator.operator._identity, node.inputs), []).append(node)
    return {nodes[0]: nodes for nodes in calls.values()}


def _lower_together(
    schedule: Schedule, nodes: list[Node], inputs: list[Region]
) -> dict[Node, Region]:
    results = {}
    for node in nodes:
        operator = cast(ResultOf, node.operator)
        layout = operator.result_layout(*(x.layout for x in inputs))
        results[operator.number] = _new_result(schedule, node, operator, layout)
    for kernel in operator.operator.kernels_for(results, *inputs):
        schedule.add_step(Step(kernel, (operator.label,), node.site))
    return dict(zip(nodes, results.values(), strict=True))


def _new_result(schedule: Schedule, node: Node, operator: Builtin, layout: TensorLayout) -> Region:
    result = schedule.add_buffer(layout, TEMPORARY, node.device)
    schedule.buffers[-1].is_written_once = operator.writes_once
    if operator.has_effect or node.is_checked:
        schedule.effects.append(result.buffer)
    schedule.unplanned_bytes += layout.size * layout.dtype.itemsize
    return result


def _moves(node: Node) -> bool:
    """Whether the node's bounds only move it, so that its kernels read them on each call."""
    assert node.operator is not None
    moving = node.operator.positions(DepType.HOST_VALUE_DYNOUT, len(node.inputs))
    return bool(moving and awaited(node))


def _lower_node(
    schedule: Schedule,
    node: Node,
    operator: Builtin,
    layout: TensorLayout,
    inputs: list[Region],
    conversions: _Conversions,
) -> Region:
    names = (operator.label,)
    if not isinstance(operator, View):
        result = _new_result(schedule, node, operator, layout)
        kernels = operator.kernels(result, *inputs)
        if _only_converts(kernels, result):
            shared = conversions.setdefault((kernels[0].sources[0], node.device), result)
            if shared is not result:
                return shared
        reason = _KEPT if len(kernels) > 1 and kernels[0].target == result else operator.reason
        for kernel in kernels:
            schedule.add_step(Step(kernel.into_temporary(), names, node.site, reason))
            reason = operator.reason
        return result
    viewed, *bounds = inputs
    if not operator.can_view(viewed.layout):
        copy = conversions.get((viewed, node.device))
        if copy is None:
            dense = TensorLayout(viewed.layout.shape, viewed.dtype)
            copy = schedule.add_buffer(dense, TEMPORARY, node.device)
            schedule.add_step(Step(Map(copy, viewed), names, node.site, NO_VIEW))
            conversions[viewed, node.device] = copy
        schedule.unplanned_bytes += layout.size * layout.dtype.itemsize
        viewed = copy
    if not bounds or isinstance(operator, Alias):
        return viewed.viewed(*operator.view(viewed.layout))
    view = schedule.add_buffer(layout, Role.VIEW, node.device, schedule.owner(viewed.buffer))
    schedule.add_step(Step(MovingView(view, (viewed, *bounds), operator.view_of), names, node.site))
    return view


def _only_converts(kernels: Sequence[Kernel], result: Region) -> bool:
    """Whether the kernels only make a row-major copy of a channels-last region."""
    if len(kernels) != 1 or not kernels[0].is_copy or kernels[0].target != result:
        return False
    source = kernels[0].sources[0].layout
    return is_channels_last(source) and result.layout == TensorLayout(source.shape, source.dtype)


def _as_result(
    schedule: Schedule, value: Region, device: Device, layout: TensorLayout | None
) -> Region:
    """Gives a result a buffer to itself, since the caller will own that memory."""
    is_own = schedule.is_whole_temporary(value) and schedule.device_of(value) is device
    if is_own and (layout is None or have_same_order(layout, value.layout)):
        schedule.buffers[value.buffer].role = Role.RESULT
        return value if layout is None else value.viewed(layout)
    shape = value.layout.shape
    if layout is None and is_channels_last(value.layout):
        layout = channels_last(Spec(shape, value.dtype))
    elif layout is None:
        layout = axes.dense(shape, value.dtype, axes.common_order(shape, [value.layout]))
    result = schedule.add_buffer(layout, Role.RESULT, device)
    schedule.add_step(
        Step(Map(result, value), ("return",), None, "a result needs memory of its own")
    )
    return result

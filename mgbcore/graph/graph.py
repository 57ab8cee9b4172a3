"""A pure dataflow graph, which shares equal operators and takes shortcuts as it is built."""

from collections.abc import Hashable
from typing import Any, cast

from mgbcore._errors import Site
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.spec import Spec
from mgbcore.graph.inference import MAX_FOLDED_SIZE, device_of, infer_node
from mgbcore.graph.node import InferType, Node
from mgbcore.kernels.device import CPU, Device
from mgbcore.ops.randomness import KEY
from mgbcore.ops.views.base import View


class Graph:
    def __init__(self) -> None:
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []
        self._nodes: list[Node] = []  # each after its inputs
        # Views whose lengths the traced code may have read. Each call checks those lengths.
        self._checks: list[Node] = []
        self._effects: list[Node] = []
        self._effect_stage = 0  # of the latest effect, which the next one may not run before
        # The random keys that a run takes after the inputs, each with what it is drawn from: None
        # for the system, a Generator, or the position of a Generator among the call's arguments.
        self._draws: dict[Node, Any] = {}
        self._added: dict[Hashable, Node] = {}

    def _add_input(
        self,
        spec: Spec,
        layout: TensorLayout | None,
        device: Device,
        *,
        is_contiguous: bool = False,
    ) -> Node:
        node = Node(spec, layout, device=device)
        node.is_contiguous = is_contiguous if layout is None else layout.is_contiguous
        node.value_type = InferType.RT_STATIC if spec.dtype.kind in "iu" else InferType.DYNAMIC
        if None in spec.shape:
            node.shape_type = InferType.RT_STATIC
        self.inputs.append(node)
        self._nodes.append(node)
        return node

    def _add_draw(self, source: Any) -> Node:
        node = Node(KEY, TensorLayout(KEY.shape, KEY.dtype), is_contiguous=True)
        self._draws[node] = source
        self._nodes.append(node)
        return node

    @property
    def _given(self) -> list[Node]:
        """The nodes whose values a run is given."""
        return [*self.inputs, *self._draws]

    def _add_constant(self, value: Tensor) -> Node:
        node = Node(Spec(value.shape, value.dtype), value.layout, constant=value)
        node.device = value.device
        node.is_contiguous, node.value_type = value.layout.is_contiguous, InferType.CONST
        node.is_folded_at_plan_time = value.size <= MAX_FOLDED_SIZE and value.device is CPU
        self._nodes.append(node)
        return node

    def _add(
        self, operator: Builtin, inputs: tuple[Node, ...], site: Site, *, is_bound: bool = False
    ) -> Node:
        while isinstance(shortcut := None if is_bound else operator.shortcut(*inputs), tuple):
            operator, inputs = shortcut[0], cast("tuple[Node, ...]", tuple(shortcut[1]))
        if isinstance(shortcut, Node) and shortcut.device is device_of(operator, inputs):
            return shortcut
        key = operator._identity, inputs, is_bound
        is_kept = operator.has_effect or operator.is_collective
        node = None if is_kept else self._added.get(key)
        if node is None:
            node = infer_node(operator, inputs, is_bound=is_bound)
            if node.constant is not None:
                node.operator, node.inputs, node.host_inputs = None, (), ()
                node.layout, node.has_static_layout, node.stage = node.constant.layout, True, 0
            node.site = site
            self._added[key] = node
            if is_bound and isinstance(operator, View):
                self._checks.append(node)
            if operator.has_effect:
                self._effect_stage = node.stage = max(node.stage, self._effect_stage)
            if is_kept:
                self._effects.append(node)
            self._nodes.append(node)
        return node

    def _check_from(self, first: int) -> None:
        """Makes the nodes from this one on run on every call, read or not."""
        for node in self._nodes[first:]:
            if node.operator is not None and not isinstance(node.operator, View):
                node.is_checked = True
                self._effects.append(node)

    def _live_nodes(self) -> list[Node]:
        """The outputs, checks, effects and draws, and what they depend on, in order."""
        live = {*self.outputs, *self._checks, *self._effects, *self._draws}
        for node in reversed(self._nodes):
            if node in live:
                live.update(node.inputs)
        return [node for node in self._nodes if node in live]

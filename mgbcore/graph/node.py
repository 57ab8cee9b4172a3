"""A value in a graph, with what is known of it before the graph runs."""

from dataclasses import dataclass
from enum import IntEnum

from mgbcore._errors import Site
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.device import CPU, Device


class InferType(IntEnum):
    """When a shape or a value is known."""

    CONST = 0  # always
    RT_STATIC = 1  # before each run
    DYNAMIC = 2  # only once kernels have run


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """An input, a constant, or an operator's result. It never changes once it is in a graph."""

    spec: Spec
    # The layout that an eager call would give it, if that is the same on every call.
    layout: TensorLayout | None
    operator: Builtin | None = None  # None for an input or a constant
    inputs: "tuple[Node, ...]" = ()
    device: Device = CPU
    site: Site = None
    constant: Tensor | None = None
    is_contiguous: bool = False  # True only where that is certain
    shape_type: InferType = InferType.CONST
    value_type: InferType = InferType.DYNAMIC
    # Its value is small and follows from shapes and constants, so no kernel need compute it.
    is_folded_at_plan_time: bool = False
    # The positions of the inputs whose values planning needs.
    host_inputs: tuple[int, ...] = ()
    # `layout` holds for every call, so lowering need not infer it or bind its operator again.
    has_static_layout: bool = True
    # It may raise, and so runs even if nothing reads it.
    is_checked: bool = False
    # The number of times that a run must wait for a computed length before it can plan this node.
    stage: int = 0

    def __repr__(self) -> str:
        return f"<{self.operator.name if self.operator else 'value'} {self.spec}>"

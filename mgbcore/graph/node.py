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
    """It never changes once the graph has added it."""

    spec: Spec
    # The layout that an eager call would give it, if that is the same on every call.
    layout: TensorLayout | None
    operator: Builtin | None = None  # None for an input or a constant
    inputs: "tuple[Node, ...]" = ()
    device: Device = CPU
    site: Site = None
    constant: Tensor | None = None
    is_contiguous: bool = False  # for sure
    shape_type: InferType = InferType.CONST
    value_type: InferType = InferType.DYNAMIC
    # Its value follows from shapes alone, so it is computed while planning.
    is_folded_at_plan_time: bool = False
    # The positions of the inputs whose values planning needs.
    host_inputs: tuple[int, ...] = ()
    # Its layout needs no inferring again, and any bounds in its operator are the ones to plan for.
    has_static_layout: bool = True
    # It may raise, and so runs even if nothing reads it.
    is_checked: bool = False
    # How many times a run must stop and plan on, for values that were computed, before it.
    stage: int = 0

    def __repr__(self) -> str:
        return f"<{self.operator.name if self.operator else 'value'} {self.spec}>"

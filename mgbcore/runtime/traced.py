"""The tensors that a function sees while it is traced.

Each is a chain of views over a *variable*, which holds the graph's node for the current contents of
what would be one block of memory. A write gives the variable a new node, so the graph stays pure,
and every view of it sees the new values when it is next read.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from mgbcore._errors import TraceError
from mgbcore._ext.tensor import Tensor, without_data
from mgbcore.graph.graph import Graph, Node
from mgbcore.ops.apply import Recorder, current_recorder
from mgbcore.ops.copies import Overwrite
from mgbcore.ops.views import View


@dataclass(eq=False)
class Variable:
    trace: Recorder
    graph: Graph
    node: Node
    borrowed_as: str | None = None  # what the memory is, if it is not the function's own


class Origin(NamedTuple):
    parent: "TracedTensor"
    view: View
    bounds: tuple[Node, ...]


class TracedTensor(Tensor):
    """A tensor with a layout and no values."""

    __slots__ = ("_node", "_origin", "_variable", "_version")
    _variable: Variable
    _origin: Origin | None
    _node: Node  # its value at the time when the variable held `_version`
    _version: Node

    @classmethod
    def _of(cls, variable: Variable) -> "TracedTensor":
        return cls._create(variable, variable.node, None, writable=True)

    @classmethod
    def _create(
        cls, variable: Variable, node: Node, origin: Origin | None, *, writable: bool
    ) -> "TracedTensor":
        tensor = without_data(cls, node.layout, writable)
        tensor._variable, tensor._origin = variable, origin
        tensor._node, tensor._version = node, variable.node
        return tensor

    def _apply_view(self, operator: View, *bounds: Node) -> "TracedTensor":
        node = self._variable.graph.add(operator, self._read(), *bounds)
        writable = self._writable and operator.is_writable
        origin = Origin(self, operator, bounds)
        return TracedTensor._create(self._variable, node, origin, writable=writable)

    def _read(self) -> Node:
        variable = self._check_in_trace()
        stale, tensor = [], self
        while tensor._version is not variable.node and tensor._origin is not None:
            stale.append((tensor, tensor._origin))
            tensor = tensor._origin.parent
        node = variable.node if tensor._origin is None else tensor._node
        for tensor, (_, view, bounds) in reversed(stale):
            node = variable.graph.add(view, node, *bounds)
            tensor._node, tensor._version = node, variable.node
        return node

    def _write(self, value: Node) -> None:
        variable = self._check_in_trace()
        if variable.borrowed_as is not None:
            raise write_error(variable.borrowed_as)
        chain, origin = [], self._origin
        while origin is not None:
            chain.append(origin)
            origin = origin.parent._origin
        chain.reverse()
        operator = Overwrite(
            tuple(link.view for link in chain), tuple(len(link.bounds) for link in chain)
        )
        bounds = (bound for link in chain for bound in link.bounds)
        variable.node = variable.graph.add(operator, variable.node, value, *bounds)

    def _check_in_trace(self) -> Variable:
        if self._variable.trace is not current_recorder():
            raise TraceError(explain_no_data(self, "an operator"))
        return self._variable


class TracedScalar(TracedTensor):
    """Stands for a NumPy scalar, which `+=` and its like replace instead of changing."""

    __slots__ = ()

    def _rebind(self, other: object) -> Any:
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = _rebind
    __ipow__ = __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _rebind


def write_error(target: str) -> TraceError:
    return TraceError(
        f"a compiled function cannot write to {target}. Update a copy, made with x.copy() or "
        "np.zeros(..., like=x), and return it; the caller may pass out= to receive it"
    )


def explain_no_data(tensor: Tensor, action: str) -> str:
    """Why a tensor's values cannot be had, and what to write instead."""
    if not isinstance(tensor, TracedTensor) or tensor._variable.trace is not current_recorder():
        return (
            "a traced tensor was used outside its compiled function, or on another thread. "
            "Return it from the function instead of keeping it"
        )
    return (
        f"{action} needs the values of a traced tensor, which exist only when the compiled "
        "function runs. Write np.where(test, a, b) for a branch, mg.asarray(x) or "
        "mg.ascontiguous(x) for NumPy's conversions, and pass a Python number for a length"
    )

"""The tensors that a function sees while it is traced.

Each is a chain of views over a *variable*, which holds the graph's node for the current contents of
what would be one block of memory. A write gives the variable a new node, so the graph stays pure,
and every view of it sees the new values when it is next read.
"""

import math
from dataclasses import dataclass
from operator import index
from typing import Any, NamedTuple, Protocol, cast

from mgbcore._errors import TraceError
from mgbcore._ext.core.axes import format_of
from mgbcore._ext.core.symbols import Symbol, decide
from mgbcore._ext.core.tensor import Tensor, without_data
from mgbcore.dispatch.apply import Tracer, current_trace
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.spec import placeholder_layout
from mgbcore.graph.node import Node
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.assignment import Overwrite
from mgbcore.ops.views.base import Alias, Conversion, View, ViewLike


class Builder(Tracer, Protocol):
    """What traced tensors need of their trace."""

    @property
    def is_open(self) -> bool:
        """Whether this trace, or one nested in it, is being recorded."""

    def add(self, operator: Builtin, *inputs: Node, is_bound: bool = False) -> Node: ...


@dataclass(eq=False)
class Variable:
    trace: Builder
    node: Node
    borrowed_as: str | None = None  # names the memory in errors, if the function may not write it


class Origin(NamedTuple):
    parent: "TracedTensor"
    view: ViewLike
    bounds: tuple[Node, ...]
    is_bound: bool  # the view holds the values that its bounds had while tracing
    is_sure: bool  # the view is certain to share its parent's memory


class TracedTensor(Tensor):
    """A tensor with a layout and no values."""

    __slots__ = ("_is_weak", "_node", "_origin", "_variable", "_version")
    _variable: Variable
    _origin: Origin | None
    _node: Node  # the view's value when the variable last held `_version`
    _version: Node
    _is_weak: bool  # it stands for a Python number, which takes the dtype of an array beside it

    def _apply_view(
        self, operator: ViewLike, *bounds: Node, is_bound: bool = False
    ) -> "TracedTensor":
        viewed = self._read()
        node = self._variable.trace.add(operator, viewed, *bounds, is_bound=is_bound)
        if viewed.layout is not None and node.has_static_layout:
            is_sure = operator.can_view(viewed.layout)
        else:
            is_sure = node is viewed or operator.is_sure_to_alias(viewed)
        origin = Origin(self, operator, bounds, is_bound, is_sure)
        return _create(self._variable, node, origin, self._writable and operator.is_writable, False)

    def _read(self) -> Node:
        variable = self._variable
        if not variable.trace.is_open:
            raise TraceError(explain_no_data(self, "an operator"))
        stale, tensor = [], self
        while tensor._version is not variable.node and tensor._origin is not None:
            stale.append((tensor, tensor._origin))
            tensor = tensor._origin.parent
        node = variable.node if tensor._origin is None else tensor._node
        for tensor, origin in reversed(stale):
            _check_aliasing(origin)
            node = variable.trace.add(origin.view, node, *origin.bounds, is_bound=origin.is_bound)
            tensor._node, tensor._version = node, variable.node
        return node

    def _write(self, value: Node) -> None:
        variable = self._variable
        if not variable.trace.is_open:
            raise TraceError(explain_no_data(self, "a write"))
        if variable.trace is not current_trace():
            raise write_error("a tensor from outside the function that is differentiated")
        if variable.borrowed_as is not None:
            raise write_error(variable.borrowed_as)
        chain, whole = [], self
        while (origin := whole._origin) is not None and not isinstance(origin.view, Conversion):
            _check_aliasing(origin)
            chain.append(origin)
            whole = origin.parent
        chain.reverse()
        views = cast("tuple[View, ...]", tuple(link.view for link in chain))  # since it is writable
        operator = Overwrite(views, tuple(len(link.bounds) for link in chain))
        bounds = [bound for link in chain for bound in link.bounds]
        is_bound = bool(bounds) and all(link.is_bound for link in chain if link.bounds)
        updated = variable.trace.add(operator, whole._read(), value, *bounds, is_bound=is_bound)
        if origin is None:
            variable.node = updated
            return
        converted = traced(Variable(variable.trace, updated))
        restored = cast(Conversion, origin.view).restored(origin.parent, converted)
        origin.parent._write(cast(TracedTensor, restored)._read())

    def _base_and_offset(self) -> tuple["TracedTensor | None", int]:
        """The farthest tensor that it is a view of at a known offset, and that offset.

        There is none if a conversion has left its elements at other distances than NumPy's.
        """
        base, offset, origin = self, 0, self._origin
        while origin is not None:
            view, parent = origin.view, origin.parent
            if isinstance(view, Conversion):
                if not (view.keeps_all_bytes and parent._read().is_contiguous):
                    return None, 0
            elif origin is base._origin and _has_known_offset(origin):
                base, offset = parent, offset + cast(View, view).view(parent.layout)[1]
            origin = parent._origin
        return base, offset


class OpenTensor(TracedTensor):
    """A traced tensor whose strides, and perhaps some lengths, are not known."""

    __slots__ = ()

    @property
    def _has_layout(self) -> bool:
        return False

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._node.spec.shape

    @property
    def size(self) -> Any:
        """A tensor while it is open, since None would pass for 0 in a truth test."""
        return math.prod(lengths_of(self))

    def __len__(self) -> int:
        if self.shape[:1] == (None,):
            raise self._unknown("length", "x.shape[0]")
        return super().__len__()

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def layout(self) -> Any:
        raise self._unknown("layout", "the code for any strides")

    strides = format = layout

    def _unknown(self, what: str, remedy: str) -> TraceError:
        return TraceError(
            f"the {what} of a tensor of shape {self.shape} is not known while tracing. "
            f"Write {remedy} instead"
        )


class SymbolicTensor(TracedTensor):
    """A traced tensor whose layout is symbolic. Only these properties may tell its lengths."""

    __slots__ = ()

    @property
    def layout(self) -> Any:
        return self._node.layout

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.layout.shape)

    @property
    def size(self) -> Any:
        return self.layout.size

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[Any, ...]:
        return tuple(stride * self.itemsize for stride in self.layout.stride)

    @property
    def format(self) -> Any:
        return decide(format_of, self.layout)

    def __len__(self) -> int:
        return index(self.shape[0])


def traced(
    variable: Variable, *, is_scalar: bool = False, is_writable: bool = True
) -> TracedTensor:
    return _create(variable, variable.node, None, is_writable, is_scalar)


def _create(
    variable: Variable, node: Node, origin: Origin | None, writable: bool, is_scalar: bool
) -> TracedTensor:
    kind, layout = TracedTensor, node.layout
    if layout is None:
        kind, layout = OpenTensor, placeholder_layout(node.spec)
    if isinstance(layout, Symbol):
        kind, layout = kind if kind is OpenTensor else SymbolicTensor, layout.example
    tensor = without_data(kind, layout, node.device, writable, is_scalar)
    tensor._variable, tensor._origin, tensor._is_weak = variable, origin, False
    tensor._node, tensor._version = node, variable.node
    return tensor


def _has_known_offset(origin: Origin) -> bool:
    """An alias does not count, since it may change the gradient of what is read through it."""
    is_plain = isinstance(origin.view, View) and not isinstance(origin.view, Alias)
    return is_plain and origin.parent._has_layout and origin.is_sure and not origin.bounds


def _check_aliasing(origin: Origin) -> None:
    if not origin.is_sure:
        raise TraceError(
            f"whether a {origin.view.name} shares memory depends on strides that are not known "
            "while tracing, so a write to either side is ambiguous. Write x = x.copy() before it"
        )


def write_error(target: str) -> TraceError:
    return TraceError(
        f"a traced function cannot write to {target}. Update a copy and return it, or use "
        "mg.compile, which does write to it"
    )


def explain_no_data(tensor: Tensor, action: str) -> str:
    """Says why a traced tensor has no values, and what to write instead."""
    if not isinstance(tensor, TracedTensor) or not tensor._variable.trace.is_open:
        return (
            "a traced tensor was used outside its trace, or on another thread. "
            "Return it from the function instead of keeping it"
        )
    remedy = "np.where(test, a, b)" if action == "a truth test" else "the code with arrays"
    return (
        f"{action} needs the values of a traced tensor, which exist only when its program runs. "
        f"Write {remedy}, or use mg.compile, which runs the function's Python on every call"
    )

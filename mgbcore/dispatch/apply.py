"""`apply(operator, *inputs, out=None)` runs an operator at once, or records it in a trace."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Protocol

from numpy.typing import NDArray

from mgbcore._errors import Site
from mgbcore._ext.call.eager import Dispatcher, PreparedCall, active_trace
from mgbcore._ext.core.cache import BoundedCache
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import derive, is_deriving, is_symbol
from mgbcore._ext.core.tensor import Tensor, at_address, uninitialized
from mgbcore.backends.backend import backend_between
from mgbcore.backends.segments import KernelOnDevice, prepare_segments
from mgbcore.dispatch.binding import bound, without
from mgbcore.dispatch.builtin import Builtin, as_builtin
from mgbcore.dispatch.operator import ArrayLike, DepType, Operator
from mgbcore.dispatch.spec import Spec, distinct_part, is_dense
from mgbcore.kernels.descriptions import HostCall, Map
from mgbcore.kernels.device import CPU, Device
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel

MAX_PREPARED_CALLS = 1024
_numbers = BoundedCache(256)
_site: ContextVar[Site] = ContextVar("mgbcore.site", default=None)


class Tracer(Protocol):
    """What operators need of a trace."""

    keeps_gradients: bool  # its graph may be differentiated

    def record(self, operator: Builtin, inputs: tuple[Tensor, ...], out: Tensor | None) -> Tensor:
        """Adds an operator to the graph, and returns its traced result."""

    def add_constant(self, value: Tensor) -> Tensor:
        """The traced tensor for a symbolic one, whose value each binding makes again."""

    def draw_key(self, generator: Any) -> Tensor:
        """A traced random key, which each call draws from the Generator or else the system."""

    def constant_value(self, tensor: Tensor) -> NDArray[Any] | int | None:
        """The value of a small traced tensor, if it is the same on every call."""


@contextmanager
def tracing_into(tracer: Tracer | None) -> Iterator[None]:
    """Sends operators to this trace inside the block; with None, runs them at once."""
    token = active_trace.set(tracer)
    try:
        yield
    finally:
        active_trace.reset(token)


@contextmanager
def attributed_to(site: Site) -> Iterator[None]:
    """Inside the block, recorded operators count as written at this site."""
    token = _site.set(site)
    try:
        yield
    finally:
        _site.reset(token)


def attributed_site() -> Site:
    return _site.get()


@lru_cache(maxsize=MAX_PREPARED_CALLS)
def _shared(kind: Callable[..., Builtin], *parameters: Hashable) -> Builtin:
    return kind(*parameters)


def interned(kind: Callable[..., Builtin], *parameters: Hashable) -> Builtin:
    """The same operator object for equal parameters, so that `apply` recognises a repeated call."""
    return kind(*parameters) if is_deriving() else _shared(kind, *parameters)


def call_operator(operator: Operator, *inputs: ArrayLike) -> Tensor:
    return apply(as_builtin(operator), *inputs)


def expanded(operator: Builtin, inputs: tuple[Tensor, ...]) -> Tensor:
    operator.dependencies(len(inputs))
    if operator.defines("infer"):
        operator.checked_spec(*(Spec(x.shape, x.dtype) for x in inputs))
    return as_tensor(operator.expand(*inputs))


def current_trace() -> Tracer | None:
    tracer: Tracer | None = active_trace.get()
    return tracer


def derived_tensor(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """`function(*args)`, computed at once. Of symbols, it is a constant of the trace."""
    value, tracer = derive(function, *args), current_trace()
    return tracer.add_constant(value) if tracer is not None and is_symbol(value) else value


def _prepare(
    operator: Builtin,
    device: Device | None,
    inputs: tuple[TensorLayout, ...],
    out: TensorLayout | None,
) -> PreparedCall:
    result = operator.result_layout(*inputs)
    if out is not None:
        operator.check_out(result, out)
        if operator.casts_into_out or out.dtype == result.dtype:
            result = out
    target, *sources = (Region(slot, layout) for slot, layout in enumerate((result, *inputs)))
    kernels = operator.kernels(target, *sources)
    steps = [KernelOnDevice(kernel, device or CPU, None) for kernel in kernels]
    segments = prepare_segments(steps, lambda slot: (slot, 0))
    return derive(PreparedCall, result, segments, _overwritable(kernels, target, sources))


def _overwritable(kernels: Sequence[Kernel], result: Region, inputs: list[Region]) -> int:
    """The number of leading inputs that the result may be written over, element for element."""
    match kernels:
        case [Map(can_fail=False) as only] if only.target == result:
            return len(inputs) if set(only.sources) <= set(inputs) else 0
        case [first, *updates] if inputs and first == Map(result, inputs[0]):
            return all(x.buffer != inputs[0].buffer for step in updates for x in step.sources)
    return 0


def _interpret(operator: Builtin, inputs: tuple[Tensor, ...], out: Tensor | None) -> Tensor:
    """The eager call of an operator that expands, is a view, reads values or calls Python."""
    if operator.expands:
        return expanded(operator, inputs)
    if hasattr(operator, "view_of"):
        view: Tensor = operator.view_of(*inputs)
        return view
    if positions := operator.positions(DepType.HOST_VALUE, len(inputs)):
        operator = bound(operator, positions, [inputs[position].numpy() for position in positions])
        inputs = tuple(without(inputs, positions))
    if type(operator).kernels is not Builtin.kernels:
        return apply.run_kernels(operator, inputs, out)
    layout = operator.result_layout(*(x.layout for x in inputs))
    tensors = [uninitialized(layout, operator.device_for(*(x.device for x in inputs))), *inputs]
    (call,) = operator.kernels(*(Region(slot, x.layout) for slot, x in enumerate(tensors)))
    assert isinstance(call, HostCall)
    call.function(*(tensors[region.buffer] for region in (call.target, *call.sources)))
    return tensors[0]


def _onto_one_device(
    operator: Builtin, inputs: tuple[Tensor, ...], out: Tensor | None
) -> tuple[Device, tuple[Tensor, ...]]:
    device = operator.device_for(*[x.device for x in inputs]) if out is None else out.device
    moved = list(inputs)
    for position in operator.read_positions(len(inputs)):
        x = inputs[position]
        if x.device.gpu != device.gpu:
            is_number = x.device is CPU and x.ndim == 0
            moved[position] = small_copy_on(x, device) if is_number else copy_to_device(x, device)
    return device, tuple(moved)


def small_copy_on(x: Tensor, device: Device) -> Tensor:
    """A copy on the device, which is cached, since numbers such as that in `x / 255` recur."""
    key = x.numpy().tobytes(), x.layout, device.gpu
    number: Tensor | None = _numbers.get(key)
    if number is None:
        _numbers.put(key, number := copy_to_device(x, device))
    return number


def copy_to_device(x: Tensor, device: Device) -> Tensor:
    """A copy in another memory, with the same axis order and the same broadcasts."""
    layout = distinct_part(x.layout)
    with tracing_into(None):
        part = at_address(x._storage, x._address, layout, False, x.device)
        dense = part if is_dense(layout) else part.copy("K")
        moved = backend_between(x.device, device).transfer(dense, device)
    return at_address(moved._storage, moved._address, moved.layout.broadcast(x.shape), True, device)


apply = Dispatcher(_prepare, _interpret, _onto_one_device, MAX_PREPARED_CALLS)

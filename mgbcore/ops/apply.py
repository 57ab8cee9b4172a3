"""`apply(operator, *inputs, out=None)` runs an operator at once, or records it in a trace."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from mgbcore._ext.eager import Dispatcher, PreparedCall, active_trace
from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.tensor import Tensor
from mgbcore.device import cpu
from mgbcore.device.expression import Region
from mgbcore.device.kernels import Map
from mgbcore.ops.operator import Operator

MAX_PREPARED_CALLS = 1024


class Recorder(Protocol):
    """What operators need of a trace."""

    def record(self, operator: Operator, inputs: tuple[Tensor, ...], out: Tensor | None) -> Tensor:
        """Adds an operator to the graph, and returns its traced result."""

    def peek(self, tensor: Tensor) -> Tensor:
        """The value that a traced tensor has in the call being traced."""


@contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    """Sends operators to this trace inside the block; with None, runs them at once."""
    token = active_trace.set(recorder)
    try:
        yield
    finally:
        active_trace.reset(token)


def current_recorder() -> Recorder | None:
    recorder: Recorder | None = active_trace.get()
    return recorder


def _prepare(
    operator: Operator, inputs: tuple[TensorLayout, ...], out: TensorLayout | None
) -> PreparedCall:
    result = operator.result_layout(*inputs)
    if out is not None:
        operator.check_out(result, out)
        result = out
    regions = (Region(slot, layout) for slot, layout in enumerate((result, *inputs)))
    kernels = operator.kernels(*regions)
    match kernels:
        case [Map(target=target, can_fail=False) as only]:
            in_place = target.layout == result and all(
                source == Region(source.buffer, inputs[source.buffer - 1])
                for source in only.sources
            )
        case _:
            in_place = False
    return PreparedCall(result, cpu.prepare_run(kernels, lambda slot: (slot, 0)), in_place)


apply = Dispatcher(_prepare, MAX_PREPARED_CALLS)

"""`apply(operator, *inputs, out=None)` runs an operator at once, or records it in a trace."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from mgbcore._ext.eager import Dispatcher, PreparedCall, active_trace
from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.tensor import Tensor
from mgbcore.device import cpu
from mgbcore.device.expression import Region
from mgbcore.device.kernels import Kernel, Map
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
        if operator.casts_into_out or out.dtype == result.dtype:
            result = out
    target, *sources = (Region(slot, layout) for slot, layout in enumerate((result, *inputs)))
    kernels = operator.kernels(target, *sources)
    run = cpu.prepare_run(kernels, lambda slot: (slot, 0))
    return PreparedCall(result, run, _overwritable(kernels, target, sources))


def _overwritable(kernels: Sequence[Kernel], result: Region, inputs: list[Region]) -> int:
    """How many of the inputs, from the first on, the result may be the very same elements as."""
    match kernels:
        case [Map(can_fail=False) as only] if only.target == result:
            return len(inputs) if set(only.sources) <= set(inputs) else 0
        case [first, *updates] if inputs and first == Map(result, inputs[0]):
            return all(x.buffer != inputs[0].buffer for step in updates for x in step.sources)
    return 0


apply = Dispatcher(_prepare, MAX_PREPARED_CALLS)

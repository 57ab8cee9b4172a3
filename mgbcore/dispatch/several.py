"""Operators with several results. In a graph each result is a node, and lowering joins them again.

So inference, saving and gradients see only nodes with one value, and a result that nothing reads
never gets a buffer.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, uninitialized
from mgbcore.dispatch.apply import apply, current_trace
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record


class SeveralResults(Builtin, abstract=True):
    """Call it through `apply_for_all`. Its results are row-major, and go by their numbers."""

    def infer(self, *inputs: Spec) -> Spec:
        raise TypeError(f"{self.name} has several results, so one of them must be chosen")

    def infer_all(self, *inputs: Spec) -> Sequence[Spec]:
        raise NotImplementedError(f"{self.name} defines no `infer_all`")

    def kernels_for(self, wanted: Mapping[int, Region], *inputs: Region) -> Sequence[Kernel]:
        """The kernels that write these results, which need not be all."""
        raise NotImplementedError(f"{self.name} defines no `kernels_for`")

    def gradient_through(self, number: int, upstream: Tensor, *inputs: Tensor) -> Gradients:
        """The inputs' gradients from that of one result. Those from all the results are added.

        A rule may apply the operator again for its results, since a graph shares equal nodes.
        """
        raise TypeError(f"{self.name} has no gradient. Use mg.stop_gradient")


class _Wrapper(Builtin, abstract=True):
    """Goes by the name of the operator that it holds, in plans and errors."""

    operator: SeveralResults
    broadcasts = False

    @property
    def label(self) -> str:
        return self.operator.name

    @property
    def may_raise(self) -> bool:  # type: ignore[override]
        return self.operator.may_raise

    def dependencies(self, count: int) -> list[Any]:
        return self.operator.dependencies(count)


@record
class ResultOf(_Wrapper):
    operator: SeveralResults
    number: int

    def infer(self, *inputs: Spec) -> Spec:
        results = self.operator.infer_all(*inputs)
        if not 0 <= self.number < len(results):
            raise ValueError(f"{self.label} has {len(results)} results, got number {self.number}")
        return results[self.number]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return self.operator.kernels_for({self.number: result}, *inputs)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return self.operator.gradient_through(self.number, upstream, *inputs)


@record
class _AllAtOnce(_Wrapper, abstract=True):
    """The eager call. It gives the first result, and is handed the others as its last inputs."""

    operator: SeveralResults
    input_count: int

    def infer(self, *inputs: Spec) -> Spec:
        return self.operator.infer_all(*inputs[: self.input_count])[0]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        results = result, *inputs[self.input_count :]
        return self.operator.kernels_for(dict(enumerate(results)), *inputs[: self.input_count])


def apply_for_all(operator: SeveralResults, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Runs the operator once, or records it if a trace is active."""
    specs = operator.infer_all(*(Spec(x.shape, x.dtype) for x in inputs))
    if current_trace() is not None:
        return tuple(apply(ResultOf(operator, number), *inputs) for number in range(len(specs)))
    device = operator.device_for(*(x.device for x in inputs))
    others = [uninitialized(TensorLayout(x.shape, x.dtype), device) for x in specs[1:]]
    return apply(_AllAtOnce(operator, len(inputs)), *inputs, *others), *others

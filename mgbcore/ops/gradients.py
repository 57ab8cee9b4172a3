"""Operators that replace the gradient that a result would have."""

from collections.abc import Callable

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import as_builtin
from mgbcore.dispatch.operator import ArrayLike, Gradients, Operator
from mgbcore.kernels.records import record
from mgbcore.ops.views.base import Alias


@record
class WithGradientOf(Alias):
    """The inputs are an expansion's result, then those of the operator that was expanded."""

    operator: Operator
    broadcasts = True

    @property
    def _identity(self) -> object:
        return type(self), self.operator._identity

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [None, *as_builtin(self.operator).gradient(upstream, result, *inputs[1:])]


@record
class WithPullback(Alias):
    """The inputs are a result, then whatever `pullback(upstream, *those)` gives gradients for."""

    pullback: Callable[..., Gradients]
    broadcasts = True

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [None, *self.pullback(upstream, *inputs[1:])]


@record
class WithoutGradient(Alias):
    """A result that must not pass on the gradient of the operators it was made with."""

    source: str

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        raise TypeError(f"{self.source} has no gradient. Use its input, or mg.stop_gradient")


def without_gradient(source: str, x: Tensor) -> Tensor:
    return x._apply_view(WithoutGradient(source)) if x._is_traced else x


class StopGradient(Alias):
    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return []


def stop_gradient(x: ArrayLike, /) -> Tensor:
    """A view of `x` that gradients treat as a constant."""
    return as_tensor(x)._apply_view(StopGradient())

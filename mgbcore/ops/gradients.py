"""Operators that replace the gradient that a result would have."""

from collections.abc import Callable

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import as_builtin, refuse_symbols
from mgbcore.dispatch.operator import ArrayLike, Gradients, Operator
from mgbcore.kernels.records import record
from mgbcore.ops.views.base import Alias


@record
class WithGradientOf(Alias):
    """Gives the result of `operator.expand` the gradient that `operator.gradient` defines.

    The inputs are that result, and then the operator's own inputs.
    """

    operator: Operator
    broadcasts = True

    @property
    def _identity(self) -> object:
        return type(self), self.operator._identity

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [None, *as_builtin(self.operator).gradient(upstream, result, *inputs[1:])]


@record
class WithPullback(Alias):
    """Gives the first input a custom gradient: `pullback(upstream, *others)`, for the others."""

    pullback: Callable[..., Gradients]
    broadcasts = True

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        refuse_symbols("custom_vjp")
        return [None, *self.pullback(upstream, *inputs[1:])]


@record
class WithoutGradient(Alias):
    """Marks a result of the function `source`, so that asking for its gradient raises TypeError."""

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

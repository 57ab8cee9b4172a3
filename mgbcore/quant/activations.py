"""The functions that a quantised operator may apply before it rounds."""

from collections.abc import Callable

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import Gradients
from mgbcore.ops.elementwise.selection import clip, where
from mgbcore.ops.elementwise.ufuncs import exp, tanh


class Sigmoid(Builtin):
    inputs = ("x",)

    def expand(self, *inputs: Tensor) -> Tensor:
        return 1 / (1 + exp(-inputs[0]))

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """Differentiating `expand` would multiply an overflowed exponential by zero."""
        return [upstream * (result * (1 - result))]


def relu(x: Tensor) -> Tensor:
    """Keeps NaN, and has slope 0 at 0, where `maximum` would give 1/2."""
    return where(x <= 0, 0, x)


def h_swish(x: Tensor) -> Tensor:
    return x * clip(x + 3, 0, 6) / 6


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": relu,
    "sigmoid": Sigmoid(),
    "tanh": tanh,
    "h_swish": h_swish,
}

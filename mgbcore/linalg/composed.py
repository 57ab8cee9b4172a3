"""The functions of the extension that are only views, products and sums."""

from numpy.linalg import LinAlgError

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import may_be_equal
from mgbcore.linalg.matrices import below_diagonal
from mgbcore.linalg.solving import inv
from mgbcore.ops.copies import ascontiguous, converted, copy
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.movement.joining import stack
from mgbcore.ops.movement.rearranging import Diagonal
from mgbcore.ops.operands import as_integer
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import moveaxis
from mgbcore.ops.views.base import broadcast_to, viewed


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The cross product of the vectors of length 3 along `axis`. The other axes broadcast."""
    first, second = (_components(as_tensor(x), axis) for x in (x1, x2))
    pairs = (1, 2), (2, 0), (0, 1)
    product = stack([first[i] * second[j] - first[j] * second[i] for i, j in pairs], axis=-1)
    return moveaxis(product, -1, axis)


def _components(x: Tensor, axis: int) -> list[Tensor]:
    vectors = moveaxis(x, normalize_axis(axis, x.ndim, "cross"), -1)
    message = f"cross: axis {axis} must have length 3, got shape {x.shape}"
    # The slice makes a graph wait for the check of an open length.
    length = lengths_of(vectors)[-1]
    vectors = vectors[..., : unless(length != 3, length, ValueError, message)]
    return [vectors[..., component] for component in range(3)]


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The matrix of each element of one vector times each of another."""
    first, second = as_tensor(x1), as_tensor(x2)
    if (first.ndim, second.ndim) != (1, 1):
        raise ValueError(f"outer: needs two vectors, got shapes {first.shape} and {second.shape}")
    return first[:, None] * second


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """A read-only view of a diagonal of each matrix: above the main one if `offset` is positive."""
    return _diagonal("diagonal", as_tensor(x), offset)


def _diagonal(name: str, x: Tensor, offset: int) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"{name}: at least 2 axes are needed, got shape {x.shape}")
    view = viewed(x, Diagonal(as_integer(name, "offset", offset)))
    return broadcast_to(view, lengths_of(view))


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: OptionalDType = None) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return _diagonal("trace", as_tensor(x), offset).sum(-1, dtype)


def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """Each square matrix multiplied `n` times by itself, or its inverse if `n` is negative."""
    x, n = as_tensor(x), as_integer("matrix_power", "n", n)
    if x.ndim < 2 or not may_be_equal(x.shape[-1:], x.shape[-2:-1]):
        raise LinAlgError(f"matrix_power: the matrices must be square, got shape {x.shape}")
    if n == 0:
        identity = converted(below_diagonal(x) == 0, x.dtype)
        return ascontiguous(copy(broadcast_to(identity, lengths_of(x))))
    if n == 1:
        return copy(x)
    square, n = (inv(x), -n) if n < 0 else (x, n)
    power = square if n & 1 else None
    while n := n >> 1:
        square = square @ square
        if n & 1:
            power = square if power is None else power @ square
    assert power is not None
    return power

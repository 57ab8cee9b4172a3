"""What the operators over NumPy's routines share."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.axes import dense, kept_order
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin, Value
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.expression import DType
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise.selection import unless, where
from mgbcore.ops.values import from_python

BLOCK_SIZE = 1 << 15  # in elements; what a routine allocates for so many stays in the cache


def blocks(xp: Any, shape: Sequence[int], size_of_each: int = 1) -> Iterator[tuple[Any, ...]]:
    """Keys that divide the leading axes, of this shape, into blocks. A GPU takes all at once."""
    axis, size = len(shape), size_of_each
    while axis and size * shape[axis - 1] <= BLOCK_SIZE:
        axis, size = axis - 1, size * shape[axis - 1]
    if xp is not np or not axis:
        yield (...,)
        return
    step = max(BLOCK_SIZE // size, 1)
    for outer in np.ndindex(*shape[: axis - 1]):
        for start in range(0, shape[axis - 1], step):
            yield *outer, slice(start, start + step), ...


class KeepsOrder(Builtin, abstract=True):
    """Its result has the axes of its first input, and stores them in the same order."""

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        return dense(result.shape, result.dtype, kept_order(inputs[0]))

    def is_contiguous(self, *inputs: Value) -> bool:
        return inputs[0].is_contiguous or len(inputs[0].spec.shape) <= 1


def check_positions(name: str, label: str, positions: Spec) -> None:
    if len(positions.shape) != 1 or positions.dtype != np.int64:
        raise ValueError(f"{name}: {label} must be a vector of int64, got {positions}")


def checked(is_broken: Tensor, x: Tensor, error: type[Exception], message: str) -> Tensor:
    """As `unless`, for a tensor that a gradient may have to pass through."""
    return where(unless(is_broken, True, error, message), x, x.dtype.type(0))


def length_as(dtype: DType, length: Any) -> Tensor:
    """A length, open or not, as a 0-d tensor."""
    is_open = isinstance(length, Tensor)
    return converted(length, dtype, copy=False) if is_open else from_python(length, dtype)

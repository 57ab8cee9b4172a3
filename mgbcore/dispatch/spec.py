"""What shape rules work with. A length of None is not known until the graph runs."""

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mgbcore._ext.core import axes
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore._ext.core.layout import TensorLayout
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import DType

Shape: TypeAlias = tuple[int, ...]
Lengths: TypeAlias = tuple[Any, ...]  # ints, with None or a 0-d tensor for each open one


class Spec:
    """The shape and dtype of a tensor. It leaves out strides, which never change a result.

    A shape rule also finds the `value` of an input that it declared as HOST_VALUE, once known.
    """

    __slots__ = ("device", "dtype", "shape", "value")
    __match_args__ = ("shape", "dtype", "device")

    def __init__(
        self, shape: Sequence[int | None], dtype: DTypeLike, device: Device | str | None = None
    ) -> None:
        self.shape: Lengths = tuple(shape)
        self.dtype: DType = dtype if isinstance(dtype, np.dtype) else as_dtype(dtype)
        self.device = device
        self.value: NDArray[Any] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"


def spec_with_value(value: NDArray[Any]) -> Spec:
    spec = Spec(value.shape, value.dtype)
    spec.value = value
    return spec


def placeholder_layout(spec: Spec) -> TensorLayout:
    """A row-major layout with length 1 for each open axis."""
    return TensorLayout([1 if length is None else length for length in spec.shape], spec.dtype)


def distinct_part(layout: TensorLayout) -> TensorLayout:
    """The layout with length 1 along each axis that only repeats."""
    pairs = zip(layout.shape, layout.stride, strict=True)
    return TensorLayout(
        [n if step else min(n, 1) for n, step in pairs], layout.dtype, layout.stride
    )


def is_dense(layout: TensorLayout) -> bool:
    """Whether the elements fill one block that starts at the first, in any order of the axes."""
    return layout.span == (0, layout.size) and layout.is_non_overlapping


is_channels_last = axes.is_channels_last


def channels_last(spec: Spec) -> TensorLayout:
    return axes.dense(spec.shape, spec.dtype, axes.CHANNELS_LAST[len(spec.shape)])


def dense_like(layout: TensorLayout) -> TensorLayout:
    """The layout itself if it is dense, or else a dense one with its axes in the same order."""
    if is_dense(layout):
        return layout
    return axes.dense(layout.shape, layout.dtype, axes.kept_order(layout))


def have_same_order(one: TensorLayout, other: TensorLayout) -> bool:
    """Whether two layouts of one shape have the same strides, axes of length 1 aside."""
    strides = zip(one.shape, one.stride, other.stride, strict=True)
    return one == other or not one.size or all(n == 1 or own == its for n, own, its in strides)


def total(lengths: Lengths) -> int | None:
    return None if None in lengths else sum(lengths)


def product(lengths: Lengths) -> int | None:
    return 0 if 0 in lengths else None if None in lengths else math.prod(lengths)


def may_be_equal(one: Lengths, other: Lengths) -> bool:
    return one == other or (
        len(one) == len(other)
        and all(a == b or a is None or b is None for a, b in zip(one, other, strict=True))
    )


def broadcast_shapes(name: str, *shapes: Lengths) -> Lengths:
    lengths: list[int | None] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(lengths) - len(shape)):
            if length == 1 or length == lengths[axis]:
                continue
            if lengths[axis] in (1, None):
                lengths[axis] = length
            elif length is not None:
                listed = " and ".join(map(str, shapes))
                raise ValueError(f"{name}: shapes {listed} do not broadcast together")
    return tuple(lengths)


def broadcasts_to(shape: Lengths, target: Lengths) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(
        length in (1, goal, None) or goal is None for length, goal in pairs
    )


def common_shape(*shapes: Sequence[int | None]) -> Lengths:
    """The shape that tensors of these shapes broadcast to. None is a length that is not known."""
    given = [tuple(n if n is None else operator.index(n) for n in shape) for shape in shapes]
    if any(n is not None and n < 0 for shape in given for n in shape):
        raise ValueError(f"broadcast_shapes: lengths must not be negative, got {shapes}")
    return broadcast_shapes("broadcast_shapes", *given)

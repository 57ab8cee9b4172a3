"""Reductions over any axes. A float sum is pairwise along every axis, not only the innermost."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore._ext.core.layout import TensorLayout, normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, interned
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Axes, DepType, Gradients
from mgbcore.dispatch.spec import Shape, Spec, broadcasts_to
from mgbcore.kernels.descriptions import Map, Reduce
from mgbcore.kernels.expression import DType, Expression, Region, cast, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.dtypes import float16, float32, int64, uint64
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import expand_dims
from mgbcore.ops.views.base import broadcast_to

_BOOL = np.dtype(bool)
_TOTAL_DTYPES = {"b": int64, "i": int64, "u": uint64}


@record
class Reduction(Builtin, abstract=True):
    """Casts its input to `dtype`, and combines it along `axes`."""

    axes: Shape
    keepdims: bool
    dtype: DType
    ufunc: ClassVar[np.ufunc]
    finds_position: ClassVar[bool] = False
    empty_value: ClassVar[int | None] = None  # the result for no elements; None raises
    gives_scalars = True
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        shape = inputs[0].shape
        refuse_bfloat16(self.name, inputs[0].dtype, self.dtype)
        if self.axes != normalize_axes(self.axes, len(shape), self.name):
            raise ValueError(f"{self.name}: axes are counted from the front, got {self.axes}")
        if self.finds_position and len(self.axes) != 1:
            raise ValueError(f"{self.name}: a position lies along one axis, got {self.axes}")
        if self.empty_value is None and 0 in (shape[axis] for axis in self.axes):
            raise ValueError(f"{self.name}: axes {self.axes} of shape {shape} have no elements")
        kept = [1 if axis in self.axes else length for axis, length in enumerate(shape)]
        if not self.keepdims:
            kept = [length for axis, length in enumerate(shape) if axis not in self.axes]
        return Spec(tuple(kept), int64 if self.finds_position else self.dtype)

    def expression(self, *inputs: Region) -> Expression:
        return cast(inputs[0], self.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        shape = inputs[0].layout.shape
        if not inputs[0].layout.size:
            return [Map(result, constant(self.empty_value or 0, result.dtype))]
        strides = iter(result.layout.stride)
        stride = [
            next(strides) * (axis not in self.axes) if self.keepdims or axis not in self.axes else 0
            for axis in range(len(shape))
        ]
        target = result.viewed(TensorLayout(shape, result.dtype, stride))
        return [Reduce(target, self.expression(*inputs), self.ufunc, self.finds_position)]

    def spread(self, x: Tensor) -> Tensor:
        """Gives a result, or its gradient, the reduced axes back with length 1."""
        return x if self.keepdims else expand_dims(x, self.axes)

    def count(self, x: Region) -> int:
        return math.prod(x.layout.shape[axis] for axis in self.axes)


def reduced(
    kind: type[Reduction], x: Tensor, axis: Axes | None, keepdims: bool, dtype: DType
) -> Tensor:
    axes = reduced_axes(kind.name, x, axis)
    return rounded(apply(interned(kind, axes, bool(keepdims), working_dtype(dtype)), x), dtype)


def reduced_axes(name: str, x: Tensor, axis: Axes | None) -> Shape:
    # NumPy lets a 0-d array be reduced along its "first" or "last" axis.
    if axis is None or (x.ndim == 0 and axis in (0, -1)):
        return tuple(range(x.ndim))
    return tuple(sorted(normalize_axes(axis, x.ndim, name)))


def working_dtype(dtype: DType) -> DType:
    """float16 is computed in float32, and `rounded` casts the result back."""
    return float32 if dtype == float16 else dtype


def rounded(result: Tensor, dtype: DType) -> Tensor:
    return converted(result, dtype) if dtype == float16 else result


def total_dtype(x: Tensor, dtype: OptionalDType) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    return _TOTAL_DTYPES.get(x.dtype.kind, x.dtype)


class Sum(Reduction):
    ufunc = np.add
    empty_value = 0

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [broadcast_to(self.spread(upstream), lengths_of(inputs[0]))]


class SumLike(Builtin):
    """Undoes broadcasting: sums the first input down to the shape of the second."""

    inputs = ("x", "like")
    needs: ClassVar = {"like": DepType.SHAPE}
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        x, like = inputs
        if not broadcasts_to(like.shape, x.shape):
            raise ValueError(f"a gradient of shape {x.shape} is for no input of shape {like.shape}")
        return Spec(like.shape, x.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        x = inputs[0]
        if not x.layout.size:
            return [Map(result, constant(0, result.dtype))]
        target = result.viewed(result.layout.broadcast(x.layout.shape))
        return [
            Map(target, x) if x.layout.size == result.layout.size else Reduce(target, x, np.add)
        ]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [broadcast_to(upstream, lengths_of(inputs[0]))]


def sum_like(x: Tensor, like: Tensor) -> Tensor:
    return apply(SumLike(), converted(x, working_dtype(x.dtype), copy=False), like)


def sum(
    x: ArrayLike,
    /,
    *,
    axis: Axes | None = None,
    dtype: OptionalDType = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum along `axis`, or of everything. Integers and bools are summed in 64 bits."""
    x = as_tensor(x)
    return reduced(Sum, x, axis, keepdims, total_dtype(x, dtype))


def count_nonzero(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """How many elements along `axis` are not zero."""
    return sum(converted(as_tensor(x), bool, copy=False), axis=axis, keepdims=keepdims)


class Extreme(Reduction, abstract=True):
    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The elements that tie for the result share its gradient equally."""
        wins = inputs[0] == self.spread(result)
        winners = sum(wins, axis=self.axes, dtype=upstream.dtype, keepdims=True)
        return [where(wins, self.spread(upstream) / winners, 0)]


class Max(Extreme):
    ufunc = np.maximum


def max(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The largest value along `axis`; NaN wins."""
    x = as_tensor(x)
    return reduced(Max, x, axis, keepdims, x.dtype)


class Min(Extreme):
    ufunc = np.minimum


def min(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The smallest value along `axis`; NaN wins."""
    x = as_tensor(x)
    return reduced(Min, x, axis, keepdims, x.dtype)


class Any(Reduction):
    ufunc = np.maximum
    empty_value = 0


def any(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element along `axis` is not zero."""
    return reduced(Any, as_tensor(x), axis, keepdims, _BOOL)


class All(Reduction):
    ufunc = np.minimum
    empty_value = 1


def all(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether no element along `axis` is zero."""
    return reduced(All, as_tensor(x), axis, keepdims, _BOOL)


class Argmax(Reduction):
    ufunc = np.maximum
    finds_position = True


def argmax(x: ArrayLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Where `max` first occurs along `axis`, or in row-major order."""
    return _position(Argmax, as_tensor(x), axis, keepdims)


class Argmin(Reduction):
    ufunc = np.minimum
    finds_position = True


def argmin(x: ArrayLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Where `min` first occurs along `axis`, or in row-major order."""
    return _position(Argmin, as_tensor(x), axis, keepdims)


def _position(kind: type[Reduction], x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None or x.ndim == 0:
        axes = (normalize_axis(axis or 0, 1, kind.name),)
        position = apply(interned(kind, axes, False, working_dtype(x.dtype)), x.reshape(-1))
        return position.reshape((1,) * x.ndim) if keepdims else position
    axes = (normalize_axis(axis, x.ndim, kind.name),)
    return apply(interned(kind, axes, bool(keepdims), working_dtype(x.dtype)), x)

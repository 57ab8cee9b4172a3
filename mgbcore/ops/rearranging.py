"""Rolls, repeats, diagonals and windows."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.layout import TensorLayout, integers, normalize_axis
from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import Region
from mgbcore.device.kernels import Kernel, Map
from mgbcore.ops.apply import apply, current_recorder
from mgbcore.ops.copies import copy
from mgbcore.ops.creation import zeros
from mgbcore.ops.gather import as_index, take
from mgbcore.ops.operator import ArrayLike, Axes, Operator, Shape, Spec
from mgbcore.ops.views import View


@dataclass(frozen=True)
class Roll(Operator):
    shifts: Shape  # one for each axis

    def infer(self, *inputs: Spec) -> Spec:
        return inputs[0]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        moves = [(result, inputs[0])]
        for axis, length in enumerate(result.layout.shape if result.layout.size else ()):
            if shift := self.shifts[axis] % length:
                halves = [((shift, None), (0, -shift)), ((0, shift), (-shift, None))]
                moves = [
                    (target.sliced(axis, *to), source.sliced(axis, *origin))
                    for (target, source), (to, origin) in itertools.product(moves, halves)
                ]
        return [Map(*move) for move in moves]


def roll(x: ArrayLike, /, shift: Axes, *, axis: Axes | None = None) -> Tensor:
    """`x` shifted along `axis`, or in row-major order; what falls off one end enters the other."""
    x = as_tensor(x)
    if axis is None:
        return roll(x.reshape(-1), shift, axis=0).reshape(x.shape)
    given, axes = integers(shift, "shift"), integers(axis, "axis")
    if len(given) != len(axes) and 1 not in (len(given), len(axes)):
        raise ValueError(f"roll: each axis needs one shift, got {given} for axes {axes}")
    shifts = [0] * x.ndim
    pairs = (
        zip(given, axes, strict=True) if len(given) == len(axes) else itertools.product(given, axes)
    )
    for step, along in pairs:
        shifts[normalize_axis(along, x.ndim, "roll")] += step
    return apply(Roll(tuple(shifts)), x)


@dataclass(frozen=True)
class Repeat(Operator):
    """Along each axis, repeats every element `inner` times and then the whole `outer` times."""

    outer: Shape
    inner: Shape

    def infer(self, *inputs: Spec) -> Spec:
        ((shape, dtype),) = inputs
        factors = zip(self.outer, shape, self.inner, strict=True)
        return Spec(tuple(outer * length * inner for outer, length, inner in factors), dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        (x,) = inputs
        if not result.layout.size:
            return []
        axes = []
        for axis, (length, stride) in enumerate(zip(x.layout.shape, x.layout.stride, strict=True)):
            axes += [(self.outer[axis], 0), (length, stride), (self.inner[axis], 0)]
        shape, strides = zip(*[axis for axis in axes if axis[0] > 1] or [(1, 0)], strict=True)
        source = x.viewed(TensorLayout(shape, x.dtype, strides))
        return [Map(result.viewed(TensorLayout(shape, x.dtype)), source)]


def tile(x: ArrayLike, repetitions: Axes, /) -> Tensor:
    """`x` as a whole, repeated so many times along each of the last axes."""
    x, counts = as_tensor(x), integers(repetitions, "repetitions")
    if min(counts, default=0) < 0:
        raise ValueError(f"tile: repetitions must not be negative, got {counts}")
    x = x[(*[None] * (len(counts) - x.ndim), ...)]
    return apply(Repeat((1,) * (x.ndim - len(counts)) + counts, (1,) * x.ndim), x)


def repeat(x: ArrayLike, repeats: ArrayLike, /, *, axis: int | None = None) -> Tensor:
    """Each slice along `axis`, or each element, repeated: all alike, or each by its own count."""
    x, counts = as_tensor(x), as_index(repeats)
    if axis is None or x.ndim == 0:
        x = x.reshape(-1)
    axis = normalize_axis(axis or 0, x.ndim, "repeat")
    if counts.dtype.kind not in "iub":
        raise TypeError(f"repeat: repeats must be integers, got {counts.dtype}")
    if counts.shape not in ((), (1,), (x.shape[axis],)):
        raise ValueError(f"repeat: needs 1 or {x.shape[axis]} repeats, got shape {counts.shape}")
    values = counts.numpy().astype(np.int64, copy=False)
    if values.size and values.min() < 0:
        raise ValueError(f"repeat: repeats must not be negative, got {values.min()}")
    if values.size == 1:
        inner = tuple(values.item() if other == axis else 1 for other in range(x.ndim))
        return apply(Repeat((1,) * x.ndim, inner), x)
    if x.ndim == 1 and current_recorder() is None:
        return as_tensor(np.repeat(x.numpy(), values))  # listing the indices would cost as much
    return take(x, np.repeat(np.arange(values.size), values), axis=axis)


@dataclass(frozen=True)
class Diagonal(View):
    """Diagonal `k` of a matrix."""

    k: int

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        corner, offset = layout.subtensor(np.s_[max(-self.k, 0) :, max(self.k, 0) :])
        length = min(corner.shape)
        return TensorLayout(length, layout.dtype, sum(corner.stride) if length > 1 else 1), offset


def diag(inp: ArrayLike, /, k: int = 0) -> Tensor:
    """A square matrix with a vector on its diagonal `k`, or a copy of that diagonal of a matrix."""
    x, diagonal = as_tensor(inp), Diagonal(operator.index(k))
    if x.ndim == 2:
        return copy(x._apply_view(diagonal))
    if x.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, got shape {x.shape}")
    matrix = zeros((x.shape[0] + abs(diagonal.k),) * 2, dtype=x.dtype)
    matrix._apply_view(diagonal)[...] = x
    return matrix


@dataclass(frozen=True)
class SlidingWindowView(View):
    window: Shape
    axes: Shape
    is_writable = False

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        shape = list(layout.shape)
        for length, axis in zip(self.window, self.axes, strict=True):
            if not 0 <= length <= shape[axis]:
                raise ValueError(
                    f"sliding_window_view: a window must fit its axis, "
                    f"got {self.window} along axes {self.axes} of shape {layout.shape}"
                )
            shape[axis] -= length - 1
        stride = [*layout.stride, *(layout.stride[axis] for axis in self.axes)]
        return TensorLayout([*shape, *self.window], layout.dtype, stride), 0


def sliding_window_view(x: ArrayLike, /, window_shape: Axes, axis: Axes | None = None) -> Tensor:
    """A read-only view of every window along `axis`, or all axes. The window's axes come last."""
    tensor, window = as_tensor(x), integers(window_shape, "window_shape")
    given = integers(range(tensor.ndim) if axis is None else axis, "axis")
    axes = tuple(normalize_axis(along, tensor.ndim, "sliding_window_view") for along in given)
    if len(window) != len(axes):
        raise ValueError(f"sliding_window_view: axes {axes} each need one length, got {window}")
    return tensor._apply_view(SlidingWindowView(window, axes))

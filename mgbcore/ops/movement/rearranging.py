"""Rolls, repeats, diagonals and windows."""

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout, integers, normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, current_trace
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Axes, Gradients
from mgbcore.dispatch.spec import Shape, Spec, may_be_equal, placeholder_layout, product, total
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.device import CPU
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted, copy, zero_gradient
from mgbcore.ops.creation import arange, positions_like, zeros
from mgbcore.ops.formats import row_major
from mgbcore.ops.indexing.counting import runs, total_repeats
from mgbcore.ops.indexing.gather import as_index, take
from mgbcore.ops.indexing.subscripts import add_at
from mgbcore.ops.shapes import as_lengths, lengths_of
from mgbcore.ops.views.base import View, broadcast_to, viewed


@record
class Roll(Builtin):
    shifts: Shape  # one for each axis
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        if len(self.shifts) != len(x.shape):
            raise ValueError(f"roll: each axis of shape {x.shape} needs a shift, got {self.shifts}")
        return x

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

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [apply(Roll(tuple(-shift for shift in self.shifts)), upstream)]


def roll(x: ArrayLike, /, shift: Axes, *, axis: Axes | None = None) -> Tensor:
    """`x` shifted along `axis`, or in row-major order; what falls off one end enters the other."""
    x = as_tensor(x)
    if axis is None:
        return roll(x.reshape(-1), shift, axis=0).reshape(lengths_of(x))
    given, axes = as_lengths(shift, "shift"), integers(axis, "axis")
    if len(given) != len(axes) and 1 not in (len(given), len(axes)):
        raise ValueError(f"roll: each axis needs one shift, got {given} for axes {axes}")
    shifts = [0] * x.ndim
    moving: list[tuple[Tensor, int]] = []
    pairs = (
        zip(given, axes, strict=True) if len(given) == len(axes) else itertools.product(given, axes)
    )
    for step, along in pairs:
        along = normalize_axis(along, x.ndim, "roll")
        if isinstance(step, Tensor):
            moving.append((step, along))
        else:
            shifts[along] += step
    # A traced shift is a gather. As slices, each new shift would have new lengths and need a plan.
    for step, along in moving:
        length = lengths_of(x)[along]
        x = take(x, arange(length) - converted(step, np.int64) % length, axis=along)
    return row_major(x) if moving and not any(shifts) else apply(Roll(tuple(shifts)), x)


@record
class Repeat(Builtin):
    """Along each axis, repeats every element `inner` times and then the whole `outer` times."""

    outer: Shape
    inner: Shape
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        if any(count < 0 for count in (*self.outer, *self.inner)):
            raise ValueError(f"repeat: counts must not be negative, got {self.outer}, {self.inner}")
        factors = zip(self.outer, inputs[0].shape, self.inner, strict=True)
        return Spec(list(map(product, factors)), inputs[0].dtype)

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

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        for axis, length in enumerate(lengths_of(inputs[0])):
            if (self.outer[axis], self.inner[axis]) != (1, 1):
                lengths = lengths_of(upstream)
                factors = self.outer[axis], length, self.inner[axis]
                upstream = upstream.reshape(*lengths[:axis], *factors, *lengths[axis + 1 :])
                upstream = upstream.sum((axis, axis + 2))
        return [upstream]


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
    if counts.shape not in ((), (1,)) and not may_be_equal(counts.shape, (x.shape[axis],)):
        raise ValueError(f"repeat: needs 1 or {x.shape[axis]} repeats, got shape {counts.shape}")
    if not counts._is_traced and counts.size == 1:
        if (times := int(counts.item())) < 0:
            raise ValueError(f"repeat: repeats must not be negative, got {times}")
        inner = tuple(times if other == axis else 1 for other in range(x.ndim))
        return apply(Repeat((1,) * x.ndim, inner), x)
    if x.ndim == 1 and current_trace() is None and x.device is counts.device is CPU:
        # NumPy repeats a vector in the time that building the gather's indices would take.
        total_repeats(counts := converted(counts, np.int64, copy=False))
        return as_tensor(np.repeat(x.numpy(), counts.numpy()))
    return row_major(take(x, runs(broadcast_to(counts, [lengths_of(x)[axis]])), axis=axis))


@record
class Diagonal(View):
    """Diagonal `k` of the matrices along the last two axes."""

    k: int

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        corner, offset = layout.subtensor(np.s_[..., max(-self.k, 0) :, max(self.k, 0) :])
        length = min(corner.shape[-2:])
        step = sum(corner.stride[-2:]) if length > 1 else 1
        shape, stride = (*corner.shape[:-2], length), (*corner.stride[:-2], step)
        return TensorLayout(shape, layout.dtype, stride), offset

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        length = (
            None if None in x.shape[-2:] else self.result_layout(placeholder_layout(x)).shape[-1]
        )
        return Spec((*x.shape[:-2], length), x.dtype)


def diag(inp: ArrayLike, /, k: int = 0) -> Tensor:
    """A square matrix with a vector on its diagonal `k`, or a copy of that diagonal of a matrix."""
    x, diagonal = as_tensor(inp), Diagonal(operator.index(k))
    if x.ndim == 2:
        return copy(x._apply_view(diagonal))
    if x.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, got shape {x.shape}")
    matrix = zeros((lengths_of(x)[0] + abs(diagonal.k),) * 2, dtype=x.dtype, device=x.device)
    matrix._apply_view(diagonal)[...] = x
    return matrix


@record
class SlidingWindowView(View):
    window: Shape
    axes: Shape
    is_writable = False

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        stride = [*layout.stride, *(layout.stride[axis] for axis in self.axes)]
        return TensorLayout(
            self.infer(Spec(layout.shape, layout.dtype)).shape, layout.dtype, stride
        ), 0

    def infer(self, *inputs: Spec) -> Spec:
        shape = list(inputs[0].shape)
        for length, axis in zip(self.window, self.axes, strict=True):
            if length < 0 or (shape[axis] is not None and length > shape[axis]):
                raise ValueError(
                    f"sliding_window_view: a window must fit its axis, "
                    f"got {self.window} along axes {self.axes} of shape {inputs[0].shape}"
                )
            shape[axis] = total((shape[axis], 1 - length))
        return Spec([*shape, *self.window], inputs[0].dtype)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        gradient = zero_gradient(inputs[0])
        add_at(gradient.reshape(-1), viewed(positions_like(gradient), self), upstream)
        return [gradient]


def sliding_window_view(x: ArrayLike, /, window_shape: Axes, axis: Axes | None = None) -> Tensor:
    """A read-only view of every window along `axis`, or all axes. The window's axes come last."""
    tensor, window = as_tensor(x), integers(window_shape, "window_shape")
    given = integers(range(tensor.ndim) if axis is None else axis, "axis")
    axes = tuple(normalize_axis(along, tensor.ndim, "sliding_window_view") for along in given)
    if len(window) != len(axes):
        raise ValueError(f"sliding_window_view: axes {axes} each need one length, got {window}")
    return tensor._apply_view(SlidingWindowView(window, axes))

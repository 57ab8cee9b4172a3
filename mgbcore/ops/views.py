"""Operators whose result shares its input's memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from mgbcore._ext import axes as rules
from mgbcore._ext.convert import as_tensor
from mgbcore._ext.layout import TensorLayout, integers
from mgbcore._ext.tensor import Tensor
from mgbcore.ops.operator import ArrayLike, Axes, Operator, Shape, broadcast_shapes


class View(Operator, abstract=True):
    """An operator with a view rule in place of kernels.

    Inputs after the first are 0-d integers that say, on each call, where the view lies.
    """

    is_writable: ClassVar[bool] = True

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        """The result's layout, and its offset in elements from the input's first element."""
        raise NotImplementedError(f"{self.name} has no view rule")

    def locate(self, x: Tensor, *bounds: Tensor) -> Tensor:
        """The view of a tensor that holds values."""
        return x._apply_view(self)

    def result_layout(self, *inputs: TensorLayout) -> TensorLayout:
        return self.view(inputs[0])[0]


@dataclass(frozen=True)
class Reshape(View):
    """Only for strides that allow it: `reshape` copies first where they do not."""

    shape: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        reshaped = layout.try_reshape(self.shape)
        if reshaped is None:
            raise ValueError(f"reshape: {layout} takes shape {self.shape} only through a copy")
        return reshaped, 0


@dataclass(frozen=True)
class BroadcastTo(View):
    shape: Shape
    is_writable = False

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return layout.broadcast(self.shape), 0


def broadcast_to(x: ArrayLike, /, shape: Axes) -> Tensor:
    """A read-only view that repeats `x` to fill `shape`."""
    return as_tensor(x)._apply_view(BroadcastTo(integers(shape, "shape")))


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """Views of the arrays that all have their common shape."""
    tensors = list(map(as_tensor, arrays))
    shape = broadcast_shapes("broadcast_arrays", *(tensor.shape for tensor in tensors))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in tensors)


@dataclass(frozen=True)
class PermuteDims(View):
    axes: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return rules.permuted(layout, self.axes), 0


def permute_dims(x: ArrayLike, /, axes: Sequence[int]) -> Tensor:
    """A view whose axis `i` is axis `axes[i]` of `x`."""
    return as_tensor(x)._apply_view(PermuteDims(integers(axes, "axes")))


def moveaxis(x: ArrayLike, source: Axes, destination: Axes, /) -> Tensor:
    """A view with some axes moved to new positions; the others keep their order."""
    x = as_tensor(x)
    moved = rules.normalize_axes(source, x.ndim, "moveaxis")
    positions = rules.normalize_axes(destination, x.ndim, "moveaxis")
    if len(moved) != len(positions):
        raise ValueError(f"moveaxis: each axis needs one position, got {source} and {destination}")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for position, axis in sorted(zip(positions, moved, strict=True)):
        order.insert(position, axis)
    return permute_dims(x, order)


def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    x = as_tensor(x)
    first, second = (rules.normalize_axes(axis, x.ndim, "swapaxes")[0] for axis in (axis1, axis2))
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return permute_dims(x, order)


def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """A view with the last two axes exchanged."""
    x = as_tensor(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: at least 2 axes are needed, got shape {x.shape}")
    return swapaxes(x, -1, -2)


@dataclass(frozen=True)
class Dimshuffle(View):
    pattern: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return layout.dimshuffle(self.pattern), 0


def dimshuffle(x: ArrayLike, /, pattern: Sequence[int]) -> Tensor:
    """A view whose axis `i` is axis `pattern[i]` of `x`, or a new one where that is -1.

    An axis that the pattern leaves out is dropped, and must have length 1.
    """
    return as_tensor(x)._apply_view(Dimshuffle(integers(pattern, "pattern")))


@dataclass(frozen=True)
class ExpandDims(View):
    axes: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return rules.expanded(layout, self.axes), 0


def expand_dims(x: ArrayLike, /, axis: Axes = 0) -> Tensor:
    """A view with new axes of length 1 at these positions of the result."""
    return as_tensor(x)._apply_view(ExpandDims(integers(axis, "axis")))


@dataclass(frozen=True)
class Squeeze(View):
    axes: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return rules.squeezed(layout, self.axes), 0


def squeeze(x: ArrayLike, /, axis: Axes | None = None) -> Tensor:
    """A view without these axes of length 1, or without all of them."""
    tensor = as_tensor(x)
    if axis is None:
        axis = [position for position, length in enumerate(tensor.shape) if length == 1]
    return tensor._apply_view(Squeeze(integers(axis, "axis")))


@dataclass(frozen=True)
class Flip(View):
    axes: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return rules.flipped(layout, self.axes)


def flip(x: ArrayLike, /, *, axis: Axes | None = None) -> Tensor:
    """A view with these axes reversed, or all of them."""
    tensor = as_tensor(x)
    return tensor._apply_view(Flip(integers(range(tensor.ndim) if axis is None else axis, "axis")))

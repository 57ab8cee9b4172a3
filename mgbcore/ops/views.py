"""Operators whose result shares its input's memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from mgbcore._errors import TraceError
from mgbcore._ext import axes as rules
from mgbcore._ext.convert import as_tensor
from mgbcore._ext.layout import TensorLayout, integers
from mgbcore._ext.tensor import Tensor, methods
from mgbcore.device.device import Device
from mgbcore.device.records import record
from mgbcore.ops.apply import apply
from mgbcore.ops.operator import ArrayLike, Axes, DepType, Gradients, Operator, Shortcut, Value
from mgbcore.ops.shapes import as_lengths, filled_in, shape_of, shape_source, split_lengths
from mgbcore.ops.spec import (
    Lengths,
    Shape,
    Spec,
    broadcast_shapes,
    broadcasts_to,
    stand_in,
)


class View(Operator, abstract=True):
    """An operator with a view rule in place of kernels.

    Inputs after the first are 0-d integers that say, on each call, where the view lies.
    """

    inputs = ("x", "*bounds")
    needs: ClassVar = {"bounds": DepType.HOST_VALUE}
    broadcasts = False
    is_writable: ClassVar[bool] = True

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        """The result's layout, and its offset in elements from the input's first element."""
        raise NotImplementedError(f"{self.name} has no view rule")

    def can_view(self, layout: TensorLayout) -> bool:
        """If not, it views a row-major copy."""
        return True

    def is_sure_to_alias(self, x: Value) -> bool:
        return True

    def locate(self, x: Tensor, *bounds: Tensor) -> Tensor:
        """The view of a tensor that holds values."""
        view = self.bind(*(bound.numpy() for bound in bounds)) if bounds else self
        return (x if view.can_view(x.layout) else x.copy())._apply_view(view)

    def bind(self, *values: NDArray[Any]) -> Self:
        return self

    def result_layout(self, *inputs: TensorLayout) -> TensorLayout:
        x = inputs[0]
        return self.view(x if self.can_view(x) else TensorLayout(x.shape, x.dtype))[0]

    def place(self, *inputs: Device) -> Device:
        return self.destination or inputs[0]

    def is_contiguous(self, *inputs: Value) -> bool:
        return False

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """For a view that reads no element twice."""
        x, *bounds = inputs
        views_any_layout = type(self).can_view is View.can_view
        gradient = methods["_zeros_in_format" if views_any_layout else "_zeros_like"](x)
        viewed(gradient, self, *bounds)[...] = upstream
        return [gradient]


def viewed(x: Tensor, operator: View, *bounds: Tensor) -> Tensor:
    return apply(operator, x, *bounds) if bounds else x._apply_view(operator)


@record
class Sized(View, abstract=True):
    """A view with a target shape. The lengths at the `moving` positions are inputs."""

    shape: Lengths
    moving: Shape = ()

    @classmethod
    def of(cls, x: Tensor, shape: Lengths) -> Tensor:
        fixed, moving, tensors = split_lengths(shape)
        return viewed(x, cls(fixed, moving), *tensors)

    @property
    def open_shape(self) -> Lengths:
        return tuple(None if axis in self.moving else n for axis, n in enumerate(self.shape))

    def bind(self, *values: NDArray[Any]) -> Self:
        return replace(self, shape=filled_in(self.shape, self.moving, values))

    def shortcut(self, *inputs: Value) -> Shortcut:
        x, *lengths = inputs
        is_same = shape_source(self, lengths) is x if lengths else self.shape == x.spec.shape
        return x if is_same else None


class Reshape(Sized):
    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        reshaped = layout.try_reshape(self.shape)
        if reshaped is None:
            raise ValueError(f"reshape: {layout} takes shape {self.shape} only through a copy")
        return reshaped, 0

    def can_view(self, layout: TensorLayout) -> bool:
        return layout.try_reshape(self.shape) is not None

    def is_sure_to_alias(self, x: Value) -> bool:
        return x.is_contiguous or len(x.spec.shape) <= 1

    def is_contiguous(self, *inputs: Value) -> bool:
        return inputs[0].is_contiguous

    def infer(self, *inputs: Spec) -> Spec:
        x, shape = inputs[0], self.open_shape
        if None not in x.shape and not self.moving:
            return Spec(self.result_layout(stand_in(x)).shape, x.dtype)
        # The known lengths of one side must at least divide the whole size of the other.
        given, wanted = (
            math.prod(n for n in side if n not in (None, -1)) for side in (x.shape, shape)
        )
        is_bad = shape.count(-1) > 1 or any(n is not None and n < -1 for n in shape)
        if None not in x.shape:
            is_bad |= bool(given % wanted if wanted else given)
        elif None not in shape and -1 not in shape:
            is_bad |= bool(wanted % given if given else wanted)
        if is_bad:
            raise ValueError(f"reshape: the elements of shape {x.shape} do not make shape {shape}")
        return Spec([None if length == -1 else length for length in shape], x.dtype)

    def shortcut(self, *inputs: Value) -> Shortcut:
        x, *lengths = inputs
        # Only a row-major tensor has the same strides whichever way it was reshaped.
        if isinstance(x.operator, Reshape) and not x.operator.moving:
            first = x.inputs[0]
            if first.is_contiguous and None not in first.spec.shape:
                return self, [first, *lengths]
        return super().shortcut(*inputs)


class BroadcastTo(Sized):
    is_writable = False
    broadcasts = True

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return layout.broadcast(self.shape), 0

    def infer(self, *inputs: Spec) -> Spec:
        x, shape = inputs[0], self.open_shape
        if not broadcasts_to(x.shape, shape):
            raise ValueError(f"broadcast_to: shape {x.shape} cannot become {shape}")
        return Spec(
            broadcast_shapes(self.name, x.shape, shape) if 1 not in shape else shape, x.dtype
        )

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream]


def broadcast_to(x: ArrayLike, /, shape: Axes | Tensor) -> Tensor:
    """A read-only view that repeats `x` to fill `shape`."""
    return BroadcastTo.of(as_tensor(x), as_lengths(shape, "shape"))


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """Views of the arrays that all have their common shape."""
    tensors = list(map(as_tensor, arrays))
    shape = broadcast_shapes("broadcast_arrays", *(tensor.shape for tensor in tensors))
    if None in shape:
        return tuple(broadcast_to(x, shape_of(*tensors)) for x in tensors)
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in tensors)


class Shuffle(View, abstract=True):
    """A view that reorders axes, and adds or drops those of length 1."""

    def sources(self, ndim: int) -> Sequence[int]:
        """For each axis of the result, the input's axis that it is, or -1."""
        raise NotImplementedError(f"{self.name} has no shape rule")

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        self.view(stand_in(x))
        return Spec(
            [1 if axis < 0 else x.shape[axis] for axis in self.sources(len(x.shape))], x.dtype
        )

    def is_contiguous(self, *inputs: Value) -> bool:
        kept = [axis for axis in self.sources(len(inputs[0].spec.shape)) if axis >= 0]
        return inputs[0].is_contiguous and kept == sorted(kept)


@record
class PermuteDims(Shuffle):
    axes: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return rules.permuted(layout, self.axes), 0

    def sources(self, ndim: int) -> Sequence[int]:
        return rules.normalize_axes(self.axes, ndim, self.name)

    def shortcut(self, *inputs: Value) -> Shortcut:
        (x,) = inputs
        ndim = len(x.spec.shape)
        if len(self.axes) != ndim:
            return None
        if isinstance(x.operator, PermuteDims):
            first = x.operator.sources(ndim)
            return PermuteDims(tuple(first[axis] for axis in self.sources(ndim))), x.inputs
        return x if self.axes == tuple(range(ndim)) else None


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


@record
class Dimshuffle(Shuffle):
    pattern: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return layout.dimshuffle(self.pattern), 0

    def sources(self, ndim: int) -> Sequence[int]:
        return self.pattern


def dimshuffle(x: ArrayLike, /, pattern: Sequence[int]) -> Tensor:
    """A view whose axis `i` is axis `pattern[i]` of `x`, or a new one where that is -1.

    An axis that the pattern leaves out is dropped, and must have length 1.
    """
    return as_tensor(x)._apply_view(Dimshuffle(integers(pattern, "pattern")))


@record
class ExpandDims(Shuffle):
    axes: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return rules.expanded(layout, self.axes), 0

    def sources(self, ndim: int) -> Sequence[int]:
        new = rules.normalize_axes(self.axes, ndim + len(self.axes), self.name)
        old = iter(range(ndim))
        return [-1 if axis in new else next(old) for axis in range(ndim + len(new))]


def expand_dims(x: ArrayLike, /, axis: Axes = 0) -> Tensor:
    """A view with new axes of length 1 at these positions of the result."""
    return as_tensor(x)._apply_view(ExpandDims(integers(axis, "axis")))


@record
class Squeeze(Shuffle):
    axes: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return rules.squeezed(layout, self.axes), 0

    def sources(self, ndim: int) -> Sequence[int]:
        dropped = rules.normalize_axes(self.axes, ndim, self.name)
        return [axis for axis in range(ndim) if axis not in dropped]


def squeeze(x: ArrayLike, /, axis: Axes | None = None) -> Tensor:
    """A view without these axes of length 1, or without all of them."""
    tensor = as_tensor(x)
    if axis is None and None in tensor.shape:
        raise TraceError(f"squeeze: shape {tensor.shape} has open lengths, so name the axes")
    if axis is None:
        axis = [position for position, length in enumerate(tensor.shape) if length == 1]
    return tensor._apply_view(Squeeze(integers(axis, "axis")))


@record
class Flip(View):
    axes: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return rules.flipped(layout, self.axes)

    def infer(self, *inputs: Spec) -> Spec:
        self.view(stand_in(inputs[0]))
        return inputs[0]


def flip(x: ArrayLike, /, *, axis: Axes | None = None) -> Tensor:
    """A view with these axes reversed, or all of them."""
    tensor = as_tensor(x)
    return tensor._apply_view(Flip(integers(range(tensor.ndim) if axis is None else axis, "axis")))


class Alias(View, abstract=True):
    """The first input as it is. Any others are there for the gradient's sake."""

    needs: ClassVar = {"bounds": DepType(0)}

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return layout, 0

    def locate(self, x: Tensor, *bounds: Tensor) -> Tensor:
        return x._apply_view(self)

    def infer(self, *inputs: Spec) -> Spec:
        return inputs[0]

    def is_contiguous(self, *inputs: Value) -> bool:
        return inputs[0].is_contiguous

"""The base classes of views, and the views that take a target shape or change nothing."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.axes import kept_order
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import is_deriving
from mgbcore._ext.core.tensor import Tensor, methods
from mgbcore.dispatch.apply import apply, derived_tensor
from mgbcore.dispatch.builtin import Builtin, Shortcut, Value
from mgbcore.dispatch.operator import ArrayLike, Axes, DepType, Gradients
from mgbcore.dispatch.spec import (
    Lengths,
    Shape,
    Spec,
    broadcast_shapes,
    broadcasts_to,
    distinct_part,
    placeholder_layout,
)
from mgbcore.kernels.device import Device
from mgbcore.kernels.records import record
from mgbcore.ops.shapes import ShapeOf, as_lengths, filled_in, shape_of, split_lengths


class ViewLike(Builtin, abstract=True):
    """An operator whose traced result is recomputed after each write to its first input.

    The result so behaves as a view of that input would.
    """

    is_writable: ClassVar[bool] = False  # a write to its result reaches its first input

    def can_view(self, layout: TensorLayout) -> bool:
        """Whether an input of this layout can be viewed. If not, a row-major copy is viewed."""
        return True

    def is_sure_to_alias(self, x: Value) -> bool:
        """Whether it can view every layout that `x` may turn out to have."""
        return True


class Conversion(ViewLike, abstract=True):
    """Computes what would be a view as another dtype, since a graph's views cannot change dtype."""

    is_writable = True
    keeps_all_bytes: ClassVar[bool] = True

    def restored(self, original: Tensor, converted: Tensor) -> Tensor:
        """What the input holds once its conversion has been given new values."""
        raise NotImplementedError(f"{self.name} cannot be undone")


class View(ViewLike, abstract=True):
    """An operator with a view rule in place of kernels.

    Inputs after the first are 0-d integers that say, on each call, where the view lies.
    """

    inputs = ("x", "*bounds")
    needs: ClassVar = {"bounds": DepType.HOST_VALUE}
    broadcasts = False
    is_writable = True

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        """The result's layout, and its offset in elements from the input's first element."""
        raise NotImplementedError(f"{self.name} has no view rule")

    def view_of(self, x: Tensor, *bounds: Tensor) -> Tensor:
        """Applies the view at once, to a tensor that is not traced."""
        view = self.bind(*(bound.numpy() for bound in bounds)) if bounds else self
        return (x if view.can_view(x.layout) else x.copy())._apply_view(view)

    def bind(self, *values: NDArray[Any]) -> Self:
        return self

    def result_layout(self, *inputs: TensorLayout) -> TensorLayout:
        x = inputs[0]
        return self.view(x if self.can_view(x) else TensorLayout(x.shape, x.dtype))[0]

    def device_for(self, *inputs: Device) -> Device:
        return self.destination or inputs[0]

    def is_contiguous(self, *inputs: Value) -> bool:
        return False

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """Writes the gradient through the view, which is right if it reads no element twice."""
        x, *bounds = inputs
        views_any_layout = type(self).can_view is View.can_view
        gradient = methods["_zeros_in_format" if views_any_layout else "_zeros_like"](x)
        viewed(gradient, self, *bounds)[...] = upstream
        return [gradient]


def viewed(x: Tensor, operator: View, *bounds: Tensor) -> Tensor:
    if bounds:
        return apply(operator, x, *bounds)
    if is_deriving() and not x._is_traced:
        return derived_tensor(Tensor._apply_view, x, operator)
    return x._apply_view(operator)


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

    def shape_source(self, *inputs: Value) -> Value | None:
        lengths = inputs[1:]
        if not lengths:
            return None
        source = lengths[0].inputs[:1]
        for axis, length in zip(self.moving, lengths, strict=True):
            if length.operator != ShapeOf(axis) or length.inputs != source:
                return None
        return source[0] if source[0].spec.shape == self.open_shape else None

    def shortcut(self, *inputs: Value) -> Shortcut:
        x, *lengths = inputs
        is_same = self.shape_source(*inputs) is x if lengths else self.shape == x.spec.shape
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
            return Spec(self.result_layout(placeholder_layout(x)).shape, x.dtype)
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


@record
class Strided(View):
    """Any view of a vector, by its strides and offset in elements."""

    shape: Shape
    stride: Shape
    offset: int

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        strided = TensorLayout(self.shape, layout.dtype, self.stride)
        low, high = strided.span
        if layout.ndim != 1 or not (-low <= self.offset <= layout.size - high or not strided.size):
            raise ValueError(
                f"strided: {strided} at offset {self.offset} must lie within a vector, got {layout}"
            )
        return strided, self.offset if strided.size else 0

    def can_view(self, layout: TensorLayout) -> bool:
        return layout.is_contiguous

    def is_sure_to_alias(self, x: Value) -> bool:
        return x.is_contiguous

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(self.shape, inputs[0].dtype)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        if TensorLayout(self.shape, bool, self.stride).is_non_overlapping:
            return super().gradient(upstream, result, *inputs)
        (x,) = inputs
        gradient = methods["_zeros_like"](x)
        positions: Any = np.arange(x.size, like=x)
        np.add.at(gradient, viewed(positions, self), upstream)
        return [gradient]


def strided_view(x: Tensor, layout: TensorLayout, offset: int) -> Tensor:
    """The view of a dense tensor's memory with this layout, at this offset from its start."""
    vector = x.transpose(kept_order(x.layout)).reshape(-1)
    # The gradient of a broadcast is a sum, which is far cheaper than that of other overlaps.
    part = distinct_part(layout)
    view = viewed(vector, Strided(tuple(part.shape), part.stride, offset))
    return view if part == layout else broadcast_to(view, layout.shape)


class Alias(View, abstract=True):
    """A view that changes nothing. Any inputs after the first serve only its gradient rule."""

    needs: ClassVar = {"bounds": DepType(0)}

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return layout, 0

    def view_of(self, x: Tensor, *bounds: Tensor) -> Tensor:
        return x._apply_view(self)

    def infer(self, *inputs: Spec) -> Spec:
        return inputs[0]

    def is_contiguous(self, *inputs: Value) -> bool:
        return inputs[0].is_contiguous

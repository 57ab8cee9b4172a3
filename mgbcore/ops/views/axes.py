"""Views that reorder, add, drop or reverse axes."""

from collections.abc import Sequence

from mgbcore._errors import TraceError
from mgbcore._ext.core.axes import expanded, flipped, normalize_axes, permuted, squeezed
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout, integers
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Shortcut, Value
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.dispatch.spec import Shape, Spec, placeholder_layout
from mgbcore.kernels.records import record
from mgbcore.ops.views.base import View


class Shuffle(View, abstract=True):
    """A view that reorders axes, and adds or drops those of length 1."""

    def sources(self, ndim: int) -> Sequence[int]:
        """For each axis of the result, the input's axis that it comes from, or -1 for a new one."""
        raise NotImplementedError(f"{self.name} has no shape rule")

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        self.view(placeholder_layout(x))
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
        return permuted(layout, self.axes), 0

    def sources(self, ndim: int) -> Sequence[int]:
        return normalize_axes(self.axes, ndim, self.name)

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
    moved = normalize_axes(source, x.ndim, "moveaxis")
    positions = normalize_axes(destination, x.ndim, "moveaxis")
    if len(moved) != len(positions):
        raise ValueError(f"moveaxis: each axis needs one position, got {source} and {destination}")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for position, axis in sorted(zip(positions, moved, strict=True)):
        order.insert(position, axis)
    return permute_dims(x, order)


def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    x = as_tensor(x)
    first, second = (normalize_axes(axis, x.ndim, "swapaxes")[0] for axis in (axis1, axis2))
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
        return expanded(layout, self.axes), 0

    def sources(self, ndim: int) -> Sequence[int]:
        new = normalize_axes(self.axes, ndim + len(self.axes), self.name)
        old = iter(range(ndim))
        return [-1 if axis in new else next(old) for axis in range(ndim + len(new))]


def expand_dims(x: ArrayLike, /, axis: Axes = 0) -> Tensor:
    """A view with new axes of length 1 at these positions of the result."""
    return as_tensor(x)._apply_view(ExpandDims(integers(axis, "axis")))


@record
class Squeeze(Shuffle):
    axes: Shape

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return squeezed(layout, self.axes), 0

    def sources(self, ndim: int) -> Sequence[int]:
        dropped = normalize_axes(self.axes, ndim, self.name)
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
        return flipped(layout, self.axes)

    def infer(self, *inputs: Spec) -> Spec:
        self.view(placeholder_layout(inputs[0]))
        return inputs[0]


def flip(x: ArrayLike, /, *, axis: Axes | None = None) -> Tensor:
    """A view with these axes reversed, or all of them."""
    tensor = as_tensor(x)
    return tensor._apply_view(Flip(integers(range(tensor.ndim) if axis is None else axis, "axis")))

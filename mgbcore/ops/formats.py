"""Memory formats. A format is a layout: the shape is always logical NCHW."""

from collections.abc import Sequence
from typing import ClassVar

from mgbcore._ext.core.axes import CHANNELS_LAST, is_channels_last
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin, Input
from mgbcore.dispatch.operator import ArrayLike, DepType, Gradients
from mgbcore.dispatch.spec import Shape, Spec
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.ops.copies import COPY, Copy, is_stored_in, zero_gradient
from mgbcore.ops.views.axes import permute_dims


def to_format(x: Tensor, /, format: str) -> Tensor:
    """The same shape and values, stored densely in `format`: "nchw" or "nhwc"."""
    order = _stored_order("to_format", format, x.shape)
    return x if x._has_layout and is_stored_in(order, x.layout) else apply(Copy(order=order), x)


def from_format(array: ArrayLike, /, format: str) -> Tensor:
    """A view with the logical NCHW shape of an array whose axes are in the order of `format`."""
    array = as_tensor(array)
    order = _stored_order("from_format", format, array.shape)
    return permute_dims(array, [order.index(axis) for axis in range(array.ndim)])


def physical(x: Tensor, /) -> Tensor:
    """A view whose axes are in the order of the format: (N, H, W, C) for "nhwc"."""
    return permute_dims(x, _stored_order("physical", x.format, x.shape))


def _stored_order(name: str, format: str, shape: Shape) -> Shape:
    match str(format).lower():
        case "nchw":
            return tuple(range(len(shape)))
        case "nhwc" if len(shape) in CHANNELS_LAST:
            return CHANNELS_LAST[len(shape)]
        case "nhwc":
            raise ValueError(f"{name}: 'nhwc' needs 4 axes, or 5 for a group weight; got {shape}")
    raise ValueError(f"{name}: the format must be 'nchw' or 'nhwc', got {format!r}")


class InFormat(Builtin):
    """A copy of the second input: channels-last if the first is, and otherwise row-major."""

    inputs = ("like", "value")
    needs: ClassVar = {"like": DepType.SHAPE}
    keeps_format = True
    broadcasts = False
    reason = "keeps a tensor's format"

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(inputs[1].shape, inputs[1].dtype)

    def format_inputs(self, inputs: Sequence[Input]) -> Sequence[Input]:
        return inputs[:1]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [Map(result, inputs[1])]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [None, upstream]


_IN_FORMAT = InFormat()


def may_be_channels_last(x: Tensor) -> bool:
    return x.ndim in CHANNELS_LAST and (not x._has_layout or is_channels_last(x.layout))


def copy_in_format(x: Tensor) -> Tensor:
    """A copy that is channels-last if `x` is, and otherwise row-major."""
    return apply(_IN_FORMAT, x, x) if may_be_channels_last(x) else apply(COPY, x)


def in_format_of(like: Tensor, x: Tensor) -> Tensor:
    """`x` stored densely in the format of `like`, copied if need be. Ranks without formats pass."""
    if x.ndim not in CHANNELS_LAST:
        return x
    if not may_be_channels_last(like):
        return row_major(x)
    if like._has_layout and x._has_layout and is_stored_in(CHANNELS_LAST[x.ndim], x.layout):
        return x
    return apply(_IN_FORMAT, like, x)


def row_major(x: Tensor) -> Tensor:
    """Makes a new result row-major, where its operator may have made it channels-last.

    It copies whenever the layout is unknown, whereas `ascontiguous` would leave it to each call
    whether the two share memory.
    """
    is_done = x.ndim not in CHANNELS_LAST or (x._has_layout and x.layout.is_contiguous)
    return x if is_done else apply(COPY, x)


def zeros_in_format(x: Tensor) -> Tensor:
    """Zeros in the format of `x`, for a gradient whose updates do not need row-major strides."""
    zeros = zero_gradient(x)
    return in_format_of(x, zeros) if may_be_channels_last(x) else zeros

"""Memory formats. A format is a layout: the shape is always logical NCHW."""

from mgbcore._ext.axes import CHANNELS_LAST
from mgbcore._ext.convert import as_tensor
from mgbcore._ext.tensor import Tensor
from mgbcore.ops.apply import apply
from mgbcore.ops.copies import Copy, is_stored_in
from mgbcore.ops.operator import ArrayLike
from mgbcore.ops.spec import Shape
from mgbcore.ops.views import permute_dims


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

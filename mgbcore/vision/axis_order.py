"""The axes that images come with: a batch or one image, in the order that `format` says."""

from typing import NamedTuple

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.kernels.expression import DType
from mgbcore.nn.arguments import MAX_SIDE, check_pixels
from mgbcore.ops.copies import ascontiguous
from mgbcore.ops.operands import as_mode


class AxisOrder(NamedTuple):
    ndim: int
    has_channels_last: bool

    @property
    def is_single(self) -> bool:
        return self.ndim < 4

    def as_logical(self, given: Tensor) -> Tensor:
        batch = given[(None,) * (4 - self.ndim)] if self.is_single else given
        return batch.transpose(0, 3, 1, 2) if self.has_channels_last else batch

    def as_given(self, result: Tensor) -> Tensor:
        batch = ascontiguous(result.transpose(0, 2, 3, 1)) if self.has_channels_last else result
        return batch[(0,) * (4 - self.ndim)] if self.is_single else batch


def logical_images(
    name: str, inp: ArrayLike, format: str, dtypes: frozenset[DType] | None
) -> tuple[Tensor, AxisOrder]:
    """A view with the axes (N, C, H, W), and the axes that were given. None allows any dtype."""
    x, is_nhwc = as_tensor(inp), as_mode(name, "format", format, ("nchw", "nhwc")) == "nhwc"
    order = AxisOrder(x.ndim, is_nhwc and x.ndim > 2)
    sides = x.shape[-3:-1] if order.has_channels_last else x.shape[-2:]
    if not 2 <= x.ndim <= 4 or any(n is not None and not 1 <= n <= MAX_SIDE for n in sides):
        axes = "H, W, C" if is_nhwc else "C, H, W"
        raise ValueError(
            f"{name}: images have the axes (N, {axes}), ({axes}) or (H, W), and sides from 1 to "
            f"{MAX_SIDE:,}; got shape {x.shape}"
        )
    check_pixels(name, x, dtypes)
    return order.as_logical(x), order

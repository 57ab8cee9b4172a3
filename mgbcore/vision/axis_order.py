"""The `format` argument, which says what order the axes of a shape are in."""

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.kernels.expression import DType
from mgbcore.nn.arguments import check_images
from mgbcore.ops.copies import ascontiguous
from mgbcore.ops.operands import as_mode


def logical_images(
    name: str, inp: ArrayLike, format: str, dtypes: frozenset[DType] | None
) -> tuple[Tensor, bool]:
    """A view with the axes (N, C, H, W), and whether they were given as (N, H, W, C)."""
    x, is_nhwc = as_tensor(inp), as_mode(name, "format", format, ("nchw", "nhwc")) == "nhwc"
    x = x.transpose(0, 3, 1, 2) if is_nhwc and x.ndim == 4 else x
    check_images(name, x, dtypes)
    return x, is_nhwc


def as_given(result: Tensor, is_nhwc: bool) -> Tensor:
    return ascontiguous(result.transpose(0, 2, 3, 1)) if is_nhwc else result

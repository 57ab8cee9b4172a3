"""The convolutions: with one filter for all, one for each pixel, and one for each sample."""

import math

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import broadcasts_to, may_be_equal, product
from mgbcore.kernels.expression import DType
from mgbcore.nn.arguments import Geometry, PairLike, check_images
from mgbcore.nn.convolution_operators import Conv2d
from mgbcore.nn.windows import SlidingWindow
from mgbcore.ops.copies import converted
from mgbcore.ops.dtypes import FLOATS
from mgbcore.ops.elementwise.rounding import saturated
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.formats import in_format_of
from mgbcore.ops.operands import as_floats, as_integer, as_mode, as_number, widened
from mgbcore.ops.reductions.base import working_dtype
from mgbcore.ops.shapes import lengths_of
from mgbcore.quant.activations import ACTIVATIONS

_NONLINEAR_MODES = ("identity", "relu", "sigmoid", "h_swish")
_INT8, _INT32 = np.dtype(np.int8), np.dtype(np.int32)


def conv2d(
    inp: ArrayLike,
    /,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """The cross-correlation of images (N, C, H, W) with a weight (OC, C/G, KH, KW).

    With `groups`, the weight may also be (G, OC/G, C/G, KH, KW).
    """
    check_images("conv2d", x := as_tensor(inp), least=0)
    working = working_dtype(x.dtype)
    weight = _by_group("conv2d", _floats("conv2d", "the weight", weight, working), groups, 0)
    convolve = Conv2d(Geometry.of("conv2d", stride, padding, dilation))
    result = apply(convolve, widened(x), weight)
    return converted(_with_bias("conv2d", result, bias), x.dtype, copy=False)


def local_conv2d(
    inp: ArrayLike,
    /,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
) -> Tensor:
    """A convolution with a kernel for each pixel: the weight is (G, OH, OW, C/G, KH, KW, OC/G)."""
    name = "local_conv2d"
    check_images(name, x := as_tensor(inp), least=0)
    geometry, working = Geometry.of(name, stride, padding, dilation), working_dtype(x.dtype)
    shape = (weight := _floats(name, "the weight", weight, working)).shape
    if geometry.dilation != (1, 1):
        raise ValueError(f"{name}: dilation must be 1, got {dilation}")
    if (
        len(shape) != 7
        or None in shape[4:6]
        or not may_be_equal(
            (product(shape[:4:3]), *shape[1:3]),
            (x.shape[1], *geometry.output_size(name, x.shape[2:], shape[4:6])),
        )
    ):
        raise ValueError(
            f"{name}: the weight must be (G, OH, OW, C/G, KH, KW, OC/G) with a known kernel size, "
            f"got {shape} for images {x.shape} with {geometry}"
        )
    groups, _, _, channels, *kernel, outputs = lengths_of(weight)
    windows = apply(SlidingWindow(shape[4:6], geometry), widened(x))
    batch, _, *size, _, _ = lengths_of(windows)
    windows = windows.reshape(batch, groups, channels, *size, *kernel).transpose(
        1, 3, 4, 0, 2, 5, 6
    )
    depth = channels * math.prod(kernel)
    matrices = weight.reshape(*lengths_of(weight)[:3], depth, outputs)
    result = windows.reshape(groups, *size, batch, depth) @ matrices
    result = result.transpose(3, 0, 4, 1, 2).reshape(batch, groups * outputs, *size)
    return in_format_of(x, converted(_with_bias(name, result, bias), x.dtype, copy=False))


def batch_conv_bias(
    inp: ArrayLike,
    /,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    z: ArrayLike | None = None,
    *,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    nonlinear_mode: str = "identity",
    inp_scale: ArrayLike | None = None,
    weight_scale: ArrayLike | None = None,
    z_scale: ArrayLike | None = None,
    out_scale: ArrayLike | None = None,
) -> Tensor:
    """`nonlinear_mode` of: the convolution of each `inp[n]` with `weight[n]`, plus `bias` and `z`.

    The tensors are floats, without scales; or int8 with an int32 bias, each with its scale.
    """
    name, x, weight = "batch_conv_bias", as_tensor(inp), as_tensor(weight)
    activation = ACTIVATIONS[as_mode(name, "nonlinear_mode", nonlinear_mode, _NONLINEAR_MODES)]
    geometry = Geometry.of(name, stride, padding, dilation)
    scales = {"inp": inp_scale, "weight": weight_scale, "z": z_scale, "out": out_scale}
    check_images(name, x, None if x.dtype == _INT8 else FLOATS, least=0)
    if x.dtype != _INT8:
        if any(scale is not None for scale in scales.values()):
            raise ValueError(f"{name}: scales go with int8 images, got {x.dtype} with {scales}")
        weight = _floats(name, "the weight", weight, working_dtype(x.dtype))
        total = _with_bias(name, _for_each_sample(x, weight, geometry, groups), bias)
        if z is not None:
            total = total + _addend(_floats(name, "z", z, total.dtype), total)
        return in_format_of(x, converted(activation(total), x.dtype, copy=False))
    # Sums of products of bytes are exact in float64.
    total = _for_each_sample(x, _integers_as_float64(weight, "the weight", _INT8), geometry, groups)
    total = _with_bias(
        name, total, None if bias is None else _integers_as_float64(bias, "the bias", _INT32)
    )
    total = total.astype(np.float32) * _scale(scales, "inp", "weight")
    if z is not None:
        addend = _addend(_integers_as_float64(z, "z", _INT8), total)
        total = total + addend.astype(np.float32) * _scale(scales, "z")
    return in_format_of(x, saturated(activation(total) / _scale(scales, "out"), _INT8))


def _for_each_sample(x: Tensor, weight: Tensor, geometry: Geometry, groups: int) -> Tensor:
    """Convolves each sample with its own weight, as if the batch were more groups of one image."""
    name = "batch_conv_bias"
    weight = _by_group(name, weight, groups, 1)
    wanted = weight.shape[0], product(weight.shape[1:4:2])
    if not may_be_equal(x.shape[:2], wanted):
        raise ValueError(
            f"{name}: the weight is for images of shape {(*wanted, ...)}, got {x.shape}"
        )
    geometry.output_size(name, x.shape[2:], weight.shape[4:])
    (batch, channels, *size), (samples, _, outputs, *rest) = lengths_of(x), lengths_of(weight)
    image = converted(x, weight.dtype, copy=False).reshape(1, batch * channels, *size)
    result = apply(Conv2d(geometry), image, weight.reshape(samples * groups, outputs, *rest))
    return result.reshape(batch, groups * outputs, *lengths_of(result)[2:])


def _by_group(name: str, weight: Tensor, groups: int, axis: int) -> Tensor:
    """The weight with an axis of groups at `axis`."""
    groups, shape = as_integer(name, "groups", groups), weight.shape[axis:]
    if groups >= 1 and len(shape) == 5 and shape[0] in (groups, None):
        lengths = lengths_of(weight)
        return weight.reshape(*lengths[:axis], groups, *lengths[axis + 1 :])
    if groups >= 1 and len(shape) == 4 and not (shape[0] or 0) % groups:
        lengths = lengths_of(weight)
        return weight.reshape(*lengths[:axis], groups, lengths[axis] // groups, *lengths[-3:])
    batch = "N, " * axis
    raise ValueError(
        f"{name}: the weight of G >= 1 groups is ({batch}G, OC/G, C/G, KH, KW) or "
        f"({batch}OC, C/G, KH, KW), got {weight.shape} for G = {groups}"
    )


def _floats(name: str, what: str, value: ArrayLike, dtype: DType) -> Tensor:
    return converted(as_floats(name, what, value), dtype, copy=False)


def _with_bias(name: str, result: Tensor, bias: ArrayLike | None) -> Tensor:
    if bias is None:
        return result
    bias = _floats(name, "the bias", bias, result.dtype)
    spread = bias[:, None, None] if bias.ndim == 1 else bias
    is_short = bias.ndim == 1 and not may_be_equal(bias.shape, result.shape[1:2])
    if is_short or not broadcasts_to(spread.shape, result.shape):
        raise ValueError(
            f"{name}: a bias has one value a channel, or broadcasts to the result {result.shape}; "
            f"got {bias.shape}"
        )
    return result + spread


def _addend(z: Tensor, total: Tensor) -> Tensor:
    if not may_be_equal(z.shape, total.shape):
        raise ValueError(f"batch_conv_bias: z must have shape {total.shape}, got {z.shape}")
    return z


def _integers_as_float64(value: ArrayLike, what: str, dtype: DType) -> Tensor:
    if (x := as_tensor(value)).dtype != dtype:
        raise TypeError(f"batch_conv_bias: with int8 images {what} must be {dtype}, got {x.dtype}")
    return converted(x, np.float64)


def _scale(scales: dict[str, ArrayLike | None], *of: str) -> ArrayLike:
    """The product of the named scales, computed in float64 so that it is rounded only once."""
    name = "batch_conv_bias"
    total: ArrayLike = 1.0
    for tensor in of:
        rule = f"{name}: int8 needs a positive {tensor}_scale"
        if scales[tensor] is None:
            raise ValueError(f"{rule}, got None")
        scale = as_number(name, f"{tensor}_scale", scales[tensor], np.dtype(np.float64))
        is_bad = (scale <= 0) | (scale == math.inf) | (scale != scale)
        message = rule if isinstance(scale, Tensor) else f"{rule}, got {scale}"
        total = total * unless(is_bad, scale, ValueError, message)
    return converted(total, np.float32) if isinstance(total, Tensor) else total

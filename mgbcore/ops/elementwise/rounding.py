"""Rounding as C does it, which the quantisers and the image operators share."""

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.kernels.expression import DType
from mgbcore.ops.elementwise.arithmetic import copysign, trunc
from mgbcore.ops.elementwise.selection import clip


def round_half_away(x: Tensor) -> Tensor:
    """Of float32 or float64. Adding a full half would carry the number just below it up to 1."""
    half = x.dtype.type(0.5)
    return trunc(x + copysign(np.nextafter(half, 0), x))


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """The nearest value of a narrow integer dtype."""
    limits = np.iinfo(dtype)
    return round_half_away(clip(x, limits.min, limits.max)).astype(dtype)

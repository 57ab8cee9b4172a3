"""Rounding to whole numbers: NumPy's way, and C's for the quantisers and the image operators."""

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.kernels.expression import DType
from mgbcore.ops.elementwise.selection import clip
from mgbcore.ops.elementwise.ufuncs import copysign, positive, rint, trunc


def round(x: ArrayLike, /, *, out: ArrayLike | None = None) -> Tensor:
    """The nearest whole number, and of two the even one. Integers keep their dtype."""
    x = as_tensor(x)
    return positive(x, out=out) if x.dtype.kind in "iu" else rint(x, out=out)


def round_half_away(x: Tensor) -> Tensor:
    """Rounds float32 or float64, with ties away from zero.

    It adds just under a half, since a whole one would carry the float below 0.5 up to 1.
    """
    half = x.dtype.type(0.5)
    return trunc(x + copysign(np.nextafter(half, 0), x))


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """`x` rounded to the nearest value that a narrow integer dtype can hold."""
    limits = np.iinfo(dtype)
    return round_half_away(clip(x, limits.min, limits.max)).astype(dtype)

"""Elementwise operators that pick one of their operands."""

from collections.abc import Iterable

import numpy as np
from numpy._core.umath import clip as clip_ufunc  # type: ignore[attr-defined]

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import Apply, DType, Expression, Primitive
from mgbcore.ops.apply import apply
from mgbcore.ops.arithmetic import positive
from mgbcore.ops.elementwise import WEAK_TYPES, Elementwise, Ufunc, binary
from mgbcore.ops.operator import ArrayLike


class Maximum(Ufunc):
    """The larger of the two; NaN wins."""

    ufunc = np.maximum


maximum = binary(Maximum())


class Minimum(Ufunc):
    """The smaller of the two; NaN wins."""

    ufunc = np.minimum


minimum = binary(Minimum())


class Clip(Ufunc):
    ufunc = clip_ufunc
    favours_scalars = True


_CLIP = Clip()


def clip(
    x: ArrayLike,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    *,
    out: ArrayLike | None = None,
) -> Tensor:
    """`x` limited to the range from `min` to `max`, where None is no limit."""
    x = as_tensor(x)
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    if min is None:
        return positive(x, out=out) if max is None else minimum(x, max, out=out)
    return maximum(x, min, out=out) if max is None else apply(_CLIP, x, min, max, out=out)


class Where(Elementwise):
    def coerce(self, *operands: ArrayLike) -> Iterable[Tensor]:
        condition, *choices = operands
        choices = [x if type(x) in WEAK_TYPES else as_tensor(x) for x in choices]
        dtype = np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in choices))
        # Unlike a ufunc, numpy.where has its own rule for a number that does not fit.
        with np.errstate(all="ignore"):
            choices = [
                x if isinstance(x, Tensor) else np.where(True, x, np.zeros((), dtype))
                for x in choices
            ]
        return map(as_tensor, (condition, *choices))

    def signature(self, *dtypes: DType) -> tuple[DType, ...]:
        dtype = np.result_type(*dtypes[1:])
        return np.dtype(bool), dtype, dtype, dtype

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        return Apply(Primitive.SELECT, operands, dtype)


_WHERE = Where()


def where(
    condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /, *, out: ArrayLike | None = None
) -> Tensor:
    """`x1` where the condition is non-zero, and `x2` elsewhere."""
    return apply(_WHERE, condition, x1, x2, out=out)

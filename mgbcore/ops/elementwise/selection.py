"""Elementwise operators that pick one of their operands."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy._core.umath import clip as clip_ufunc  # type: ignore[attr-defined]

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.kernels.expression import Apply, Check, DType, Expression, Primitive
from mgbcore.kernels.records import record
from mgbcore.ops.elementwise.base import WEAK_TYPES, Elementwise, Ufunc, binary_function
from mgbcore.ops.elementwise.ufuncs import positive


class Winner(Ufunc, abstract=True):
    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The operand that was picked gets the gradient. Two that tie share it equally."""
        share = where(inputs[0] == inputs[1], upstream / 2, upstream)
        return [where(x == result, share, 0) for x in inputs]


class Maximum(Winner):
    """The larger of the two; NaN wins."""

    ufunc = np.maximum


maximum = binary_function(Maximum())


class Minimum(Winner):
    """The smaller of the two; NaN wins."""

    ufunc = np.minimum


minimum = binary_function(Minimum())


class Fmax(Winner):
    ufunc = np.fmax


class Fmin(Winner):
    ufunc = np.fmin


class Clip(Ufunc):
    ufunc = clip_ufunc
    favours_scalars = True

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        x, _, high = inputs
        moved = where(x == result, 0, upstream)
        is_high = result == high
        return [where(x == result, upstream, 0), where(is_high, 0, moved), where(is_high, moved, 0)]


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
    inputs = ("condition", "x1", "x2")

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

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [None, where(inputs[0], upstream, 0), where(inputs[0], 0, upstream)]


_WHERE = Where()


def where(
    condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /, *, out: ArrayLike | None = None
) -> Tensor:
    """`x1` where the condition is non-zero, and `x2` elsewhere."""
    return apply(_WHERE, condition, x1, x2, out=out)


@record
class Require(Elementwise):
    """Passes on `value`, and raises the error of `check` if `is_broken` is true anywhere."""

    check: Check
    inputs = ("value", "is_broken")

    def signature(self, *dtypes: DType) -> tuple[DType, ...]:
        return dtypes[0], np.dtype(bool), dtypes[0]

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        return Apply(self.check, operands, dtype)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream]


def unless(is_broken: Any, value: Any, error: type[Exception], message: str) -> Any:
    """Returns `value`, but raises the error if `is_broken`.

    A traced condition is checked when the graph runs, and only if something uses the result.
    """
    if isinstance(is_broken, Tensor) and is_broken._is_traced:
        return apply(Require(Check(error, message)), value, is_broken)
    if is_broken:
        raise error(message)
    return value

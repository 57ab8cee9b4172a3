"""Arithmetic and rounding."""

from collections.abc import Sequence

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.kernels.expression import Apply, Check, DType, Expression
from mgbcore.ops.elementwise.base import UFUNCS, Ufunc, binary, unary


class Add(Ufunc):
    """`x1 + x2`."""

    ufunc = np.add

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream, upstream]


add = binary(Add())


class Subtract(Ufunc):
    """`x1 - x2`."""

    ufunc = np.subtract

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream, -upstream]


subtract = binary(Subtract())


class Multiply(Ufunc):
    """`x1 * x2`."""

    ufunc = np.multiply

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        x1, x2 = inputs
        return [x2, x1]


multiply = binary(Multiply())


class Divide(Ufunc):
    """`x1 / x2`; integers give floats."""

    ufunc = np.divide

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        quotient = upstream / inputs[1]
        return [quotient, -quotient * result]


divide = binary(Divide())


class FloorDivide(Ufunc):
    """`x1 // x2`."""

    ufunc = np.floor_divide

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return []


floor_divide = binary(FloorDivide())


class Remainder(Ufunc):
    """`x1 % x2`, with the sign of `x2`."""

    ufunc = np.remainder

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        x1, x2 = inputs
        return [1, -(x1 // x2)]


remainder = binary(Remainder())


class Negative(Ufunc):
    """`-x`."""

    ufunc = np.negative

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [-upstream]


negative = unary(Negative())


class Positive(Ufunc):
    """`+x`, a copy."""

    ufunc = np.positive

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream]


positive = unary(Positive())


class Abs(Ufunc):
    """The magnitude."""

    ufunc = np.absolute

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [conj(sign(x))]


abs = unary(Abs())


class Sign(Ufunc):
    """`x / abs(x)`, and 0 at 0."""

    ufunc = np.sign

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        if result.dtype.kind != "c":
            return []
        turned = upstream * result
        return [(turned - conj(turned)) / 2 * conj(result) / (abs(inputs[0]) + (result == 0))]


sign = unary(Sign())


class Conj(Ufunc):
    """The complex conjugate."""

    ufunc = np.conjugate

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [conj(upstream)]


conj = unary(Conj())


class Reciprocal(Ufunc):
    """`1 / x`, in the dtype of `x`."""

    ufunc = np.reciprocal

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [-result * result]


reciprocal = unary(Reciprocal())


class Square(Ufunc):
    """`x * x`."""

    ufunc = np.square

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [2 * x]


square = unary(Square())


class Sqrt(Ufunc):
    """The square root."""

    ufunc = np.sqrt

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [0.5 / result]


sqrt = unary(Sqrt())


class Floor(Ufunc):
    """The nearest whole number that is not above `x`."""

    ufunc = np.floor

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return []


floor = unary(Floor())


class Ceil(Ufunc):
    """The nearest whole number that is not below `x`."""

    ufunc = np.ceil

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return []


ceil = unary(Ceil())


class Trunc(Ufunc):
    """The nearest whole number towards zero."""

    ufunc = np.trunc

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return []


trunc = unary(Trunc())


class Rint(Ufunc):
    ufunc = np.rint

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return []


def round(x: ArrayLike, /, *, out: ArrayLike | None = None) -> Tensor:
    """The nearest whole number, and of two the even one. Integers keep their dtype."""
    x = as_tensor(x)
    return apply(UFUNCS[np.positive if x.dtype.kind in "iu" else np.rint], x, out=out)


class Copysign(Ufunc):
    """The magnitude of `x1` with the sign of `x2`."""

    ufunc = np.copysign

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [sign(inputs[0]) * sign(result)]


copysign = binary(Copysign())


class Nextafter(Ufunc):
    """The float next to `x1` in the direction of `x2`."""

    ufunc = np.nextafter

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream]


nextafter = binary(Nextafter())


class Pow(Ufunc):
    """`x1 ** x2`. An integer has no negative powers."""

    ufunc = np.power
    favours_scalars = True

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        x1, x2 = inputs
        # A zero exponent gives a constant, and so does a zero base.
        return [x2 * x1 ** (x2 - (x2 != 0)), result * apply(UFUNCS[np.log], x1 + (x1 == 0))]

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        base, exponent = operands
        if dtype.kind == "i":
            # NumPy's loop would report this through Python, which a kernel's threads cannot reach.
            zero = Apply(np.bitwise_xor, (exponent, exponent), dtype)
            below_zero = Apply(np.less, (exponent, zero), np.dtype(bool))
            check = Check(ValueError, "pow: integers to negative integer powers are not allowed")
            exponent = Apply(check, (exponent, below_zero), dtype)
        return Apply(self.ufunc, (base, exponent), dtype)


pow = binary(Pow())


def power_operator(x1: ArrayLike, x2: ArrayLike, /, *, out: ArrayLike | None = None) -> Tensor:
    """`x1 ** x2`, where NumPy's operator hands some exponents to other ufuncs."""
    if type(x2) in (int, float):
        inexact = as_tensor(x1).dtype.kind in "fc"
        if type(x2) is int and x2 == 2:
            return square(x1, out=out)
        if inexact and type(x2) is int and x2 == -1:
            return reciprocal(x1, out=out)
        if inexact and x2 == 0.5:
            return sqrt(x1, out=out)
    return pow(x1, x2, out=out)

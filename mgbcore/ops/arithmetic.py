"""Arithmetic and rounding."""

import numpy as np

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import Apply, Check, DType, Expression
from mgbcore.ops.elementwise import Ufunc, binary, unary
from mgbcore.ops.operator import ArrayLike


class Add(Ufunc):
    """`x1 + x2`."""

    ufunc = np.add


add = binary(Add())


class Subtract(Ufunc):
    """`x1 - x2`."""

    ufunc = np.subtract


subtract = binary(Subtract())


class Multiply(Ufunc):
    """`x1 * x2`."""

    ufunc = np.multiply


multiply = binary(Multiply())


class Divide(Ufunc):
    """`x1 / x2`; integers give floats."""

    ufunc = np.divide


divide = binary(Divide())


class FloorDivide(Ufunc):
    """`x1 // x2`."""

    ufunc = np.floor_divide


floor_divide = binary(FloorDivide())


class Remainder(Ufunc):
    """`x1 % x2`, with the sign of `x2`."""

    ufunc = np.remainder


remainder = binary(Remainder())


class Negative(Ufunc):
    """`-x`."""

    ufunc = np.negative


negative = unary(Negative())


class Positive(Ufunc):
    """`+x`, a copy."""

    ufunc = np.positive


positive = unary(Positive())


class Abs(Ufunc):
    """The magnitude."""

    ufunc = np.absolute


abs = unary(Abs())


class Sign(Ufunc):
    """`x / abs(x)`, and 0 at 0."""

    ufunc = np.sign


sign = unary(Sign())


class Conj(Ufunc):
    """The complex conjugate."""

    ufunc = np.conjugate


conj = unary(Conj())


class Reciprocal(Ufunc):
    """`1 / x`, in the dtype of `x`."""

    ufunc = np.reciprocal


reciprocal = unary(Reciprocal())


class Square(Ufunc):
    """`x * x`."""

    ufunc = np.square


square = unary(Square())


class Sqrt(Ufunc):
    """The square root."""

    ufunc = np.sqrt


sqrt = unary(Sqrt())


class Floor(Ufunc):
    """The nearest whole number that is not above `x`."""

    ufunc = np.floor


floor = unary(Floor())


class Ceil(Ufunc):
    """The nearest whole number that is not below `x`."""

    ufunc = np.ceil


ceil = unary(Ceil())


class Trunc(Ufunc):
    """The nearest whole number towards zero."""

    ufunc = np.trunc


trunc = unary(Trunc())


class Copysign(Ufunc):
    """The magnitude of `x1` with the sign of `x2`."""

    ufunc = np.copysign


copysign = binary(Copysign())


class Nextafter(Ufunc):
    """The float next to `x1` in the direction of `x2`."""

    ufunc = np.nextafter


nextafter = binary(Nextafter())


class Pow(Ufunc):
    """`x1 ** x2`. An integer has no negative powers."""

    ufunc = np.power
    favours_scalars = True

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

"""Comparisons, tests of single values, and operators on truth values and bits."""

import math

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.kernels.expression import DType
from mgbcore.ops.elementwise.base import Ufunc, binary, unary


class Comparison(Ufunc, abstract=True):
    def scalar(self, value: complex, dtype: DType) -> Tensor:
        try:
            return super().scalar(value, dtype)
        except OverflowError:
            if dtype.kind not in "iu":
                raise
            # An integer outside the dtype's range compares as an infinity would.
            return super().scalar(math.inf if value.real > 0 else -math.inf, np.dtype(np.float64))


class Equal(Comparison):
    """`x1 == x2`."""

    ufunc = np.equal


equal = binary(Equal())


class NotEqual(Comparison):
    """`x1 != x2`."""

    ufunc = np.not_equal


not_equal = binary(NotEqual())


class Less(Comparison):
    """`x1 < x2`."""

    ufunc = np.less


less = binary(Less())


class LessEqual(Comparison):
    """`x1 <= x2`."""

    ufunc = np.less_equal


less_equal = binary(LessEqual())


class Greater(Comparison):
    """`x1 > x2`."""

    ufunc = np.greater


greater = binary(Greater())


class GreaterEqual(Comparison):
    """`x1 >= x2`."""

    ufunc = np.greater_equal


greater_equal = binary(GreaterEqual())


class Isnan(Ufunc):
    """Whether `x` is not a number."""

    ufunc = np.isnan


isnan = unary(Isnan())


class Isinf(Ufunc):
    """Whether `x` is infinite."""

    ufunc = np.isinf


isinf = unary(Isinf())


class Isfinite(Ufunc):
    """Whether `x` is neither infinite nor NaN."""

    ufunc = np.isfinite


isfinite = unary(Isfinite())


class Signbit(Ufunc):
    """Whether the sign bit is set, as it is in -0.0."""

    ufunc = np.signbit


signbit = unary(Signbit())


class LogicalAnd(Ufunc):
    """Whether both are non-zero."""

    ufunc = np.logical_and


logical_and = binary(LogicalAnd())


class LogicalOr(Ufunc):
    """Whether either is non-zero."""

    ufunc = np.logical_or


logical_or = binary(LogicalOr())


class LogicalXor(Ufunc):
    """Whether exactly one is non-zero."""

    ufunc = np.logical_xor


logical_xor = binary(LogicalXor())


class LogicalNot(Ufunc):
    """Whether `x` is zero."""

    ufunc = np.logical_not


logical_not = unary(LogicalNot())


class BitwiseAnd(Ufunc):
    """`x1 & x2`."""

    ufunc = np.bitwise_and


bitwise_and = binary(BitwiseAnd())


class BitwiseOr(Ufunc):
    """The bits that are set in either."""

    ufunc = np.bitwise_or


bitwise_or = binary(BitwiseOr())


class BitwiseXor(Ufunc):
    """`x1 ^ x2`."""

    ufunc = np.bitwise_xor


bitwise_xor = binary(BitwiseXor())


class BitwiseInvert(Ufunc):
    """`~x`."""

    ufunc = np.invert


bitwise_invert = unary(BitwiseInvert())


class BitwiseLeftShift(Ufunc):
    """`x1 << x2`."""

    ufunc = np.left_shift


bitwise_left_shift = binary(BitwiseLeftShift())


class BitwiseRightShift(Ufunc):
    """`x1 >> x2`."""

    ufunc = np.right_shift


bitwise_right_shift = binary(BitwiseRightShift())

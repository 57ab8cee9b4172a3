"""Exponentials, logarithms and trigonometry."""

import numpy as np

from mgbcore.ops.elementwise import Ufunc, binary, unary


class Exp(Ufunc):
    """`e ** x`."""

    ufunc = np.exp


exp = unary(Exp())


class Expm1(Ufunc):
    """`exp(x) - 1`, accurate near 0."""

    ufunc = np.expm1


expm1 = unary(Expm1())


class Log(Ufunc):
    """The natural logarithm."""

    ufunc = np.log


log = unary(Log())


class Log1p(Ufunc):
    """`log(1 + x)`, accurate near 0."""

    ufunc = np.log1p


log1p = unary(Log1p())


class Log2(Ufunc):
    """The logarithm to base 2."""

    ufunc = np.log2


log2 = unary(Log2())


class Log10(Ufunc):
    """The logarithm to base 10."""

    ufunc = np.log10


log10 = unary(Log10())


class Logaddexp(Ufunc):
    """`log(exp(x1) + exp(x2))`, without overflow."""

    ufunc = np.logaddexp


logaddexp = binary(Logaddexp())


class Hypot(Ufunc):
    """`sqrt(x1**2 + x2**2)`, without overflow."""

    ufunc = np.hypot


hypot = binary(Hypot())


class Sin(Ufunc):
    """The sine."""

    ufunc = np.sin


sin = unary(Sin())


class Cos(Ufunc):
    """The cosine."""

    ufunc = np.cos


cos = unary(Cos())


class Tan(Ufunc):
    """The tangent."""

    ufunc = np.tan


tan = unary(Tan())


class Asin(Ufunc):
    """The inverse sine."""

    ufunc = np.arcsin


asin = unary(Asin())


class Acos(Ufunc):
    """The inverse cosine."""

    ufunc = np.arccos


acos = unary(Acos())


class Atan(Ufunc):
    """The inverse tangent."""

    ufunc = np.arctan


atan = unary(Atan())


class Atan2(Ufunc):
    """The angle of the point `(x2, x1)`."""

    ufunc = np.arctan2


atan2 = binary(Atan2())


class Sinh(Ufunc):
    """The hyperbolic sine."""

    ufunc = np.sinh


sinh = unary(Sinh())


class Cosh(Ufunc):
    """The hyperbolic cosine."""

    ufunc = np.cosh


cosh = unary(Cosh())


class Tanh(Ufunc):
    """The hyperbolic tangent."""

    ufunc = np.tanh


tanh = unary(Tanh())


class Asinh(Ufunc):
    """The inverse hyperbolic sine."""

    ufunc = np.arcsinh


asinh = unary(Asinh())


class Acosh(Ufunc):
    """The inverse hyperbolic cosine."""

    ufunc = np.arccosh


acosh = unary(Acosh())


class Atanh(Ufunc):
    """The inverse hyperbolic tangent."""

    ufunc = np.arctanh


atanh = unary(Atanh())

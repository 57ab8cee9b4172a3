"""Exponentials, logarithms and trigonometry."""

import math
from collections.abc import Sequence

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.ops.elementwise.arithmetic import sqrt
from mgbcore.ops.elementwise.base import Ufunc, binary, unary


class Exp(Ufunc):
    """`e ** x`."""

    ufunc = np.exp

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [result]


exp = unary(Exp())


class Expm1(Ufunc):
    """`exp(x) - 1`, accurate near 0."""

    ufunc = np.expm1

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [result + 1]


expm1 = unary(Expm1())


class Log(Ufunc):
    """The natural logarithm."""

    ufunc = np.log

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [1 / x]


log = unary(Log())


class Log1p(Ufunc):
    """`log(1 + x)`, accurate near 0."""

    ufunc = np.log1p

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [1 / (1 + x)]


log1p = unary(Log1p())


class Log2(Ufunc):
    """The logarithm to base 2."""

    ufunc = np.log2

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [1 / (x * math.log(2))]


log2 = unary(Log2())


class Log10(Ufunc):
    """The logarithm to base 10."""

    ufunc = np.log10

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [1 / (x * math.log(10))]


log10 = unary(Log10())


class Logaddexp(Ufunc):
    """`log(exp(x1) + exp(x2))`, without overflow."""

    ufunc = np.logaddexp

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        x1, x2 = inputs
        return [exp(x1 - result), exp(x2 - result)]


logaddexp = binary(Logaddexp())


class Hypot(Ufunc):
    """`sqrt(x1**2 + x2**2)`, without overflow."""

    ufunc = np.hypot

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        x1, x2 = inputs
        length = result + (result == 0)
        return [x1 / length, x2 / length]


hypot = binary(Hypot())


class Sin(Ufunc):
    """The sine."""

    ufunc = np.sin

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [cos(x)]


sin = unary(Sin())


class Cos(Ufunc):
    """The cosine."""

    ufunc = np.cos

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [-sin(x)]


cos = unary(Cos())


class Tan(Ufunc):
    """The tangent."""

    ufunc = np.tan

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [1 + result * result]


tan = unary(Tan())


class Asin(Ufunc):
    """The inverse sine."""

    ufunc = np.arcsin

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [1 / sqrt(1 - x * x)]


asin = unary(Asin())


class Acos(Ufunc):
    """The inverse cosine."""

    ufunc = np.arccos

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [-1 / sqrt(1 - x * x)]


acos = unary(Acos())


class Atan(Ufunc):
    """The inverse tangent."""

    ufunc = np.arctan

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [1 / (1 + x * x)]


atan = unary(Atan())


class Atan2(Ufunc):
    """The angle of the point `(x2, x1)`."""

    ufunc = np.arctan2

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        x1, x2 = inputs
        length = hypot(x1, x2)  # the squares could underflow
        length = length + (length == 0)  # so that the origin's gradient is zero
        return [x2 / length / length, -x1 / length / length]


atan2 = binary(Atan2())


class Sinh(Ufunc):
    """The hyperbolic sine."""

    ufunc = np.sinh

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [cosh(x)]


sinh = unary(Sinh())


class Cosh(Ufunc):
    """The hyperbolic cosine."""

    ufunc = np.cosh

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [sinh(x)]


cosh = unary(Cosh())


class Tanh(Ufunc):
    """The hyperbolic tangent."""

    ufunc = np.tanh

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return [1 - result * result]


tanh = unary(Tanh())


class Asinh(Ufunc):
    """The inverse hyperbolic sine."""

    ufunc = np.arcsinh

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [1 / sqrt(x * x + 1)]


asinh = unary(Asinh())


class Acosh(Ufunc):
    """The inverse hyperbolic cosine."""

    ufunc = np.arccosh

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [1 / (sqrt(x - 1) * sqrt(x + 1))]


acosh = unary(Acosh())


class Atanh(Ufunc):
    """The inverse hyperbolic tangent."""

    ufunc = np.arctanh

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        (x,) = inputs
        return [1 / (1 - x * x)]


atanh = unary(Atanh())

"""The table of ufuncs. Each row defines and registers an operator, and gives its function.

In the derivative rules `x`, `a` and `b` are the inputs, `y` is the result and `g` its gradient.
Ufuncs that need more than a row are classes in `power.py` and `selection.py`, and SciPy's are in
`special.py`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.ops.elementwise.base import (
    BinaryFunction,
    Comparison,
    Ufunc,
    UnaryFunction,
    binary_function,
    unary_function,
)

Partials = Callable[..., Sequence[ArrayLike]]


def define_ufunc(
    name: str,
    ufunc: np.ufunc,
    doc: str | None = None,
    partials: Partials | None = None,
    *,
    gradient: Callable[..., Gradients] | None = None,
    base: type[Ufunc] = Ufunc,
    position: int = 0,
) -> Ufunc:
    """Makes and registers the operator of a ufunc's result. Saved programs know it by `name`.

    `partials(y, *inputs)` lists the derivative by each input, and `gradient(g, y, *inputs)` lists
    the gradients themselves. Give one of them, or neither if the ufunc has no gradient.
    """
    rules = {"partials": partials, "gradient": gradient}
    members: dict[str, Any] = {key: staticmethod(rule) for key, rule in rules.items() if rule}
    members.update(name=name, ufunc=ufunc, position=position, __doc__=doc, __module__=__name__)
    class_name = "".join(map(str.capitalize, name.split("_")))
    kind: type[Ufunc] = type(class_name, (base,), members)
    globals()[class_name] = kind  # pickle finds a class by its module and name
    return kind()


def unary(
    name: str, ufunc: np.ufunc, doc: str, partials: Partials | None = None, **options: Any
) -> UnaryFunction:
    return unary_function(define_ufunc(name, ufunc, doc, partials, **options))


def binary(
    name: str, ufunc: np.ufunc, doc: str, partials: Partials | None = None, **options: Any
) -> BinaryFunction:
    return binary_function(define_ufunc(name, ufunc, doc, partials, **options))


def _flat(y: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
    """A step function's derivatives are zero wherever they exist."""
    return []


def _divide_gradient(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    quotient = g / b
    return [quotient, -quotient * y]


def _sign_gradient(g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    if y.dtype.kind != "c":
        return []
    turned = g * y
    return [(turned - conj(turned)) / 2 * conj(y) / (abs(x) + (y == 0))]


def _hypot_partials(y: Tensor, a: Tensor, b: Tensor) -> Sequence[ArrayLike]:
    length = y + (y == 0)  # so that the origin's gradient is zero
    return [a / length, b / length]


def _atan2_partials(y: Tensor, a: Tensor, b: Tensor) -> Sequence[ArrayLike]:
    length = hypot(a, b)  # the squares could underflow
    length = length + (length == 0)  # so that the origin's gradient is zero
    return [b / length / length, -a / length / length]


def power_partials(y: Tensor, a: Tensor, b: Tensor) -> Sequence[ArrayLike]:
    # The added terms make the derivatives 0, and not NaN, at a zero exponent or base.
    return [b * a ** (b - (b != 0)), y * log(a + (a == 0))]


def _mantissa_gradient(g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return [apply(_LDEXP, g, -apply(_EXPONENT, x))]


# A row has an annotation only where a rule names it before mypy has inferred its type.
# fmt: off

# Arithmetic
add = binary("add", np.add, "`x1 + x2`.", gradient=lambda g, y, a, b: [g, g])
subtract = binary("subtract", np.subtract, "`x1 - x2`.", gradient=lambda g, y, a, b: [g, -g])
multiply = binary("multiply", np.multiply, "`x1 * x2`.", lambda y, a, b: [b, a])
divide = binary("divide", np.divide, "`x1 / x2`; integers give floats.", gradient=_divide_gradient)
floor_divide = binary("floor_divide", np.floor_divide, "`x1 // x2`.", _flat)
remainder = binary("remainder", np.remainder, "`x1 % x2`, with the sign of `x2`.",
                   lambda y, a, b: [1, -(a // b)])
negative = unary("negative", np.negative, "`-x`.", gradient=lambda g, y, x: [-g])
positive = unary("positive", np.positive, "`+x`, a copy.", gradient=lambda g, y, x: [g])
sign = unary("sign", np.sign, "`x / abs(x)`, and 0 at 0.", gradient=_sign_gradient)
conj: UnaryFunction = unary("conj", np.conjugate, "The complex conjugate.",
                            gradient=lambda g, y, x: [conj(g)])
abs = unary("abs", np.absolute, "The magnitude.", lambda y, x: [conj(sign(x))])
reciprocal = unary("reciprocal", np.reciprocal, "`1 / x`, in the dtype of `x`.",
                   lambda y, x: [-y * y])
square = unary("square", np.square, "`x * x`.", lambda y, x: [2 * x])
sqrt = unary("sqrt", np.sqrt, "The square root.", lambda y, x: [0.5 / y])
copysign = binary("copysign", np.copysign, "The magnitude of `x1` with the sign of `x2`.",
                  lambda y, a, b: [sign(a) * sign(y)])
nextafter = binary("nextafter", np.nextafter, "The float next to `x1` in the direction of `x2`.",
                   gradient=lambda g, y, a, b: [g])

# Rounding
floor = unary("floor", np.floor, "The nearest whole number that is not above `x`.", _flat)
ceil = unary("ceil", np.ceil, "The nearest whole number that is not below `x`.", _flat)
trunc = unary("trunc", np.trunc, "The nearest whole number towards zero.", _flat)
rint = unary("rint", np.rint, "The nearest whole number, as a float; ties go to even.", _flat)

# Exponentials and logarithms
exp = unary("exp", np.exp, "`e ** x`.", lambda y, x: [y])
exp2 = unary("exp2", np.exp2, "`2 ** x`.", lambda y, x: [y * math.log(2)])
expm1 = unary("expm1", np.expm1, "`exp(x) - 1`, accurate near 0.", lambda y, x: [y + 1])
log = unary("log", np.log, "The natural logarithm.", lambda y, x: [1 / x])
log1p = unary("log1p", np.log1p, "`log(1 + x)`, accurate near 0.", lambda y, x: [1 / (1 + x)])
log2 = unary("log2", np.log2, "The logarithm to base 2.", lambda y, x: [1 / (x * math.log(2))])
log10 = unary("log10", np.log10, "The logarithm to base 10.", lambda y, x: [1 / (x * math.log(10))])
logaddexp = binary("logaddexp", np.logaddexp, "`log(exp(x1) + exp(x2))`, without overflow.",
                   lambda y, a, b: [exp(a - y), exp(b - y)])

# Trigonometry
hypot = binary("hypot", np.hypot, "`sqrt(x1**2 + x2**2)`, without overflow.", _hypot_partials)
sin = unary("sin", np.sin, "The sine.", lambda y, x: [cos(x)])
cos: UnaryFunction = unary("cos", np.cos, "The cosine.", lambda y, x: [-sin(x)])
tan = unary("tan", np.tan, "The tangent.", lambda y, x: [1 + y * y])
asin = unary("asin", np.arcsin, "The inverse sine.", lambda y, x: [1 / sqrt(1 - x * x)])
acos = unary("acos", np.arccos, "The inverse cosine.", lambda y, x: [-1 / sqrt(1 - x * x)])
atan = unary("atan", np.arctan, "The inverse tangent.", lambda y, x: [1 / (1 + x * x)])
atan2 = binary("atan2", np.arctan2, "The angle of the point `(x2, x1)`.", _atan2_partials)
sinh = unary("sinh", np.sinh, "The hyperbolic sine.", lambda y, x: [cosh(x)])
cosh: UnaryFunction = unary("cosh", np.cosh, "The hyperbolic cosine.", lambda y, x: [sinh(x)])
tanh = unary("tanh", np.tanh, "The hyperbolic tangent.", lambda y, x: [1 - y * y])
asinh = unary("asinh", np.arcsinh, "The inverse hyperbolic sine.",
              lambda y, x: [1 / sqrt(x * x + 1)])
acosh = unary("acosh", np.arccosh, "The inverse hyperbolic cosine.",
              lambda y, x: [1 / (sqrt(x - 1) * sqrt(x + 1))])
atanh = unary("atanh", np.arctanh, "The inverse hyperbolic tangent.",
              lambda y, x: [1 / (1 - x * x)])

# Comparisons, and tests of single values
equal = binary("equal", np.equal, "`x1 == x2`.", base=Comparison)
not_equal = binary("not_equal", np.not_equal, "`x1 != x2`.", base=Comparison)
less = binary("less", np.less, "`x1 < x2`.", base=Comparison)
less_equal = binary("less_equal", np.less_equal, "`x1 <= x2`.", base=Comparison)
greater = binary("greater", np.greater, "`x1 > x2`.", base=Comparison)
greater_equal = binary("greater_equal", np.greater_equal, "`x1 >= x2`.", base=Comparison)
isnan = unary("isnan", np.isnan, "Whether `x` is not a number.")
isinf = unary("isinf", np.isinf, "Whether `x` is infinite.")
isfinite = unary("isfinite", np.isfinite, "Whether `x` is neither infinite nor NaN.")
signbit = unary("signbit", np.signbit, "Whether the sign bit is set, as it is in -0.0.")

# Truth values and bits
logical_and = binary("logical_and", np.logical_and, "Whether both are non-zero.")
logical_or = binary("logical_or", np.logical_or, "Whether either is non-zero.")
logical_xor = binary("logical_xor", np.logical_xor, "Whether exactly one is non-zero.")
logical_not = unary("logical_not", np.logical_not, "Whether `x` is zero.")
bitwise_and = binary("bitwise_and", np.bitwise_and, "`x1 & x2`.")
bitwise_or = binary("bitwise_or", np.bitwise_or, "The bits that are set in either.")
bitwise_xor = binary("bitwise_xor", np.bitwise_xor, "`x1 ^ x2`.")
bitwise_invert = unary("bitwise_invert", np.invert, "`~x`.")
bitwise_left_shift = binary("bitwise_left_shift", np.left_shift, "`x1 << x2`.")
bitwise_right_shift = binary("bitwise_right_shift", np.right_shift, "`x1 >> x2`.")
# fmt: on

# These need no function of ours: they are here so that NumPy code which calls them traces.
define_ufunc("fabs", np.fabs, partials=lambda y, x: [sign(x)])
define_ufunc("fmod", np.fmod, partials=lambda y, a, b: [1, -trunc(a / b)])
define_ufunc("cbrt", np.cbrt, partials=lambda y, x: [1 / (3 * y * y)])
define_ufunc("radians", np.radians, partials=lambda y, x: [math.pi / 180])
define_ufunc("deg2rad", np.deg2rad, partials=lambda y, x: [math.pi / 180])
define_ufunc("degrees", np.degrees, partials=lambda y, x: [180 / math.pi])
define_ufunc("rad2deg", np.rad2deg, partials=lambda y, x: [180 / math.pi])
define_ufunc("logaddexp2", np.logaddexp2, partials=lambda y, a, b: [exp2(a - y), exp2(b - y)])
define_ufunc("float_power", np.float_power, partials=power_partials)
define_ufunc("heaviside", np.heaviside, partials=lambda y, a, b: [0, a == 0])
define_ufunc("spacing", np.spacing, partials=_flat)
define_ufunc("gcd", np.gcd)
define_ufunc("lcm", np.lcm)
define_ufunc("bitwise_count", np.bitwise_count)
_LDEXP: Ufunc = define_ufunc("ldexp", np.ldexp, gradient=lambda g, y, a, b: [apply(_LDEXP, g, b)])

# A ufunc with several results has an operator for each, in their order.
define_ufunc("divmod_quotient", np.divmod, partials=_flat)
define_ufunc("divmod_remainder", np.divmod, partials=lambda y, a, b: [1, -(a // b)], position=1)
define_ufunc("modf_fraction", np.modf, gradient=lambda g, y, x: [g])
define_ufunc("modf_whole", np.modf, partials=_flat, position=1)
define_ufunc("frexp_mantissa", np.frexp, gradient=_mantissa_gradient)
_EXPONENT = define_ufunc("frexp_exponent", np.frexp, position=1)

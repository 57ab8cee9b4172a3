"""Powers: the ufunc, and the `**` operator, which treats some exponents specially."""

from collections.abc import Sequence

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.kernels.expression import Apply, Check, DType, Expression
from mgbcore.ops.elementwise.base import Ufunc, binary_function
from mgbcore.ops.elementwise.ufuncs import power_partials, reciprocal, sqrt, square


class Pow(Ufunc):
    """`x1 ** x2`. An integer has no negative powers."""

    ufunc = np.power
    favours_scalars = True

    def partials(self, result: Tensor, *inputs: Tensor) -> Sequence[ArrayLike]:
        return power_partials(result, *inputs)

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        base, exponent = operands
        if dtype.kind == "i":
            # NumPy's loop would report this through Python, which a kernel's threads cannot reach.
            zero = Apply(np.bitwise_xor, (exponent, exponent), dtype)
            below_zero = Apply(np.less, (exponent, zero), np.dtype(bool))
            check = Check(ValueError, "pow: integers to negative integer powers are not allowed")
            exponent = Apply(check, (exponent, below_zero), dtype)
        return Apply(self.ufunc, (base, exponent), dtype)


pow = binary_function(Pow())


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

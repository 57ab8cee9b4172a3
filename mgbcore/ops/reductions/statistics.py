"""Means and variances."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Axes, Gradients
from mgbcore.dispatch.spec import Lengths, Spec, may_be_equal
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.expression import Apply, DType, Expression, Region, cast, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.creation import asarray
from mgbcore.ops.elementwise.selection import maximum, where
from mgbcore.ops.elementwise.ufuncs import conj, sqrt
from mgbcore.ops.reductions.base import Reduction, reduced, reduced_axes, rounded, working_dtype
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.values import as_values
from mgbcore.ops.views.base import broadcast_to


class Mean(Reduction):
    ufunc = np.add
    empty_value = 0

    def divisor(self, x: Region) -> float:
        return self.count(x)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        divisor = constant(self.divisor(inputs[0]), result.dtype)
        quotient = Apply(np.divide, (result, divisor), result.dtype)
        return [*super().kernels(result, *inputs), Map(result, quotient)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        lengths = lengths_of(inputs[0])
        return [broadcast_to(self.divided(upstream, lengths, 0), lengths)]

    def divided(self, upstream: Tensor, lengths: Lengths, correction: float) -> Tensor:
        count = math.prod(lengths[axis] for axis in self.axes)
        if isinstance(count, Tensor):
            divisor = asarray(maximum(count - correction, 0), dtype=upstream.dtype)
        else:
            divisor = as_values(derive(_corrected, count, correction), upstream.dtype)
        return self.spread(upstream) / divisor


def _corrected(count: int, correction: float) -> float:
    return max(count - correction, 0)


def mean(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The average along `axis`, or of everything. Integers and bools give float64."""
    return mean_in(None, as_tensor(x), axis, keepdims)


def mean_in(dtype: DType | None, x: Tensor, axis: Axes | None, keepdims: bool) -> Tensor:
    return reduced(Mean, x, axis, keepdims, _inexact(x.dtype if dtype is None else dtype))


def _inexact(dtype: DType) -> DType:
    return np.dtype(np.float64) if dtype.kind in "biu" else dtype


@record
class Var(Mean):
    """The variance. The inputs are the values and their mean, which keeps the reduced axes."""

    correction: float
    inputs = ("x", "centre")
    broadcasts = True

    def infer(self, *inputs: Spec) -> Spec:
        x, centre = inputs
        kept = tuple(1 if axis in self.axes else length for axis, length in enumerate(x.shape))
        is_inexact = centre.dtype.kind in "fc" and np.finfo(centre.dtype).dtype == self.dtype
        if not (is_inexact and may_be_equal(centre.shape, kept)):
            raise ValueError(
                f"var: the mean needs shape {kept} and the precision of {self.dtype}, got {centre}"
            )
        return super().infer(x)

    def divisor(self, x: Region) -> float:
        return derive(_corrected, self.count(x), self.correction)

    def expression(self, *inputs: Region) -> Expression:
        x, centre = inputs
        deviation = Apply(np.subtract, (cast(x, centre.dtype), centre), centre.dtype)
        if centre.dtype.kind == "c":
            deviation = Apply(np.absolute, (deviation,), self.dtype)
        return Apply(np.multiply, (deviation, deviation), self.dtype)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """`centre` gets no gradient: it is the mean, where the variance's derivative by it is 0."""
        x, centre = inputs
        return [2 * conj(x - centre) * self.divided(upstream, lengths_of(x), self.correction)]


def var(
    x: ArrayLike, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The sum of squared deviations from the mean, over the count less `correction`."""
    x = as_tensor(x)
    return rounded(variance_in(None, x, axis, correction, keepdims), x.dtype)


def std(
    x: ArrayLike, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    x = as_tensor(x)
    return rounded(root_of_sum(variance_in(None, x, axis, correction, keepdims)), x.dtype)


def root_of_sum(total: Tensor, root: Callable[[Tensor], Tensor] = sqrt) -> Tensor:
    """The root of a sum of powers. Where the sum is 0, the gradient is 0 in place of NaN."""
    is_zero = total == 0
    return where(is_zero, 0, root(where(is_zero, 1, total)))[()]


def variance_in(
    dtype: DType | None, x: Tensor, axis: Axes | None, correction: float, keepdims: bool
) -> Tensor:
    """The variance in float32 or wider."""
    axes = reduced_axes("var", x, axis)
    working = working_dtype(_inexact(x.dtype if dtype is None else dtype))
    centre = apply(Mean(axes, True, working), x)
    return apply(Var(axes, bool(keepdims), np.finfo(working).dtype, float(correction)), x, centre)

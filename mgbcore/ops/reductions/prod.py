"""Products and running products. Their derivatives of every order are right where a factor is 0."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike, Axes, Gradients
from mgbcore.dispatch.spec import Shape, Spec, may_be_equal
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.reductions.base import Reduction, reduced, total_dtype
from mgbcore.ops.reductions.scans import Scan, cumulative_sum, prepended, scanned
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import flip


class Prod(Reduction):
    ufunc = np.multiply
    empty_value = 1

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [self.spread(upstream) * OtherFactors(self.axes)(*inputs)]


@record
class OtherFactors(Builtin):
    """For each element, the product of the others along `axes`."""

    axes: Shape
    inputs = ("x",)

    def expand(self, *inputs: Tensor) -> Tensor:
        """Zeros are counted and left out of the product, since they cannot be divided out of it."""
        (x,) = inputs
        factors = where(x == 0, 1, x)
        others = prod(factors, axis=self.axes, keepdims=True) / factors
        other_zeros = reductions.sum(x == 0, axis=self.axes, keepdims=True) - (x == 0)
        return where(other_zeros == 0, others, 0)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """Differentiating `expand` would be wrong at the zeros, so this rule never divides."""
        (x,) = inputs
        kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        order, last = [*kept, *self.axes], len(kept)
        lengths = lengths_of(x.transpose(order))
        shape = *lengths[:last], math.prod(lengths[last:])
        rows, weights = (y.transpose(order).reshape(shape) for y in (x, upstream))

        def before(rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
            """The product of the earlier elements, and its derivative along the weights."""
            products = delayed(cumulative_prod(rows, axis=last), last, 1)
            slopes = LinearRecurrence(last)(rows, weights * products)
            return products, delayed(slopes, last, 0)

        left, left_slope = before(rows, weights)
        right, right_slope = before(rows[..., ::-1], weights[..., ::-1])
        total = left_slope * right[..., ::-1] + left * right_slope[..., ::-1]
        return [total.reshape(lengths).transpose([order.index(axis) for axis in range(x.ndim)])]


def prod(
    x: ArrayLike,
    /,
    *,
    axis: Axes | None = None,
    dtype: OptionalDType = None,
    keepdims: bool = False,
) -> Tensor:
    """The product along `axis`, or of everything. Integers and bools are multiplied in 64 bits."""
    x = as_tensor(x)
    return reduced(Prod, x, axis, keepdims, total_dtype(x, dtype))


class CumulativeProd(Scan):
    function, initial = "cumprod", 1

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [CumulativeProdAdjoint(self)(upstream, *inputs)]


@record
class CumulativeProdAdjoint(Builtin):
    """The gradient of a running product."""

    forward: CumulativeProd
    inputs = ("upstream", "x")
    broadcasts = False

    def expand(self, *inputs: Tensor) -> Tensor:
        """The first zero cannot be divided out, so its gradient comes from a product without it."""
        (upstream, x), scan = inputs, self.forward
        is_first_zero = (x == 0) & (cumulative_sum(x == 0, axis=scan.axis) == 1)
        without_it = scan(where(is_first_zero, 1, x))
        others = scan.summed_backwards(upstream * scan(x)) / where(x == 0, 1, x)
        return where(is_first_zero, scan.summed_backwards(upstream * without_it), others)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """Differentiating `expand` would be wrong at later zeros, so this rule never divides."""
        (by_products, x), axis = inputs, self.forward.axis
        recurrence, before = LinearRecurrence(axis), delayed(self.forward(x), axis, 1)
        factors = converted(x, before.dtype, copy=False)
        tangents = recurrence(factors, converted(upstream * before, before.dtype, copy=False))
        after = recurrence.backwards(factors, by_products)
        by_before = flip(delayed(flip(upstream * after, axis=axis), axis, 0), axis=axis)
        by_before = converted(by_before, before.dtype, copy=False)
        return [tangents, delayed(tangents, axis, 0) * after + self(by_before, x)]


@record
class LinearRecurrence(LibraryOperator):
    """`result[i] = factors[i] * result[i - 1] + terms[i]`. Its gradient runs it backwards."""

    axis: int
    inputs = ("factors", "terms")

    def infer(self, *inputs: Spec) -> Spec:
        factors, terms = inputs
        normalize_axis(self.axis, len(terms.shape), self.name)
        if factors.dtype != terms.dtype or terms.dtype.kind not in "fc":
            raise TypeError(f"{self.name}: both need one float dtype, got {factors} and {terms}")
        if not may_be_equal(factors.shape, terms.shape):
            raise ValueError(f"{self.name}: both need one shape, got {factors} and {terms}")
        return Spec(terms.shape, terms.dtype)

    def working_axes(self, ndim: int) -> Collection[int]:
        return (self.axis % ndim,)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        """Each round doubles the number of terms that a position has gathered."""
        factors, terms, totals = (x.swapaxes(self.axis, 0) for x in (*inputs, out))
        totals[...] = terms
        reach, factors = 1, factors[1:]
        while reach < len(totals):
            totals[reach:] += factors * totals[:-reach]
            reach, factors = 2 * reach, factors[reach:] * factors[:-reach]

    def backwards(self, factors: Tensor, terms: Tensor) -> Tensor:
        """The adjoint: `result[i] = factors[i + 1] * result[i + 1] + terms[i]`."""
        factors, terms = flip(factors, axis=self.axis), flip(terms, axis=self.axis)
        return flip(self(delayed(factors, self.axis, 0), terms), axis=self.axis)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        by_terms = self.backwards(inputs[0], upstream)
        return [by_terms * delayed(result, self.axis, 0), by_terms]


def delayed(x: Tensor, axis: int, first: int) -> Tensor:
    """Shifts `x` one position later along `axis`, and puts `first` in the gap."""
    return prepended(x, axis, first)[(*[slice(None)] * axis, slice(-1))]


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: OptionalDType = None,
    include_initial: bool = False,
) -> Tensor:
    """The product up to each position along `axis`, after a 1 if `include_initial`."""
    return scanned(CumulativeProd, as_tensor(x), axis, dtype, include_initial)

"""Running totals along an axis, and the differences that undo them."""

import operator
from typing import Any, ClassVar

import numpy as np

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.layout import normalize_axis
from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import DType
from mgbcore.device.records import record
from mgbcore.ops.apply import apply
from mgbcore.ops.axes import flip
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.elementwise import refuse_bfloat16
from mgbcore.ops.joining import concat
from mgbcore.ops.library import LibraryOperator
from mgbcore.ops.operator import ArrayLike, Gradients, Operator
from mgbcore.ops.padding import pad
from mgbcore.ops.reductions import total_dtype
from mgbcore.ops.selection import where
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.spec import Spec, may_be_equal
from mgbcore.ops.views import broadcast_to


@record
class Scan(LibraryOperator, abstract=True):
    axis: int
    dtype: DType
    inputs = ("x",)
    function: ClassVar[str]
    initial: ClassVar[int]

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        refuse_bfloat16(self.name, x.dtype, self.dtype)
        normalize_axis(self.axis, len(x.shape), self.name)
        return Spec(x.shape, self.dtype)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        getattr(xp, self.function)(inputs[0], self.axis, self.dtype, out)

    def summed_backwards(self, x: Tensor) -> Tensor:
        return flip(cumulative_sum(flip(x, axis=self.axis), axis=self.axis), axis=self.axis)


def _scanned(
    kind: type[Scan], x: Tensor, axis: int | None, dtype: OptionalDType, include_initial: bool
) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ValueError(f"{kind.name}: an axis is needed for shape {x.shape}")
    x = x if x.ndim else x[None]
    axis = normalize_axis(axis or 0, x.ndim, kind.name)
    totals = apply(kind(axis, total_dtype(x, dtype)), x)
    widths = [(int(other == axis), 0) for other in range(x.ndim)]
    return pad(totals, widths, constant_values=kind.initial) if include_initial else totals


class CumulativeSum(Scan):
    function, initial = "cumsum", 0

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [self.summed_backwards(upstream)]


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: OptionalDType = None,
    include_initial: bool = False,
) -> Tensor:
    """The sum up to each position along `axis`, after a 0 if `include_initial`."""
    return _scanned(CumulativeSum, as_tensor(x), axis, dtype, include_initial)


class CumulativeProd(Scan):
    function, initial = "cumprod", 1

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [CumulativeProdAdjoint(self)(upstream, *inputs)]


@record
class CumulativeProdAdjoint(Operator):
    """The gradient of a running product."""

    forward: CumulativeProd
    inputs = ("upstream", "x")
    broadcasts = False

    def expand(self, *inputs: Tensor) -> Tensor:
        """Dividing an element out would fail at the first zero, so that is left out instead."""
        (upstream, x), scan = inputs, self.forward
        is_first_zero = (x == 0) & (cumulative_sum(x == 0, axis=scan.axis) == 1)
        without_it = scan(where(is_first_zero, 1, x))
        others = scan.summed_backwards(upstream * scan(x)) / where(x == 0, 1, x)
        return where(is_first_zero, scan.summed_backwards(upstream * without_it), others)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The expansion's own would miss every zero after the first. This one never divides."""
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
    """`result[i] = factors[i] * result[i - 1] + terms[i]`. Its gradient is made of itself."""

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
    """Each element one position later along the axis."""
    widths = [(int(other == axis), 0) for other in range(x.ndim)]
    return pad(x, widths, constant_values=first)[(*[slice(None)] * axis, slice(-1))]


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: OptionalDType = None,
    include_initial: bool = False,
) -> Tensor:
    """The product up to each position along `axis`, after a 1 if `include_initial`."""
    return _scanned(CumulativeProd, as_tensor(x), axis, dtype, include_initial)


def diff(
    x: ArrayLike,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Tensor:
    """Each element less the one before it along `axis`, `n` times over.

    `prepend` and `append` extend the axis first. Of bools it says whether they differ.
    """
    values = as_tensor(x)
    if operator.index(n) < 0 or (n and not values.ndim):
        raise ValueError(f"diff: needs n >= 0 and an axis, got n = {n} and shape {values.shape}")
    if n == 0:
        return values
    axis = normalize_axis(axis, values.ndim, "diff")
    if prepend is not None or append is not None:
        edge = [1 if other == axis else length for other, length in enumerate(lengths_of(values))]
        pieces = [as_tensor(piece) for piece in (prepend, values, append) if piece is not None]
        values = concat([p if p.ndim else broadcast_to(p, edge) for p in pieces], axis=axis)
    before, length = (slice(None),) * axis, values.shape[axis]
    for _ in range(n if length is None else min(n, length + 1)):
        later, earlier = values[(*before, slice(1, None))], values[(*before, slice(-1))]
        values = later != earlier if values.dtype == np.bool else later - earlier
    return values

"""Running totals along an axis, and the differences that undo them."""

import operator
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Lengths, Spec
from mgbcore.kernels.expression import DType
from mgbcore.kernels.records import record
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.library_calls import STEPS_WITHOUT_GIL, LibraryOperator
from mgbcore.ops.movement.joining import concat
from mgbcore.ops.movement.padding import pad
from mgbcore.ops.reductions.base import total_dtype
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import flip
from mgbcore.ops.views.base import broadcast_to


@record
class Scan(LibraryOperator, abstract=True):
    axis: int
    dtype: DType
    inputs = ("x",)
    scratch_per_element = 16
    function: ClassVar[str]
    initial: ClassVar[int]

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        refuse_bfloat16(self.name, x.dtype, self.dtype)
        normalize_axis(self.axis, len(x.shape), self.name)
        return Spec(x.shape, self.dtype)

    def working_axes(self, ndim: int) -> Collection[int]:
        return (self.axis % ndim,)

    def fewest_lines(self, shape: Lengths) -> int:
        return STEPS_WITHOUT_GIL

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        getattr(xp, self.function)(inputs[0], self.axis, self.dtype, out)

    def summed_backwards(self, x: Tensor) -> Tensor:
        return flip(cumulative_sum(flip(x, axis=self.axis), axis=self.axis), axis=self.axis)


def scanned(
    kind: type[Scan], x: Tensor, axis: int | None, dtype: OptionalDType, include_initial: bool
) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ValueError(f"{kind.name}: an axis is needed for shape {x.shape}")
    x = x if x.ndim else x[None]
    axis = normalize_axis(axis or 0, x.ndim, kind.name)
    totals = apply(kind(axis, total_dtype(x, dtype)), x)
    return prepended(totals, axis, kind.initial) if include_initial else totals


def prepended(x: Tensor, axis: int, first: int) -> Tensor:
    return pad(x, [(int(other == axis), 0) for other in range(x.ndim)], constant_values=first)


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
    return scanned(CumulativeSum, as_tensor(x), axis, dtype, include_initial)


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

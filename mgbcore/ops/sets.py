"""The distinct values of a tensor, in ascending order. No NaN equals another."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Spec
from mgbcore.ops.creation import filled
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.ufuncs import logical_not
from mgbcore.ops.indexing.counting import nonzero
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.movement.joining import concat
from mgbcore.ops.reductions.scans import cumulative_sum, diff
from mgbcore.ops.shapes import lengths_of, shape_of
from mgbcore.ops.sorting import argsort, sort, sortable


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _starts_of_runs(ordered: Tensor, *, equal_nan: bool = False) -> Tensor:
    later, earlier = ordered[1:], ordered[:-1]
    differs = (later != earlier) & (earlier == earlier) if equal_nan else later != earlier
    return concat([filled(ordered[:1], True, bool, "C"), differs])


def _counts(is_start: Tensor) -> Tensor:
    return diff(nonzero(is_start)[0], append=shape_of(is_start))


def distinct_values(x: Tensor, *, equal_nan: bool) -> Tensor:
    ordered = sort(x.reshape(-1), stable=False)
    return ordered[_starts_of_runs(ordered, equal_nan=equal_nan)]


def all_about_distinct(x: Tensor, *, equal_nan: bool) -> UniqueAll:
    order = argsort(flat := x.reshape(-1))
    is_start = _starts_of_runs(ordered := flat[order], equal_nan=equal_nan)
    inverse = filled(order, None, None, "C")
    inverse[order] = cumulative_sum(is_start) - 1
    return UniqueAll(
        ordered[is_start], order[is_start], inverse.reshape(lengths_of(x)), _counts(is_start)
    )


def unique_values(x: ArrayLike, /) -> Tensor:
    """The distinct values."""
    return distinct_values(as_tensor(x), equal_nan=False)


def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    is_start = _starts_of_runs(ordered := sort(as_tensor(x).reshape(-1), stable=False))
    return UniqueCounts(ordered[is_start], _counts(is_start))


def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """The distinct values, and for each element of `x` its position among them."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_all(x: ArrayLike, /) -> UniqueAll:
    """As `unique_inverse` and `unique_counts`, with each value's first row-major position."""
    return all_about_distinct(as_tensor(x), equal_nan=False)


class Isin(LibraryOperator):
    inputs = ("x", "candidates")
    tables = (1,)

    def infer(self, *inputs: Spec) -> Spec:
        x, candidates = inputs
        refuse_bfloat16(self.name, x.dtype, candidates.dtype)
        return Spec(x.shape, np.bool)

    def working_axes(self, ndim: int) -> Collection[int]:
        return ()

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        x, candidates = inputs
        if xp is np:
            out[...] = np.isin(x, candidates)
            return
        # CuPy would compare two dtypes by the rules of C++.
        common = np.result_type(x.dtype, candidates.dtype)
        fits_no_integer = common.kind == "f" and {x.dtype.kind, candidates.dtype.kind} == {"i", "u"}
        dtype = np.int64 if fits_no_integer else common
        x, candidates = (operand.astype(dtype, copy=False) for operand in inputs)
        found = xp.isin(x, sortable(xp, candidates))
        # What is negative as an int64 lies outside the range that the two dtypes share.
        out[...] = found & (x >= 0) if fits_no_integer else found


def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is among those of `x2`; with `invert`, whether it is not."""
    found = apply(Isin(), x1, x2)
    return logical_not(found) if invert else found

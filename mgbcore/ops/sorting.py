"""Sorting, and searching what is sorted. NaN is above every number."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Spec, may_be_equal
from mgbcore.kernels.records import record
from mgbcore.ops.copies import ascontiguous, converted, zero_gradient
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.formats import row_major
from mgbcore.ops.indexing.gather import ScatterSet, along_axis, take, take_along_axis
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.operands import as_integer
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import flip


@record
class Sort(LibraryOperator):
    axis: int
    stable: bool
    inputs = ("x",)
    scratch_per_element, works_in_place = 16, True

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        refuse_bfloat16(self.name, x.dtype)
        normalize_axis(self.axis, len(x.shape), self.name)
        return Spec(x.shape, x.dtype)

    def working_axes(self, ndim: int) -> Collection[int]:
        return (self.axis % ndim,)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        out[...] = sortable(xp, inputs[0])
        if xp is np and self.stable and _has_distinct_equals(out):
            out.sort(self.axis, stable=True)
        else:
            out.sort(self.axis)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        (x,) = inputs
        order = apply(Argsort(self.axis, True), x)
        scatter = ScatterSet(along_axis(self.name, x, order, self.axis))
        return [apply(scatter, zero_gradient(upstream), upstream, order)]


def sortable(xp: Any, x: Any) -> Any:
    """Clears the sign of each NaN for CuPy, which sorts by bits and would put -NaN first."""
    return x if xp is np or x.dtype.kind != "f" else xp.where(x != x, x.dtype.type(np.nan), x)


def _has_distinct_equals(x: Any) -> bool:
    """Whether `x` may hold values that sort as equal but differ, as 0.0 and -0.0 do.

    Only those can show whether a sort was stable, and a stable one is many times slower.
    """
    if x.dtype.kind != "f":
        return bool(x.dtype.kind == "c")
    return bool(np.signbit(x[x == 0]).any() or np.isnan(x).any())


def sort(
    x: ArrayLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The values in order along `axis`. If `stable`, equal ones keep their order."""
    x, operator = as_tensor(x), Sort(axis, bool(stable))
    if not descending:
        return apply(operator, x)
    return ascontiguous(flip(apply(operator, flip(x, axis=axis)), axis=axis))


class Argsort(Sort):
    scratch_per_element = 32

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(super().infer(*inputs).shape, np.int64)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        kind = "stable" if self.stable else None
        out[...] = xp.argsort(sortable(xp, inputs[0]), self.axis, kind=kind)


def argsort(
    x: ArrayLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions along `axis` that put the values in order."""
    x, operator = as_tensor(x), Argsort(axis, bool(stable))
    if not descending:
        return apply(operator, x)
    return _unflipped(apply(operator, flip(x, axis=axis)), x, axis)


def _unflipped(positions: Tensor, x: Tensor, axis: int) -> Tensor:
    """Turns a stable ascending order of the flipped `x` into a stable descending one of `x`."""
    return ascontiguous(lengths_of(x)[axis] - 1 - flip(positions, axis=axis))


@record
class ArgsortEnd(LibraryOperator):
    """The first or the last `k` entries of a stable argsort of the last axis."""

    k: int
    is_last: bool
    inputs = ("x",)
    scratch_per_element = 32

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        refuse_bfloat16("topk", x.dtype)
        if self.k < 1 or not x.shape or x.dtype.kind == "c":
            raise ValueError(f"topk: needs k >= 1 and an axis of real numbers, got {self.k} of {x}")
        *others, length = x.shape
        return Spec((*others, None if length is None else min(self.k, length)), np.int64)

    def working_axes(self, ndim: int) -> Collection[int]:
        return (ndim - 1,)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        (x,) = inputs
        end = np.s_[..., -self.k :] if self.is_last else np.s_[..., : self.k]
        if xp is not np or 4 * self.k > x.shape[-1]:
            out[...] = xp.argsort(sortable(xp, x), kind="stable")[end]
            return
        chosen = np.sort(np.argpartition(x, -self.k if self.is_last else self.k - 1)[end])
        values = np.take_along_axis(x, chosen, -1)
        out[...] = np.take_along_axis(chosen, np.argsort(values, stable=True), -1)
        # The partition chooses any of the values that tie with the k-th.
        edge = np.take_along_axis(x, out[..., :1] if self.is_last else out[..., -1:], -1)
        is_tied = (np.count_nonzero(x == edge, -1) > np.count_nonzero(values == edge, -1)) | (
            edge != edge
        )[..., 0]
        out[is_tied] = np.argsort(x[is_tied], stable=True)[end]


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(
    inp: ArrayLike, k: int, descending: bool = True, kth_only: bool = False, no_sort: bool = False
) -> TopK:
    """The first `k` entries of a stable sort of the last axis, and their positions.

    `kth_only` keeps only the last of them, without the axis. `no_sort` allows any order.
    """
    x, end = as_tensor(inp), ArgsortEnd(as_integer("topk", "k", k), bool(descending))
    end.infer(Spec(x.shape, x.dtype))
    indices = _unflipped(apply(end, flip(x, axis=-1)), x, -1) if descending else apply(end, x)
    if not kth_only:
        return TopK(row_major(take_along_axis(x, indices)), indices)
    indices = ascontiguous(indices[..., -1:])
    return TopK(row_major(take_along_axis(x, indices))[..., 0], indices[..., 0])


@record
class Searchsorted(LibraryOperator):
    side: str
    inputs = ("sorted", "values")
    tables, scratch_per_element = (0,), 24
    gives_scalars = True

    def infer(self, *inputs: Spec) -> Spec:
        table, values = inputs
        refuse_bfloat16(self.name, table.dtype, values.dtype)
        if len(table.shape) != 1 or self.side not in ("left", "right"):
            raise ValueError(
                "searchsorted: needs a 1-D array and the side 'left' or 'right', "
                f"got shape {table.shape} and {self.side!r}"
            )
        return Spec(values.shape, np.int64)

    def working_axes(self, ndim: int) -> Collection[int]:
        return ()

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        out[...] = xp.searchsorted(*inputs, side=self.side)


def searchsorted(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: ArrayLike | None = None,
) -> Tensor:
    """Where each of `x2` would go in the sorted `x1`: before equal values, or after them."""
    table, values = as_tensor(x1), as_tensor(x2)
    if sorter is not None:
        if not may_be_equal((order := as_tensor(sorter)).shape, table.shape):
            raise ValueError(
                f"searchsorted: the sorter needs shape {table.shape}, got {order.shape}"
            )
        is_outside = reductions.any((order < 0) | (order >= table.size))
        message = "searchsorted: the sorter must hold positions of the array"
        table = take(table, unless(is_outside, order, ValueError, message))
    dtype = np.result_type(table.dtype, values.dtype)
    return apply(Searchsorted(side), *(converted(x, dtype, copy=False) for x in (table, values)))

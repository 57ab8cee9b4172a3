"""Partial sorts, which put the right values at some positions and the others on their sides."""

from collections.abc import Collection
from typing import Any

import numpy as np

from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted, zero_gradient
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.indexing.gather import ScatterSet, along_axis, take_along_axis
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.routines.base import KeepsOrder, blocks, check_positions
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.sorting import argsort, sortable


@record
class PartialSort(LibraryOperator, abstract=True):
    """A GPU sorts the whole axis, which is a partition at every position."""

    axis: int
    inputs = ("x", "kth")
    tables, scratch_per_element = (1,), 16

    def infer(self, *inputs: Spec) -> Spec:
        x, kth = inputs
        refuse_bfloat16(self.name, x.dtype)
        normalize_axis(self.axis, len(x.shape), self.name)
        check_positions(self.name, "kth", kth)
        return Spec(x.shape, x.dtype)

    def working_axes(self, ndim: int) -> Collection[int]:
        return (self.axis % ndim,)


class Partition(PartialSort, KeepsOrder):
    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        x, kth = inputs
        out[...] = sortable(xp, x)
        if xp is np:
            out.partition(kth, self.axis)
        else:
            out.sort(self.axis)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """`argpartition` may move the elements otherwise, so they are matched by their ranks."""
        origins, places = (argsort(x, axis=self.axis) for x in (inputs[0], result))
        scatter = ScatterSet(along_axis(self.name, result, origins, self.axis))
        by_rank = take_along_axis(upstream, places, axis=self.axis)
        return [apply(scatter, zero_gradient(upstream), by_rank, origins)]


class Argpartition(PartialSort):
    scratch_per_element = 32

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(super().infer(*inputs).shape, np.int64)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        x, out = (xp.moveaxis(array, self.axis, -1) for array in (inputs[0], out))
        for key in blocks(xp, x.shape[:-1], x.shape[-1]):
            rows = sortable(xp, x[key])
            out[key] = np.argpartition(rows, inputs[1]) if xp is np else xp.argsort(rows)


def partitioned(kind: type[PartialSort], x: Tensor, kth: Tensor, axis: int) -> Tensor:
    axis = normalize_axis(axis, x.ndim, kind.name)
    kth, length = converted(kth, np.int64, copy=False).reshape(-1), lengths_of(x)[axis]
    is_outside = reductions.any((kth < -length) | (kth >= length)) & (x.size != 0)
    message = f"{kind.name}: kth must be a position along axis {axis}"
    return apply(kind(axis), x, unless(is_outside, kth, ValueError, message))

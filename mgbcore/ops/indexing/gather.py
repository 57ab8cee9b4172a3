"""Gather and scatter, each the other's gradient.

Updates of one element happen in the row-major order of the selection, on any number of threads.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, current_trace, interned, tracing_into
from mgbcore.dispatch.builtin import Builtin, Input
from mgbcore.dispatch.operator import ArrayLike, DepType, Gradients
from mgbcore.dispatch.spec import Spec, broadcasts_to, product
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.device import CPU
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import filled, positions_like
from mgbcore.ops.elementwise.base import resolve_dtypes
from mgbcore.ops.elementwise.selection import unless, where
from mgbcore.ops.formats import row_major, zeros_in_format
from mgbcore.ops.indexing.selectors import ByIndices, ByMask, Selector
from mgbcore.ops.movement.joining import stack
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.shapes import as_length


class Indexing(Builtin, abstract=True):
    """Indexes its first input, the table. A result of equal rank keeps its format."""

    keeps_format = True

    def format_inputs(self, inputs: Sequence[Input]) -> Sequence[Input]:
        return inputs[:1]


@record
class Gather(Indexing):
    selector: ByIndices
    inputs = ("table", "*indices")
    gives_scalars = True
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(self.selector.shape(self.name, *inputs), inputs[0].dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return self.selector.gather(result, *inputs)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        table, *indices = inputs
        return [apply(ScatterAdd(self.selector), zeros_in_format(table), upstream, *indices)]


@record
class Counted(Builtin, abstract=True):
    """An operator whose result has a length, `count`, that depends on the data.

    In a trace the count is the last input, until `bind` makes its value a parameter.
    """

    count: int | None
    needs: ClassVar = {"count": DepType.HOST_VALUE}
    inputs: ClassVar[tuple[str, ...]] = ("*count",)

    def bind(self, *values: NDArray[Any]) -> Builtin:
        return replace(self, count=derive(int, values[0]))

    def check_count(self, mask: Spec) -> None:
        size = product(mask.shape)
        if self.count is not None and size is not None and self.count > size:
            raise ValueError(
                f"{self.name}: a mask of shape {mask.shape} cannot have {self.count} true entries"
            )

    @classmethod
    def of(cls, count: int | Tensor, parameters: Sequence[Any], *inputs: Tensor) -> Tensor:
        if isinstance(count, Tensor):
            return apply(cls(None, *parameters), *inputs, count)
        return apply(cls(count, *parameters), *inputs)


@record
class Compress(Counted, Indexing):
    """Selects the elements of the table where a mask is true."""

    selector: ByMask
    inputs = ("table", "mask", "*count")
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        shape = list(self.selector.shape("indexing", *inputs[:2]))
        self.check_count(inputs[1])
        shape[self.selector.axis] = self.count
        return Spec(shape, inputs[0].dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return self.selector.gather(result, *inputs)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [apply(ScatterSet(self.selector), zeros_in_format(inputs[0]), upstream, inputs[1])]


def gather(selector: Selector, table: Tensor, *keys: Tensor) -> Tensor:
    if isinstance(selector, ByMask):
        return Compress.of(count_true(*keys), [selector], table, *keys)
    return apply(interned(Gather, selector), table, *keys)


def count_true(mask: Tensor) -> int | Tensor:
    if mask._is_traced:
        count: int | Tensor = as_length(reductions.sum(mask), "a count")
        return count
    if mask.device is CPU:
        return int(np.count_nonzero(mask.numpy()))
    with tracing_into(None):
        return int(reductions.sum(mask))


def holds_traced(value: object) -> bool:
    """Whether it is a traced tensor, or lists and tuples with one inside."""
    if isinstance(value, list | tuple):
        return current_trace() is not None and any(map(holds_traced, value))
    return isinstance(value, Tensor) and value._is_traced


def as_array(value: ArrayLike) -> Tensor:
    """As `as_tensor`, but it also takes nested lists that hold traced tensors."""
    if isinstance(value, list | tuple) and holds_traced(value):
        return stack(list(map(as_array, value)))
    return as_tensor(value)


def as_index(index: ArrayLike) -> Tensor:
    """An array of integers or bools. An empty list counts as integers."""
    if isinstance(index, list | tuple | range) and not holds_traced(index):
        index = np.asarray(index)
        index = index if index.size else index.astype(np.int64)
    return as_array(index)


def take(
    x: ArrayLike, indices: ArrayLike, /, *, axis: int | None = None, out: ArrayLike | None = None
) -> Tensor:
    """The slices of `x` at `indices` along `axis`, or its elements in row-major order for None."""
    x, indices = as_tensor(x), as_index(indices)
    if indices.dtype.kind not in "iub":
        raise TypeError(f"take: indices must be integers, got {indices.dtype}")
    if indices.dtype.kind == "b":
        indices = converted(indices, np.uint8)
    if axis is None and x._has_layout and x.layout.try_reshape(-1) is None:
        return _take_unravelled(x, indices, out)
    if axis is None or x.ndim == 0:
        x = x.reshape(-1)
    axis = 0 if axis is None else axis
    return apply(
        _gather_along(x.ndim, normalize_axis(axis, x.ndim, "take"), indices.ndim),
        x,
        indices,
        out=out,
    )


@lru_cache(maxsize=256)
def _gather_along(ndim: int, axis: int, rank: int) -> Gather:
    return Gather(ByIndices.inserted(ndim, (axis,), axis, rank, (axis,)))


def _take_unravelled(x: Tensor, indices: Tensor, out: ArrayLike | None) -> Tensor:
    """Turns flat indices into one index for each axis, since flattening `x` would copy it all."""
    message = f"take: an index is out of bounds for size {x.size}"
    is_outside = reductions.any((indices < -x.size) | (indices >= x.size))
    flat = converted(unless(is_outside, indices, IndexError, message), np.int64, copy=False)
    keys = [flat // math.prod(x.shape[axis + 1 :]) % length for axis, length in enumerate(x.shape)]
    axes = tuple(range(x.ndim))
    selector = ByIndices.inserted(x.ndim, axes, 0, indices.ndim, axes)
    taken = apply(Gather(selector), x, *keys, out=out)
    return row_major(taken) if out is None else taken


def take_along_axis(
    x: ArrayLike, indices: ArrayLike, /, *, axis: int = -1, out: ArrayLike | None = None
) -> Tensor:
    """For each position along the other axes, the elements at `indices` along `axis`."""
    x, indices = as_tensor(x), as_index(indices)
    selector = along_axis("take_along_axis", x, indices, axis)
    return apply(interned(Gather, selector), x, indices, out=out)


def along_axis(name: str, x: Tensor, indices: Tensor, axis: int) -> ByIndices:
    axis = normalize_axis(axis, x.ndim, name)
    if indices.ndim != x.ndim:
        raise ValueError(f"{name}: indices need as many axes as {x.shape}, got {indices.shape}")
    walks = (*range(axis), None, *range(axis + 1, x.ndim))
    return ByIndices((axis,), walks, 0, (axis,))


@record
class Scatter(Indexing, abstract=True):
    """An updated copy of the table. The inputs are the table, the values and the keys."""

    selector: Selector
    ufunc: ClassVar[np.ufunc | None]

    def infer(self, *inputs: Spec) -> Spec:
        table, values, *keys = inputs
        shape = self.selector.shape(self.name, table, *keys)
        if not broadcasts_to(values.shape, shape):
            raise ValueError(
                f"{self.name}: values of shape {values.shape} do not broadcast to {shape}"
            )
        if self.ufunc is not None:
            resolve_dtypes(self.name, self.ufunc, table.dtype, values.dtype)
        return table

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        table, *others = inputs
        return [Map(result, table), *self.selector.scatter(self.ufunc, result, *others)]


class ScatterSet(Scatter):
    """The last write to an element wins."""

    ufunc = None

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        keys = inputs[2:]
        written = gather(self.selector, upstream, *keys)
        if isinstance(self.selector, ByIndices):
            writes = positions_like(written)
            last = apply(self, filled(upstream, -1, np.int64, "C"), writes, *keys)
            written = where(gather(self.selector, last, *keys) == writes, written, 0)
        return [apply(self, upstream, np.zeros((), upstream.dtype), *keys), written]


class ScatterAdd(Scatter):
    ufunc = np.add

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream, gather(self.selector, upstream, *inputs[2:])]


class ScatterExtreme(Scatter, abstract=True):
    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """The old element and the values that tie for the result share its gradient equally."""
        table, values, *keys = inputs
        stays = table == result
        wins = converted(values, result.dtype) == gather(self.selector, result, *keys)
        share = upstream / apply(
            ScatterAdd(self.selector), converted(stays, result.dtype), wins, *keys
        )
        return [where(stays, share, 0), where(wins, gather(self.selector, share, *keys), 0)]


class ScatterMax(ScatterExtreme):
    ufunc = np.maximum


class ScatterMin(ScatterExtreme):
    ufunc = np.minimum

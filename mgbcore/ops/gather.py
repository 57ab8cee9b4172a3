"""Reading the elements that index arrays or a mask select."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.layout import normalize_axis
from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import Region
from mgbcore.device.kernels import Coordinates, Kernel
from mgbcore.ops.apply import apply
from mgbcore.ops.copies import converted
from mgbcore.ops.operator import ArrayLike, Operator, Spec
from mgbcore.ops.selectors import ByIndices, Selector


@dataclass(frozen=True)
class Gather(Operator):
    """The inputs are the table and the selector's keys."""

    selector: Selector

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(self.selector.shape(self.name, *inputs), inputs[0].dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [self.selector.gather(result, *inputs)]


def as_index(index: ArrayLike) -> Tensor:
    """An array of integers or bools. An empty list counts as integers."""
    if isinstance(index, list | tuple | range):
        index = np.asarray(index)
        index = index if index.size else index.astype(np.int64)
    return as_tensor(index)


def take(
    x: ArrayLike, indices: ArrayLike, /, *, axis: int | None = None, out: ArrayLike | None = None
) -> Tensor:
    """The slices of `x` at `indices` along `axis`, or its elements in row-major order for None."""
    x, indices = as_tensor(x), as_index(indices)
    if indices.dtype.kind not in "iub":
        raise TypeError(f"take: indices must be integers, got {indices.dtype}")
    if indices.dtype.kind == "b":
        indices = converted(indices, np.uint8)
    if axis is None or x.ndim == 0:
        x = x.reshape(-1)
    axis = normalize_axis(axis or 0, x.ndim, "take")
    selector = ByIndices.inserted(x.ndim, (axis,), axis, indices.ndim, (axis,))
    return apply(Gather(selector), x, indices, out=out)


def take_along_axis(
    x: ArrayLike, indices: ArrayLike, /, *, axis: int = -1, out: ArrayLike | None = None
) -> Tensor:
    """For each position along the other axes, the elements at `indices` along `axis`."""
    x, indices = as_tensor(x), as_index(indices)
    return apply(Gather(along_axis("take_along_axis", x, indices, axis)), x, indices, out=out)


def along_axis(name: str, x: Tensor, indices: Tensor, axis: int) -> ByIndices:
    axis = normalize_axis(axis, x.ndim, name)
    if indices.ndim != x.ndim:
        raise ValueError(f"{name}: indices need as many axes as {x.shape}, got {indices.shape}")
    walks = tuple(None if other == axis else other for other in range(x.ndim))
    return ByIndices((axis,), walks, 0, (axis,))


@dataclass(frozen=True)
class Nonzero(Operator):
    """The positions along `axis` of a mask's `count` true entries."""

    axis: int
    count: int

    def infer(self, *inputs: Spec) -> Spec:
        return Spec((self.count,), np.dtype(np.int64))

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        # The kernel wants a table, and reads only its address.
        return [Coordinates(result, inputs * 2, self.axis)]


def nonzero(x: ArrayLike, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the non-zero elements, in row-major order."""
    mask = converted(as_tensor(x), bool, copy=False)
    if mask.ndim == 0:
        raise ValueError("nonzero: at least 1 axis is needed, got shape ()")
    count = count_true(mask)
    return tuple(apply(Nonzero(axis, count), mask) for axis in range(mask.ndim))


def count_true(mask: Tensor) -> int:
    return int(np.count_nonzero(mask.numpy()))

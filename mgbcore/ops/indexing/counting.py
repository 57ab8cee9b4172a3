"""Results whose lengths depend on the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import check_cast
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Spec, may_be_equal
from mgbcore.kernels import descriptions
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import DType, Region, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise.selection import maximum, unless
from mgbcore.ops.indexing.gather import Counted, ScatterAdd, as_index, count_true
from mgbcore.ops.indexing.selectors import ByIndices
from mgbcore.ops.movement.joining import concat
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.shapes import as_length


@record
class Nonzero(Counted):
    """The positions along `axis` of a mask's true entries."""

    axis: int
    inputs = ("mask", "*count")

    def infer(self, *inputs: Spec) -> Spec:
        mask = inputs[0]
        if mask.dtype.kind != "b" or not 0 <= self.axis < len(mask.shape):
            raise ValueError(f"nonzero: a bool mask with an axis {self.axis} is needed, got {mask}")
        self.check_count(mask)
        return Spec((self.count,), np.int64)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [descriptions.Coordinates(result, inputs, self.axis)]


def nonzero(x: ArrayLike, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the non-zero elements, in row-major order."""
    mask = converted(as_tensor(x), bool, copy=False)
    if mask.ndim == 0:
        raise ValueError("nonzero: at least 1 axis is needed, got shape ()")
    return coordinates(mask, count_true(mask))


def coordinates(mask: Tensor, count: int | Tensor) -> tuple[Tensor, ...]:
    return tuple(Nonzero.of(count, [axis], mask) for axis in range(mask.ndim))


@record
class EmptyBins(Counted):
    dtype: DType
    destination: Device | None = None

    def infer(self, *inputs: Spec) -> Spec:
        return Spec((self.count,), self.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [Map(result, constant(0, self.dtype))]


_ADD_TO_BINS = ScatterAdd(ByIndices.inserted(1, (0,), 0, 1, (0,)))


def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Tensor:
    """How often each non-negative integer occurs in `x`, or the float64 sum of its weights."""
    x, minlength = as_index(x), as_length(minlength, "minlength")
    if x.dtype.kind not in "iub":
        raise TypeError(f"bincount: x must hold integers, got {x.dtype}")
    if x.ndim != 1 or minlength < 0:
        raise ValueError(f"bincount: needs 1 axis and minlength >= 0, got {x.shape}, {minlength}")
    values = as_tensor(1 if weights is None else weights)
    if weights is not None:
        check_cast("bincount", values.dtype, np.dtype(np.float64), "safe")
        if not may_be_equal(values.shape, x.shape):
            raise ValueError(f"bincount: weights need shape {x.shape}, got {values.shape}")
    x = converted(x, np.uint8) if x.dtype.kind == "b" else x
    length = as_length(_bins_needed(x, minlength), "a count")
    dtype = np.dtype(np.int64 if weights is None else np.float64)
    bins = EmptyBins.of(length, [dtype, _ADD_TO_BINS.device_for(x.device, values.device)])
    return apply(_ADD_TO_BINS, bins, values, x, out=bins)


def _bins_needed(x: Tensor, minlength: int) -> Any:
    if x.shape == (0,):
        return minlength
    if None in x.shape:  # it may turn out to be empty
        x = converted(x, np.int64)
        lowest, highest = (concat([x, [filler]]) for filler in (0, -1))
    else:
        lowest = highest = x
    needed = maximum(converted(reductions.max(highest), np.int64) + 1, minlength)
    return unless(
        reductions.min(lowest) < 0, needed, ValueError, "bincount: x must not be negative"
    )


class Runs(Counted):
    """The index that `repeat` gathers by: each position `i`, `repeats[i]` times over."""

    inputs = ("repeats", "*count")

    def infer(self, *inputs: Spec) -> Spec:
        return Spec((self.count,), np.int64)

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        repeats = inputs[0]
        # The sum is a float, since an integer sum could overflow and happen to equal the count.
        if (total := repeats.sum(dtype=float)) != self.count or repeats.ndim != 1:
            raise ValueError(f"repeat: one row of repeats must sum to {self.count}, got {total}")
        return np.repeat(np.arange(len(repeats)), repeats)


def runs(repeats: Tensor) -> Tensor:
    repeats = converted(repeats, np.int64, copy=False)
    return Runs.of(total_repeats(repeats), [], repeats)


def total_repeats(repeats: Tensor) -> Any:
    # The sum is a float, since an integer sum could overflow and pass the check.
    is_broken = reductions.any(repeats < 0) | (reductions.sum(repeats, dtype=float) >= 2.0**62)
    message = "repeat: repeats must not be negative, and must sum to less than 2**62"
    return as_length(unless(is_broken, reductions.sum(repeats), ValueError, message), "a count")

"""Updating the elements that index arrays or a mask select.

Updates of one element happen in the row-major order of the selection, on any number of threads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import Region
from mgbcore.device.kernels import Kernel, Map
from mgbcore.ops.apply import apply
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import zeros
from mgbcore.ops.elementwise import resolve_dtypes
from mgbcore.ops.gather import as_index
from mgbcore.ops.operator import ArrayLike, Operator, Spec, broadcasts_to, check_cast
from mgbcore.ops.reductions import max, min
from mgbcore.ops.selectors import ByIndices, Selector


@dataclass(frozen=True)
class Scatter(Operator, abstract=True):
    """The table, updated. The inputs are the table, the values and the selector's keys."""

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
        return [Map(result, table), self.selector.scatter(self.ufunc, result, *others)]


class ScatterSet(Scatter):
    """The last write to an element wins."""

    ufunc = None


class ScatterAdd(Scatter):
    ufunc = np.add


class ScatterMax(Scatter):
    ufunc = np.maximum


class ScatterMin(Scatter):
    ufunc = np.minimum


_ADD_TO_BINS = ScatterAdd(ByIndices.inserted(1, (0,), 0, 1, (0,)))


def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Tensor:
    """How often each non-negative integer occurs in `x`, or the float64 sum of its weights."""
    x = as_index(x)
    if x.dtype.kind not in "iub":
        raise TypeError(f"bincount: x must hold integers, got {x.dtype}")
    if x.ndim != 1 or minlength < 0:
        raise ValueError(f"bincount: needs 1 axis and minlength >= 0, got {x.shape}, {minlength}")
    values = as_tensor(1 if weights is None else weights)
    if weights is not None:
        check_cast("bincount", values.dtype, np.dtype(np.float64), "safe")
        if values.shape != x.shape:
            raise ValueError(f"bincount: weights need shape {x.shape}, got {values.shape}")
    if x.size and int(min(x)) < 0:
        raise ValueError(f"bincount: x must not be negative, got {int(min(x))}")
    length = int(max(x)) + 1 if x.size else 0
    bins = zeros(
        length if length > minlength else minlength, dtype=int if weights is None else float
    )
    indices = converted(x, np.uint8) if x.dtype.kind == "b" else x
    return apply(_ADD_TO_BINS, bins, values, indices, out=bins)

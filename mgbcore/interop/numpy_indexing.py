"""Indexing and data movement under NumPy's signatures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgbcore._ext.convert import as_target, as_tensor
from mgbcore._ext.tensor import Tensor
from mgbcore.interop.numpy_functions import implements
from mgbcore.ops import copies, counting, gather, joining, padding, rearranging
from mgbcore.ops.apply import apply
from mgbcore.ops.operator import ArrayLike, Axes

implements(np.bincount)(counting.bincount)
implements(np.unstack)(joining.unstack)


@implements(np.take)
def _take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: ArrayLike = None,
    mode: str = "raise",
) -> Any:
    return gather.take(a, indices, axis=axis, out=out) if mode == "raise" else NotImplemented


@implements(np.take_along_axis)
def _take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    table = as_tensor(arr).reshape(-1) if axis is None else arr
    return gather.take_along_axis(table, indices, axis=axis or 0)


@implements(np.put_along_axis)
def _put_along_axis(arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None) -> Any:
    if axis is None:
        return NotImplemented
    table, indices = as_target(arr, "put_along_axis"), as_tensor(indices)
    operator = gather.ScatterSet(gather.along_axis("put_along_axis", table, indices, axis))
    apply(
        operator,
        table,
        copies.without_surplus_axes(copies.as_values(values, table.dtype), table.ndim),
        indices,
        out=table,
    )
    return None


@implements(np.nonzero)
def _nonzero(a: Tensor) -> tuple[Tensor, ...]:
    return counting.nonzero(a)


@implements(np.flatnonzero)
def _flatnonzero(a: Tensor) -> Tensor:
    return counting.nonzero(a.reshape(-1))[0]


@implements(np.concatenate)
def _concatenate(arrays: Sequence[ArrayLike], /, axis: int | None = 0, out: Any = None) -> Tensor:
    return joining.concat(arrays, axis=axis, out=out)


@implements(np.stack)
def _stack(arrays: Sequence[ArrayLike], axis: int = 0, out: ArrayLike = None) -> Tensor:
    return joining.stack(arrays, axis=axis, out=out)


@implements(np.array_split)
def _array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return joining.split(ary, indices_or_sections, axis)


@implements(np.split)
def _split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, list | tuple) or np.ndim(indices_or_sections):
        return joining.split(ary, indices_or_sections, axis)
    return joining.split(ary, indices_or_sections, axis, callback=_EqualSizes(indices_or_sections))


@dataclass(frozen=True)
class _EqualSizes:
    sections: int

    def __call__(self, length: int) -> list[int]:
        if length % self.sections:
            raise ValueError(f"split: length {length} makes no {self.sections} equal pieces")
        return [length // self.sections] * self.sections


@implements(np.pad)
def _pad(array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode != "constant" and np.any(constant_values):
        return NotImplemented
    if mode not in padding.MODES or np.ndim(constant_values) or isinstance(pad_width, dict):
        return NotImplemented
    return padding.pad(array, pad_width, mode, constant_values)


@implements(np.roll)
def _roll(a: Tensor, shift: Axes, axis: Axes | None = None) -> Tensor:
    return rearranging.roll(a, shift, axis=axis)


@implements(np.tile)
def _tile(A: ArrayLike, reps: Axes) -> Tensor:
    return rearranging.tile(A, reps)


@implements(np.repeat)
def _repeat(a: Tensor, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    return rearranging.repeat(a, repeats, axis=axis)


@implements(np.diag)
def _diag(v: Tensor, k: int = 0) -> Tensor:
    return rearranging.diag(v, k)


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Tensor, window_shape: Axes, axis: Axes | None = None) -> Tensor:
    return rearranging.sliding_window_view(x, window_shape, axis)

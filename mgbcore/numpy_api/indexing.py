"""Indexing and data movement under NumPy's signatures."""

from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.numpy_api.functions import FUNCTIONS, implements
from mgbcore.ops import copies
from mgbcore.ops.elementwise import selection
from mgbcore.ops.indexing import counting, gather
from mgbcore.ops.movement import padding, rearranging
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.values import as_values, without_surplus_axes

implements(np.bincount)(counting.bincount)


@implements(np.take)
def _take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: ArrayLike = None,
    mode: str = "raise",
) -> Any:
    if mode == "raise":
        return gather.take(a, indices, axis=axis, out=out)
    x, positions = as_tensor(a), gather.as_index(indices)
    if mode not in ("wrap", "clip") or positions.dtype.kind not in "iub":
        return NotImplemented
    is_flat = axis is None or x.ndim == 0
    length = x.size if is_flat else lengths_of(x)[normalize_axis(axis or 0, x.ndim, "take")]
    positions = copies.converted(positions, np.int64, copy=False)
    positions = positions % length if mode == "wrap" else selection.clip(positions, 0, length - 1)
    return gather.take(x, positions, axis=axis, out=out)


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
        without_surplus_axes(as_values(values, table.dtype), table.ndim),
        indices,
        out=table,
    )
    return None


@implements(np.pad)
def _pad(array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in padding.MODES or isinstance(pad_width, dict):
        return NotImplemented
    values = gather.as_array(constant_values)
    is_fixed = not (values._is_traced or gather.holds_traced(pad_width))
    if mode != "constant":
        is_plain = is_fixed and not values.numpy().any()
        return padding.pad(array, pad_width, mode) if is_plain else NotImplemented
    if is_fixed and not values.ndim:
        return padding.pad(array, pad_width, mode, constant_values)
    return padding.pad_with_constants(array, pad_width, values)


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
    diagonal: Tensor = (FUNCTIONS[np.diagonal] if v.ndim == 2 else rearranging.diag)(v, k)
    return diagonal


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Tensor, window_shape: Axes, axis: Axes | None = None) -> Tensor:
    return rearranging.sliding_window_view(x, window_shape, axis)

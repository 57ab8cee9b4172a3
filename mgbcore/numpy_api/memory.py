"""NumPy's functions and methods that work on an array's bytes, bits and strides."""

import operator
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.dtypes import cast_dtype
from mgbcore._ext.core.layout import TensorLayout, integers, normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.kernels.expression import DType
from mgbcore.numpy_api.registry import implements
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.routines import bits, memory_views
from mgbcore.ops.shapes import lengths_of


def dtype_of_view(own: DType, dtype: Any = np.ndarray, type: Any = None) -> DType:
    """The dtype that the arguments of `ndarray.view` ask for. Raises unless a tensor can be it."""
    is_subclass = hasattr(dtype, "__array_finalize__") and dtype is not np.ndarray
    if is_subclass or type not in (None, np.ndarray):
        raise TypeError(f"view: a tensor is no subclass of ndarray, got {type or dtype}")
    return own if dtype is np.ndarray else cast_dtype(dtype)


def view(x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    result = memory_views.view_as(x, dtype_of_view(x.dtype, *args, **kwargs))
    return result[()] if x._is_scalar else result


def strided_layout(x: Any, shape: Any, strides: Any) -> TensorLayout | None:
    """The layout that the arguments of `as_strided` ask for, if a tensor can have it."""
    lengths = x.shape if shape is None else integers(tuple(shape), "shape")
    if strides is None:
        # NumPy describes a row-major array without strides, and so makes new ones for the shape.
        own = memory_views.layout_from_bytes(x.shape, x.strides, x.dtype)
        if own is not None and own.is_contiguous:
            return TensorLayout(lengths, x.dtype)
    steps = x.strides if strides is None else integers(tuple(strides), "strides")
    return memory_views.layout_from_bytes(lengths, steps, x.dtype)


@implements(np.lib.stride_tricks.as_strided)
def _as_strided(
    x: ArrayLike,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
) -> Any:
    layout = strided_layout(x := as_tensor(x), shape, strides)
    return NotImplemented if layout is None else memory_views.as_strided(x, layout, bool(writeable))


def _along(name: str, a: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    x = as_tensor(a)
    x = x.reshape(-1) if axis is None or not x.ndim else x
    return x, normalize_axis(axis or 0, x.ndim, name)


@implements(np.packbits)
def _packbits(a: ArrayLike, /, axis: int | None = None, bitorder: Any = "big") -> Any:
    if bitorder not in ("big", "little"):
        return NotImplemented
    return bits.packbits(*_along("packbits", a, axis), bitorder)


@implements(np.unpackbits)
def _unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: Any = "big"
) -> Any:
    if bitorder not in ("big", "little"):
        return NotImplemented
    x, axis = _along("unpackbits", a, axis)
    if count is not None and (count := operator.index(count)) < 0:
        length, message = lengths_of(x)[axis], f"unpackbits: there are fewer than {-count} bits"
        checked = unless(8 * length < -count, length, ValueError, message)
        x = x[*[slice(None)] * axis, :checked]  # the slice makes a graph wait for the check
    return bits.unpackbits(x, axis, count, bitorder)

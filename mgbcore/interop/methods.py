"""Tensor's methods and operators, apart from those that it defines itself."""

from typing import Any

import numpy as np

from mgbcore._ext.tensor import Tensor, methods
from mgbcore.device.device import CPU, Device, as_device
from mgbcore.interop import dlpack, numpy_dispatch, numpy_functions
from mgbcore.ops import arithmetic, copies, creation, formats, indexing, logic, selection, views
from mgbcore.ops.apply import apply
from mgbcore.ops.operator import ArrayLike
from mgbcore.runtime.traced import explain_no_data


def _repr(self: Tensor) -> str:
    if self._is_traced:
        return f"Tensor(traced, shape={self.shape}, dtype={self.dtype})"
    values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
    shape = f", shape={self.shape}" if "..." in values or not self.size else ""
    format = ", format='nhwc'" if self.format == "nhwc" else ""
    return f"Tensor({values}{shape}, dtype={self.dtype}{format})"


def _fill(self: Tensor, value: ArrayLike) -> None:
    """Sets every element to `value`."""
    self[...] = value


def _flatten(self: Tensor, order: str = "C") -> Tensor:
    """A copy of the elements on one axis."""
    return copies.copy(copies.in_order(self, order)).reshape(-1)


def _to_device(self: Tensor, device: Device | str, /, *, stream: None = None) -> Tensor:
    """The tensor on `device`: itself if it is there already."""
    as_device(device)
    return self


def _reduce(self: Tensor) -> tuple[Any, ...]:
    return creation.asarray, (self.numpy(),)


_AS_IN_NUMPY = (
    np.all, np.any, np.argmax, np.argmin, np.max, np.mean, np.min, np.nonzero, np.prod, np.repeat,
    np.std, np.sum, np.take, np.var,
)  # fmt: skip


def bind_methods() -> None:
    methods.update({f.__name__: numpy_dispatch.as_method(f) for f in _AS_IN_NUMPY})
    methods.update(
        __getitem__=indexing.getitem,
        __setitem__=indexing.setitem,
        __repr__=_repr,
        __reduce__=_reduce,
        __copy__=lambda self: copies.copy(self, "K"),
        __deepcopy__=lambda self, memo: copies.copy(self, "K"),
        __array_ufunc__=numpy_dispatch.array_ufunc,
        __array_function__=numpy_dispatch.array_function,
        __dlpack__=dlpack.to_dlpack,
        __dlpack_device__=dlpack.dlpack_device,
        __add__=arithmetic.add,
        __sub__=arithmetic.subtract,
        __mul__=arithmetic.multiply,
        __truediv__=arithmetic.divide,
        __floordiv__=arithmetic.floor_divide,
        __mod__=arithmetic.remainder,
        __pow__=arithmetic.power_operator,
        __neg__=arithmetic.negative,
        __pos__=arithmetic.positive,
        __abs__=arithmetic.abs,
        __and__=logic.bitwise_and,
        __or__=logic.bitwise_or,
        __xor__=logic.bitwise_xor,
        __invert__=logic.bitwise_invert,
        __lshift__=logic.bitwise_left_shift,
        __rshift__=logic.bitwise_right_shift,
        __eq__=logic.equal,
        __ne__=logic.not_equal,
        __lt__=logic.less,
        __le__=logic.less_equal,
        __gt__=logic.greater,
        __ge__=logic.greater_equal,
        _apply=apply,
        _zeros_like=copies.zero_gradient,
        _explain_no_data=explain_no_data,
        astype=copies.converted,
        at=property(indexing.At),
        clip=selection.clip,
        copy=copies.copy,
        device=property(lambda self: CPU),
        fill=_fill,
        flatten=_flatten,
        mT=property(views.matrix_transpose),
        physical=formats.physical,
        ravel=copies.ravel,
        reshape=numpy_functions.reshape,
        squeeze=views.squeeze,
        swapaxes=views.swapaxes,
        to_device=_to_device,
        to_format=formats.to_format,
        transpose=numpy_functions.transpose,
    )

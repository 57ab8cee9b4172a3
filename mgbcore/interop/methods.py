"""Tensor's methods and operators, apart from those that it defines itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mgbcore._ext.core.dlpack import dlpack_device
from mgbcore._ext.core.tensor import Tensor, methods
from mgbcore.backends.backend import cuda_backend
from mgbcore.dispatch.apply import apply, call_operator, copy_to_device
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.interop import array_api, dlpack, pickling
from mgbcore.kernels.device import CPU
from mgbcore.numpy_api import protocols
from mgbcore.numpy_api import sorting as numpy_sorting
from mgbcore.numpy_api import views as numpy_views
from mgbcore.ops import copies, devices, formats, products
from mgbcore.ops.elementwise import complex_parts as parts
from mgbcore.ops.elementwise import power, selection, ufuncs
from mgbcore.ops.elementwise.base import UFUNCS
from mgbcore.ops.formats import zeros_in_format
from mgbcore.ops.indexing import subscripts as indexing
from mgbcore.ops.views.axes import matrix_transpose, squeeze, swapaxes


def _repr(self: Tensor) -> str:
    device = "" if self.device is CPU else f", device='{self.device}'"
    if self._is_traced:
        return f"Tensor(traced, shape={self.shape}, dtype={self.dtype}{device})"
    values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
    shape = f", shape={self.shape}" if "..." in values or not self.size else ""
    format = ", format='nhwc'" if self.format == "nhwc" else ""
    return f"Tensor({values}{shape}, dtype={self.dtype}{format}{device})"


def _explain_no_data(tensor: Tensor, action: str) -> str:
    from mgbcore.tracing.traced import explain_no_data  # the graph layer is imported on demand

    return explain_no_data(tensor, action)


def _program_of(function: Callable[..., Any], *specs: Any) -> Callable[..., Any]:
    from mgbcore.runtime.program import trace  # the graph layer is imported on demand

    return trace(function, *specs).compile()


def _fill(self: Tensor, value: ArrayLike) -> None:
    """Sets every element to `value`."""
    self[...] = value


def _flatten(self: Tensor, order: str = "C") -> Tensor:
    """A copy of the elements on one axis."""
    return copies.copy(copies.in_order(self, order)).reshape(-1)


def _view(self: Tensor, /, dtype: Any = np.ndarray, type: Any = None) -> Tensor:
    """The same memory as items of `dtype`. If their size differs, so does the last length."""
    from mgbcore.numpy_api.memory import view  # its operators are imported on demand

    return view(self, dtype, type)


def _conjugate(self: Tensor, /) -> Tensor:
    """The complex conjugate; of real numbers, the tensor itself."""
    return ufuncs.conj(self) if self.dtype.kind == "c" else self


_AS_IN_NUMPY = (
    np.all, np.any, np.argmax, np.argmin, np.max, np.mean, np.min, np.nonzero, np.prod, np.repeat,
    np.std, np.sum, np.take, np.var, np.argsort, np.cumprod, np.cumsum, np.dot, np.round,
    np.searchsorted, np.argpartition,
)  # fmt: skip
_OPERATORS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "neg": np.negative, "pos": np.positive,
    "abs": np.absolute, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "invert": np.invert, "lshift": np.left_shift, "rshift": np.right_shift, "eq": np.equal,
    "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip


def bind_methods() -> None:
    methods.update({f"__{name}__": partial(apply, UFUNCS[f]) for name, f in _OPERATORS.items()})
    methods.update({f.__name__: protocols.as_method(f) for f in _AS_IN_NUMPY})
    methods.update(
        __getitem__=indexing.getitem,
        __setitem__=indexing.setitem,
        __repr__=_repr,
        __reduce__=pickling.reduce_tensor,
        __array_namespace__=array_api.namespace_of,
        __matmul__=products.matmul_operator,
        __copy__=lambda self: copies.copy(self, "K"),
        __deepcopy__=lambda self, memo: copies.copy(self, "K"),
        __array_ufunc__=protocols.array_ufunc,
        __array_function__=protocols.array_function,
        __dlpack__=dlpack.to_dlpack,
        __dlpack_device__=lambda self: dlpack_device(self),
        __cuda_array_interface__=property(dlpack.cuda_array_interface),
        __divmod__=protocols.divmod_operator,
        __pow__=power.power_operator,
        _apply=apply,
        _call_operator=call_operator,
        _cpu=CPU,
        _copy_to_device=copy_to_device,
        _cuda_backend=cuda_backend,
        _in_numpy=protocols.operate_in_numpy,
        _program_of=_program_of,
        _zeros_like=copies.zero_gradient,
        _zeros_in_format=zeros_in_format,
        _explain_no_data=_explain_no_data,
        astype=copies.converted,
        at=property(indexing.At),
        clip=selection.clip,
        copy=copies.copy,
        conj=_conjugate,
        conjugate=_conjugate,
        imag=property(parts.imag, parts.set_imag),
        real=property(parts.real, parts.set_real),
        sort=numpy_sorting.sort_in_place,
        partition=numpy_sorting.partition_in_place,
        view=_view,
        fill=_fill,
        flatten=_flatten,
        mT=property(matrix_transpose),
        physical=formats.physical,
        ravel=copies.ravel,
        reshape=numpy_views.reshape,
        squeeze=squeeze,
        swapaxes=swapaxes,
        to_device=devices.to_device,
        to_format=formats.to_format,
        transpose=numpy_views.transpose,
    )

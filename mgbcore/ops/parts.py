"""The real and imaginary parts of complex numbers."""

import numpy as np

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.tensor import Tensor, at_address
from mgbcore.device.expression import Apply, DType, Expression, Primitive
from mgbcore.ops.apply import apply
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import zeros_like
from mgbcore.ops.elementwise import Elementwise
from mgbcore.ops.operator import ArrayLike, Gradients
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views import broadcast_to


class Imag(Elementwise):
    def signature(self, *dtypes: DType) -> tuple[DType, ...]:
        dtype = np.result_type(*dtypes, np.complex64)
        return dtype, np.finfo(dtype).dtype

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        return Apply(Primitive.IMAG, operands, dtype)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream * -1j]


def real(x: ArrayLike, /) -> Tensor:
    """The real parts: a view, but inside a trace a read-only copy."""
    z = as_tensor(x)
    if z.dtype.kind != "c":
        return z
    return _read_only(converted(z, np.finfo(z.dtype).dtype)) if z._is_traced else _part(z, 0)


def imag(x: ArrayLike, /) -> Tensor:
    """The imaginary parts: a view, but inside a trace a read-only copy."""
    x = as_tensor(x)
    if x.dtype.kind != "c":
        return _read_only(zeros_like(x))
    return _read_only(apply(Imag(), x)) if x._is_traced else _part(x, 1)


def _part(x: Tensor, position: int) -> Tensor:
    dtype = np.finfo(x.dtype).dtype
    layout = TensorLayout(x.shape, dtype, [2 * stride for stride in x.layout.stride])
    first = x._address + position * dtype.itemsize
    return at_address(x._storage, first, layout, x._writable, x.device)


def _read_only(x: Tensor) -> Tensor:
    """A write to a copy would be lost."""
    return broadcast_to(x, lengths_of(x))

"""The real and imaginary parts of complex numbers."""

from typing import ClassVar

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, at_address
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Shortcut, Value
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.kernels.expression import Apply, DType, Expression, Primitive, cast
from mgbcore.ops.creation import zeros_like
from mgbcore.ops.elementwise.base import Elementwise
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.base import Conversion, broadcast_to


class FromParts(Elementwise):
    """Complex numbers with just these parts. `a + 1j * b` would mix in the other's NaN or sign."""

    inputs = ("real", "imag")

    def signature(self, *dtypes: DType) -> tuple[DType, ...]:
        dtype = np.result_type(*dtypes, np.complex64)
        return np.finfo(dtype).dtype, np.finfo(dtype).dtype, dtype

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        return Apply(Primitive.COMPLEX, operands, dtype)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [real(upstream), -imag(upstream)]


class Part(Elementwise, Conversion, abstract=True):
    position: ClassVar[int]
    keeps_all_bytes = False

    def shortcut(self, *inputs: Value) -> Shortcut:
        (z,) = inputs
        if not isinstance(z.operator, FromParts):
            return None
        part = z.inputs[self.position]
        is_alike = part.spec == self.infer(z.spec) and None not in part.spec.shape
        return part if is_alike and part.is_contiguous and z.is_contiguous else None

    def restored(self, original: Tensor, converted: Tensor) -> Tensor:
        parts = [real(original), imag(original)]
        parts[self.position] = converted
        return apply(FromParts(), *parts)

    def signature(self, *dtypes: DType) -> tuple[DType, ...]:
        dtype = np.result_type(*dtypes, np.complex64)
        return dtype, np.finfo(dtype).dtype


class Real(Part):
    position = 0

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        return cast(operands[0], dtype)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream]


class Imag(Part):
    position = 1

    def expression(self, dtype: DType, *operands: Expression) -> Expression:
        return Apply(Primitive.IMAG, operands, dtype)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream * -1j]


def real(x: ArrayLike, /) -> Tensor:
    """A view of the real parts."""
    z = as_tensor(x)
    if z.dtype.kind != "c":
        return z
    return z._apply_view(Real()) if z._is_traced else _part(z, 0)


def imag(x: ArrayLike, /) -> Tensor:
    """A view of the imaginary parts. Of real numbers they are read-only zeros."""
    x = as_tensor(x)
    if x.dtype.kind != "c":
        return broadcast_to(zeros_like(x), lengths_of(x))  # read-only, as in NumPy
    return x._apply_view(Imag()) if x._is_traced else _part(x, 1)


def set_real(x: Tensor, values: ArrayLike, /) -> None:
    real(x)[...] = values


def set_imag(x: Tensor, values: ArrayLike, /) -> None:
    if x.dtype.kind != "c":
        raise TypeError(f"imag: only complex numbers have a part to set, got {x.dtype}")
    imag(x)[...] = values


def _part(x: Tensor, position: int) -> Tensor:
    dtype = np.finfo(x.dtype).dtype
    layout = TensorLayout(x.shape, dtype, [2 * stride for stride in x.layout.stride])
    first = x._address + position * dtype.itemsize
    return at_address(x._storage, first, layout, x._writable, x.device)

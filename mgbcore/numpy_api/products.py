"""Products, rounding and the parts of complex numbers under NumPy's signatures."""

import operator
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.numpy_api.functions import FUNCTIONS, implements
from mgbcore.ops import products
from mgbcore.ops.copies import converted
from mgbcore.ops.dtypes import result_type
from mgbcore.ops.einsum import einsum
from mgbcore.ops.elementwise import complex_parts as parts
from mgbcore.ops.elementwise import rounding

FUNCTIONS.update({
    np.imag: parts.imag,
    np.matmul: products.matmul_into,
    np.real: parts.real,
    np.vecdot: products.vecdot,
})  # fmt: skip


@implements(np.dot)
def _dot(a: ArrayLike, b: ArrayLike) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    if not (left.ndim and right.ndim):
        return left * right
    if right.ndim <= 2:
        return products.matmul(left, right)
    return products.tensordot(left, right, axes=([-1], [-2]))


@implements(np.inner)
def _inner(a: ArrayLike, b: ArrayLike) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    if not (left.ndim and right.ndim):
        return left * right
    return products.tensordot(left, right, axes=([-1], [-1]))[()]


@implements(np.tensordot)
def _tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Tensor:
    return products.tensordot(a, b, axes=axes)


@implements(np.einsum)
def _einsum(subscripts: Any, /, *operands: ArrayLike, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        return NotImplemented
    tensors = list(map(as_tensor, operands))
    dtype = result_type(*tensors)
    result = einsum(subscripts, *(converted(x, dtype, copy=False) for x in tensors))
    return NotImplemented if result is None else result[()]


@implements(np.round, np.around)
def _round(a: Tensor, decimals: int = 0) -> Any:
    decimals = operator.index(decimals)
    if decimals == 0 or (decimals > 0 and a.dtype.kind in "iu"):
        return rounding.round(a)
    if a.dtype.kind != "f" or abs(decimals) > 22:  # beyond that, a power of ten is not exact
        return NotImplemented
    scale = 10.0 ** abs(decimals)
    return rounding.round(a * scale) / scale if decimals > 0 else rounding.round(a / scale) * scale

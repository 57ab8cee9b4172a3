"""Products of vectors and matrices under NumPy's signatures."""

from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.numpy_api.registry import implements
from mgbcore.ops import products
from mgbcore.ops.copies import converted
from mgbcore.ops.dtypes import result_type
from mgbcore.ops.einsum import einsum
from mgbcore.ops.elementwise.ufuncs import multiply
from mgbcore.ops.indexing.gather import as_array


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


@implements(np.einsum)
def _einsum(subscripts: Any, /, *operands: ArrayLike, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        return NotImplemented
    tensors = list(map(as_tensor, operands))
    dtype = result_type(*tensors)
    result = einsum(subscripts, *(converted(x, dtype, copy=False) for x in tensors))
    return NotImplemented if result is None else result[()]


@implements(np.outer)
def _outer(a: ArrayLike, b: ArrayLike, out: ArrayLike = None) -> Tensor:
    return multiply(as_array(a).reshape(-1)[:, None], as_array(b).reshape(-1), out=out)

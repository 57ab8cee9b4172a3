"""The dtypes that the Array API standard names, float16, and the questions to ask of them."""

import builtins
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.kernels.expression import DType

bool = np.dtype(np.bool)
int8 = np.dtype(np.int8)
int16 = np.dtype(np.int16)
int32 = np.dtype(np.int32)
int64 = np.dtype(np.int64)
uint8 = np.dtype(np.uint8)
uint16 = np.dtype(np.uint16)
uint32 = np.dtype(np.uint32)
uint64 = np.dtype(np.uint64)
float16 = np.dtype(np.float16)
float32 = np.dtype(np.float32)
float64 = np.dtype(np.float64)
complex64 = np.dtype(np.complex64)
complex128 = np.dtype(np.complex128)

INTEGERS = frozenset[DType]({int8, int16, int32, int64, uint8, uint16, uint32, uint64})
FLOATS = frozenset[DType]({float16, float32, float64})
WIDE_FLOATS = frozenset[DType]({float32, float64})
REALS = INTEGERS | FLOATS


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def _dtype_of(value: Any) -> DType:
    is_named = isinstance(value, np.dtype | type | str)
    return as_dtype(value) if is_named else as_tensor(value).dtype


def finfo(type: DTypeLike | ArrayLike, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of the parts of a complex one."""
    info = np.finfo(_dtype_of(type))
    numbers = info.eps, info.max, info.min, info.smallest_normal
    eps, highest, lowest, smallest_normal = map(float, numbers)
    return FloatInfo(info.bits, eps, highest, lowest, smallest_normal, info.dtype)


def iinfo(type: DTypeLike | ArrayLike, /) -> "np.iinfo[Any]":
    """The limits of an integer dtype: its `bits`, `min` and `max`."""
    return np.iinfo(_dtype_of(type))


def can_cast(from_: DTypeLike | ArrayLike, to: DTypeLike, /) -> builtins.bool:
    """Whether promotion leads from the one dtype to the other."""
    return np.can_cast(_dtype_of(from_), as_dtype(to))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these promote to. A Python number takes that of the others where it can."""
    kinds = [x if type(x) in (int, float, complex) else _dtype_of(x) for x in arrays_and_dtypes]
    return as_dtype(np.result_type(*kinds))


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> builtins.bool:
    """Whether the dtype is one of these, or of a kind such as "integral" or "real floating"."""
    return np.isdtype(dtype, kind)

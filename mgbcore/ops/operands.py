"""Checks of the arguments that operators of several families take."""

import operator
from collections.abc import Collection
from typing import Any

from mgbcore._errors import TraceError
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.kernels.expression import DType
from mgbcore.ops.copies import converted
from mgbcore.ops.reductions.base import working_dtype


def as_floats(name: str, label: str, value: ArrayLike) -> Tensor:
    x = as_tensor(value)
    if x.dtype.kind != "f":
        raise TypeError(f"{name}: {label} must be float16, float32 or float64, got {x.dtype}")
    return x


def widened(x: Tensor) -> Tensor:
    """`x` in float32 or wider."""
    return converted(x, working_dtype(x.dtype), copy=False)


def as_reals(name: str, label: str, value: ArrayLike) -> Tensor:
    x = as_tensor(value)
    if x.dtype.kind not in "iuf":
        raise TypeError(f"{name}: {label} must hold integers or floats, got {x.dtype}")
    return x


def as_number(name: str, label: str, value: ArrayLike, dtype: DType) -> float | Tensor:
    """One real number, as a float. If it is traced, it stays a 0-d tensor, of `dtype`."""
    x = as_reals(name, label, value)
    if x.ndim:
        raise ValueError(f"{name}: {label} must be one number, got shape {x.shape}")
    return converted(x, dtype, copy=False) if x._is_traced else float(x.item())


def as_integer(name: str, label: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TraceError:
        raise
    except TypeError:
        raise TypeError(f"{name}: {label} must be an integer, got {value!r}") from None


def as_mode(name: str, what: str, value: str, choices: Collection[str]) -> str:
    if (mode := str(value).lower()) not in choices:
        raise ValueError(f"{name}: {what} must be one of {', '.join(choices)}; got {value!r}")
    return mode

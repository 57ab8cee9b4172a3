"""Python's numbers and lists as tensors, and the shapes that an assigned value may have."""

import numpy as np
from numpy.typing import DTypeLike

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.symbols import is_symbol
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import derived_tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Shape, broadcasts_to
from mgbcore.kernels.expression import DType
from mgbcore.ops.views.axes import squeeze

_PYTHON_VALUES = (int, float, complex, list, tuple, range)


@np.errstate(all="ignore")
def from_python(value: object, dtype: DTypeLike | None) -> Tensor:
    """Numbers, or nested sequences of them, in new memory. Integers must fit the dtype."""
    if value is None or isinstance(value, str):
        raise TypeError(f"a tensor holds numbers, got {value!r}")
    if is_symbol(value):
        return derived_tensor(from_python, value, dtype)
    return as_tensor(np.array(value, dtype))


def as_values(value: ArrayLike, dtype: DType) -> Tensor:
    """A value to assign to a tensor of `dtype`. Python's values take it; arrays keep their own."""
    is_python = isinstance(value, _PYTHON_VALUES)
    return from_python(value, dtype) if is_python else as_tensor(value)


def assignable(name: str, value: Tensor, shape: Shape) -> Tensor:
    if value.shape in ((), shape):
        return value
    trimmed = without_surplus_axes(value, len(shape))
    if not broadcasts_to(trimmed.shape, shape):
        raise ValueError(f"{name}: a value of shape {value.shape} does not broadcast to {shape}")
    return trimmed


def without_surplus_axes(value: Tensor, ndim: int) -> Tensor:
    """In an assignment NumPy allows a value more axes than the target, if they have length 1."""
    if value.ndim <= ndim:
        return value
    surplus = value.shape[: value.ndim - ndim]
    return squeeze(value, range(len(surplus))) if surplus.count(1) == len(surplus) else value

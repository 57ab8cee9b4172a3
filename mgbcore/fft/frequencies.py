"""The frequency of each entry of a spectrum, and the shifts that put zero in the middle."""

from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import integers, normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.ops.copies import converted, copy
from mgbcore.ops.creation import OptionalDevice, OptionalDType, arange
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.movement.rearranging import roll
from mgbcore.ops.shapes import as_length, lengths_of


def _checked_count(name: str, n: Any, dtype: OptionalDType) -> Any:
    count = as_length(n, "n")
    if not isinstance(count, Tensor) and count < 1:
        raise ValueError(f"{name}: n must be at least 1, got {count}")
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise TypeError(f"{name}: the dtype must be a real float, got {np.dtype(dtype)}")
    return count


def _per_unit(cycles: Tensor, duration: Any, dtype: OptionalDType) -> Tensor:
    return converted(cycles * (1.0 / duration), np.float64 if dtype is None else dtype, copy=False)


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: OptionalDType = None, device: OptionalDevice = None
) -> Tensor:
    """The frequencies of `fft` of `n` samples that lie `d` apart: zero, positive, then negative."""
    count = _checked_count("fftfreq", n, dtype)
    cycles = arange(count, device=device)
    return _per_unit(where(2 * cycles < count, cycles, cycles - count), count * d, dtype)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: OptionalDType = None, device: OptionalDevice = None
) -> Tensor:
    """The frequencies of `rfft` of `n` samples that lie `d` apart."""
    count = _checked_count("rfftfreq", n, dtype)
    return _per_unit(arange(count // 2 + 1, device=device), count * d, dtype)


def _rolled_by_half(name: str, x: Tensor, axes: Axes | None, sign: int) -> Tensor:
    chosen = range(x.ndim) if axes is None else integers(axes, "axes")
    lengths = [lengths_of(x)[normalize_axis(axis, x.ndim, name)] for axis in chosen]
    shifts: Any = [sign * (length // 2) for length in lengths]
    return roll(x, shifts, axis=chosen) if shifts else copy(x)


def fftshift(x: ArrayLike, /, *, axes: Axes | None = None) -> Tensor:
    """The spectrum with frequency zero in the middle of each of `axes`, by default all."""
    return _rolled_by_half("fftshift", as_tensor(x), axes, 1)


def ifftshift(x: ArrayLike, /, *, axes: Axes | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _rolled_by_half("ifftshift", as_tensor(x), axes, -1)

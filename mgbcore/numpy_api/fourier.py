"""`np.fft` and `scipy.fft`. Each runs in its own library, and so keeps that one's rounding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.fft import frequencies
from mgbcore.fft.fourier import Kind, Norm
from mgbcore.fft.transforms import OptionalLengths, along_axes, along_axis
from mgbcore.numpy_api.registry import SCIPY_FUNCTIONS, implements

_KINDS: tuple[Kind, ...] = ("fft", "ifft", "rfft", "irfft")


def _implement_one_axis(name: str) -> None:
    @implements(getattr(np.fft, name))
    def _in_numpy(
        a: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: Norm | None = None,
        out: Any = None,
    ) -> Any:
        x = as_tensor(a)
        # For float16, NumPy rounds the norm's factor to that. `out` would decide its precision.
        if x.dtype == np.float16 or out is not None:
            return NotImplemented
        return along_axis(name, x, n, axis, norm, "numpy")

    def in_scipy(
        x: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: Norm | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Any:
        if not _is_for_us(workers):
            return NotImplemented
        return along_axis(name, as_tensor(x), n, axis, norm, "scipy")

    SCIPY_FUNCTIONS[f"scipy.fft.{name}"] = in_scipy


def _implement_several_axes(kind: Kind, suffix: str, default_axes: Sequence[int] | None) -> None:
    @implements(getattr(np.fft, kind + suffix))
    def _in_numpy(
        a: ArrayLike,
        s: OptionalLengths = None,
        axes: OptionalLengths = default_axes,
        norm: Norm | None = None,
    ) -> Any:
        x = as_tensor(a)
        is_deprecated = s is not None and (axes is None or any(n is None for n in s))
        if is_deprecated or x.dtype == np.float16 or not (x.ndim if axes is None else len(axes)):
            return NotImplemented
        return along_axes(kind, x, s, axes, norm, "numpy")

    def in_scipy(
        x: ArrayLike,
        s: OptionalLengths = None,
        axes: OptionalLengths = default_axes,
        norm: Norm | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Any:
        x = as_tensor(x)
        # SciPy has errors and empty results of its own for axes that are missing or repeated.
        named = range(x.ndim) if axes is None else np.ravel(axes).tolist()
        distinct = {axis % x.ndim for axis in named if -x.ndim <= axis < x.ndim}
        if not (_is_for_us(workers) and 0 < len(distinct) == len(named)):
            return NotImplemented
        return along_axes(kind, x, s, axes, norm, "scipy")

    SCIPY_FUNCTIONS[f"scipy.fft.{kind}{suffix}"] = in_scipy


def _is_for_us(workers: int | None) -> bool:
    """Our threads take the place of SciPy's workers. Any other value may be an error."""
    return workers is None or (type(workers) is int and (workers > 0 or workers == -1))


for _name in (*_KINDS, "hfft", "ihfft"):
    _implement_one_axis(_name)
for _kind in _KINDS:
    _implement_several_axes(_kind, "n", None)
    _implement_several_axes(_kind, "2", (-2, -1))


@implements(np.fft.fftshift)
def _fftshift(x: ArrayLike, axes: OptionalLengths = None) -> Tensor:
    return frequencies.fftshift(x, axes=axes)


@implements(np.fft.ifftshift)
def _ifftshift(x: ArrayLike, axes: OptionalLengths = None) -> Tensor:
    return frequencies.ifftshift(x, axes=axes)

"""`np.fft` and `scipy.fft`. Each runs in its own library, and so keeps that one's rounding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.fft import frequencies
from mgbcore.fft.fourier import Kind, Norm, checked_norm
from mgbcore.fft.several_axes import FourierOverAxes
from mgbcore.fft.transforms import OptionalLengths, along_axes, along_axis, lengths_and_axes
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
        *,
        plan: Any = None,
    ) -> Any:
        if not _is_for_us(workers, plan):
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
        out: Any = None,
    ) -> Any:
        x = as_tensor(a)
        is_deprecated = s is not None and (axes is None or any(n is None for n in s))
        if (
            is_deprecated
            or x.dtype == np.float16
            or out is not None
            or not _are_distinct(axes, x.ndim)
        ):
            return NotImplemented
        return along_axes(kind, x, s, axes, norm, "numpy")

    def in_scipy(
        x: ArrayLike,
        s: OptionalLengths = None,
        axes: OptionalLengths = default_axes,
        norm: Norm | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: Any = None,
    ) -> Any:
        x = as_tensor(x)
        if not (_is_for_us(workers, plan) and _are_distinct(axes, x.ndim)):
            return NotImplemented
        lengths, chosen = zip(*lengths_and_axes(kind + suffix, x, s, axes), strict=True)
        if any(isinstance(length, Tensor) for length in lengths):
            return along_axes(kind, x, s, axes, norm, "scipy")
        given = None if s is None else lengths
        return apply(FourierOverAxes(kind, chosen, given, checked_norm(kind + suffix, norm)), x)

    SCIPY_FUNCTIONS[f"scipy.fft.{kind}{suffix}"] = in_scipy


def _is_for_us(workers: int | None, plan: Any) -> bool:
    """Our threads take the place of SciPy's workers. Any other value may be an error."""
    is_count = type(workers) is int and (workers > 0 or workers == -1)
    return plan is None and (workers is None or is_count)


def _are_distinct(axes: OptionalLengths, ndim: int) -> bool:
    """Each library has its own errors or results for axes that are missing or repeated."""
    named = range(ndim) if axes is None else np.ravel(axes).tolist()
    return 0 < len(named) == len({axis % ndim for axis in named if -ndim <= axis < ndim})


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

"""The public transforms."""

from collections.abc import Sequence
from typing import Any

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import integers, normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.fft.fourier import MIRRORED, Kind, Library, Norm, checked_norm, in_passes, transform
from mgbcore.ops.elementwise.ufuncs import conj
from mgbcore.ops.shapes import as_lengths, lengths_of

OptionalLengths = Sequence[int] | None


def along_axis(
    name: str, x: Tensor, n: Any, axis: int, norm: Norm | None, library: Library
) -> Tensor:
    """Any of the six transforms along one axis."""
    mirrored = MIRRORED[checked_norm(name, norm)]
    if name == "hfft":
        return transform("irfft", conj(x) if x.dtype.kind == "c" else x, n, axis, mirrored, library)
    if name == "ihfft":
        return conj(transform("rfft", x, n, axis, mirrored, library))
    kind: Any = name
    return transform(kind, x, n, axis, norm, library)


def along_axes(
    kind: Kind,
    x: Tensor,
    s: OptionalLengths,
    axes: OptionalLengths,
    norm: Norm | None,
    library: Library,
) -> Tensor:
    """A pass along each axis, so that threads can share even one image."""
    for own_kind, n, axis in in_passes(kind, lengths_and_axes(f"{kind}n", x, s, axes)):
        x = transform(own_kind, x, n, axis, norm, library)
    return x


def lengths_and_axes(
    name: str, x: Tensor, s: OptionalLengths, axes: OptionalLengths
) -> list[tuple[Any, int]]:
    lengths = None if s is None else as_lengths(s, "s")
    count = x.ndim if lengths is None else len(lengths)
    given = range(-count, 0) if axes is None else integers(axes, "axes")
    chosen = [normalize_axis(axis, x.ndim, name) for axis in given]
    if not chosen or (lengths is not None and len(lengths) != len(chosen)):
        raise ValueError(f"{name}: needs an axis, and a length for each; got s={s} and axes={axes}")
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"{name}: an axis must not repeat, got {axes}")
    if lengths is None:
        return [(None, axis) for axis in chosen]
    return [
        (lengths_of(x)[axis] if not isinstance(n, Tensor) and n == -1 else n, axis)
        for n, axis in zip(lengths, chosen, strict=True)
    ]


def fft(
    x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The discrete Fourier transform along `axis`, which is first cropped or padded to `n`."""
    return along_axis("fft", as_tensor(x), n, axis, norm, "scipy")


def ifft(
    x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `fft`."""
    return along_axis("ifft", as_tensor(x), n, axis, norm, "scipy")


def rfft(
    x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The first `n // 2 + 1` entries of `fft` of a real signal. The others mirror them."""
    return along_axis("rfft", as_tensor(x), n, axis, norm, "scipy")


def irfft(
    x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `rfft`: a real signal of `n` points, by default an even number."""
    return along_axis("irfft", as_tensor(x), n, axis, norm, "scipy")


def hfft(
    x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The real spectrum, of `n` points, of a Hermitian signal whose first half is `x`."""
    return along_axis("hfft", as_tensor(x), n, axis, norm, "scipy")


def ihfft(
    x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `hfft`."""
    return along_axis("ihfft", as_tensor(x), n, axis, norm, "scipy")


def fftn(
    x: ArrayLike,
    /,
    *,
    s: OptionalLengths = None,
    axes: OptionalLengths = None,
    norm: Norm = "backward",
) -> Tensor:
    """`fft` along each of `axes`, by default all, with the lengths `s`. There -1 keeps a length."""
    return along_axes("fft", as_tensor(x), s, axes, norm, "scipy")


def ifftn(
    x: ArrayLike,
    /,
    *,
    s: OptionalLengths = None,
    axes: OptionalLengths = None,
    norm: Norm = "backward",
) -> Tensor:
    """The inverse of `fftn`."""
    return along_axes("ifft", as_tensor(x), s, axes, norm, "scipy")


def rfftn(
    x: ArrayLike,
    /,
    *,
    s: OptionalLengths = None,
    axes: OptionalLengths = None,
    norm: Norm = "backward",
) -> Tensor:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return along_axes("rfft", as_tensor(x), s, axes, norm, "scipy")


def irfftn(
    x: ArrayLike,
    /,
    *,
    s: OptionalLengths = None,
    axes: OptionalLengths = None,
    norm: Norm = "backward",
) -> Tensor:
    """The inverse of `rfftn`."""
    return along_axes("irfft", as_tensor(x), s, axes, norm, "scipy")

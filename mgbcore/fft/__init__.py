"""The Array API's `fft` extension."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.fft import several_axes as _several_axes  # noqa: F401 (a saved program may name it)
from mgbcore.fft.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from mgbcore.fft.transforms import fft, fftn, hfft, ifft, ifftn, ihfft, irfft, irfftn, rfft, rfftn

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfftn", "rfft", "rfftfreq", "rfftn",
]  # fmt: skip
_publish(__name__, __all__)

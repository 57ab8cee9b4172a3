"""Fourier transforms and stacks of matrices, which run in NumPy's and SciPy's own routines."""

import tracemalloc
from functools import partial

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

import mgbcore as mg

from .workloads import scaled

FRAME, HOP = 400, 160
WINDOW = np.hanning(FRAME).astype(np.float32)
FILTERS = np.random.default_rng(0).random((FRAME // 2 + 1, 80), np.float32)


def log_mel(waves):
    padded = np.pad(waves, ((0, 0), (FRAME // 2, FRAME // 2)), "reflect")
    spectra = scipy.fft.rfft(sliding_window_view(padded, FRAME, axis=-1)[:, ::HOP] * WINDOW)
    return np.log10(np.maximum((spectra.real**2 + spectra.imag**2) @ FILTERS, 1e-10))


def low_pass(image):
    spectrum = np.fft.rfft2(image)
    return np.fft.irfft2(spectrum * np.exp(-np.arange(spectrum.shape[1]) / 50))


def normals(neighbourhoods):
    offsets = neighbourhoods - neighbourhoods.mean(1, keepdims=True)
    return abs(np.linalg.eigh(offsets.mT @ offsets).eigenvectors[..., 0])


def ridge_regressions(x):
    return np.linalg.solve(x.mT @ x + np.eye(x.shape[-1]), x.sum(1)[..., None])


def _normal(shape, dtype):
    return np.random.default_rng(0).standard_normal(scaled(shape), dtype)


# name: (function, its argument)
CASES = {
    "log_mel": (log_mel, lambda: _normal((32, 160_000), np.float32)),
    "low_pass": (low_pass, lambda: _normal((2048, 2048), np.float64)),
    "normals": (normals, lambda: _normal((50_000, 16, 3), np.float64)),
    "ridge_regressions": (ridge_regressions, lambda: _normal((4000, 64, 16), np.float64)),
}


def peak_bytes(call):
    """Of a warm call, with its arena, its workspaces and its result."""
    call()
    mg.empty_cache()
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


class Libraries:
    params = (list(CASES), ["compiled", "plain"])
    param_names = ("case", "form")

    def setup(self, case, form):
        function, make = CASES[case]
        self.function, self.x = mg.compile(function) if form == "compiled" else function, make()
        self.function(self.x)

    def time_call(self, case, form):
        self.function(self.x)

    def track_peak_bytes(self, case, form):
        return peak_bytes(partial(self.function, self.x))

    track_peak_bytes.unit = "bytes"

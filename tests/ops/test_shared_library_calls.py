"""A long call of NumPy's is cut into slices for the threads, which changes nothing."""

import threading

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.backends.cpu import library_calls
from tests.support import assert_same, needs_openmp

X = np.random.default_rng(0).integers(-99, 99, (3, 1100, 130)).astype(float)
TAPS = np.arange(41.0)
CALLS = {
    "sort": lambda x: np.sort(x, 1),
    "argsort": lambda x: np.argsort(x[:, ::-1], 0, stable=True),
    "cumsum": lambda x: np.cumsum(x, 2),
    "searchsorted": lambda x: np.searchsorted(TAPS, x),
    "median": lambda x: np.median(x, (0, 2)),
    "partition": lambda x: np.partition(x, 5),
    "interp": lambda x: np.interp(x, TAPS, TAPS**2),
    "reduceat": lambda x: np.add.reduceat(x, [0, 2], 0),
    "same": lambda x: np.convolve(x.ravel(), TAPS, "same"),
    "full": lambda x: np.correlate(x.ravel()[::-1], TAPS, "full"),
    "valid": lambda x: np.convolve(TAPS, x.ravel(), "valid"),
}


@pytest.mark.parametrize("name", CALLS)
def test_slices_give_numpys_result(name):
    want = CALLS[name](X)
    for threads in (1, 3):
        with mg.num_threads(threads):
            assert_same(CALLS[name](mg.asarray(X)) + 0, want + 0)
            assert_same(mg.compile(CALLS[name])(X) + 0, want + 0)


@needs_openmp
def test_two_threads_are_in_the_library_at_once(monkeypatch):
    both, original = threading.Barrier(2, timeout=20), library_calls._call_numpy
    monkeypatch.setattr(library_calls, "_call_numpy", lambda *xs: (both.wait(), original(*xs)))
    x = X[0, :, :129]
    with mg.num_threads(2):
        assert_same(mg.sort(x), np.sort(x))

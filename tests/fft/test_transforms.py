import tracemalloc

import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from numpy.lib.stride_tricks import sliding_window_view

import mgbcore as mg
from tests.graph.test_gradients import assert_close, finite_differences
from tests.support import (
    any_device,
    assert_same,
    moving_strides,
    outcome,
    pick,
    random_values,
    rngs,
    run_python,
    strided,
    tensor,
)

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
SEVERAL_AXES = [name + suffix for name in ONE_AXIS[:4] for suffix in "n2"]
NORMS = ["backward", "ortho", "forward"]


def random_call(rng):
    """A function's name, an array, and keywords. Some are invalid."""
    shape = rng.integers(0 if rng.random() < 0.1 else 1, 7, rng.integers(1, 4))
    x = strided(rng, tuple(shape), pick(rng, ["f4", "f8", "c8", "c16", "i2", "?"]), random_values)
    name, keywords = pick(rng, ONE_AXIS + SEVERAL_AXES), {"norm": pick(rng, NORMS)}
    if name in ONE_AXIS:
        keywords["axis"] = int(rng.integers(-x.ndim, x.ndim + (rng.random() < 0.1)))
        keywords["n"] = pick(rng, [None, int(rng.integers(9)) or -1])
    elif rng.random() < 0.7:
        keywords["axes"] = rng.permutation(x.ndim)[: rng.integers(1, 4)].tolist()
        lengths = [pick(rng, [-1, 1, 4, 5]) for _ in keywords["axes"]]
        keywords["s"] = pick(rng, [None, lengths])
    return name, x, keywords


def assert_within_rounding(got, want):
    tolerance = 50 * np.finfo(want.dtype).eps * abs(want).max(initial=0)
    np.testing.assert_allclose(np.asarray(got), want, 0, tolerance, strict=True)


@pytest.mark.parametrize("library", [np.fft, scipy.fft])
@given(rngs)
def test_a_compiled_call_does_what_its_library_does(library, rng):
    name, x, keywords = random_call(rng)

    def function(x):
        return getattr(library, name)(x, **keywords)

    want, error = outcome(function, x)
    got, our_error = outcome(mg.compile(function, strict=error is None and min(x.shape) > 1), x)
    assert our_error is error
    if error is None:
        assert moving_strides(got) == moving_strides(want)
        zero = 0 if library is scipy.fft and name in ONE_AXIS[4:] else -0.0  # -0.0 + 0 is 0.0
        assert_same(got + zero, want + zero)


@any_device
@given(rngs)
def test_the_extension_and_tensors_agree_with_numpy(rng):
    name, x, keywords = random_call(rng)
    want, error = outcome(getattr(np.fft, name), x, **keywords)
    for library in (np.fft, mg.fft) if hasattr(mg.fft, name) else (np.fft,):
        got, our_error = outcome(getattr(library, name), tensor(x), **keywords)
        assert (our_error is None) == (error is None)
        if error is None:
            assert got.device == tensor(x).device
            assert_within_rounding(got, want)


@pytest.mark.parametrize("name", ONE_AXIS + SEVERAL_AXES[::2])
@pytest.mark.parametrize(("n", "norm"), list(zip([None, 3, 6], NORMS, strict=True)))
def test_gradients(name, n, norm):
    def loss(x, y):
        signal = x * y if name.startswith(("r", "ih")) else x + 1j * y
        keywords = {"n": n, "axis": 0} if name in ONE_AXIS else {"s": n and (n, 5), "axes": (1, 0)}
        result = getattr(mg.fft, name)(signal, norm=norm, **keywords).reshape(-1)
        return mg.real(result * mg.exp(1j * mg.arange(mg.shape_of(result, axis=0)))).sum()

    arrays = list(np.random.default_rng(0).normal(size=(2, 4, 3)))
    want, gradient = finite_differences(loss, arrays), mg.grad(loss, (0, 1))
    assert_close(gradient(*arrays), want)
    spec = mg.Spec((None, None), float)
    assert_close(mg.trace(gradient, spec, spec).compile()(*arrays), want)


@pytest.mark.parametrize("name", SEVERAL_AXES[::2])
@pytest.mark.parametrize("s", [None, (3, 5)])
def test_gradients_of_scipys_transforms_over_axes(name, s):
    def loss(x):
        return abs(getattr(scipy.fft, name)(x * x, s, (2, 0)) + 1).sum()

    x = np.random.default_rng(0).normal(size=(4, 2, 4))
    assert_close([mg.grad(loss)(x)], finite_differences(loss, [x]))


def test_repeated_axes_are_numpys_to_interpret():
    x = np.random.default_rng(0).normal(size=(600, 512))
    assert_same(
        mg.compile(lambda x: np.fft.rfft2(x * 2, axes=(1, 1)))(x), np.fft.rfft2(x * 2, axes=(1, 1))
    )


def test_another_backend_takes_the_call():
    class Ones:
        __ua_domain__ = "numpy.scipy.fft"
        __ua_function__ = staticmethod(lambda function, args, kwargs: np.ones_like(args[0]))

    x, compiled = np.zeros((600, 512)), mg.compile(lambda x: scipy.fft.fft(x * 2) + 1)
    assert (compiled(x) == 1).all()
    with scipy.fft.set_backend(Ones):
        assert (compiled(x) == 2).all()


def test_open_lengths_are_saved(tmp_path):
    def smoothed(x):
        length = x.shape[-1]
        weights = np.exp(-np.asarray(mg.fft.rfftfreq(length, d=0.5)))
        return mg.fft.fftshift(scipy.fft.irfft(np.fft.rfft(x) * weights, length))

    def energy(x):
        return (np.fft.fft(smoothed(x), 2 * x.shape[-1]).real ** 2).sum()

    for function in (smoothed, mg.grad(energy)):
        mg.trace(function, mg.Spec((2, None), float)).compile().save(tmp_path / "program")
        program = mg.load(tmp_path / "program")
        for length in (1, 6, 7, 8, 9):
            x = np.random.default_rng(length).normal(size=(2, length))
            np.testing.assert_allclose(program(x), function(x), atol=1e-12)


@pytest.mark.parametrize("n", [1, 2, 7, 8])
def test_frequencies_and_shifts(n):
    x = np.arange(3 * n).reshape(3, n)
    for name in ("fftfreq", "rfftfreq"):
        assert_same(getattr(mg.fft, name)(n, d=0.3), getattr(np.fft, name)(n, 0.3))
    for name in ("fftshift", "ifftshift"):
        for axes in (None, 1, (-2,)):
            want = getattr(np.fft, name)(x, axes)
            assert_same(getattr(mg.fft, name)(x, axes=axes), want)
            assert_same(getattr(np.fft, name)(tensor(x), axes), want)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mg.fft.rfft(np.ones(4, complex)), TypeError, "rfft: .*real, got complex128"),
        (lambda: mg.fft.irfft(np.ones(1)), ValueError, "irfft: .*at least 1 point, got 0"),
        (lambda: mg.fft.fft(np.ones(4), norm="both"), ValueError, "fft: norm .*'both'"),
        (lambda: mg.fft.fftn(np.ones(4), s=(2, 2), axes=(0,)), ValueError, "a length for each"),
        (lambda: mg.fft.fftfreq(0), ValueError, "fftfreq: n must be at least 1"),
        (lambda: mg.fft.fftshift(np.ones(4), axes=1), IndexError, "fftshift"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("function", [np.fft.rfft, np.fft.ifft2, scipy.fft.fft2, scipy.fft.irfft])
def test_threads_change_no_bit(function):
    x = np.random.default_rng(0).normal(size=(1001, 300)).astype(np.float32)
    for threads in (1, 2, 3):
        with mg.num_threads(threads):
            assert_same(mg.compile(function, strict=True)(x), function(x))


@pytest.mark.parametrize("library", [np.fft, scipy.fft])
def test_a_spectrograms_frames_never_exist(library):
    def power(waves):
        frames = sliding_window_view(waves, 400, axis=-1)[..., ::160, :] * window
        return (abs(library.rfft(frames)) ** 2) @ bank

    rng, window = np.random.default_rng(0), np.hanning(400).astype(np.float32)
    bank, compiled = rng.random((201, 8), np.float32), mg.compile(power)
    for shape in [(2_000_000,), (12, 160_000), (14, 150_001), (13, 170_000)]:
        waves = rng.standard_normal(shape, np.float32)
        np.testing.assert_allclose(compiled(waves), power(waves), 1e-4)
    mg.empty_cache()
    tracemalloc.start()
    with mg.num_threads(2):
        compiled(waves)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < waves.nbytes * 400 / 160 / 2


def test_scipy_waits_for_the_first_call():
    code = "import sys, numpy as np, mgbcore as mg; mg.compile(np.fft.fft, strict=True)(np.ones(4))"
    assert run_python(code + "; print('scipy' in sys.modules)") == "False"

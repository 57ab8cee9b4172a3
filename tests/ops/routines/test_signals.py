import numpy as np
import pytest

import mgbcore as mg
from tests.ops.routines.modes import (
    NUMBERS,
    REALS,
    assert_in_all_modes,
    assert_same_when_compiled,
    close,
    same_or_nan,
    sample,
)
from tests.support import any_device, assert_same, pick, ramp, random_values


@any_device
def test_interp(rngs):
    def check(x, knots, values, options):
        def function(x, knots, values):
            return np.interp(x, knots, values, **options)

        assert_in_all_modes(function, x, knots, values, compare=same_or_nan)

    for rng in rngs:
        knots = np.sort(sample(rng, REALS, 1, random_values))
        values = random_values(rng, knots.shape, pick(rng, NUMBERS))
        options = pick(rng, [{}, {"left": -1}, {"left": np.nan, "right": 0.5}, {"period": -7.5}])
        check(sample(rng, REALS, rng.integers(4)), knots, values, options)


@any_device
def test_convolve_and_correlate(rngs):
    def check(a, v, mode):
        def function(a, v):
            return np.convolve(a, v, mode), np.correlate(a, v, mode), np.correlate(v, a, mode)

        assert_in_all_modes(function, a, v, compare=close)

    for rng in rngs:
        a, v = (sample(rng, ndim=1, make=random_values) for _ in range(2))
        check(a, v, pick(rng, ["full", "same", "valid"]))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_long_vectors_go_in_blocks(mode):
    x, taps = np.random.default_rng(0).normal(size=70_001), np.float64([1, 2, np.inf, 4])
    for own in (taps, x[:40]):
        close(np.convolve(mg.asarray(x), own, mode), np.convolve(x, own, mode))
    for knots in (np.sort(x[:50]), x[:50]):
        assert_same(np.interp(mg.asarray(x), knots, x[50:100]), np.interp(x, knots, x[50:100]))


@any_device
def test_histogram(rngs):
    def check(x, bins, limits, density, weights):
        def function(x, *others):
            given = iter(others)
            edges = next(given) if isinstance(bins, np.ndarray) else bins
            own = (-20, x.max() / 2 + 30) if limits == "computed" else limits
            return np.histogram(x, edges, own, density, next(given, None))

        others = [y for y in (bins, weights) if isinstance(y, np.ndarray)]
        assert_in_all_modes(function, x, *others, compare=close if others else same_or_nan)

    for rng in rngs:
        x = sample(rng, REALS)
        edges = np.sort(random_values(rng, (5,), pick(rng, ["f8", "f4", "i8"])))
        bins = pick(rng, [1, 7, 20, 20, edges, [-9, 0, 0, 30.5]])
        limits = pick(rng, [None, None, (-10, 30), (0.1, 7.3), (0, 0), "computed"])
        weights = abs(random_values(rng, x.shape, pick(rng, ["f8", "f4", "i8"])))
        density = rng.random() < 0.3 and weights.itemsize == 8  # it is always a float64
        check(x, bins, limits, density, pick(rng, [None, None, weights]))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_values_at_and_beside_the_edges_fall_as_in_numpy(dtype):
    edges = np.histogram_bin_edges(np.zeros(0, dtype), 97, (-0.3, 7.1))
    x = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    assert_in_all_modes(lambda x: np.histogram(x, 97, (-0.3, 7.1)), x)
    assert_in_all_modes(np.histogram, np.tile(x, 200), edges)


def test_long_integers_are_kept_by_their_exact_values():
    low = 2**60
    x = low + np.array([-1, 0, 1, 2**20, 2**20 + 1])
    assert_in_all_modes(lambda x: np.histogram(x, 4, (low, low + 2**20)), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.interp(x, x, x[1:]),
        lambda x: np.interp(x, x[:0], x[:0]),
        lambda x: np.interp(x, x, x, period=0),
        lambda x: np.interp(2.5, x, x * x),
        lambda x: np.convolve(x, x[:0]),
        lambda x: np.convolve(x, 3),
        lambda x: np.correlate(x[None], x),
        lambda x: np.histogram(x, 0),
        lambda x: np.histogram(x, 2.0),
        lambda x: np.histogram(x, x[::-1]),
        lambda x: np.histogram(x, 3, (2, 1)),
        lambda x: np.histogram(x, 3, (0, np.inf)),
        lambda x: np.histogram(x / 0),
        lambda x: np.histogram(x[:0]),
        lambda x: np.histogram(x, weights=x[:1]),
        lambda x: np.histogram(x, weights=x * (1 + 2j)),
        lambda x: np.histogram(x, [1, 2, 3, 4], weights=np.where(x == 2, np.nan, x)),
    ],
)
def test_edges(function):
    assert_in_all_modes(function, ramp(6), compare=same_or_nan)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.histogram(x * 2, "auto"),
        lambda x: np.histogram(x * 2, weights=x > 0),
        lambda x: np.interp(x * 2, x[:9], x[9:18]),
        lambda x: np.interp(x * 1j, [0, 1], [0, 1]),
        lambda x: np.convolve(x * 2, x, 1),
    ],
)
def test_forms_that_are_left_to_numpy(function):
    assert_same_when_compiled(function, np.random.default_rng(0).normal(size=50))


def test_numpy_warns_of_a_histogram_of_bools_and_given_edges_come_back():
    with pytest.warns(RuntimeWarning, match="Converting"):
        mg.compile(lambda x: np.histogram(x > 1))(ramp(5))
    edges = ramp(4)
    assert mg.compile(lambda x: np.histogram(x * 2, edges)[1], strict=True)(ramp(5)) is edges

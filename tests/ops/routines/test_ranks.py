import numpy as np
import pytest

import mgbcore as mg
from mgbcore.ops.routines.quantiles import METHODS
from tests import support
from tests.ops.routines.modes import (
    REALS,
    assert_in_all_modes,
    assert_same_when_compiled,
    awkward_values,
    same_or_nan,
    sample,
    some_axes,
)
from tests.support import any_device, assert_same, pick, ramp

needs_recent_numpy = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.4.1", reason="narrow floats are left to older ones"
)


def same_on_cpu(got, want):
    """A GPU's sort may find the other zero."""
    if support.DEVICE == "cpu":
        same_or_nan(got, want)
    else:
        np.testing.assert_array_equal(np.asarray(got), want, strict=True)


@any_device
def test_median(rngs):
    def check(x, axis, keepdims):
        assert_in_all_modes(lambda x: np.median(x, axis, keepdims=keepdims), x, compare=same_or_nan)

    for rng in rngs:
        check(x := sample(rng), some_axes(rng, x), rng.random() < 0.3)


@any_device
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_nanmedian(rngs):
    def check(x, axis, keepdims):
        def function(x):
            return np.nanmedian(x, axis, keepdims=keepdims)

        assert_in_all_modes(function, x, compare=same_or_nan)

    for rng in rngs:
        check(x := sample(rng, REALS), some_axes(rng, x), rng.random() < 0.3)


@any_device
@needs_recent_numpy
def test_quantiles(rngs):
    def check(x, function, q, options):
        if isinstance(q, np.ndarray):
            assert_in_all_modes(lambda x, q: function(x, q, **options), x, q, compare=same_on_cpu)
        else:
            assert_in_all_modes(lambda x: function(x, q, **options), x, compare=same_on_cpu)

    for number, rng in enumerate(rngs):
        x, (function, top) = sample(rng, REALS), pick(rng, [(np.quantile, 1), (np.percentile, 100)])
        many = np.append(rng.random(3), [0, 0.5, 1]) * top
        q = pick(rng, [*many[2:].tolist(), many[0], many.tolist(), many.astype("f4").reshape(2, 3)])
        if isinstance(q, np.float64):
            x = np.nan_to_num(x)  # NumPy gives a lone NaN in the dtype of the data
        options = {"axis": some_axes(rng, x), "keepdims": rng.random() < 0.3}
        check(x, function, q, options | {"method": METHODS[number % len(METHODS)]})


@needs_recent_numpy
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i4", "u1", "u2"])
def test_each_way_to_select_has_numpys_bits(dtype):
    rng = np.random.default_rng(0)
    for shape in [(300, 200), (5, 1001), (140_000,)] * 2:
        x, method = awkward_values(rng, shape, dtype), pick(rng, METHODS)
        q = pick(rng, [0.5, [0.3, 1], np.linspace(0, 0.99, 9)])
        with np.errstate(all="ignore"):
            assert_same(np.median(mg.asarray(x), -1), np.median(x, -1))
            want = np.quantile(x, q, -1, method=method)
            assert_same(np.quantile(mg.asarray(x), q, -1, method=method), want)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.quantile(x, 1.5),
        lambda x: np.percentile(x, [50, np.nan]),
        lambda x: np.quantile(x, x[0]),
        lambda x: np.quantile(x * 1j, 0.5),
        lambda x: np.quantile(x > 2, 0.5),
        lambda x: np.quantile(x[:0], 0.5),
        lambda x: np.quantile(x.astype(int), [0, 1], axis=1),
        lambda x: np.median(x, 2),
        lambda x: np.median(x, (0, 0)),
        lambda x: np.median(x[0, 1, ...]),
        lambda x: np.median(x, 1, out=np.empty_like(x[:, 0])),
        lambda x: np.percentile(x, [5, 6], 0, np.empty_like(x[:2, None]), keepdims=True),
        lambda x: np.partition(x, 4),
        lambda x: np.argpartition(x, -4, 0),
    ],
)
def test_edges(function):
    assert_in_all_modes(function, ramp(3, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1, np.median(x, 0, overwrite_input=True)),
        lambda x: (x + 1, np.nanmedian(x, 0, overwrite_input=True)),
        lambda x: (x + 1, np.quantile(x, 0.3, 1, None, True)),
        lambda x: np.quantile(x * 2, 0.3, method="inverted_cdf", weights=abs(x)),
        lambda x: np.quantile(x * 2, 0.3, method="unknown"),
        lambda x: np.median(x * 2, 0, out=np.empty(9, np.float32)),
        lambda x: np.partition(x * 2, 1.0),
        lambda x: (x + 1, x.partition(3), x * 2)[::2],
    ],
)
def test_forms_that_write_or_are_left_to_numpy(function):
    assert_same_when_compiled(function, np.random.default_rng(0).normal(size=(7, 9)))


@pytest.mark.parametrize(
    "function", [lambda x: np.median(x[:0]), lambda x: np.nanmedian(x / 0 * 0)]
)
def test_numpy_warns_of_nothing_to_take_the_median_of(function):
    with pytest.warns(RuntimeWarning, match="slice"), np.errstate(all="ignore"):
        assert np.isnan(mg.compile(function)(ramp(1 << 16)))


def test_partitions(rngs):
    def check(x, kth, axis):
        def function(x):
            (y := x.copy("K")).partition(kth, axis)
            return (
                np.partition(x, kth, axis),
                x.argpartition(kth, axis),
                y,
                np.partition(x, 0, None),
            )

        assert_in_all_modes(function, x)

    for rng in rngs:
        axis = int(rng.integers((x := sample(rng)).ndim))
        kth = rng.integers(-x.shape[axis], x.shape[axis], 2).tolist()
        check(x, pick(rng, [kth, kth[0]]), axis)


@any_device
def test_a_partition_on_any_device():
    x = np.random.default_rng(0).normal(size=(5, 40))
    want = np.sort(x)[:, 7]
    assert_same(np.partition(support.tensor(x), 7)[:, 7], want)
    assert_same(x[np.arange(5), np.argpartition(support.tensor(x), 7).numpy()[:, 7]], want)

import numpy as np
import pytest
from hypothesis import given
from numpy.lib.stride_tricks import sliding_window_view

import mgbcore as mg
from mgbcore.ops.movement.padding import MODES
from tests.support import (
    ALL_DTYPES,
    any_device,
    assert_like_numpy,
    assert_same,
    assert_same_view,
    pick,
    ramp,
    random_shape,
    rngs,
    strided,
)


def random_array(rng, max_axes=4):
    shape = random_shape(rng, pick(rng, [20, 20, 20, 200_000]), max_axes)
    return strided(rng, shape, pick(rng, ALL_DTYPES), broadcast=True)


@any_device
@pytest.mark.parametrize("mode", MODES)
@given(rngs)
def test_pad(mode, rng):
    x = random_array(rng, 3)
    widths = rng.integers(0, 3, pick(rng, [(), (2,), (x.ndim or 1, 2), (x.ndim or 1, 2)]))
    options = {"constant_values": pick(rng, [0, 1.5, True])} if mode == "constant" else {}
    assert_like_numpy(lambda x: np.pad(x, widths, mode, **options), x)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_wide_pad_keeps_repeating(mode, length):
    x = ramp(length) + 1
    period = np.concatenate([x, {"reflect": x[-2:0:-1], "symmetric": x[::-1], "wrap": []}[mode]])
    for before, after in [(1, 23), (23, 2), (length, length), (0, 1000)]:
        want = period[np.arange(-before, length + after) % len(period)]
        assert_same(mg.pad(x, (before, after), mode.upper()), want)


def test_pad_into_out_and_bad_arguments():
    out = ramp(5)
    assert mg.pad(out[:3], 1, constant_values=-1, out=out).tolist() == [-1, 0, 1, 2, -1]
    for arguments in [(-1,), ([1, 2, 3],), ([(1, 1)] * 2,), (1, "mean"), (1, "constant", [1, 2])]:
        with pytest.raises(ValueError, match="pad"):
            mg.pad(out, *arguments)
    with pytest.raises(TypeError, match="integers"):
        mg.pad(out, 1.0)
    with pytest.raises(ValueError, match="too large"):
        mg.pad(out, 2**61)


@any_device
@given(rngs)
def test_roll_tile_and_repeat(rng):
    x = random_array(rng)
    axis = pick(rng, [None, int(rng.integers(-x.ndim, x.ndim + 1))])
    axes = rng.integers(x.ndim, size=3).tolist() if x.ndim else None
    shift, times = int(rng.integers(-30, 30)), rng.integers(0, 3, rng.integers(3)).tolist()
    length = x.size if axis is None or not 0 < x.ndim > axis else x.shape[axis]
    counts = pick(rng, [2, [3], 0, -1, rng.integers(0, 3, length), [1] * (length + 2)])
    if x.ndim:
        assert_like_numpy(lambda x: np.roll(x, shift, axis), x)
        assert_like_numpy(lambda x: np.roll(x, [shift, 1, 2**70 % 97], axes), x)
    assert_like_numpy(lambda x: np.tile(x, times), x)
    if x.size:
        assert_like_numpy(lambda x: x.repeat(counts, axis), x)


@any_device
@given(rngs)
def test_diag(rng):
    x, k = strided(rng, random_shape(rng, 20, 3), pick(rng, ALL_DTYPES)), int(rng.integers(-6, 7))
    assert_like_numpy(lambda x: np.diag(x, k), x)


@any_device
def test_sliding_windows_are_read_only_views():
    x = ramp(5, 6)[::-1]
    for window, axis in [((2, 3), None), (6, -1), ((2, 2), (0, 0)), (0, 0)]:
        want = sliding_window_view(x, window, axis)
        assert_same_view(mg.sliding_window_view(x, window, axis), want)
    for window, axis in [(2, None), (7, 1), (-1, 0), (2, 2), (3, 0)]:
        assert_like_numpy(lambda x, w=window, a=axis: sliding_window_view(x + 1, w, a) * 2, x)


@pytest.mark.parametrize(
    ("mode", "shape", "options"),
    [
        ("NCHW_NCHW5", (1, 4, 2, 2), {}),
        ("NCHW_NHWC", (4, 2, 2), {}),
        ("NCHW_NCHW4", (1, 5, 2, 2), {"group": 2}),
        ("NCHW_NCHW88", (1, 4, 2, 2), {"group": 2}),
        ("NCHW4_NCHW", (1, 1, 2, 2, 8), {}),
        ("NCHW4_NCHW", (1, 1, 2, 2, 4), {"oc": 5}),
        ("NCHW4_CHWN4", (1, 1, 2, 2, 3), {}),
        ("NCHW_NCHW88_CONV_DENSE_WEIGHT", (7, 8, 1, 1), {}),
        ("INTER_WEIGHT_GROUP", (1, 4, 3, 1, 1), {}),
        ("INTER_WEIGHT_CHAN", (4, 2, 1, 1, 1), {}),
    ],
)
def test_bad_relayouts(mode, shape, options):
    with pytest.raises(ValueError, match="relayout_format"):
        mg.relayout_format(np.zeros(shape), mode, **options)


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_repeats_whose_sum_overflows(shape):
    with pytest.raises(ValueError, match="must sum to less"):
        mg.repeat(np.zeros(shape), [2**62] * 4, axis=0)

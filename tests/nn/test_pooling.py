import tracemalloc

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore import nn
from tests.images import (
    assert_adjoint,
    assert_near,
    assert_spoiled_only_at,
    random_images,
    random_pair,
    result_of,
    with_holes,
)
from tests.support import any_device, assert_same, pick, random_bits, random_values, rngs, tensor


def random_pooling(rng):
    """(shape, the windows of each side as slices, max pooling, average pooling, its divisor)"""
    size = random_pair(rng, [1, 2, 7, 16, 21, 70])
    shape = pick(rng, [1, 2]), pick(rng, [1, 2, 3, 4, 6, 16, 70]), *size
    if rng.random() < 0.3:
        counts = random_pair(rng, [1, 2, 3, 7, 19])
        windows = [
            [slice(o * n // count, -(-(o + 1) * n // count)) for o in range(count)]
            for n, count in zip(size, counts, strict=True)
        ]
        largest, average = nn.adaptive_max_pool2d, nn.adaptive_avg_pool2d
        return shape, windows, lambda x: largest(x, counts), lambda x: average(x, counts), None
    kernel, stride = random_pair(rng, [1, 2, 3, 3, 5, 18]), random_pair(rng, [1, 2, 2, 3, 17])
    padding = [
        int(rng.integers(max(k - n + 1, 0) // 2, k)) for k, n in zip(kernel, size, strict=True)
    ]
    windows = [
        [slice(max(start, 0), start + k) for start in range(-p, n + p - k + 1, s)]
        for n, k, s, p in zip(size, kernel, stride, padding, strict=True)
    ]
    mode = pick(rng, ["AVERAGE", "average_count_exclude_padding"])
    return (
        shape,
        windows,
        lambda x: nn.max_pool2d(x, kernel, stride, padding),
        lambda x: nn.avg_pool2d(x, kernel, stride, padding, mode),
        kernel[0] * kernel[1] if mode == "AVERAGE" else None,
    )


def pooled(function, x, windows):
    for axis, own in enumerate(windows, 2):
        x = np.stack([function(x[(slice(None),) * axis + (part,)], axis) for part in own], axis)
    return x


@any_device
def test_pooling(level):
    @given(rngs)
    def check(rng):
        shape, windows, largest, average, divisor = random_pooling(rng)
        dtype = pick(rng, ["f4", "f4", "f4", "f8", "f2", "u1", "i1", "u2", "i4", "u8"])
        x = random_images(rng, shape, dtype, random_bits)
        with np.errstate(invalid="ignore"):
            want = pooled(np.max, x, windows)
        np.testing.assert_array_equal(result_of(largest, x), want, strict=True)

        x = random_images(rng, shape, pick(rng, ["f4", "f4", "f8", "f2"])).copy("K")
        x[0, 0, -1, -1] = pick(rng, [1, np.inf, np.nan])
        want = pooled(np.sum if divisor else np.mean, x.astype(float), windows) / (divisor or 1)
        assert_near(got := result_of(average, x), want)
        assert got.dtype == x.dtype

    check()


@any_device
@given(rngs)
def test_gradients(rng):
    shape, (rows, columns), largest, average, _ = random_pooling(rng)
    assert_adjoint(rng, average, random_images(rng, shape, float))

    x = rng.integers(0, 3, (1, 2, *shape[2:])).astype(float)  # full of ties
    result, pullback = mg.vjp(largest, tensor(x))
    upstream, want = rng.integers(9, size=result.shape).astype(float), np.zeros_like(x)
    for n, c, i, j in np.ndindex(result.shape):
        window = np.s_[n, c, rows[i], columns[j]]
        want[window].flat[x[window].argmax()] += upstream[n, c, i, j]
    assert_same(pullback(tensor(upstream))[0], want)


@any_device
def test_the_gradient_of_an_average_stays_in_its_window(level):
    rng = np.random.default_rng(0)
    for _ in range(20):
        shape, _, _, average, _ = random_pooling(rng)
        result, pullback = mg.vjp(average, tensor(random_images(rng, shape, np.float32)))
        spoiled, holes = with_holes(rng, upstream := random_images(rng, result.shape, np.float32))
        reach, got, clean = (
            pullback(tensor(y))[0] for y in (holes.astype("f4"), spoiled, upstream)
        )
        assert_spoiled_only_at(np.asarray(reach) > 0, got, clean)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8"])
def test_the_format_is_kept_and_a_batch_may_be_empty_or_open(dtype):
    x = mg.asarray(random_values(np.random.default_rng(0), (2, 3, 6, 6), dtype)).to_format("nhwc")
    for pool in (lambda x: nn.max_pool2d(x, 2), lambda x: nn.adaptive_max_pool2d(x, 3)):
        program = mg.trace(pool, mg.Spec((None,) * 4, dtype)).compile()
        assert_same(program(x), pool(x))
        for run in (pool, program):
            assert (run(x).format, run(x.to_format("nchw")).format) == ("nhwc", "nchw")
            assert run(x[:0]).shape == (0, 3, 3, 3)


X = np.ones((1, 2, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.max_pool2d(X, 2, padding=2), ValueError, "less than kernel_size"),
        (lambda: nn.max_pool2d(X.astype(int), 5), ValueError, "max_pool2d: a kernel must fit"),
        (lambda: nn.max_pool2d(X > 0, 2), TypeError, "real numbers, got bool"),
        (lambda: nn.max_pool2d(X[..., :0], 2, 1, 1), ValueError, "sides from 1"),
        (lambda: nn.avg_pool2d(X.astype("u1"), 2), TypeError, "must be floats"),
        (lambda: nn.avg_pool2d(X, 2, mode="sum"), ValueError, "mode must be one of"),
        (lambda: nn.adaptive_avg_pool2d(X, (0, 2)), ValueError, "oshp must be from 1"),
        (lambda: nn.adaptive_max_pool2d(X, 10**9), ValueError, "oshp must be from 1"),
        (lambda: nn.adaptive_max_pool2d(X[0], 2), ValueError, "4 axes"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("pool", [mg.nn.adaptive_avg_pool2d, mg.nn.adaptive_max_pool2d])
def test_an_empty_batch_needs_no_taps(pool):
    x = np.zeros((0, 1, 4, 4), np.float32)
    tracemalloc.start()
    shapes = pool(x, 1 << 24).shape, mg.grad(lambda x: pool(x, 1 << 24).sum())(x).shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shapes == ((0, 1, 1 << 24, 1 << 24), x.shape)
    assert peak < 10_000_000

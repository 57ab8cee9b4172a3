from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings

import mgbcore as mg
from mgbcore.vision import correlation
from tests.graph.test_gradients import assert_close, finite_differences
from tests.support import any_device, pick, random_values, rngs, strided, tensor

OPEN = mg.Spec((None,) * 4, float)
# kernel_size, max_displacement, stride1, stride2, pad_size
SETTINGS = [(1, 1, 1, 1, 0), (3, 1, 2, 1, 1), (1, 3, 1, 2, 2), (3, 0, 3, 1, 4), (1, 2, 2, 1, 5)]


def cost_volume(a, b, size, displacement, stride1, stride2, padding, is_multiply):
    r, steps = size // 2, range(-(displacement // stride2), displacement // stride2 + 1)
    a, b = (np.pad(x.astype(float), [(0, 0)] * 2 + [(padding, padding)] * 2) for x in (a, b))
    rows, columns = (range(displacement + r, n - displacement - r, stride1) for n in a.shape[2:])
    out = np.empty((len(a), len(steps) ** 2, len(rows), len(columns)))
    for (d, (j, i)), (oy, y), (ox, x) in product(
        enumerate(product(steps, steps)), enumerate(rows), enumerate(columns)
    ):
        v, u = y + j * stride2, x + i * stride2
        p = a[..., y - r : y + r + 1, x - r : x + r + 1]
        q = b[..., v - r : v + r + 1, u - r : u + r + 1]
        out[:, d, oy, ox] = (p * q if is_multiply else abs(p - q)).mean((1, 2, 3))
    return out


@any_device
@settings(max_examples=20)
@given(rngs)
def test_against_the_formula(rng):
    options = (*pick(rng, SETTINGS), pick(rng, [False, True]))
    shape, dtype = (*rng.integers(1, 4, 2), *rng.integers(3, 8, 2)), pick(rng, ["f2", "f4", "f8"])
    images = [strided(rng, shape, dtype, random_values, broadcast=True) for _ in range(2)]
    want, eps = cost_volume(*images, *options).astype(dtype), np.finfo(dtype).eps
    for function in (correlation, mg.compile(correlation)):
        got = function(*map(tensor, images), *options)
        np.testing.assert_allclose(got, want, 4 * eps, min(4000 * eps, 1e-3), strict=True)
        assert got.layout.is_contiguous


@any_device
@pytest.mark.parametrize("options", SETTINGS)
@pytest.mark.parametrize("is_multiply", [False, True])
def test_against_finite_differences(options, is_multiply, tmp_path):
    def loss(a, b):
        return mg.sin(3 * correlation(a, b, *options, is_multiply)).sum()

    arrays = list(np.random.default_rng(0).normal(size=(2, 2, 2, 4, 5)))
    gradient, want = mg.grad(loss, (0, 1)), finite_differences(mg.compile(loss), arrays)
    assert_close(gradient(*map(tensor, arrays)), want)
    mg.trace(gradient, OPEN, OPEN).compile().save(tmp_path / "gradient")
    program = mg.load(tmp_path / "gradient")
    assert_close(program(*arrays), want)
    assert [x.shape for x in program(arrays[0][:0], arrays[1][:0])] == [(0, 2, 4, 5)] * 2

    def slope(a, b):
        return sum(mg.cos(part).sum() for part in gradient(a, b))

    assert_close(mg.grad(slope, (0, 1))(*arrays), finite_differences(mg.compile(slope), arrays))


def test_equal_pixels_have_no_slope():
    x = np.ones((1, 2, 3, 3))
    assert not np.any(mg.grad(lambda *xs: correlation(*xs, is_multiply=False).sum(), (0, 1))(x, x))


def test_empty_batches_mixed_dtypes_and_channels_last():
    x = np.ones((2, 3, 4, 5), "f4")
    assert correlation(x[:0], x[:0]).shape == (0, 9, 2, 3)
    assert mg.grad(lambda x: correlation(x, x).sum())(x[:0]).shape == (0, 3, 4, 5)
    assert correlation(x.astype("f2"), x).dtype == "f4"
    assert correlation(mg.asarray(x).to_format("nhwc"), x).layout.is_contiguous
    assert correlation(x, x, stride1=2**62, stride2=2**62).shape == (2, 1, 1, 1)


@pytest.mark.parametrize("is_multiply", [False, True])
def test_the_products_are_never_stored(is_multiply):
    x = np.ones((1, 64, 16, 16), "f4")
    costs = partial(correlation, max_displacement=4, pad_size=4, is_multiply=is_multiply)
    products = x.nbytes * 81
    allocations = mg.memory_stats().allocations
    costs(x, x)
    assert mg.memory_stats().allocations - allocations == 3  # two padded images, and the result
    assert mg.compile(costs).plan(x, x).arena_bytes < products / 10
    gradient = mg.compile(mg.grad(lambda a, b: (costs(a, b) ** 2).sum(), (0, 1)))
    assert gradient.plan(x, x).arena_bytes < products / 5


IMAGE = np.ones((1, 2, 4, 4))


@pytest.mark.parametrize(
    ("images", "options", "error", "message"),
    [
        ((IMAGE, IMAGE.astype(int)), {}, TypeError, "data2 must be float"),
        ((IMAGE, IMAGE[..., 1:]), {}, ValueError, "one shape"),
        ((IMAGE[0], IMAGE[0]), {}, ValueError, "N, C, H, W"),
        ((IMAGE[:, :0], IMAGE[:, :0]), {}, ValueError, "a channel"),
        ((IMAGE, IMAGE), {"max_displacement": 2}, ValueError, "5 rows"),
        ((IMAGE, IMAGE), {"kernel_size": 2}, ValueError, "odd"),
        ((IMAGE, IMAGE), {"stride1": 0}, ValueError, "positive"),
        ((IMAGE, IMAGE), {"stride2": 0}, ValueError, "positive"),
        ((IMAGE, IMAGE), {"pad_size": -1}, ValueError, "negative"),
        ((IMAGE, IMAGE), {"max_displacement": -1}, ValueError, "negative"),
        ((IMAGE, IMAGE), {"pad_size": 2**20, "stride1": 2**20}, ValueError, "over 1,024"),
        ((IMAGE, IMAGE), {"pad_size": 1.5}, TypeError, "integer"),
    ],
)
def test_bad_arguments(images, options, error, message):
    with pytest.raises(error, match=f"correlation: .*{message}"):
        correlation(*images, **options)


def test_a_wide_padding_is_allowed_where_the_result_is_as_large():
    graph = mg.trace(partial(correlation, pad_size=2000), *[mg.Spec(IMAGE.shape, float)] * 2)
    assert graph.infer_shape(graph.outputs[0]) == (1, 9, 4002, 4002)


def test_open_lengths_are_checked_on_each_call():
    program = mg.trace(correlation, OPEN, OPEN).compile()
    for images in [(IMAGE, IMAGE[:, :1]), (IMAGE[..., :2], IMAGE[..., :2])]:
        with pytest.raises(ValueError, match="correlation: "):
            program(*images)

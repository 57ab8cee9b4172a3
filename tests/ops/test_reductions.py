import warnings

import numpy as np
import pytest
from hypothesis import given, settings

import mgbcore as mg
from tests.support import (
    BFLOAT16,
    NUMBER_DTYPES,
    any_device,
    assert_like_numpy,
    assert_same,
    pick,
    ramp,
    random_shape,
    random_values,
    rngs,
    strided,
    tensor,
)


def random_case(rng, dtypes=NUMBER_DTYPES, make=random_values):
    shape = random_shape(rng, pick(rng, [30, 30, 3000, 400_000]))
    x = strided(rng, shape, pick(rng, dtypes), make, broadcast=True)
    axes = tuple(axis - x.ndim * (rng.random() < 0.5) for axis in rng.permutation(x.ndim).tolist())
    return x, pick(rng, [None, axes[:1], axes[:1], axes[:2], axes[:3]]), rng.random() < 0.5


def assert_equal(got, want):
    np.testing.assert_array_equal(got.numpy(), want, strict=True)


@any_device
@settings(max_examples=settings().max_examples * 2)
@given(rngs)
def test_exact_reductions(level, rng):
    x, axis, keepdims = random_case(rng)
    if x.dtype.kind in "fc" and x.size and x.flags.writeable and rng.random() < 0.3:
        x.flat[rng.integers(x.size, size=3)] = np.nan
    names = ["min", "max", "any", "all", "argmin", "argmax", "argmax"]
    name = pick(rng, names + ["sum", "prod"] * (x.dtype.kind in "biu"))
    axis = axis[0] if name.startswith("arg") and axis else None if name.startswith("arg") else axis
    with mg.num_threads(pick(rng, [1, 3])):
        assert_like_numpy(
            lambda x: getattr(x, name)(axis, keepdims=keepdims), x, compare=assert_equal
        )


@any_device
@given(rngs)
def test_rounded_reductions(level, rng):
    def near_one(rng, shape, dtype):
        values = random_values(rng, shape, dtype)
        return np.asarray(1 + values / 2e4) if dtype.kind in "fc" else values

    name = pick(rng, ["sum", "prod", "mean", "var", "std"])
    dtypes = [dtype for dtype in NUMBER_DTYPES if dtype.kind in "fc" or name not in "sum prod"]
    x, axis, keepdims = random_case(rng, dtypes, random_values if name in "var std" else near_one)
    options = {"axis": axis, "keepdims": keepdims}
    options |= {"correction": pick(rng, [0, 1])} if name in "var std" else {}
    with warnings.catch_warnings(action="ignore"):
        dtype = getattr(np, name)(x, **options).dtype
        want = getattr(np, name)(x.astype(np.result_type(x, np.longdouble)), **options).astype(
            dtype
        )
    results = []
    for threads in (1, 2, 5):
        with mg.num_threads(threads):
            results.append(getattr(mg, name)(tensor(x), **options).numpy())
            assert_same(results[-1], results[0])
    rounding = float(np.finfo(dtype).eps) * (max(x.size, 8) if name == "prod" else 16)
    np.testing.assert_allclose(results[0], want, rtol=min(rounding, 0.05), atol=1e-12, strict=True)


@any_device
@pytest.mark.parametrize("shape", [(2**21, 3), (2**15, 200), (2**11, 3000), (2**22,)])
def test_sums_along_outer_axes_are_as_accurate_as_pairwise_ones(shape):
    x = np.full(shape, 100.3, np.float32)
    np.testing.assert_allclose(mg.sum(tensor(x), axis=0).numpy(), x[0] * float(len(x)), rtol=4e-7)
    np.testing.assert_allclose(mg.mean(tensor(x), axis=0).numpy(), x[0], rtol=4e-7)


@any_device
@pytest.mark.parametrize("size", [5, 67, 400_001])
def test_max_and_argmax_agree_about_nan(size):
    for places in ([0], [size - 1], [size // 2, size - 1]):
        x = ramp(size, dtype=np.float32)
        x[places] = np.nan
        x = tensor(x)
        assert int(mg.argmax(x)) == int(mg.argmin(x)) == places[0]
        assert np.isnan([float(mg.max(x)), float(mg.min(x))]).all()


@any_device
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(2),
        lambda x: x.sum((0, 0)),
        lambda x: x[:0].max(0),
        lambda x: x[:0].max(1),
        lambda x: x[:0].argmin(),
        lambda x: x[:0].prod(0),
        lambda x: x[:0].all(),
        lambda x: x.argmax((0,)),
        lambda x: x.sum(dtype=np.int8),
        lambda x: x.mean(0, np.float32),
        lambda x: x.var(0, ddof=1),
        lambda x: np.std(x, 0, np.float32),
        lambda x: np.count_nonzero(x, axis=1),
        lambda x: np.amax(x, 0, np.zeros_like(x[0])),
        lambda x: x[0, 0, ...].sum(0),
    ],
)
def test_numpys_arguments_and_errors(function):
    assert_like_numpy(function, ramp(2, 3))


def test_a_map_is_computed_inside_the_reduction_that_reads_it():
    function = mg.compile(lambda x, weight: (x * weight[:, None]).sum(0))
    assert_same(function(ramp(50, 4), ramp(50)), ramp(50) @ ramp(50, 4))
    assert function.plan(ramp(50, 4), ramp(50)).arena_bytes == 0


def test_bfloat16_is_refused():
    with pytest.raises(TypeError, match="sum: bfloat16"):
        mg.sum(np.zeros(3, BFLOAT16))


@any_device
def test_a_0d_result_is_replaced_by_augmented_assignment_as_a_scalar_is():
    def function(x):
        first, total, y = x[0], x.sum(), x.copy()
        running = first
        running += x[1]
        total /= 4
        y[2] /= 2
        return first, running, total, y

    assert_like_numpy(function, np.arange(1, 4))


def test_out_is_cast_to_and_returned():
    out = np.zeros(3, np.int32)
    assert np.sum(mg.asarray(ramp(2, 3)), 0, None, out) is out
    assert out.tolist() == [3, 5, 7]


@any_device
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (300_000, 3), (600, 600)])
def test_a_sum_of_negative_zeros_is_a_positive_zero(shape, dtype):
    def sums(x):
        ones = np.ones_like(x, shape=(shape[1], 3))
        products = x @ ones, (x * 1) @ ones[:, 0], np.einsum("ij,ij->i", x, abs(x))
        return x.sum(), x.sum(0), x.sum(1), x.mean(1), *products

    x = -np.zeros(shape, dtype)
    for ours in (sums, mg.compile(sums, strict=True)):
        for got, want in zip(ours(tensor(x)), sums(x), strict=True):
            assert_same(got, want)

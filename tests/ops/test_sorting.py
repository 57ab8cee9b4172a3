import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from tests.support import (
    NUMBER_DTYPES,
    any_device,
    assert_like_numpy,
    assert_same,
    pick,
    random_shape,
    random_values,
    rngs,
    strided,
    tensor,
)

REAL_DTYPES = [dtype for dtype in NUMBER_DTYPES if dtype.kind != "c"]


def with_ties(rng, shape, dtype):
    values = np.asarray(random_values(rng, shape, "f8") / 8).round()
    if np.dtype(dtype).kind == "f" and rng.random() < 0.5:
        values = np.where(rng.random(shape) < 0.1, pick(rng, [np.nan, -np.nan]), values)
    return np.asarray(abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)


def assert_equal(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def descending_order(x, axis=-1):
    ranks = np.searchsorted(np.sort(x, None), x)
    return np.argsort(-ranks, axis, stable=True)


@any_device
@given(rngs)
def test_sorts(rng):
    x = strided(rng, random_shape(rng, pick(rng, [30, 2000]), 3), pick(rng, REAL_DTYPES), with_ties)
    axis = pick(rng, [None, -1, 0, 1])
    assert_like_numpy(lambda x: np.sort(x, axis), x, compare=assert_equal)
    assert_like_numpy(lambda x: x.argsort(axis, kind="stable"), x)
    if axis is not None and -x.ndim <= axis < x.ndim:
        order = descending_order(x, axis)
        assert_same(mg.argsort(tensor(x), axis=axis, descending=True), order)
        got = mg.sort(tensor(x), axis=axis, descending=True)
        assert_equal(got, np.take_along_axis(x, order, axis))


def test_a_stable_sort_keeps_the_order_of_zeros():
    x = np.random.default_rng(0).choice([0.0, -0.0, 1, -1], 500)
    assert_same(mg.sort(x), np.sort(x, stable=True))


@any_device
@given(rngs)
def test_topk_is_the_start_of_a_stable_sort(rng):
    shape = (*random_shape(rng, 6, 2), pick(rng, [0, 3, 200]))
    x = strided(rng, shape, pick(rng, REAL_DTYPES), pick(rng, [with_ties, random_values]))
    k, descending = pick(rng, [1, 5, 150]), rng.random() < 0.5
    order = (descending_order(x) if descending else np.argsort(x, stable=True))[..., :k]
    for topk in (mg.topk, mg.compile(mg.topk)):
        values, indices = topk(tensor(x), k, descending)
        assert_same(indices, order)
        assert_same(values, np.take_along_axis(x, order, -1))
    if shape[-1]:
        assert_same(mg.topk(tensor(x), k, descending, kth_only=True).indices, order[..., -1])


@pytest.mark.parametrize(("x", "k"), [([1, 2], 0), (1, 1), ([1j], 1)])
def test_what_topk_refuses(x, k):
    with pytest.raises(ValueError, match="topk: needs k >= 1"):
        mg.topk(x, k)


@any_device
@given(rngs)
def test_searches(rng):
    table = with_ties(rng, (pick(rng, [0, 1, 40]),), pick(rng, REAL_DTYPES))
    x = strided(rng, random_shape(rng, 30), pick(rng, REAL_DTYPES), with_ties)
    side, bins = (
        pick(rng, ["left", "right", "middle"]),
        np.array([-2, 0, 0, 3])[:: pick(rng, [1, -1])],
    )
    assert_like_numpy(lambda t, x: np.searchsorted(np.sort(t), x, side), table, x)
    assert_like_numpy(lambda t, x: t.searchsorted(x, sorter=t.argsort()), table, x)
    assert_like_numpy(lambda x: np.digitize(x, bins, side == "left"), x)
    assert_like_numpy(lambda t, x: np.isin(x, t, invert=side == "left"), table, x)


@any_device
@given(rngs)
def test_distinct_values(rng):
    x = strided(rng, random_shape(rng, 60, 3), pick(rng, REAL_DTYPES), with_ties)
    assert_like_numpy(lambda x: list(np.unique_all(x)), x, compare=assert_equal)
    assert_like_numpy(lambda x: list(np.unique_counts(x)), x, compare=assert_equal)
    assert_like_numpy(lambda x: np.unique(x, True, True, True), x, compare=assert_equal)
    assert_like_numpy(np.unique, x, compare=assert_equal)


@any_device
def test_distinct_values_of_a_length_that_depends_on_the_data():
    for limit in (-1, 3):
        x = np.array([3, 1, 3, 7, 0])
        assert_like_numpy(lambda x, limit=limit: list(np.unique_all(x[x <= limit])), x)


@any_device
@given(rngs)
def test_running_totals(rng):
    def small(rng, shape, dtype):
        return rng.choice([0, 1, 1, 1, 1, 1], shape).astype(dtype)

    x = strided(rng, random_shape(rng, 90, 3), pick(rng, NUMBER_DTYPES), small, broadcast=True)
    axis, dtype = pick(rng, [None, 0, -1, 2]), pick(rng, [None, None, "c16"])
    for function in (np.cumsum, np.cumprod):
        assert_like_numpy(lambda x, f=function: f(x, axis, dtype), x)
    assert_like_numpy(np.add.accumulate, x)
    for function in (np.cumulative_sum, np.cumulative_prod):
        assert_like_numpy(lambda x, f=function: f(x, axis=axis, include_initial=True), x)


@any_device
def test_sorting_in_place():
    def function(x):
        y = x.copy()
        y[1:].sort(0)
        return y

    assert_like_numpy(function, np.array([[5, 1], [4, 3], [2, 0]]))


@pytest.mark.parametrize("sorter", [[1, 2], [1, -1, 0], [1, 2, 0]])
def test_a_sorter_is_checked(sorter):
    x = np.array([3, 1, 2])
    assert_like_numpy(lambda x, order: np.searchsorted(x, 2, sorter=order), x, np.array(sorter))

"""Plays a scenario without and with `mg.compile`, and requires that its user sees the same."""

import copy
import random
import tracemalloc

import numpy as np
import pytest

import mgbcore as mg
from tests.support import assert_same, moving_strides

CALLS = range(3)  # the first, and some that reuse what it made
LARGE = 100_000


def eighths(rows):
    """Positive, and their sums are exact in any order."""
    return np.random.default_rng(1).integers(1, 64, (rows, 3)) / 8


def assert_alike(got, want):
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert_alike(list(got.items()), list(want.items()))
    elif isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    elif isinstance(want, np.ndarray | np.generic) and want.dtype.kind in "biufc":
        assert_same(got, want, any_nan=want.dtype.kind in "fc")
        assert moving_strides(got) == moving_strides(want)
    elif isinstance(want, np.ndarray):
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        assert got == want


def scenario(play):
    """`play(decorate, x)` yields what its user would see, on a small `x` and on a large one."""

    def seen(decorate, rows):
        random.seed(5)
        return [copy.deepcopy(sight) for sight in play(decorate, eighths(rows))]

    @pytest.mark.parametrize("rows", [5, LARGE])
    def test(policy, rows):
        want = seen(lambda function: function, rows)
        assert want
        assert_alike(seen(mg.compile, rows), want)

    return test


def raised(function, *args):
    """The class of the error, or the result."""
    try:
        return function(*args)
    except Exception as error:
        return type(error)


def peak_bytes(function, *args):
    mg.empty_cache()
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

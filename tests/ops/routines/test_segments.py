import numpy as np
import pytest

from mgbcore.ops.routines.segments import ASSOCIATIVE
from tests import support
from tests.ops.routines.modes import (
    assert_in_all_modes,
    assert_same_when_compiled,
    close,
    same_or_nan,
    sample,
)
from tests.support import any_device, pick, ramp, random_values


@any_device
def test_accumulate_and_reduceat(rngs):
    def check(ufunc, x, starts, axis, dtype):
        def function(x, starts):
            listed = ufunc.reduceat(x, [0, 0], axis)
            return ufunc.accumulate(x, axis, dtype), ufunc.reduceat(x, starts, axis, dtype), listed

        # A GPU groups the operands in another way.
        compare = same_or_nan if support.DEVICE == "cpu" else close
        assert_in_all_modes(function, x, starts, compare=compare)

    for number, rng in enumerate(rngs):
        x = (
            sample(rng)
            if support.DEVICE == "cpu"
            else sample(rng, ["f8", "i4"], make=random_values)
        )
        axis = int(rng.integers(-x.ndim, x.ndim))
        starts = rng.integers(x.shape[axis], size=rng.integers(1, 6), dtype=pick(rng, ["i8", "u1"]))
        dtype = pick(rng, [None, None, np.result_type(x.dtype, np.int16)])
        check(getattr(np, ASSOCIATIVE[number % len(ASSOCIATIVE)]), x, starts, axis, dtype)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.add.reduceat(x, [0, 3]),
        lambda x: np.add.reduceat(x, [-1]),
        lambda x: np.add.reduceat(x, [0], 2),
        lambda x: np.add.reduceat(x, [0, 2], 1, out=np.empty_like(x[:, :2])),
        lambda x: np.add.reduceat(x, indices=[0, 2], axis=1),
        lambda x: np.bitwise_or.accumulate(x),
        lambda x: np.minimum.accumulate(y := -x, 1, out=y),
    ],
)
def test_edges(function):
    assert_in_all_modes(function, ramp(3, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.add.reduceat(x * 2, []),
        lambda x: np.add.reduceat(x * 2, [0.0]),
        lambda x: np.add.reduceat(x * 2, [0, 1], out=np.empty((2, 4), np.float32)),
        lambda x: np.subtract.accumulate(x * 2),
        lambda x: np.maximum.accumulate(x * 2, None),
        lambda x: (x + 1, np.fmin.accumulate(-x, out=x)),
    ],
)
def test_forms_that_write_or_are_left_to_numpy(function):
    assert_same_when_compiled(function, ramp(3, 4))

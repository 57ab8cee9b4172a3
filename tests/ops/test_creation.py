import numpy as np
import pytest

import mgbcore as mg
from tests.support import ALL_DTYPES, assert_same

MATRICES = np.arange(24.0).reshape(2, 3, 4)
CALLS = {
    "zeros": lambda xp: xp.zeros((2, 3)),
    "ones": lambda xp: xp.ones(4, dtype="i2"),
    "full": lambda xp: xp.full([2, 3], 7),
    "full of a row": lambda xp: xp.full((2, 3), [1, 2, 3], dtype="f4"),
    "full 0-d": lambda xp: xp.full((), 1j),
    "ones_like": lambda xp: xp.ones_like(MATRICES.T, dtype="u1"),
    "full_like": lambda xp: xp.full_like(MATRICES, 2),
    "arange": lambda xp: xp.arange(5),
    "arange of floats": lambda xp: xp.arange(1, 2, 0.3, dtype="f4"),
    "linspace": lambda xp: xp.linspace(0, 1, 7, endpoint=False),
    "eye": lambda xp: xp.eye(3, 4, k=1, dtype="?"),
    "tril": lambda xp: xp.tril(MATRICES, k=1),
    "triu": lambda xp: xp.triu(MATRICES, k=-1),
    "meshgrid": lambda xp: xp.meshgrid(np.arange(2), np.arange(3), np.arange(4))[1],
    "meshgrid ij": lambda xp: xp.meshgrid(np.arange(2), np.arange(3), indexing="ij")[0],
    "asarray": lambda xp: xp.asarray([[1, 2.5]]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_matches_numpy_eager_and_compiled(call):
    def updated(xp):
        made = call(xp)
        made[...] = made * made
        return made

    assert_same(call(mg), call(np))
    assert_same(mg.compile(updated)(mg), updated(np))


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_fills_of_every_length(level, dtype):
    for length in [*range(40), 1001, 9_000_001 // dtype.itemsize]:
        assert_same(mg.full(length, 3, dtype=dtype), np.full(length, 3, dtype))


def test_numpy_creates_tensors_when_given_like():
    like = mg.zeros(1)
    for got, want in [
        (np.zeros((2, 3), "f4", like=like), np.zeros((2, 3), "f4")),
        (np.full(2, 5, like=like), np.full(2, 5)),
        (np.arange(2, 9, 3, like=like), np.arange(2, 9, 3)),
        (np.array([1, 2], like=like), np.array([1, 2])),
        (np.ones_like(like, shape=(2, 2)), np.ones((2, 2))),
    ]:
        assert isinstance(got, mg.Tensor)
        assert_same(got, want)


def test_bad_arguments():
    for call, error in [
        (lambda: mg.zeros(-1), ValueError),
        (lambda: mg.empty((2**40, 2**40)), ValueError),
        (lambda: mg.empty(2**60, dtype="u1"), MemoryError),
        (lambda: mg.zeros(2, dtype=object), TypeError),
        (lambda: mg.zeros(2, device="tpu"), ValueError),
        (lambda: mg.full(2, 300, dtype="u1"), OverflowError),
        (lambda: mg.full(2, None, dtype="f4"), TypeError),
    ]:
        with pytest.raises(error):
            call()

"""Ufuncs with several results, and those that are left to NumPy."""

import gc
import weakref

import numpy as np
import pytest
import scipy.special as sp

import mgbcore as mg
from mgbcore.numpy_api.ufunc_calls import operators_of
from tests.support import (
    NUMBER_DTYPES,
    any_device,
    assert_like_numpy,
    assert_same,
    moving_strides,
    outcome,
    pick,
    random_bits,
    random_values,
    strided,
)

LONG = 40_000


def check_compiled(function, *arrays, strict=True):
    """The results, their types and order, any error, and what becomes of the arguments."""
    theirs, ours = ([x.copy("K") if np.ndim(x) else x for x in arrays] for _ in range(2))
    want, error = outcome(function, *theirs)
    got, our_error = outcome(mg.compile(function, strict=strict), *ours)
    assert our_error is error
    for x, y in zip([*(got or ()), *ours], [*(want or ()), *theirs], strict=True):
        assert type(x) is type(y)
        assert_same(x, y, any_nan=True)
        assert moving_strides(np.asarray(x)) == moving_strides(np.asarray(y))
    for x, y in zip(got or (), want or (), strict=True):
        assert [x is given for given in ours] == [y is given for given in theirs]


def test_every_elementwise_ufunc_on_numbers_has_operators():
    ufuncs = {x for x in vars(np).values() if isinstance(x, np.ufunc)}
    lacking = {x for x in ufuncs if len(operators_of(x)) != x.nout}
    assert lacking == {np.isnat, *(x for x in ufuncs if x.signature)}


@pytest.mark.parametrize("function", [np.divmod, divmod, np.modf, np.frexp])
def test_several_results_on_every_dtype(function):
    rng, count = np.random.default_rng(0), getattr(function, "nin", 2)
    for dtype in NUMBER_DTYPES:
        others = [pick(rng, NUMBER_DTYPES) for _ in range(count - 1)]
        for make, dtypes in ((random_bits, [dtype] * count), (random_values, [dtype, *others])):
            arrays = [strided(rng, (9, 11), kind, make) for kind in dtypes]
            check_compiled(lambda *xs: function(*xs), *arrays)


@pytest.mark.parametrize("number", [3, -7, 0, 2.5, 300, True, 1j, np.float32(2), [[1], [2]]])
def test_divmod_with_a_number_on_either_side(number):
    for dtype in ("u1", "i4", "f4"):
        x = random_values(np.random.default_rng(0), (9,), dtype)
        for function in (lambda x: divmod(x, number), lambda x: divmod(number, x)):
            check_compiled(function, x)
            assert_like_numpy(function, x)


def test_divmod_of_scalars_and_lengths():
    x = np.arange(7, dtype=np.float32)
    check_compiled(lambda x: divmod(x.max(), 4), x)
    assert mg.compile(lambda x: divmod(len(x), 4))(x) == (1, 3)
    program = mg.trace(lambda x: x * divmod(x.shape[0], 4)[1], mg.Spec((None,), x.dtype)).compile()
    assert_same(program(x), x * 3)


@any_device
def test_tensors_give_tensors():
    x = random_values(np.random.default_rng(0), (4, 5), "f4")
    for function in (np.modf, np.frexp, lambda x: divmod(x, 3), lambda x: np.ldexp(*np.frexp(x))):
        assert_like_numpy(function, x)


WRITES = {
    "both": lambda x, a, b: np.modf(x * 3, out=(a, b)),
    "by position": lambda x, a, b: np.divmod(x, 3, a, b),
    "second": lambda x, a, b: np.modf(x, out=(None, b)),
    "first by position": lambda x, a, b: np.modf(x, a),
    "over the operand": lambda x, a, b: np.modf(x, out=(x, b)),
    "over both operands": lambda x, a, b: np.divmod(x, a, out=(a, x)),
    "new arrays": lambda x, a, b: np.modf(x, out=(a * 2, np.empty_like(x))),
    "cast": lambda x, a, b: np.frexp(x, out=(a, b)),
    "masked": lambda x, a, b: np.modf(x, out=(a, b), where=x > 0),
    "dtype": lambda x, a, b: np.divmod(x, 3, dtype=np.float32),
    "outer": lambda x, a, b: np.divmod.outer(x[0], a[1]),
    "broadcast": lambda x, a, b: np.modf(x[0], out=(a, b)),
    "SciPy's": lambda x, a, b: sp.sici(x, out=(b, a)),
    "a bad cast": lambda x, a, b: np.modf(x, out=(a, b > 0)),
    "a bad shape": lambda x, a, b: np.modf(x, out=(a, b[0])),
    "too few": lambda x, a, b: np.modf(x, out=(a,)),
}


def in_one_new_array(x, a, b):
    both = np.zeros((2, *x.shape))
    np.modf(x, out=(both[0], both[1]))
    return (both,)


LEFT_TO_NUMPY = {
    "one new array": in_one_new_array,
    "a new result follows the other": lambda x, a, b: np.modf(x[0], out=(a, None)),
}


@pytest.mark.parametrize("name", [*WRITES, *LEFT_TO_NUMPY])
def test_targets(name):
    function = (WRITES | LEFT_TO_NUMPY)[name]
    rng = np.random.default_rng(0)
    arrays = [random_values(rng, (200, 200), dtype) for dtype in ("f8", "f8", "f4")]
    check_compiled(function, *arrays, strict=name in WRITES)
    tensors = [mg.asarray(x.copy()) for x in arrays]
    (want, error), (got, our_error) = outcome(function, *arrays), outcome(function, *tensors)
    assert our_error is error
    for x, y in zip([*(got or ()), *tensors], [*(want or ()), *arrays], strict=True):
        assert_same(x, y, any_nan=True)


def test_results_that_meet_again_are_one_step():
    def function(x):
        whole, rest = divmod(x * 7, 3)
        return np.ldexp(*np.frexp(whole)) - rest * np.modf(x)[0]

    x = np.random.default_rng(0).normal(size=LONG)
    assert len(mg.compile(function).plan(x).steps) == 1
    with mg.num_threads(3):
        assert_same(mg.compile(function, strict=True)(x), function(x))


@pytest.mark.parametrize(
    ("ufunc", "dtype", "runs"),
    [
        (np.frexp, "e", 1),
        (np.modf, "d", 1),
        (sp.sici, "F", 1),
        (sp.airy, "f", 1),
        (sp.airy, "d", 2),
    ],
)
def test_stored_results_share_a_run_of_the_loop(ufunc, dtype, runs):
    function, rng = mg.compile(lambda x: ufunc(x), strict=True), np.random.default_rng(0)
    for shape in ((5, 7), (9, 4), (6, 11), (3, 1)):
        x = (random_values(rng, shape, dtype) / 20).T
        for got, want in zip(function(x), ufunc(x), strict=True):
            assert_same(got, want)
            assert moving_strides(got) == moving_strides(want)
    assert str(function.plan(x)).count("  map  ") == ufunc.nout + runs


def test_shared_results_need_no_temporary_of_their_size():
    x = np.random.default_rng(0).integers(-999, 999, 300_000)
    function = mg.compile(lambda x: divmod(x * x, 7), memory_limit="1MB")
    with mg.num_threads(3):
        assert_same(function(x), divmod(x * x, 7))
    assert function.plan(x).arena_bytes == 0


def test_other_ufuncs_run_as_they_are_and_are_not_kept():
    class Counter:
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return x + self.calls

    counter, x = Counter(), np.zeros(LONG)
    function = mg.compile(lambda x, ufunc: ufunc(x * 2).astype(float) + np.vecdot(x, x))
    assert_same(function(x, np.frompyfunc(counter, 1, 1)), np.arange(1.0, LONG + 1))
    assert np.frompyfunc(counter, 1, 1)(mg.zeros(1)).tolist() == [LONG + 1]
    with pytest.raises(mg.TraceError, match="cannot be traced"):
        mg.trace(np.frompyfunc(counter, 1, 1), x)
    alive = weakref.ref(counter)
    del counter
    gc.collect()
    assert alive() is None


def test_numbas_ufuncs_keep_their_errors():
    numba = pytest.importorskip("numba")

    @numba.vectorize(["f8(f8)"])
    def erf(x):
        if x < 0:
            raise ValueError("negative")
        return x + 1

    x = np.ones(LONG)
    for ufunc in (erf, erf.ufunc):
        function = mg.compile(lambda x, ufunc=ufunc: ufunc(x * 2) * 3)
        assert_same(function(x), x * 9)
        with pytest.raises(ValueError, match="negative"):
            function(-x)

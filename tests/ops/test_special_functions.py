"""SciPy's ufuncs: their bits, their errors from any thread, their gradients and their files."""

import json
import pickle
import sys
import threading
import warnings
import zipfile

import numpy as np
import pytest
import scipy.special as sp

import mgbcore as mg
from mgbcore.ops.elementwise import special
from tests.support import NUMBER_DTYPES, assert_same, needs_openmp, outcome, pick, run_python

UFUNCS = {x.__name__: x for x in vars(sp).values() if isinstance(x, np.ufunc)}
LONG = 40_000  # enough for several threads, and to be deferred unasked


def operands(rng, ufunc, kinds, size):
    """Small numbers, whole and not. SciPy's spheroidal functions may never return for others."""
    values = np.where(
        rng.random((ufunc.nin, size)) < 0.4,
        rng.integers(-1, 5, (ufunc.nin, size)),
        rng.random((ufunc.nin, size)) ** 2 * 4,
    )
    if ufunc.__name__.startswith(("obl_", "pro_")):
        values = abs(values) / 5 + 0.1 + ("rad" in ufunc.__name__)
        values[:2], kinds = [[1], [2]], "d" * ufunc.nin
    return [
        (row + 0.5j if kind.kind == "c" else abs(row) if kind.kind == "u" else row).astype(kind)
        for row, kind in zip(values, map(np.dtype, kinds), strict=True)
    ]


def between_neighbours(ufunc):
    def function(*arrays):
        results = ufunc(*[x + x.dtype.type(0) if np.ndim(x) else x for x in arrays])
        return [-x for x in (results if ufunc.nout > 1 else [results])]

    return function


def check(ufunc, arrays):
    function = between_neighbours(ufunc)
    want, error = outcome(function, *arrays)
    tensors = [mg.asarray(x) if np.ndim(x) else x for x in arrays]
    for run, given, kind in (
        (function, tensors, mg.Tensor),
        (mg.compile(function, strict=True), arrays, np.ndarray),
    ):
        got, our_error = outcome(run, *given)
        assert our_error is error, (ufunc, arrays)
        for ours, theirs in zip(got or (), want or (), strict=True):
            assert type(ours) is kind
            assert_same(ours, theirs)


@pytest.mark.filterwarnings("ignore")
def test_every_ufunc_gives_scipys_bits():
    rng = np.random.default_rng(0)
    for ufunc in UFUNCS.values():
        loops = [types.partition("->")[0] for types in ufunc.types if "g" not in types]
        check(ufunc, operands(rng, ufunc, pick(rng, loops), 20))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["erf", "expit", "xlogy", "yn", "betainc", "ellipj", "elliprj"])
def test_promotion_and_weak_numbers(name):
    rng, ufunc = np.random.default_rng(0), UFUNCS[name]
    for dtype in NUMBER_DTYPES:
        others = [pick(rng, "?Blfd") for _ in range(ufunc.nin - 1)]
        kinds = [dtype, *others]
        arrays = operands(rng, ufunc, rng.permutation(np.array(kinds, object)), 9)
        check(ufunc, arrays)
        for position in rng.permutation(ufunc.nin)[1:]:
            arrays[position] = pick(rng, [2, 0.75, True, 1j])
        check(ufunc, arrays)


def test_a_number_may_choose_another_loop_than_an_array_would():
    ufunc, x = sp._ufuncs._spherical_jn_d, np.linspace(1, 2, LONG, dtype=np.float32)
    assert_same(ufunc(2, mg.asarray(x)), ufunc(2, x))
    assert_same(mg.compile(lambda x: ufunc(2, x * 2) * 2)(x), ufunc(2, x * 2) * 2)


@needs_openmp
@pytest.mark.parametrize("name", ["erf", "gammaln", "xlogy", "jv", "betainc", "stdtr", "fresnel"])
def test_threads_change_no_bit(name):
    ufunc = UFUNCS[name]
    with mg.num_threads(3):
        check(ufunc, operands(np.random.default_rng(0), ufunc, "d" * ufunc.nin, 20_000))


def test_they_fuse_with_maps_and_reductions():
    x = np.random.default_rng(0).normal(size=(200, 300))
    gelu = mg.compile(lambda x: x * (1 + sp.erf(x / np.sqrt(2))) / 2)
    entropy = mg.compile(lambda x: sp.xlogy(sp.expit(x), sp.expit(x)).max(1))
    spiral = mg.compile(lambda x: np.hypot(*sp.fresnel(x)), strict=True)
    for function in (gelu, entropy, spiral):
        assert len(function.plan(x).steps) == 1
        assert_same(function(x), function.__wrapped__(x))


def test_scipys_python_functions_fuse_through_private_ufuncs():
    x = np.linspace(1.5, 9, 50)
    assert_same(mg.compile(lambda x: sp.zeta(x, 2.0) * 2, strict=True)(x), sp.zeta(x, 2.0) * 2)


def test_outer_and_keywords():
    x, mask = np.linspace(0, 3, 12), np.arange(12) % 3 > 0
    for function in (
        lambda x: sp.xlogy.outer(x, x[:5]),
        lambda x: sp.erf(x, dtype=np.float32),
        lambda x: sp.erf(x, x.astype(np.float32)),
    ):
        assert_same(mg.compile(function, strict=True)(x), function(x))
        assert_same(function(mg.asarray(x)), function(x))
    # SciPy 1.17's own `erf` writes to the wrong elements under a mask.
    masked = mg.compile(lambda x: sp.erf(x, out=-x, where=mask), strict=True)
    assert_same(masked(x), np.where(mask, sp.erf(x), -x))


# Warnings and errors


def runners(function, x):
    program = mg.trace(function, mg.Spec(x.shape, x.dtype)).compile()
    return mg.compile(function), program, lambda x: function(mg.asarray(x))


def with_one(bad, position):
    x = np.full(LONG, 2.0)
    x[position] = bad
    return x


@pytest.mark.parametrize("position", [0, LONG // 2, -1])
@pytest.mark.parametrize("reduces", [False, True])
def test_errstate_is_obeyed(position, reduces):
    x = with_one(0, position)

    def function(x):
        return sp.gammaln(x * 2).max() if reduces else sp.gammaln(x * 2) + 1

    for run in runners(function, x):
        with mg.num_threads(3):
            assert_same(run(x), function(x))
            with sp.errstate(singular="raise"), pytest.raises(sp.SpecialFunctionError):
                run(x)
            with sp.errstate(singular="warn"), pytest.warns(sp.SpecialFunctionWarning):
                assert_same(run(x), function(x))
            assert mg.get_num_threads() == 3


def test_errstate_inside_a_compiled_function_covers_just_its_block():
    def function(x):
        before = sp.gammaln(x * 2)
        try:
            with sp.errstate(all="raise"):
                sp.gammaln(x * 2)
        except sp.SpecialFunctionError:
            return before + sp.gammaln(x)
        return None

    x = with_one(0, -1)
    assert_same(mg.compile(function)(x), function(x))


def test_errstate_is_not_told_of_a_neighbours_overflow():
    x = with_one(1e308, 5)
    program = mg.trace(lambda x: sp.expit(np.minimum(x * x, 1)), x).compile()
    with sp.errstate(all="raise"):
        assert_same(program(x), sp.expit(np.ones(LONG)))


def test_masked_elements_raise_nothing():
    x = with_one(8, 3) / 4
    with sp.errstate(all="raise"):
        got = sp.ndtri(mg.asarray(x), out=mg.zeros(LONG), where=x < 1)
    assert_same(got, np.zeros(LONG))
    x = with_one(2.5, 3)
    function = mg.compile(lambda x: sp.yn(x * 1, 1.0, out=np.zeros(LONG), where=x == 2))
    assert_same(function(x), function.__wrapped__(x))


# `yn` warns of an order that it truncates, and under pytest a warning is an error.
TRUNCATING = {
    "map": lambda x: sp.yn(x * 1, 1.0) + 1,
    "reduction": lambda x: sp.yn(x * 1, 1.0).max(),
    "bands": lambda x: np.diff(sp.yn(x.reshape(-1, 100) * np.ones((8, 1, 1)), 1.0), axis=1).max(2),
}


@pytest.mark.parametrize("name", TRUNCATING)
def test_an_error_on_any_thread_reaches_the_caller(name):
    function = TRUNCATING[name]
    assert ("bands" in str(mg.compile(function).plan(with_one(2, 0)))) == (name == "bands")
    for run in runners(function, with_one(2, 0)):
        for position in range(LONG - 1, 0, -LONG // 5):
            with mg.num_threads(4), pytest.raises(RuntimeWarning, match="truncated"):
                run(with_one(2.5, position))
        x = with_one(2.5, -1)
        with mg.num_threads(4), pytest.warns(RuntimeWarning, match="truncated"):
            assert_same(run(x), function(x))


def test_an_error_comes_though_the_result_is_unused_and_spares_the_target():
    def unused(x):
        sp.yn(x * 1, 1.0)
        return x + 1

    def update(x):
        x[...] = sp.yn(x * 1, 1.0)

    x = with_one(2.5, -1)
    for run in (mg.compile(unused), mg.compile(update), lambda x: sp.yn(x, 1.0, out=mg.asarray(x))):
        with pytest.raises(RuntimeWarning, match="truncated"):
            run(x)
        assert_same(x, with_one(2.5, -1))


def test_a_bad_index_among_bands_does_not_wait_for_their_threads():
    def function(table, index):
        return np.diff(sp.yn(table[index], 1.0), axis=0).max(1)

    table, index = np.arange(4.0), np.ones((3000, 100), int)
    compiled = mg.compile(function, strict=True)
    assert "bands" in str(compiled.plan(table, index))
    index[-1, -1] = 4
    with mg.num_threads(3), pytest.raises(IndexError):
        compiled(table, index)


def test_callers_on_several_threads_each_get_their_own_outcome():
    function, outcomes = mg.compile(TRUNCATING["map"], strict=True), {}

    def call(value):
        for turn in range(3):
            try:
                with mg.num_threads(3):
                    function(with_one(value, -1))
                outcomes[value, turn] = False
            except RuntimeWarning:
                outcomes[value, turn] = True

    callers = [threading.Thread(target=call, args=(x,)) for x in (2, 2.5, 3, 3.5)]
    states_before = set(sys._current_exceptions())
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert outcomes == {(x, turn): x % 1 > 0 for x in (2, 2.5, 3, 3.5) for turn in range(3)}
    assert set(sys._current_exceptions()) <= states_before  # no worker has kept a Python state


@pytest.mark.parametrize("name", sorted(special.QUIET))
def test_the_quiet_functions_are_quiet(name):
    ufunc, rng = getattr(sp._ufuncs, name), np.random.default_rng(0)
    corners = [0, -0.0, 1, -1, 0.5, 2, -2, 200, -200.5, 1e30, -1e30, 1e-30, np.inf, -np.inf, np.nan]
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        for dtype in ("f", "d"):
            arrays = rng.choice(corners, (ufunc.nin, 500)).astype(dtype)
            assert_same(ufunc(*map(mg.asarray, arrays)), ufunc(*arrays))
    assert caught == []


# Gradients


def slopes(function, arrays, step=1e-6):
    moved = [[x + step * (x is own) for x in arrays] for own in arrays]
    back = [[x - step * (x is own) for x in arrays] for own in arrays]
    return [(function(*a) - function(*b)) / (2 * step) for a, b in zip(moved, back, strict=True)]


@pytest.mark.parametrize("name", sorted(special.PARTIALS.keys() - {"_zeta"}))
def test_two_derivatives_against_finite_differences(name):
    ufunc = UFUNCS[name]
    arrays = list(np.random.default_rng(0).uniform(0.1, 0.45, (ufunc.nin, 6)))  # far from poles
    if np.isfinite(ufunc(*[-x for x in arrays])).all():
        arrays = [x * np.resize([1, -1], 6) for x in arrays]
    positions = tuple(range(ufunc.nin))
    gradient = mg.grad(lambda *xs: ufunc(*xs).sum(), positions)
    second = mg.grad(lambda *xs: gradient(*xs)[-1].sum(), positions)
    np.testing.assert_allclose(gradient(*arrays), slopes(ufunc, arrays), 1e-6, 1e-8)
    want = slopes(lambda *xs: gradient(*xs)[-1], arrays)
    np.testing.assert_allclose(second(*arrays), want, 1e-6, 1e-8)


def test_gradients_at_the_edges():
    def slope(function, x):
        return mg.grad(lambda x: function(x).sum())(np.array(x))

    assert_same(slope(lambda x: sp.xlogy(0, x), [0.0, 2.0]), [0.0, 0.0])
    assert_same(slope(sp.i1, [0.0]), [0.5])
    np.testing.assert_allclose(slope(sp.expit, [-50.0, 50.0]), np.exp(-50))
    np.testing.assert_allclose(slope(sp.log_ndtr, [-1e4, 50.0]), [1e4, 0], 1e-7)
    fourth = mg.grad(mg.grad(mg.grad(mg.grad(sp.gammaln))))
    np.testing.assert_allclose(fourth(np.array(1.5)), sp.polygamma(3, 1.5))
    assert slope(sp.erf, np.float32([1])).dtype == np.float32
    with pytest.raises(TypeError, match="jv has no gradient"):
        slope(lambda x: sp.jv(1, x), [1.0])
    with pytest.raises(TypeError, match="zeta has no gradient"):
        slope(lambda x: sp.zeta(x, 2.0), [3.0])


# Files


def traced(function):
    return mg.trace(function, mg.Spec((None,), float)).compile()


def test_a_file_names_a_function_and_its_result(tmp_path):
    def function(x):
        return sp.erf(x) + sp.airy(x)[2] + mg.grad(lambda x: sp.digamma(x).sum())(x)

    x, path = np.linspace(0.5, 3, 7), tmp_path / "f.mgb"
    traced(function).save(path)
    code = f"""
import sys, numpy as np, mgbcore as mg
mg.compile(lambda x: np.modf(x)[0] + np.frompyfunc(abs, 1, 1)(x))(np.ones({LONG}))
assert "scipy" not in sys.modules
print(mg.load({str(path)!r})(np.linspace(0.5, 3, 7)).tolist())
"""
    assert json.loads(run_python(code)) == function(x).tolist()


def test_a_private_ufunc_pickles_and_is_not_saved(tmp_path):
    program, x = traced(lambda x: sp._ufuncs._riemann_zeta(x)), np.array([2.0, 3.0])
    assert_same(pickle.loads(pickle.dumps(program))(x), sp.zeta(x))
    with pytest.raises(TypeError, match="must have a public name; got _riemann_zeta"):
        program.save(tmp_path / "f.mgb")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"function": "seterr"}, "has no ufunc 'seterr'"),
        ({"function": "os.getcwd"}, "has no ufunc"),
        ({"function": "_riemann_zeta"}, "has no ufunc"),
        ({"position": 1}, "results are 0 to 0, got 1"),
        ({"position": -1}, "results are 0 to 0, got -1"),
        ({"function": "xlogy"}, "node 1"),
    ],
)
def test_a_file_can_name_nothing_else(fields, message, tmp_path):
    traced(sp.erf).save(tmp_path / "f.mgb")
    with zipfile.ZipFile(tmp_path / "f.mgb") as old, zipfile.ZipFile(tmp_path / "g", "w") as new:
        document = json.loads(old.read("program.json"))
        document["nodes"][0]["apply"]["operator"][1].update(fields)
        for name in old.namelist():
            new.writestr(name, json.dumps(document) if name == "program.json" else old.read(name))
    with pytest.raises(ValueError, match=message):
        mg.load(tmp_path / "g")

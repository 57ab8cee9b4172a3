"""Under the default policy, work goes to whichever of NumPy and mgbcore should be the faster."""

import sys

import numpy as np
import pytest

import mgbcore as mg
from mgbcore._ext.cpu import simd
from mgbcore.capture.programs import RecordedProgram
from tests.support import assert_same, run_python

pytestmark = pytest.mark.usefixtures("default_policy")
needs_wide_vectors = pytest.mark.skipif(
    simd.current_level() == "baseline", reason="BLAS keeps general products at this level"
)


def whole_numbers(*shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def account_of(function, *args):
    compiled = mg.compile(function)
    assert_same(compiled(*args), function(*args))
    return str(compiled.explain(*args))


def ends_up_watched(function, *args):
    @mg.compile
    def compiled(*args):
        return sys._getframe().f_code is not compiled.__wrapped__.__code__, function(*args)

    calls = [compiled(*args) for _ in range(60)]
    assert_same(calls[-1][1], function(*args))
    return all(is_watched for is_watched, _ in calls[-10:])


def test_short_rows_make_a_small_array_worth_recording():
    def standardized(x, mean):
        return (x - mean) / (mean + 4)

    assert ends_up_watched(standardized, whole_numbers(8000, 3), whole_numbers(3))
    assert not ends_up_watched(standardized, whole_numbers(3, 8000), whole_numbers(3, 1))


def test_a_choice_makes_a_small_array_worth_recording():
    x = whole_numbers(50_000)
    assert ends_up_watched(lambda x: np.where(x > 0, x, x / 4), x)
    assert not ends_up_watched(lambda x: x + x / 4, x)


def test_a_warm_loop_on_a_small_grid_enters_no_python_of_ours(monkeypatch):
    def diffuse(old, new):
        for _ in range(40):
            neighbours = old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]
            new[1:-1, 1:-1] = neighbours / 4
            old, new = new, old

    ours, want, compiled = (
        whole_numbers(2, 150, 150),
        whole_numbers(2, 150, 150),
        mg.compile(diffuse),
    )
    assert "40 programs" in str(compiled.explain(*whole_numbers(2, 150, 150)))
    monkeypatch.delattr(RecordedProgram, "run")
    for _ in range(3):
        compiled(*ours), diffuse(*want)
    assert_same(ours, want)
    assert compiled.cache_info().hits == 4 * 40 - 1


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_an_update_reads_the_old_values_of_its_own_rows_and_columns(dtype):
    def shorten(path):
        path -= path[0]
        for k in range(0, len(path), 7):
            path[:] = np.minimum(path, path[:, k, None] + path[k]) % 50

    ours, want = (whole_numbers(600, 600, dtype=dtype) for _ in range(2))
    mg.compile(shorten)(ours), shorten(want)
    assert_same(ours, want)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        pytest.param(np.matmul, [(330, 330)] * 2, marks=needs_wide_vectors),
        pytest.param(np.matmul, [(8, 600), (600, 2000)], marks=needs_wide_vectors),
        pytest.param(np.matmul, [(50, 60, 1, 100), (100, 90)], marks=needs_wide_vectors),
        (np.matmul, [(40_000, 3, 3), (40_000, 3, 1)]),
        (lambda x, y: np.einsum("ij,ij->i", x, y), [(100_000, 3)] * 2),
    ],
)
def test_long_products_and_stacks_are_recorded(function, shapes):
    account = account_of(function, *(whole_numbers(*shape) for shape in shapes))
    assert "1 program, and 0 calls left" in account


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.matmul, [(100, 100)] * 2),
        (np.matmul, [(600, 600), (600,)]),
        (lambda x: x.T @ x, [(2000, 200)]),
    ],
)
def test_blas_keeps_the_products_that_it_does_best(function, shapes):
    assert "0 programs" in account_of(function, *(whole_numbers(*shape) for shape in shapes))


@needs_wide_vectors
def test_a_small_product_beside_large_work_leaves_the_threads_of_blas_asleep():
    def function(x, weights, large):
        return (x @ weights).max() * large

    small = whole_numbers(100, 100)
    assert "0 calls left" in account_of(function, small, small, whole_numbers(1 << 19))


def test_earlier_shapes_do_not_decide_how_a_product_rounds():
    rng = np.random.default_rng(0)
    wide, narrow = rng.random((2, 330, 330)), (rng.random((2000, 3)), rng.random((3, 3)))
    fresh, used = mg.compile(lambda x, y: x @ y), mg.compile(lambda x, y: x @ y)
    used(*narrow)
    assert_same(used(*wide), fresh(*wide))
    assert "1 program" in str(used.explain(*wide))


def test_an_earlier_call_with_overlapping_arguments_does_not_decide_how_a_sum_rounds():
    def update(x, plane):
        x[...] = x * plane - plane.sum(0)

    planes = np.random.default_rng(0).standard_normal((4, 600, 1040), np.float32)
    compiled = mg.compile(update)

    def updated(*, overlaps):
        x = planes.copy()[..., ::-1]
        compiled(x, (x if overlaps else planes[..., ::-1])[0])
        return x

    first = updated(overlaps=False)
    updated(overlaps=True)
    assert_same(updated(overlaps=False), first)


def test_small_programs_that_come_to_pay_do_not_change_how_a_later_sum_rounds():
    def function(pieces, matrix, weights):
        for x in pieces:
            (np.sqrt(x * 2 + 1) * x - x).tobytes()
        return (matrix * (weights * 2)).sum(1)

    rng = np.random.default_rng(0)
    pieces = [rng.random(30_000 + number) for number in range(70)]
    args = pieces, rng.random((200, 3000), np.float32), rng.random(3000, np.float32)
    compiled = mg.compile(function)
    first = compiled(*args)
    for _ in range(3):
        assert_same(compiled(*args), first)


def test_a_long_loop_over_small_ragged_pieces_is_soon_left_to_numpy():
    def function(pieces):
        return [(np.sqrt(x * x + 1) - x).tobytes() for x in pieces]

    pieces, compiled = [whole_numbers(5000 + n) for n in range(400)], mg.compile(function)
    assert compiled(pieces) == function(pieces)
    assert int(str(compiled.explain(pieces)).split()[1]) < 100


@needs_wide_vectors
def test_a_product_on_our_own_kernel_does_not_wait_for_scipy_to_load():
    code = """if True:
        import sys, numpy as np, mgbcore as mg
        x = np.ones((600, 600))
        print((mg.compile(lambda x: x @ (x + 1))(x) == 1200).all(), "scipy.linalg" in sys.modules)
    """
    assert run_python(code, MGBCORE_RECORD="auto") == "True False"

"""A memory limit is kept, or refused before anything runs."""

import pickle
import re

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.runtime.limits import as_limit
from tests.capture.scenarios import peak_bytes
from tests.support import assert_same

RNG = np.random.default_rng(0)
POINTS = RNG.random((2000, 3), np.float32)
FOR_PYTHON = 200_000
SIZES = {5: 5, 2e6: 2_000_000, "64MB": 64_000_000, " 1.5 GiB": 3 << 29, "8k": 8000, "12": 12}


def kernel_sums(x):
    kernel = np.exp(-((x[:, None] - x) ** 2).sum(-1))
    return (kernel / kernel.sum(0)).sum(1)


def medians(x):
    return np.sort(x @ x.T, axis=1)[:, len(x) // 2].copy()


def spread(x):
    ordered = np.sort(x * 2)
    return (ordered * x).sum()


def least_in(error):
    return int(re.search(r"at least ([\d,]+)", str(error.value))[1].replace(",", ""))


def test_sizes():
    assert {given: as_limit(given) for given in SIZES} == SIZES
    assert as_limit(np.int32(5)) == as_limit(np.float32(5.5)) == 5


@pytest.mark.parametrize("given", [0, -1, 0.5, np.nan, "", "0MB", "-3MB", "MB", "3 km", True, [1]])
def test_what_is_no_positive_size(given):
    error = TypeError if isinstance(given, bool | list) else ValueError
    for make in (mg.compile, mg.trace(np.negative, POINTS).compile):
        with pytest.raises(error, match="memory_limit must be a positive"):
            make(memory_limit=given)


@pytest.mark.parametrize(
    "function", [kernel_sums, medians, mg.grad(lambda x: (kernel_sums(x) ** 2).sum())]
)
@pytest.mark.parametrize("limit", [300_000, 2_000_000])
def test_it_holds_on_any_number_of_threads(function, limit):
    results = []
    program = mg.trace(function, POINTS).compile(memory_limit=limit)
    for limited in (mg.compile(function, memory_limit=limit), program):
        for threads in (1, 7):
            with mg.num_threads(threads):
                results.append(limited(POINTS))
                mg.empty_cache()
                assert peak_bytes(limited, POINTS) < limit + FOR_PYTHON
        assert_same(*results[-2:])
    np.testing.assert_allclose(results[0], function(POINTS), 1e-3, 1e-4)


def test_a_refusal_names_the_line_and_a_limit_that_suffices():
    x = RNG.random(100_000)
    with pytest.raises(MemoryError, match=r"(?s)test_memory_limits.py.*np.sort") as error:
        mg.compile(spread, memory_limit=1000)(x)
    assert mg.compile(spread, memory_limit=least_in(error))(x) == pytest.approx(spread(x))
    with pytest.raises(MemoryError):
        mg.compile(spread, memory_limit=least_in(error) - 1)(x)


def test_values_between_programs_count_while_they_live():
    def twice(x, keeps):
        first = memoryview(x + 1)
        total = first[0]
        if not keeps:
            del first
        return total + memoryview(x * 3)[0]

    limited, x = mg.compile(twice, memory_limit="1MB"), np.ones(100_000)
    assert limited(x, False) == 5
    with pytest.raises(MemoryError, match="computed earlier"):
        limited(x, True)


def test_values_between_stages_count():
    x = RNG.random(100_000) - 0.5
    graph = mg.trace(lambda x: (x * 2)[x > 0].sum(), x)
    assert graph.compile(memory_limit="2MB")(x) == pytest.approx((x * 2)[x > 0].sum())
    with pytest.raises(MemoryError):
        graph.compile(memory_limit="50kB")(x)


def test_a_result_that_cannot_go_straight_to_its_place_counts():
    def shift(x):
        x[1:] = x[:-1] * 2

    x = np.arange(100_000.0)
    with pytest.raises(MemoryError):
        mg.compile(shift, memory_limit="100kB")(x)
    assert_same(x, np.arange(100_000.0))
    program = mg.trace(lambda x: x * 2, x).compile(memory_limit="100kB")
    assert_same(program(x, out=np.empty_like(x)), x * 2)
    with pytest.raises(MemoryError):
        program(x, out=x[::-1])


@pytest.mark.parametrize("function", [np.sort, np.cumsum, np.argsort])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_lone_library_call_fits(function, axis):
    x = RNG.random((900, 800), np.float32)
    limited = mg.compile(lambda x: function(x, axis), memory_limit="1MB")
    assert_same(np.sort(limited(x), axis), np.sort(function(x, axis), axis))


@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-1], np.s_[:, ::2]])
def test_rows_are_updated_in_place(key):
    def centre(x):
        x -= x.max(1, keepdims=True)

    x, want = np.stack([RNG.random((500, 500))] * 2)
    mg.compile(centre, memory_limit="200kB")(x[key])
    centre(want[key])
    assert_same(x, want)


def test_the_gradient_of_a_strided_convolution():
    x, weight = RNG.random((1, 4, 259, 1001), np.float32), RNG.random((4, 4, 3, 3), np.float32)
    slope = mg.grad(lambda x: (mg.nn.conv2d(np.tanh(x), weight, stride=3) ** 2).sum())
    np.testing.assert_allclose(mg.compile(slope, memory_limit="1MB")(x), slope(x), 1e-4)


def test_a_result_may_be_filled_piece_by_piece():
    def table(x):
        result = np.zeros((40, len(x)))
        for row in range(40):
            result[row] = x * row
        return result

    x = RNG.random(10_000)
    assert_same(mg.compile(table, memory_limit="200kB")(x), table(x))


def test_the_functions_own_error_is_not_hidden():
    def failing(x):
        pairs = x[:, None] * x
        raise KeyError(pairs.shape)

    with pytest.raises(KeyError):
        mg.compile(failing, memory_limit="1MB")(np.ones(2000))


def test_it_reaches_through_pickles_files_and_outer_functions(tmp_path):
    x, compiled = RNG.random(100_000), mg.compile(spread, memory_limit=1000)
    program = mg.trace(spread, x).compile(memory_limit=1000)
    program.save(tmp_path / "spread")
    assert mg.load(tmp_path / "spread")(x) == pytest.approx(spread(x))
    loaded = mg.load(tmp_path / "spread", memory_limit=1000)
    outer = mg.compile(lambda x: compiled(x) + 1)
    for limited in (*pickle.loads(pickle.dumps((program, compiled))), loaded, outer):
        with pytest.raises(MemoryError):
            limited(x)

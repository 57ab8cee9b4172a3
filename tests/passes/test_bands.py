"""Gathers, scatters, reductions and joins that run together, a band at a time."""

import sys

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from tests.support import assert_same, pick, random_shape, rngs, run_python, strided

RNG = np.random.default_rng(0)
TABLE = RNG.random((5003, 70), np.float32)
IDS = RNG.integers(0, 5003, (1501, 9))
WEIGHTS = RNG.random(IDS.shape, np.float32)


def message_passing(table, ids, weights):
    total = np.zeros_like(table)
    np.add.at(total, ids.ravel() % 40, table[ids.ravel()] * weights.reshape(-1, 1))
    return np.maximum(total + table, 0)


def softmax(table, *_):
    powers = np.exp(table - table.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def standardize(table, *_):
    x = np.broadcast_to(table, (2, *table.shape)) * np.float32([1, 2])[:, None, None]
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def last_write_wins(table, ids, weights):
    result = table.copy()
    result[ids % 100] = table[ids] + weights[..., None]
    return result


EXACT = {
    "scatter add": message_passing,
    "scatter add of a map": lambda x, ids, w: message_passing(x, ids, w.astype(float)),
    "scatter set": last_write_wins,
    "gather, transpose": lambda x, ids, _: x[ids].transpose(0, 2, 1).astype(float, order="C") + 1,
    "gather, max": lambda x, ids, weights: (x[ids] * weights[..., None]).max(1),
    "map, gather": lambda x, *_: np.take(np.sqrt(x), np.arange(99) % 70, 1),
    "pad, map": lambda x, *_: np.pad(x, ((0, 0), (3, 90)), "reflect")[:, ::2] * 2,
    "concat": lambda x, *_: np.concatenate([x, x[:, :1] * 2, x.min(1, keepdims=True)], 1),
}
ROUNDED = {"softmax": softmax, "standardize": standardize}
ROUNDED["bags"] = lambda x, ids, weights: (weights[..., None] * x[ids]).sum(1)


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_no_large_temporary_exists(name):
    function, arrays = (EXACT | ROUNDED)[name], (TABLE, IDS, WEIGHTS)
    compiled, results = mg.compile(function), []
    for threads in (1, 2, 5):
        with mg.num_threads(threads):
            results.append(compiled(*arrays))
        assert_same(results[-1], function(*arrays) if name in EXACT else results[0])
    np.testing.assert_allclose(results[0], function(*arrays), 1e-5, 1e-5)
    plan = compiled.plan(*arrays)
    assert {"bands", "add rows"} & {step.kernel for step in plan.steps}
    assert plan.arena_bytes < 120_000


@pytest.mark.parametrize("name", ["scatter add", "scatter set", "gather, max"])
@pytest.mark.parametrize("row", [0, 700, -1])
def test_an_error_in_one_band_leaves_the_function_usable(name, row):
    compiled, bad = mg.compile(EXACT[name]), IDS.copy()
    bad[row, 4] = 6000
    with mg.num_threads(3):
        with pytest.raises(IndexError, match=r"index 6000 .*\n  at .*test_bands"):
            compiled(TABLE, bad, WEIGHTS)
        assert_same(compiled(TABLE, IDS, WEIGHTS), EXACT[name](TABLE, IDS, WEIGHTS))


@given(rngs)
def test_sums_of_gathered_rows_in_any_arrangement(level, rng):
    def whole_numbers(rng, shape, dtype):
        return rng.integers(-9, 9, shape).astype(dtype)

    dtype, points = pick(rng, ["f4", "f8"]), random_shape(rng, pick(rng, [99, 5000]), 3) or (1,)
    row = pick(rng, [(8,), (37,), (3, 5), (1, 16), (2,)])
    table, ids, weights = (
        strided(rng, shape, kind, whole_numbers)
        if rng.random() < 0.2
        else whole_numbers(rng, shape, kind)
        for shape, kind in [((9, *row), dtype), (points, pick(rng, "bq")), (points, dtype)]
    )
    axis = tuple(range(rng.integers(len(points)), len(points) + rng.integers(-1, 2)))
    is_weighted = rng.random() < 0.7

    def rows(table, ids, weights):
        return table[ids] * weights[(..., *[None] * len(row))] if is_weighted else table[ids]

    def scattered(table, ids, weights):
        total = table.copy()
        np.add.at(total, ids[::-1].copy(), rows(table, ids, weights))
        return total

    with mg.num_threads(pick(rng, [1, 3])):
        for function in (lambda *xs: rows(*xs).sum(axis) + 0, scattered):
            assert_same(mg.compile(function)(table, ids, weights), function(table, ids, weights))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_process_needs_what_the_plan_says():
    code = """if True:
        import re, numpy as np, mgbcore as mg
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        x, ids = np.ones((4000, 4000), "f4"), np.zeros((4000, 8), int)
        f = mg.compile(lambda x: (lambda y: y + y.T)(x[ids].max(1)))
        arena, before = f.plan(x).arena_bytes, peak()
        result = f(x)
        print(arena, peak() - before - result.nbytes)
    """
    planned, measured = map(int, run_python(code).split())
    assert planned == 64_000_000
    assert abs(measured - planned) < 12_000_000


def test_bands_take_no_thin_columns_from_a_tall_table():
    def standardize(x):
        return (x - x.mean(0)) / x.std(0)

    plan = mg.compile(standardize).plan(np.ones((50_000, 64), np.float32))
    assert "bands" not in [step.kernel for step in plan.steps]
    assert plan.arena_bytes < 4096


def two_histograms(cells, first, second):
    totals = np.zeros(1000, np.float32)
    np.add.at(totals, cells, first)
    peaks = np.full(1000, -1, np.float32)
    np.maximum.at(peaks, second, first)
    return totals, peaks


@pytest.mark.parametrize("bad", [None, 0, 2])
def test_scatters_of_short_rows_run_at_once_and_say_which_failed(bad):
    cells = RNG.integers(0, 1000, (2, 100_000))
    arguments = [cells[0], RNG.random(100_000, np.float32), cells[1]]
    program = mg.trace(two_histograms, *arguments).compile()
    first, second = (x for x in program.plan(*arguments).buffers if x.role == "result")
    assert [step.kernel for step in program.plan(*arguments).steps][-2:] == ["scatter"] * 2
    assert max(first.lifetime[0], second.lifetime[0]) == 1  # both tables are filled first
    if bad is None:
        for ours, theirs in zip(program(*arguments), two_histograms(*arguments), strict=True):
            assert_same(ours, theirs)
        return
    arguments[bad][70_000] = 1234
    with pytest.raises(IndexError, match=f"(?s)1234.*np.{'maximum' if bad else 'add'}.at"):
        program(*arguments)

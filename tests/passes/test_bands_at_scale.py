"""At the default sizes, large temporaries never exist, and the plan says why any other does."""

import numpy as np
import pytest

import mgbcore as mg
from asv_bench.benchmarks import memory, workloads
from mgbcore.passes.bands import forming, sections
from mgbcore.planner.verifier import UnsafePlanError, verify
from mgbcore.schedule.bands import Bands
from tests.support import assert_same

RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((8, 3, 3, 3), np.float32)


def untouched(*shape):
    return np.empty(shape, np.float32)


def times_transpose(x):
    pairs = np.exp(x[:, None] - x)
    return (pairs * pairs.T).sum(1)


def one_image(x):
    return mg.vision.resize(mg.maximum(mg.nn.conv2d(x * 2, WEIGHT, padding=1), 0), (97, 131))


@pytest.mark.parametrize("name", memory.CASES)
def test_values_and_memory(name, monkeypatch):
    monkeypatch.setattr(workloads, "DIVISOR", 4)
    function, make = memory.CASES[name]
    arrays, compiled = make(), mg.compile(function)
    np.testing.assert_allclose(compiled(*arrays), function(*arrays), 1e-3, 1e-3)
    plan = compiled.plan(*arrays)
    assert plan.arena_bytes < 100_000
    assert plan.workspace_bytes < plan.unplanned_bytes / 3


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (memory.chamfer, [(65_537, 3), (65_537, 3)]),
        (memory.chamfer, [(3, 3), (200_000_000, 3)]),
        (memory.column_softmax, [(1_000_000, 16), (1_000_000, 16)]),
        (memory.corners, [(20, 10_000_000)]),
        (lambda x, y: (x @ y.T).argmin(0), [(20, 4), (4_400_000, 4)]),
        (times_transpose, [(100_000,)]),
        (one_image, [(1, 3, 4000, 3000)]),
        (lambda x: np.cumsum(np.exp(x), 0).max(1), [(5000, 20_000)]),
    ],
)
def test_no_size_is_too_large(function, shapes):
    plan = mg.compile(function).plan(*(np.broadcast_to(untouched(x[-1]), x) for x in shapes))
    assert plan.arena_bytes + plan.workspace_bytes < 64e6


def test_halos_through_images_and_crossed_reads_change_no_bit():
    image, x = RNG.random((1, 3, 500, 400), np.float32), RNG.random(2100, np.float32)
    assert_same(mg.compile(one_image)(image), one_image(image))
    np.testing.assert_allclose(mg.compile(times_transpose)(x), times_transpose(x), 1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_sum_over_many_bands_is_as_accurate_as_a_pairwise_one(dtype):
    def total(x):
        y = np.sort(x * x, 1)
        return y.sum(), y.sum(0)

    x = np.broadcast_to(np.array(0.1, dtype), (20_000, 4096))
    exact = np.longdouble(x[0, 0] * x[0, 0])
    for got, count in zip(mg.compile(total)(x), (x.size, len(x)), strict=True):
        np.testing.assert_allclose(got, exact * count, 3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("find", [np.argmax, np.argmin])
def test_positions_across_bands_take_the_first_tie_and_the_first_nan(find):
    def position(x):
        return find(np.sort(x * 2, 1), 0)

    x = RNG.integers(0, 3, (3000, 500)).astype(np.float32)
    x[[1700, 2900], :7] = np.nan
    assert mg.compile(position).plan(x).arena_bytes < 10_000
    assert_same(mg.compile(position)(x), position(x))


def test_a_sum_down_columns_is_not_cut_into_them():
    plan = mg.compile(lambda y, a: y + a.sum(0)).plan(untouched(30_000), untouched(3000, 30_000))
    assert [step.kernel for step in plan.steps] == ["reduce", "map"]


def costly(x):
    return np.tanh(np.exp(x) * np.sin(x))


def stacked(shared, count):
    return np.stack([shared * (number + 2) for number in range(count)])


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize(
    "consume", [lambda s: s.reshape(-1, 20).max(1), lambda s: s.max(0), lambda s: s * s]
)
def test_the_slices_of_a_stack_do_not_each_compute_a_costly_producer(count, consume):
    def function(x):
        return consume(stacked(costly(x), count))

    x, compiled = RNG.random((50_000, 20), np.float32), mg.compile(function)
    plan = compiled.plan(x)
    assert [step.kernel for step in plan.steps if "tanh" in step.operators] == ["map"]
    assert_same(compiled(x), function(x))


@pytest.mark.parametrize(
    ("produce", "rows", "limit"),
    [(np.exp, 50_000, None), (costly, 50_000, "2MB"), (costly, 500_000_000, None)],
    ids=["cheap", "over the limit", "huge"],
)
def test_the_slices_of_a_stack_compute_again_what_is_not_worth_storing(produce, rows, limit):
    def function(x):
        return stacked(produce(x), 2).reshape(-1, 20).max(1).sum()

    plan = mg.compile(function, memory_limit=limit).plan(np.broadcast_to(untouched(20), (rows, 20)))
    assert plan.arena_bytes < 10_000


def test_an_update_of_a_column_copies_nothing_else():
    def recurrence(x):
        y = x * 2
        for column in range(1, 5):
            y[:, column] = np.tanh(y[:, column - 1])
        return y

    x = RNG.random((300, 200))
    program = mg.trace(recurrence, x).compile()
    assert [step.kernel for step in program.plan(x).steps] == ["map"] * 5
    assert program.plan(x).arena_bytes == 0
    assert_same(program(x), recurrence(x))


def test_the_plan_shows_bands_and_gives_reasons():
    plan = mg.compile(memory.column_softmax).plan(untouched(20_000, 16), untouched(2000, 16))
    passes = [step for step in plan.steps if step.bands]
    assert [step.members[0].kernel for step in passes] == ["matmul", "matmul"]
    assert "computed again" in str(plan)
    assert "computed again" in plan.to_svg()
    assert f"{passes[0].bands} bands" in str(plan)
    shared = mg.compile(lambda x: stacked(costly(x), 2).ravel().max()).plan(untouched(1_000_000))
    assert "bands far apart" in str(shared)
    stays = mg.compile(lambda x: np.sort(x * 2)[:5] + 1).plan(untouched(1_000_000))
    assert all("sort" in x.reason for x in stays.buffers if x.role == "temporary")


def shrink_the_pace(bands, body):
    number, port = next((n, x) for n, x in body.ports.items() if x.operand == 0)
    body.ports[number] = port._replace(pace=port.pace - 1)


def stretch_the_paces(bands, body):
    body.ports.update({n: x._replace(pace=x.pace * 2) for n, x in body.ports.items()})


def drop_the_first_step(bands, body):
    body.steps = body.steps[1:]


def overlay_the_workspaces(bands, body):
    body.offsets = dict.fromkeys(body.offsets, 0)


@pytest.mark.parametrize(
    "spoil", [shrink_the_pace, stretch_the_paces, drop_the_first_step, overlay_the_workspaces]
)
def test_the_verifier_notices_unsafe_bands(spoil):
    x = np.zeros((500, 500))
    program = mg.trace(memory.corners, x).compile()
    schedule, allocation = program._runner._planned(
        program._runner._stages[0],
        dict(zip(program._runner._inputs, [mg.asarray(x)], strict=True)),
        None,
    ).details()
    (bands,) = (step.kernel for step in schedule.steps if isinstance(step.kernel, Bands))
    spoil(bands, bands.typical)
    with pytest.raises(UnsafePlanError):
        verify(schedule, allocation)


@pytest.mark.parametrize("name", memory.CASES)
def test_each_case_fits_a_tight_limit(name):
    function, make = memory.CASES[name]
    plan = mg.compile(function, memory_limit="4MB").plan(*make())
    assert plan.arena_bytes + plan.workspace_bytes <= 4_000_000


def test_a_long_chain_of_small_groups_is_planned_in_sections(monkeypatch):
    def chain(x):
        for _ in range(60):
            x = np.concatenate([x[:9], x[:8:-1] * 2 % 7]) - x.max()
        return x

    monkeypatch.setattr(forming, "_MOST_INDEXED_STEPS", 500)
    monkeypatch.setattr(sections, "_STEPS", 23)
    x, compiled = RNG.integers(0, 9, 200_000), mg.compile(chain, strict=True)
    assert_same(compiled(x), chain(x))
    assert str(compiled.plan(x)).count(" bands ") > 5  # the budget lasts for three

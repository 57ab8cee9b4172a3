from xml.etree import ElementTree

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.passes import in_place as forwarding
from mgbcore.planner import allocation as planning
from mgbcore.planner.verifier import UnsafePlanError
from tests.capture.test_compile import normalize
from tests.support import assert_same, ramp


def checked_plan(function, *args):
    compiled = mg.compile(function)
    assert_same(compiled(*args), function(*args))
    return compiled.plan(*args)


def test_the_image_pipeline_is_one_step_with_no_arena():
    plan = checked_plan(normalize, np.zeros((2, 40, 40, 3), np.uint8))
    assert (len(plan.steps), plan.arena_bytes, plan.unplanned_bytes) == (1, 0, 4 * 2 * 3 * 64 * 4)
    assert [buffer.role for buffer in plan.buffers] == ["input"] * 4 + ["result"]
    lines = str(plan).splitlines()
    assert lines[0] == "1 step, arena 0 B (lower bound 0 B), unplanned 6.1 kB"
    assert lines[-1].endswith("copy, divide, subtract, divide")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 2).T[1:, ::-2] + 1,
        lambda x: (x * 2).reshape(2, 2, 6)[:, 1] + 1,
        lambda x: (x * 2).reshape(-1) - 1,
        lambda x: (lambda y: np.where(y > 3, y * y, -y))(x + 1),
        lambda x: (x + 1).T.reshape(-1),
        lambda x: [x * 3, x + 1][1],
        lambda x: np.ones_like(x) + x,
    ],
)
def test_views_and_shared_values_fuse(function):
    assert len(checked_plan(function, ramp(4, 6)).steps) == 1


def test_a_broadcast_value_is_computed_once():
    plan = checked_plan(lambda x: x / np.sqrt(x[0] + 1), ramp(40, 8))
    assert [step.operators for step in plan.steps] == [("add", "sqrt"), ("divide",)]
    assert plan.arena_bytes == 64


def test_temporaries_share_the_arena():
    def function(x):
        for _ in range(10):
            x = x + x.T
        return x

    plan = checked_plan(function, ramp(16, 16))
    assert plan.arena_bytes == plan.lower_bound_bytes == 2 * 2048


def test_rows_are_filled_in_place():
    def function(x):
        batch = np.zeros((50, 8), like=x)
        for row in range(1, 50):
            batch[row] = batch[row - 1] + x * row
        return batch

    plan = checked_plan(function, ramp(8))
    assert (len(plan.steps), plan.arena_bytes) == (50, 0)
    assert "... and 10 more" in str(plan)


def test_a_long_chain_needs_no_recursion():
    def function(x):
        for step in range(3000):
            x = x[::-1] + step
        return x

    assert len(checked_plan(function, ramp(5)).steps) <= 101


def test_a_map_overwrites_what_nothing_else_will_read():
    plan = checked_plan(lambda x: np.sqrt(np.take(x, [3, 0, 1], 0).T + 1), ramp(4, 6))
    assert plan.arena_bytes == 0
    assert [(x.role, x.base) for x in plan.buffers if x.base] == [("overwritten", "r0")]


@pytest.mark.parametrize("axis", [0, 1])
def test_producers_write_into_their_slice(axis):
    def function(x):
        shared = np.tanh(x)
        pieces = [shared, x.take([1, 0, 2, 2], axis), shared * shared, x.max(axis, keepdims=True)]
        return np.pad(np.concatenate(pieces, axis), 1)

    plan = checked_plan(function, ramp(4, 4))
    assert plan.arena_bytes == 0
    assert "copy" not in [step.kernel for step in plan.steps]


def test_steps_are_ordered_to_lower_the_peak():
    indices = [np.arange(400) % n for n in (2, 3, 4, 5)]

    def function(x):
        large = [x.take(rows, 0) for rows in indices]
        return [part.max(0) for part in large]

    assert checked_plan(function, ramp(5, 8)).arena_bytes == 400 * 8 * 8


def test_a_cheap_value_is_computed_again_and_a_dear_one_is_kept():
    def function(x, first):
        y = first(x)
        return y.max(), y.min()

    x = ramp(300, 300)
    assert mg.compile(function).plan(x, np.negative).arena_bytes == 0
    assert mg.compile(function).plan(x, np.tanh).arena_bytes == x.nbytes


def test_each_copy_has_its_reason():
    def function(x):
        y = x.T.reshape(-1)
        return x[0], mg.mesh_set(x, {0: [1]}, 0), y.take([1])

    text = str(mg.trace(function, ramp(4, 6)).compile().plan(ramp(4, 6)))
    for reason in ("allow no view", "may not overwrite the old values", "memory of its own"):
        assert reason in text
    assert "allow no view" in str(mg.compile(function).plan(ramp(4, 6)))


def two_temporaries(x):
    return x.take([0, 1], 0).max(0) + x.take([1, 2], 0).T.take([0], 0).max()


def test_a_call_allocates_only_its_results():
    compiled, out = mg.compile(two_temporaries), np.empty(500)
    large, small = ramp(3, 500), ramp(3, 40)
    compiled(large, out=out)
    compiled.plan(small)
    before = mg.memory_stats().allocations
    compiled(large, out=out)
    assert mg.memory_stats().allocations == before
    compiled(small)  # in the same arena
    assert mg.memory_stats().allocations == before + 1
    mg.empty_cache()
    assert not compiled._tables.arenas.idle


def test_the_picture_is_well_formed_and_keeps_names_as_text():
    class Odd(mg.Operator):
        name = "<script>&"

        def infer(self, x):
            return x

    plan = mg.compile(lambda x: two_temporaries(Odd()(x))).plan(ramp(3, 500))
    titles = [element.text for element in ElementTree.fromstring(plan._repr_svg_()).iter()]
    assert "t0 float64[3, 500] 12.0 kB" in titles
    assert "<script>" not in plan.to_svg()


@pytest.mark.parametrize("sabotage", ["offsets", "overwrite"])
def test_the_verifier_refuses_a_broken_plan(sabotage, monkeypatch):
    if sabotage == "offsets":
        place = planning.place
        monkeypatch.setattr(
            planning, "place", lambda *a, **k: place(*a, **k)._replace(offsets=[0] * len(a[0]))
        )
    else:
        monkeypatch.setattr(forwarding, "_same_or_apart", lambda source, target: True)
    with pytest.raises(UnsafePlanError, match={"offsets": "overlaps"}.get(sabotage, "overwrites")):
        mg.compile(lambda x: x.take([1, 0], 0).T + x.take([0, 0], 0) * x.take([1], 0))(ramp(2, 2))

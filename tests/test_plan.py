import itertools

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore.planner.placement import place
from tests.support import assert_same, ramp, rngs
from tests.test_compile import normalize


def checked_plan(function, *args):
    compiled = mg.compile(function)
    assert_same(compiled(*args), function(*args))
    return compiled.plan(*args)


def test_the_image_pipeline_is_one_step_with_no_arena():
    plan = checked_plan(normalize, np.zeros((2, 40, 40, 3), np.uint8))
    assert (len(plan.steps), plan.arena_bytes, plan.unplanned_bytes) == (1, 0, 4 * 2 * 3 * 64 * 4)
    assert [buffer.role for buffer in plan.buffers] == ["input", *["constant"] * 3, "result"]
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


@given(rngs)
def test_placed_buffers_never_overlap(rng):
    starts = rng.integers(0, 20, 30)
    ends, sizes = starts + rng.integers(1, 8, 30), rng.integers(1, 500, 30)
    offsets, size, lower_bound = place(starts.tolist(), ends.tolist(), sizes.tolist(), alignment=16)
    assert lower_bound <= size >= max(offsets + sizes)
    assert not any(offset % 16 for offset in offsets)
    for a, b in itertools.combinations(range(30), 2):
        if starts[a] < ends[b] and starts[b] < ends[a]:
            assert offsets[a] + sizes[a] <= offsets[b] or offsets[b] + sizes[b] <= offsets[a]

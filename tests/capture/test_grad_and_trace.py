"""`grad` and `trace` reach the same code as `compile`, and refuse what they would get wrong."""

import functools
import math
import random
import zlib

import numpy as np
import pytest
import scipy.special

import mgbcore as mg
from tests.support import assert_same, ramp

VECTOR = mg.Spec((None,), np.float32)
GENERATOR = np.random.default_rng(0)
TABLE = np.float32([5, 6, 7, 8])


def piecewise(x, rng):
    rows = np.array([[0.0] * len(x)] * 2)
    zlib.crc32(b"a foreign call")
    rows[0], rows[1] = np.asarray(x) ** 2, x * rng.integers(1, 9)
    print(f"{rows[0, 0]:.1f}")
    total = rows.sum()
    while total > 20:
        total = total / 2
    return total


@pytest.mark.parametrize("decorate", [lambda f: f, mg.compile])
def test_a_gradient_follows_branches_and_draws(policy, decorate):
    gradient = decorate(mg.grad(piecewise))
    for seed, x in enumerate([ramp(2), ramp(2) + 9, ramp(3)]):
        factor = np.random.default_rng(seed).integers(1, 9)
        halvings = max(math.ceil(math.log2((x * x + x * factor).sum() / 20)), 0)
        assert_same(gradient(x, np.random.default_rng(seed)), (2 * x + factor) / 2**halvings)


def test_a_gradient_is_derived_once_for_each_recording(policy):
    derived = []

    class Doubled(mg.Operator):
        def expand(self, x):
            return x * 2

        def gradient(self, upstream, result, x):
            derived.append(x)
            return [upstream * 2]

    weights = np.ones(3)
    gradient = mg.compile(mg.grad(lambda x, gain: (Doubled()(x) * weights * gain).sum()))
    gradient(ramp(3), 1.0)
    derived.clear()
    for gain in (2.0, 3.0):
        weights += 1
        assert_same(gradient(ramp(3), gain), 2 * weights * gain)
    assert not derived


def test_a_gradient_reads_arrays_as_they_were_when_the_code_read_them():
    scratch = np.ones(100)

    def loss(x):
        first = x * scratch
        scratch[:] = 2
        second = x * scratch
        np.random.default_rng(0).random(out=scratch)
        return (first + second).sum()

    assert_same(mg.grad(loss)(np.zeros(100)), np.full(100, 3.0))


def test_changing_offsets_into_a_differentiated_array():
    gradient = mg.compile(mg.grad(lambda x, start: (x[start : start + 2] ** 2).sum()))
    for start in range(4):
        assert_same(gradient(ramp(6), start), 2 * ramp(6) * np.isin(range(6), [start, start + 1]))


def test_a_backward_rule_sees_this_calls_state():
    state = {}
    reverse = mg.custom_vjp(lambda x: x)
    reverse.defvjp(lambda x: (x, None), lambda _, upstream: (-state["scale"] * upstream,))
    gradient = mg.compile(mg.grad(lambda x: reverse(x).sum()))
    for state["scale"] in (1.0, 2.0):
        assert_same(gradient(ramp(2)), [-state["scale"]] * 2)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.frompyfunc(abs, 1, 1)(x).sum(), r"abs \(vectorized\) was left to NumPy"),
        (lambda x: zlib.crc32(x * 2), "crc32 is foreign code"),
        (lambda x: math.exp(x[0]) * x[1], r"float\(\)"),
        (lambda x: x.sum().item(), "x.item"),
        (lambda x: TABLE.__setitem__(0, x[0]), "gradient"),
    ],
)
def test_a_gradient_is_never_lost_in_silence(function, cause):
    with pytest.raises(mg.TraceError, match=cause):
        mg.grad(function)(np.ones(2))
    assert TABLE[0] == 5


def test_foreign_code_may_see_what_is_not_differentiated():
    def loss(x):
        return (x * scipy.special.erf(np.asarray(mg.stop_gradient(x)))).sum()

    assert_same(mg.grad(loss)(ramp(3)), scipy.special.erf(ramp(3)))


def written_into_plain_arrays(x):
    canvas, counts = np.zeros(6, x.dtype), np.arange(4.0)
    edge = canvas[:2]
    canvas[1:4] = x[:3]
    edge += 1
    np.add.at(counts, x.astype(int) % 4, 1)
    return canvas, edge, counts


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.ascontiguousarray(np.array(x)[::-1]) + np.float32(x),
        lambda x: TABLE[x.astype(int) % 4] + np.take(TABLE, x.astype(int) % 4),
        lambda x: x * 2 if isinstance(x, np.ndarray) and np.isscalar(x.sum()) else x,
        lambda x: x[: x[x > 2].shape[0] // 2] / len(x) + x.size,
        lambda x: np.zeros((x.shape[0], 2)) + np.ones(len(x))[:, None] + np.arange(2),
        lambda x: x.astype(np.uint8) + x.shape[0],
        lambda x: np.sinc(x),
        written_into_plain_arrays,
    ],
)
def test_a_trace_takes_everyday_code(function):
    program = mg.trace(function, VECTOR).compile()
    for length in (5, 8):
        x = ramp(length, dtype=np.float32)
        got, want = program(x), function(x)
        for pair in zip(got, want, strict=True) if type(want) is tuple else [(got, want)]:
            assert_same(*pair)


def test_an_open_length_must_fit_a_narrow_integer():
    program = mg.trace(lambda x: x.astype(np.uint8) + len(x), VECTOR).compile()
    with pytest.raises(OverflowError, match="uint8"):
        program(np.ones(300, np.float32))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.shape[0] else -x, "a truth test"),
        (lambda x: -x if len(x[x > 1]) == 0 else x, "a truth test"),
        (lambda x: x * random.uniform(0, 1), "random draw"),
        (lambda x: x + np.random.rand(), "random draw"),  # noqa: NPY002
        (lambda x: x + GENERATOR.normal(), "random draw"),
        (lambda x: np.frompyfunc(abs, 1, 1)(x), "cannot be traced"),
    ],
)
def test_a_trace_refuses_what_it_would_freeze(function, cause):
    with pytest.raises(mg.TraceError, match=cause):
        mg.trace(function, VECTOR)


def test_a_cache_cannot_hide_a_gradient():
    square = functools.lru_cache(lambda value: value * value)
    with pytest.raises(mg.TraceError, match=r"hash\(\) needed a value"):
        mg.grad(lambda x: square(x[0]))(ramp(2))


def test_numpys_own_python_and_its_views_in_one_program():
    def function(x):
        y = x * 2
        diagonal = np.diag(y)
        y += 1
        return diagonal + 0, np.nanargmax(x.astype(int), 0)

    for got, want in zip(
        mg.compile(function, strict=True)(ramp(3, 3)), function(ramp(3, 3)), strict=True
    ):
        assert_same(got, want)

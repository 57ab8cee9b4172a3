"""Ordinary code stays fused, and the decorator is never a trap."""

import functools
import logging
import sys
import zlib

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.runtime import link
from tests.capture.scenarios import LARGE, assert_alike, eighths, peak_bytes
from tests.support import assert_same

pytestmark = pytest.mark.usefixtures("default_policy")
TABLE = np.linspace(0, 1, 256, dtype=np.float32)


def curve(x):
    return np.tanh(x * x) / (x + 1) - np.sqrt(x)


def validated(x):
    y = curve(x)
    if not isinstance(y, np.ndarray) or np.any(np.isnan(y)):
        raise ValueError("NaN")
    return y * 2


def framed(x):
    canvas = np.empty((len(x) + 2, 3), x.dtype)
    canvas[1:-1] = curve(x)
    canvas[:1] = canvas[-1:] = 0
    return canvas


def among_other_calls(x):
    gain = zlib.crc32(b"foreign") % 3 + 1
    with np.errstate(over="ignore"):
        y = curve(x * gain)
        logging.getLogger(__name__).debug("%s", y.shape)
        return y * max(len(side) for side in zip(x.shape, y.shape, strict=True))


def before_a_foreign_call(x):
    first = curve(x)
    second = first * 2
    third = second + first
    zlib.crc32(b"foreign")
    return third


def masked(x):
    y = x * 2
    y[y > 3] = 0
    return y + 1


class Pipeline:
    def __init__(self):
        self.steps = curve, functools.partial(np.multiply, 2), self.columns

    def __call__(self, x):
        return functools.reduce(lambda value, step: step(value), self.steps, x)

    def columns(self, x):
        return np.stack([column * number for number, column in enumerate(x.T)], axis=1)


FUSED = {
    "conversions": lambda x: curve(np.asarray(x + 1)) + np.array(x, np.float32) * np.float32(x),
    "a check": validated,
    "a canvas": framed,
    "other calls": among_other_calls,
    "dead locals": before_a_foreign_call,
    "objects": lambda x: Pipeline()(x),
    "a table": lambda x: TABLE[(x * 30).astype(np.uint8)] * 2 + x,
    "builtins": lambda x: sum(abs(x - shift) for shift in range(4)),
    "a mask": masked,
    "NumPy's Python": lambda x: np.sinc(x) + np.heaviside(2, 1),
}


@pytest.mark.parametrize("name", FUSED)
def test_it_takes_little_more_memory_than_its_result(name):
    x, function = eighths(4 * LARGE).astype(np.float32), FUSED[name]
    compiled, want = mg.compile(function), function(x)
    assert_alike(compiled(x), want)
    assert peak_bytes(compiled, x) < want.nbytes + x.nbytes / 4


def test_a_write_to_an_argument_needs_no_temporary():
    @mg.compile
    def step(a, b):
        b[1:-1] = (a[:-2] + a[2:]) / 2
        a[1:-1] -= b[1:-1] * 0.5

    a, b = eighths(4 * LARGE), eighths(4 * LARGE)
    step(a, b)
    assert peak_bytes(step, a, b) < a.nbytes / 10


@pytest.fixture
def plans(monkeypatch):
    made, plan = [], link.plan_within
    monkeypatch.setattr(link, "plan_within", lambda x, room: made.append(x) or plan(x, room))
    return made


def test_changing_numbers_and_offsets_of_arguments_plan_nothing(plans):
    def crop(x, top, gain):
        return np.clip(x[top : top + LARGE] * gain, 0, a_max=gain + 1)

    x, compiled = eighths(2 * LARGE), mg.compile(crop, strict=True)
    for top in range(20):
        assert_same(compiled(x, top, top / 4), crop(x, top, top / 4))
    assert (len(plans), compiled.cache_info().misses) == (1, 1)


def test_a_new_offset_into_a_pending_array_is_only_bound(plans):
    def paste(x, top):
        canvas = np.pad(x, ((20, 20), (0, 0)))
        canvas[top : top + 9] += 1
        return canvas[top : top + len(x)] * 2

    x, compiled = eighths(50), mg.compile(paste, strict=True)
    for top in range(20):
        assert_same(compiled(x, top), paste(x, top))
    assert (len(plans), compiled.cache_info().misses) == (2, 1)


def test_a_time_loop_runs_one_program_many_times(plans):
    @mg.compile
    def diffuse(a, b):
        for _ in range(50):
            b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 4
            a, b = b, a

    diffuse(eighths(2 * LARGE), eighths(2 * LARGE))
    assert len(plans) == 1


def test_shapes_that_never_repeat_are_planned_as_a_class(plans):
    compiled = mg.compile(curve)
    for rows in range(40_000, 40_040):
        assert_same(compiled(x := eighths(rows)), curve(x))
    assert len(plans) == 2  # for the first shape that repaid it, and for all the others


def test_a_function_that_gains_nothing_runs_as_its_plain_self():
    @mg.compile
    def where(x):
        return sys._getframe().f_code, curve(x)

    def is_plain(x):
        return where(x)[0] is where.__wrapped__.__code__

    assert sum(is_plain(eighths(5)) for _ in range(100)) > 90
    assert not any(is_plain(eighths(4 * LARGE)) for _ in range(5))


def test_equal_arguments_give_equal_bits_on_every_call():
    rng = np.random.default_rng(0)
    compiled = mg.compile(lambda x: (x * 2).sum(0))
    for rows in (10, 20_000, 100_000):
        x = rng.random((rows, 3), np.float32)
        assert len({compiled(x).tobytes() for _ in range(40)}) == 1


def test_a_long_chain_takes_bounded_memory():
    def decay(x, steps):
        for _ in range(steps):
            x = x * 0.5 + 1
        return x

    x, compiled = eighths(LARGE), mg.compile(decay)
    assert peak_bytes(compiled, x, 2000) < 1.5 * peak_bytes(mg.compile(decay), x, 600)
    assert_same(compiled(x, 2000), decay(x, 2000))
    assert peak_bytes(compiled, x, 2000) < 10 * x.nbytes


def test_arrays_that_python_has_let_go_do_not_pile_up():
    def accumulate(rng):
        total = np.zeros((LARGE, 3))
        for _ in range(40):
            total += rng.random((LARGE, 3))
        return total

    assert peak_bytes(mg.compile(accumulate), np.random.default_rng(0)) < 8 * LARGE * 3 * 8


def test_a_loop_on_a_value_does_not_compute_its_past_again(plans):
    @mg.compile
    def shrink(x):
        while x.max() > 1:
            x = x * 0.9
        return x

    shrink(eighths(4 * LARGE) * 1000)
    assert max(len(step.operators) for schedule in plans for step in schedule.steps) <= 4


def test_a_very_long_recording_is_freed_without_recursion():
    def abandon(x):
        for _ in range(200_000):
            x = x + 1

    assert mg.compile(abandon, strict=True)(np.ones(3)) is None


def test_a_compiled_function_inside_another_joins_its_program():
    inner = mg.compile(lambda x: mg.exp(x))
    outer = mg.compile(lambda x: (type(y := inner(x + 1)), y * 2), strict=True)
    assert_alike(outer(eighths(5)), (np.ndarray, np.exp(eighths(5) + 1) * 2))

"""`explain`, `plan`, `strict=True` and MGBCORE_RECORD."""

import sys

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.capture import compile as compiling
from mgbcore.twins import callees
from tests.capture.scenarios import LARGE, eighths
from tests.support import assert_same


def spectrum(x):
    y = x * 2
    if y.min() < 0:
        return None
    z = np.fft.rfft(y, out=np.empty((len(y), 2), complex))
    return abs(z) + 1


def test_explain_gives_each_program_with_its_line_and_reason(default_policy):
    text = mg.compile(spectrum).explain(eighths(LARGE))
    assert repr(text) == str(text)
    assert text.startswith("spectrum: 3 programs, and 1 call left to other code")
    parts = [
        "program 1 ended because a truth value needed a value",
        "if y.min() < 0:",
        "multiply, min",
        "program 2 ended because np.fft.rfft was left to NumPy",
        "z = np.fft.rfft(y, out=np.empty((len(y), 2), complex))",
        "program 3 ended because the function returned",
        "return abs(z) + 1",
        "left to NumPy or to other code:\n  np.fft.rfft: np.fft.rfft with out= cannot be traced",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_explain_says_when_the_work_is_too_small(default_policy):
    text = mg.compile(lambda x: np.exp(x * 2)).explain(eighths(5))
    assert "0 programs, and 2 calls" in text
    assert "np.exp: it is too small to gain" in text


def test_plan_runs_the_python_and_every_program_but_the_last():
    calls, kept = [], []

    class Counted(mg.Operator):
        def infer(self, x):
            return x

        def compute(self, x):
            calls.append("compute")
            return x

    def function(x, keeps):
        calls.append("python")
        y = Counted()(np.sort(x * 2)) + 1
        kept.extend([y] * keeps)
        return y

    x, compiled = eighths(5), mg.compile(function)
    assert compiled.plan(x, False).arena_bytes > 0
    assert calls == ["python"]
    compiled.plan(x, True)
    assert calls == ["python", "python", "compute"]
    assert_same(kept[0], np.sort(x * 2) + 1)


def normalize(x):
    x /= x.sum()


@pytest.mark.parametrize(
    "function",
    [
        normalize,
        lambda x: np.where(x.max() > 0, x.T, np.arange(5) * 2),
        lambda x: (x > 0).all(),
        lambda x: float((x * x).sum()),
        lambda x: x[1:].reshape(-1),
    ],
)
def test_strict_allows_one_program(default_policy, function):
    x, y = eighths(5), eighths(5)
    got, want = mg.compile(strict=True)(function)(x), function(y)
    assert type(got) is type(want)
    np.testing.assert_equal([got, x], [want, y])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (spectrum, r"a truth test needed a value\n  at .*: if y.min\(\) < 0:"),
        (lambda x: x[x > 1] * 2, "the number of a mask's true entries"),
        (lambda x: np.linalg.lstsq(x[:3], x[:3]), "is no part of a program"),
        (lambda x: (normalize(x), x + 1), "an array was written to"),
    ],
)
def test_strict_refuses_more(function, reason):
    with pytest.raises(mg.TraceError, match=reason):
        mg.compile(function, strict=True)(eighths(5))


def running_code(x):
    return sys._getframe().f_code, mg.asarray(x) + 1


@pytest.mark.parametrize(("value", "is_plain"), [("never", True), ("always", False)])
def test_the_variable_decides_whether_anything_is_recorded(monkeypatch, value, is_plain):
    monkeypatch.setenv("MGBCORE_RECORD", value)
    compiled, out = mg.compile(running_code), np.empty(3)
    for _ in range(20):
        code, result = compiled(np.ones(3))
        assert (code is running_code.__code__, type(result)) == (is_plain, np.ndarray)
        assert compiled(np.ones(3), out=(None, out))[1] is out
    assert_same(out, [2.0, 2.0, 2.0])


def test_a_misspelt_value_is_refused(monkeypatch):
    monkeypatch.setenv("MGBCORE_RECORD", "yes")
    with pytest.raises(ValueError, match=r"MGBCORE_RECORD must be .* got 'yes'"):
        mg.compile(running_code)


def test_an_unknown_python_is_reported_once_and_runs_the_plain_function(monkeypatch):
    monkeypatch.setattr(callees, "KNOWS_THIS_PYTHON", False)
    compiling._warn_of_plain_calls.cache_clear()
    with pytest.warns(RuntimeWarning, match="does not know this Python") as caught:
        functions = mg.compile(running_code), mg.compile(running_code)
    assert [warning.filename for warning in caught] == [__file__]
    assert functions[0](np.ones(3))[0] is running_code.__code__
    assert mg.grad(lambda x: (x * x).sum())(np.ones(2)).tolist() == [2, 2]


def test_tensors_extras_work_on_any_array(default_policy):
    def helper(x):
        return x.at[0].set(5), (x + 1).to_format("nhwc").format, x.format

    compiled, x = mg.compile(lambda x: helper(x)), np.zeros((2, 3, 2, 2))
    for _ in range(20):
        updated, *formats = compiled(x)
        assert (type(updated), updated.sum(), formats) == (np.ndarray, 60, ["nhwc", "nchw"])

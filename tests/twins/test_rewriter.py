"""A twin does what its function does, on whichever Python runs the tests."""

import argparse
import ast
import collections
import contextlib
import dataclasses
import difflib
import dis
import enum
import fractions
import functools
import inspect
import json.decoder
import operator
import statistics
import sys
import types
import warnings

import numpy as np
import pytest

from mgbcore._ext.twins.watcher import Watcher, call_unwatched
from mgbcore.twins.callees import CALLEES
from mgbcore.twins.rewriter import twin_of


class Bystander(Watcher):
    """Runs everything at once, and notes what it was shown."""

    def __init__(self):
        super().__init__(CALLEES)
        self.on_arrays, self.foreign_calls = [], []

    def handle(self, function, args, kwargs):
        self.on_arrays.append(function)
        return call_unwatched(function, *args, **kwargs)

    def handle_foreign(self, function, args, kwargs):
        self.foreign_calls.append(function)
        return call_unwatched(function, *args, **kwargs)

    handle_draw = handle

    def apparent_type(self, array):
        return type(array)


def watched(function, *args):
    return Bystander().watch(function, args, {})


Point = collections.namedtuple("Point", "x y")


class Colour(enum.IntEnum):
    RED = 1


class Base:
    def __init__(self, value):
        self.value = value

    def describe(self):
        return f"{type(self).__name__}({self.value!r:>4})"


class Derived(Base):
    __match_args__ = ("value",)

    def __init__(self, *values, **named):
        super().__init__(sum(values) + len(named))

    def describe(self):
        return super().describe() + super(Derived, self).describe()  # noqa: UP008

    def __radd__(self, other):
        return other + self.value

    def __sub__(self, other):
        return NotImplemented

    def __neg__(self):
        return -self.value

    def __iter__(self):
        yield from range(self.value)

    def __getattr__(self, name):
        if name != "missing":
            raise AttributeError(name)
        return name

    @property
    def half(self):
        return self.value / 2

    @half.setter
    def half(self, value):
        self.value = value * 2


def operators(a, b):
    c = a
    c += b
    c **= 2
    c //= 3
    c <<= 1
    items = [a, b, c, 4, 5]
    items[1:3] = items[::-1][:1]
    items[0] -= 1
    del items[-1]
    return a % b, a / b, a ^ b | c & 7, -a, +a, ~a, not a, a < b <= c != a, items[b:], "%d" % a  # noqa: UP031


def calls(a, b):
    def inner(x, /, y=2, *rest, z=3, **named):
        nonlocal a
        a += 1
        return x, y, rest, z, named

    keywords = {"z": 1, "w": 2}
    first, *others = (inner(a), inner(a, y=b), inner(*[a, b, 1], **keywords), inner(*range(3)))
    partial = functools.partial(inner, 1, z=b)
    return first, others, partial(), (lambda: a)(), operator.add(a, b), sorted(locals())[:2]


def objects(a, b):
    derived = Derived(a, b, c=1)
    derived.half += 1
    point = Point(a, b)
    match derived, point:
        case Derived(0), _:
            matched = None
        case Derived(value), (x, y) if x < y:
            matched = value
        case _:
            matched = "other"
    return derived.describe(), 1 + derived, -derived, derived.missing, matched, point[1] + Colour(1)


def definitions(a, b):
    def decorator(function):
        return functools.wraps(function)(lambda: function() + a)

    @decorator
    @decorator
    def constant():
        return b

    @dataclasses.dataclass
    class Local:
        size: int = a

    return constant(), Local().size, [x * a for x in range(b) if x], dict.fromkeys({1, a}, b)


def comprehensions(a, b):
    """From Python 3.12 these run in their function's frame, where a name may have two slots."""
    c, d = a + b, a * b

    def shadows():
        return [a * 2 for a in range(3)], a, b

    def makes_closures():
        return [b for b in (b, 1)], (lambda: b)(), (lambda: c)(), d  # noqa: C416

    def makes_one_closure():
        return {a: a + 1 for a in range(a)}, (lambda: c)(), d

    functions = shadows, makes_closures, makes_one_closure
    return [(function(), function.__code__.co_freevars) for function in functions]


def loops(a, b):
    def counted():
        try:
            received = yield a
            while received != 0:
                received = yield received or b
        finally:
            log.append("closed")

    log, generator = [], counted()
    log += next(generator), generator.send(7), next(generator)
    generator.close()
    for index, (x, y) in enumerate(zip(Derived(a), map(abs, range(9)), strict=False)):
        if index == 1:
            continue
        log.append(x + y)
    else:
        log.append(any(x > b for x in log[4:]))
    return log, tuple(x for x in "ab"), [*Derived(2)], {*reversed(log[:2])}


def errors(a, b):
    log = []
    for action in (lambda: a // 0, lambda: Derived(a) - 1, lambda: Base(1, 2), lambda: a.nothing):
        try:
            with contextlib.ExitStack() as stack, contextlib.suppress(KeyError):
                stack.callback(log.append, "left")
                unread = action()  # noqa: F841
        except (ZeroDivisionError, TypeError, AttributeError) as error:
            log.append(str(error))
        finally:
            log.append(b)
    try:
        assert a > b, f"{a} <= {b}"
    except* AssertionError as group:
        log.append(len(group.exceptions))
    if a > b:
        maybe = 1
    try:
        return log, maybe
    except NameError:
        return log


@pytest.mark.parametrize(
    "function", [operators, calls, objects, definitions, comprehensions, loops, errors]
)
@pytest.mark.parametrize("args", [(3, 5), (6, 2)])
def test_each_kind_of_syntax(function, args):
    assert watched(function, *args) == function(*args)
    twin = types.FunctionType(twin_of(function.__code__), globals())
    assert twin(*args) == function(*args)  # with no watcher


def functions_in(module):
    for _, value in inspect.getmembers(module):
        members = vars(value).values() if isinstance(value, type) else [value]
        for member in members:
            is_own = isinstance(member, types.FunctionType) and member.__globals__ is vars(module)
            if is_own and not {"SEND", "GET_AITER"} & opnames(member.__code__):
                yield member


def opnames(code):
    return {instruction.opname for instruction in dis.get_instructions(code)}


def use_the_standard_library():
    parser = argparse.ArgumentParser(prog="p")
    parser.add_argument("--size", type=int, nargs="+", help="the sizes")
    source = inspect.getsource(errors)
    return (
        parser.parse_args(["--size", "1", "2"]),
        parser.format_help(),
        list(difflib.ndiff(source.splitlines(), source.replace("log", "lag").splitlines())),
        ast.unparse(ast.parse(source)),
        statistics.variance([fractions.Fraction(n, 7) for n in range(9)]),
        json.decoder.py_scanstring('"a\\n\\u00e9"', 1),
    )


def test_the_standard_library_works_as_twins(monkeypatch):
    want = use_the_standard_library()
    for module in (argparse, difflib, ast, statistics, fractions, json.decoder):
        for function in set(functions_in(module)):
            monkeypatch.setattr(function, "__code__", twin_of(function.__code__))
    assert use_the_standard_library() == want
    assert watched(use_the_standard_library) == want


def test_no_source_file_is_needed():
    namespace = {}
    exec("def f(x): return x * 2", namespace)
    watcher = Bystander()
    assert watcher.watch(namespace["f"], (np.ones(1),), {}) == 2
    assert watcher.on_arrays == [operator.mul]


def test_each_array_operation_reaches_the_watcher_through_any_python():
    class Scaler:
        def __call__(self, x):
            return [self.scaled(y) for y in (x,)]

        @staticmethod
        def scaled(x):
            x[0] = np.exp(-x[1:])[0]

    watcher = Bystander()
    watcher.watch(lambda x: functools.partial(Scaler(), x)(), (np.ones(2),), {})
    names = [function.__name__ for function in watcher.on_arrays]
    assert (names, watcher.foreign_calls) == (["getitem", "neg", "exp", "getitem", "setitem"], [])


def test_every_form_of_call_reaches_the_watcher():
    def function(x):
        return np.sum(x), np.sum(x, axis=0), np.sum(*[x]), np.sum(x, **{"axis": 0}), x.sum(axis=0)  # noqa: PIE804

    watcher = Bystander()
    watcher.watch(function, (np.ones(2),), {})
    assert [x.__name__ for x in watcher.on_arrays if x is not getattr] == ["sum"] * 5


def test_unwatched_code_is_announced():
    def function():
        for _ in Derived(2):
            sys.getrecursionlimit()

    watcher = Bystander()
    watcher.watch(function, (), {})
    assert watcher.foreign_calls == [next, sys.getrecursionlimit] * 2 + [next]


def test_filtering_warnings_is_harmless():
    def function():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.filterwarnings("ignore", "dull")
            warnings.warn("dull", stacklevel=1)
            warnings.warn("urgent", stacklevel=1)
        return [str(warning.message) for warning in caught]

    watcher = Bystander()
    assert watcher.watch(function, (), {}) == ["urgent"]
    assert watcher.foreign_calls == []


def test_a_class_may_refuse_an_operator_in_place():
    class Frozen:
        __iadd__ = None

        def __add__(self, other):
            return other

    def function(x):
        x += 1

    assert watched(lambda x: x + 1, Frozen()) == 1
    with pytest.raises(TypeError, match="not callable"):
        watched(function, Frozen())

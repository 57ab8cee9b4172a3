"""A bound template gives what its function would, for any inputs that it accepts."""

import operator

import numpy as np
import pytest
from hypothesis import given

from mgbcore import TensorLayout
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.shapes.classes import ShapeClasses, postponed
from mgbcore._ext.shapes.derivation import larger, smaller
from tests.support import pick, rngs

ARITHMETIC = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod
EXTREMES = min, max, smaller, larger
COMPARISONS = operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge


def call(classes, function, *inputs):
    found = classes.find(inputs)
    return classes.make(function, inputs) if found is None else found


def outcome(function, *args):
    try:
        return function(*args)
    except (ZeroDivisionError, ValueError) as error:
        return type(error)


@given(rngs)
def test_any_arithmetic_with_branches(rng):
    seed = rng.integers(2**32)

    def function(*numbers):
        own, values = np.random.default_rng(seed), [*numbers, 0, 1, -3, 2**62]
        for _ in range(8):
            one, other = (values[own.integers(len(values))] for _ in range(2))
            values.append(pick(own, ARITHMETIC + EXTREMES)(one, other))
            if own.random() < 0.2 and pick(own, COMPARISONS)(values[-1], one):
                values[-1] = pick(own, [abs, int, operator.neg, lambda x: x / 2 > 1])(values[-1])
        return values

    classes = ShapeClasses()
    for numbers in rng.integers(-9, 9, (30, 3)).tolist():
        assert outcome(call, classes, function, *numbers) == outcome(function, *numbers)


def test_layouts_are_derived_and_compared():
    def function(layout, rows):
        part, offset = layout.subtensor(np.s_[1:rows, ::-1])
        dense = TensorLayout((part.shape[1], part.shape[0]), np.int8)
        return part, offset, dense, part.is_contiguous, dense.shape == part.shape, part.span

    classes = ShapeClasses()
    for rows, columns in np.random.default_rng(0).integers(1, 30, (300, 2)).tolist():
        inputs = TensorLayout((rows + 1, columns), np.float32), rows
        assert call(classes, function, *inputs) == function(*inputs)
    assert classes.missed < 12


def test_a_length_that_is_given_away_becomes_a_condition():
    classes = ShapeClasses()
    for length, width in [(2, 1), (3, 1), (3, 5), (4, 5), (3, 7)]:
        got = call(classes, lambda n, m: (np.arange(n).tolist(), m * 2), length, width)
        assert got == (list(range(length)), width * 2)
    assert (classes.bound, classes.missed) == (2, 3)


def test_derive_keeps_a_class_wide():
    classes = ShapeClasses()
    for length in range(2, 20):
        assert call(classes, lambda n: derive(np.arange, n), length).tolist() == list(range(length))
    assert classes.missed == 2


@pytest.mark.parametrize("use", [lambda n: {n: n}[n], lambda n: n**2, lambda n: int(np.sqrt(n))])
def test_what_cannot_be_noted_is_done_for_each_shape_and_tried_ever_more_rarely(use):
    classes = ShapeClasses()
    assert [call(classes, use, n) for n in range(1000)] == list(map(use, range(1000)))
    assert len(classes) == 0
    assert classes.derived < 20


def test_an_error_that_is_caught_leaves_no_template():
    def function(layout):
        try:
            return layout.try_reshape((2, -1))
        except ValueError:
            return layout

    classes = ShapeClasses()
    for length in (3, 5, 4, 6, 7):
        layout = TensorLayout(length, bool)
        assert call(classes, function, layout) == function(layout)


def test_a_postponed_value_is_that_of_its_own_binding():
    classes = ShapeClasses()
    later = [call(classes, lambda n: postponed({"twice": [n * 2]}), n) for n in range(5, 10)]
    assert [value() for value in later] == [{"twice": [n * 2]} for n in range(5, 10)]
    assert classes.bound == 3

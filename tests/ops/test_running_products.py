"""Derivatives of any order, where factors are zero."""

import itertools

import numpy as np
import pytest

import mgbcore as mg
from tests.support import any_device, tensor

ROWS = np.array([*itertools.product([0.0, 1], repeat=5)]) * [2, -3, 0.5, 5, 1.5]


def along(function, direction):
    gradient = mg.grad(function)
    return lambda x: (gradient(x) * direction).sum()


def exact_gradient(function, x, directions):
    """Each row's result is linear in each element, so a unit difference is a derivative."""

    def by(function, column):
        return lambda x: function(x + np.eye(5)[column]) - function(x)

    total = np.zeros_like(x)
    for *columns, last in itertools.permutations(range(5), len(directions) + 1):
        derivative, weight = by(function, last), 1
        for direction, column in zip(directions, columns, strict=True):
            derivative, weight = by(derivative, column), weight * direction[:, column]
        total[:, last] += derivative(x) * weight
    return total


@any_device
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_cumulative_prod(order):
    weights, *directions = np.random.default_rng(0).normal(size=(order, *ROWS.shape))

    def loss(x):
        return (mg.cumulative_prod(x.T, axis=0).T * weights).sum()

    for direction in directions:
        loss = along(loss, direction)
    want = exact_gradient(lambda x: (x.cumprod(1) * weights).sum(1), ROWS, directions)
    np.testing.assert_allclose(mg.grad(loss)(tensor(ROWS)), want, 1e-10, 1e-10)


@pytest.mark.parametrize("dtype", [None, "f4", "f8"])
def test_second_derivatives_with_casts_open_lengths_and_saving(dtype, tmp_path):
    slopes = mg.grad(lambda x: (mg.cumulative_prod(x, dtype=dtype) ** 2).sum())
    curvature = mg.grad(lambda x: slopes(x).sum())
    mg.trace(curvature, mg.Spec((None,), "f4")).compile().save(tmp_path / "curvature")
    for run in (curvature, mg.load(tmp_path / "curvature")):
        assert run(np.float32([2, 0, 0, 3])).tolist() == [2, 8, 0, 0]
        assert run(np.float32([2, 3])).tolist() == [44, 32]
        assert run(np.float32([])).shape == (0,)


@any_device
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_prod(order):
    weights, *directions = np.random.default_rng(0).normal(size=(order, *ROWS.shape))

    def loss(x):
        return (x.T[:, :, None].prod((0, 2)) * weights[:, 0]).sum()

    for direction in directions:
        loss = along(loss, direction)
    want = exact_gradient(lambda x: x.prod(1) * weights[:, 0], ROWS, directions)
    np.testing.assert_allclose(mg.grad(loss)(tensor(ROWS)), want, 1e-10, 1e-10)

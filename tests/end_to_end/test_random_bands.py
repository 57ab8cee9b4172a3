"""Random stencils, products, sorts and gradients give NumPy's values in bands of any size."""

import re

import numpy as np
import pytest
from hypothesis import given, settings

import mgbcore as mg
from mgbcore.passes.bands import policy
from mgbcore.runtime import limits
from tests.support import assert_same, pick, rngs


class Program:
    """Its values stay small whole numbers, so that sums are exact in any order."""

    def __init__(self, seed, inputs, is_differentiable):
        self.rng, self.values = np.random.default_rng(seed), list(inputs)
        self.actions = [self.compute, self.stencil, self.stencil, self.shift, self.product]
        self.actions += [self.center, self.view, self.update, self.index, self.image]
        if not is_differentiable:
            self.actions += [self.order, self.position, self.factorise, self.spectrum]

    def run(self, length):
        for _ in range(length):
            x = self.recent()
            value = pick(self.rng, self.actions)(x, int(self.rng.integers(x.ndim)))
            if value is not None and 1 < value.size < 6000:
                self.values.append(value - 7 * np.floor(value / 7) - 3)
        results = [self.recent() for _ in range(self.rng.integers(1, 4))]
        return [pick(self.rng, [x, x, x.sum(0), x.sum(), x.sum(-1)]) for x in results]

    def recent(self):
        return self.values[-min(self.rng.geometric(0.6), len(self.values))]

    def numbers(self, *shape):
        return self.rng.integers(-2, 3, shape).astype(float)

    def compute(self, x, axis):
        return x * pick(self.rng, [y for y in self.values if y.shape == x.shape]) + 1

    def stencil(self, x, axis):
        reach, before = int(self.rng.integers(1, 5)), (slice(None),) * axis
        if x.shape[axis] <= reach + 1:
            return None
        choices = [
            lambda: x[(*before, slice(reach, None))] - 2 * x[(*before, slice(-reach))],
            lambda: np.diff(x, 2, axis),
            lambda: x[(*before, slice(1, None, 2))] + x[(*before, slice(0, -1, 2))],
            lambda: np.lib.stride_tricks.sliding_window_view(x, reach + 1, axis).sum(-1),
        ]
        return pick(self.rng, choices)()

    def shift(self, x, axis):
        widths = self.rng.integers(0, 3, (x.ndim, 2)).tolist()
        choices = [
            lambda: np.roll(x, self.rng.integers(-3, 4), axis) - x,
            lambda: np.pad(x, widths, pick(self.rng, ["constant", "edge", "reflect", "wrap"])),
            lambda: np.concatenate([x * 2, x, np.flip(x, axis)], axis),
        ]
        return pick(self.rng, choices)()

    def product(self, x, axis):
        choices = [
            lambda: x @ self.numbers(x.shape[-1], self.rng.integers(1, 9)),
            lambda: np.swapaxes(x, -1, -2) @ x,
            lambda: x @ np.swapaxes(x, -1, -2),
        ]
        return pick(self.rng, choices)() if x.ndim > 1 else x[:, None] * x[:9]

    def center(self, x, axis):
        return x - np.sum(x, axis, keepdims=True)

    def view(self, x, axis):
        choices = [
            lambda: x.transpose(self.rng.permutation(x.ndim)),
            lambda: x.reshape(x.shape[::-1]),
            lambda: x.reshape(-1),
            lambda: x.reshape(2, -1) if x.size % 2 == 0 else x,
        ]
        return pick(self.rng, choices)()

    def update(self, x, axis):
        y, before = x + 1, (slice(None),) * axis
        for _ in range(self.rng.integers(1, 4)):
            one, other = self.rng.integers(x.shape[axis], size=2).tolist()
            if self.rng.random() < 0.5:
                y[(*before, one, ...)] = y[(*before, other, ...)] * 2
            else:
                y[(*before, slice(one, None))] += x[(*before, slice(one, None))]
        return y

    def index(self, x, axis):
        if self.rng.random() < 0.5:
            return np.take(x, self.rng.integers(x.shape[axis], size=7), axis)
        return np.take_along_axis(x, self.rng.integers(x.shape[axis], size=x.shape), axis)

    def image(self, x, axis):
        if x.ndim not in (2, 3) or min(x.shape[-2:]) < 3:
            return None
        images = x[(None,) * (4 - x.ndim)]
        height, width = self.rng.integers(3, 30, 2).tolist()
        weight, stride = self.numbers(2, images.shape[1], 3, 2), int(self.rng.integers(1, 4))
        choices = [
            lambda: mg.nn.conv2d(images, weight, stride=stride, padding=(2, 1)),
            lambda: mg.nn.avg_pool2d(images, 2, stride) * 4,
            lambda: mg.vision.resize(images, (height, width), interp_mode="nearest"),
        ]
        result = pick(self.rng, choices)()[0]
        return np.asarray(result) if isinstance(x, np.ndarray) else result

    def order(self, x, axis):
        return pick(self.rng, [np.sort, np.cumsum])(x, axis) - np.max(x, axis, keepdims=True)

    def factorise(self, x, axis):
        """Two results of one call, which later steps may read in different ways."""
        matrices = x[..., None, None] * self.numbers(2, 2) + self.numbers(2, 2) + 0.5
        first, second = pick(self.rng, [np.linalg.eigh, np.linalg.qr])(matrices)
        parts = [np.floor(3 * part).reshape(*x.shape, -1).sum(-1) for part in (first, second)]
        self.values.append(np.clip(parts[0], -3, 3))
        return pick(self.rng, [parts[1], parts[0] - np.roll(parts[1], 1, axis)])

    def spectrum(self, x, axis):
        return np.floor(np.fft.rfft(x, axis=axis).real + 0.123)

    def position(self, x, axis):
        return x + pick(self.rng, [np.argmax, np.argmin])(x, axis, keepdims=True)


def random_case(rng):
    shape = pick(rng, [(rng.integers(20, 300),), rng.integers(2, 40, 2), rng.integers(2, 14, 3)])
    inputs = [rng.integers(-3, 4, shape).astype(float, pick(rng, "CCF")) for _ in range(2)]
    seed, length, is_gradient = rng.integers(2**32), rng.integers(1, 12), rng.random() < 0.3

    def function(*xs):
        return Program(seed, xs, is_gradient).run(length // (1 + is_gradient))

    def loss(xs):
        return sum(np.sum(result * result) for result in function(*xs))

    return (lambda *xs: mg.grad(loss)(list(xs))) if is_gradient else function, inputs


def assert_all_equal(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert_same(np.asarray(ours) + 0, np.asarray(theirs) + 0)  # a sum's zero may have any sign


def random_policy(rng):
    large = pick(rng, [8, 64, 512])
    return policy.Policy(large, pick(rng, [1, 200]), pick(rng, [1, 2000, 1 << 20]), 1 << 12, True)


@settings(max_examples=settings().max_examples * 2)
@given(rngs)
def test_tiny_bands_change_no_value(rng):
    function, inputs = random_case(rng)
    want = function(*inputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy, "DEFAULT", random_policy(rng))
        compiled = mg.compile(function)
        for threads in (1, 2, 5):
            with mg.num_threads(threads):
                assert_all_equal(compiled(*inputs), want)


@given(rngs)
def test_an_argument_may_take_what_is_computed_from_it(rng):
    def update(x):
        for axis, kind in choices:
            value = (x - x.sum(axis, keepdims=True), np.roll(x * 2, 1, axis), np.sort(x, axis) + x)[
                kind
            ]
            x[...] = np.clip(value, -9, 9)

    choices = rng.integers(0, [2, 3], (3, 2)).tolist()
    x, want = np.stack([rng.integers(-3, 4, rng.integers(2, 40, 2)).astype(float)] * 2)
    key = pick(rng, [np.s_[:], np.s_[::-1], np.s_[:, ::2]])
    with pytest.MonkeyPatch.context() as patch, mg.num_threads(pick(rng, [1, 3])):
        patch.setattr(policy, "DEFAULT", random_policy(rng))
        mg.compile(update)(x[key])
    update(want[key])
    assert_all_equal([x], [want])


def result_or_least(function, inputs, limit):
    try:
        limited = mg.compile(function, memory_limit=limit)
        plan = limited.plan(*inputs)
        assert plan.arena_bytes + plan.workspace_bytes <= limit
        return limited(*inputs)
    except MemoryError as error:
        return int(re.search(r"at least ([\d,]+)", str(error))[1].replace(",", ""))


@settings(max_examples=settings().max_examples // 2)
@given(rngs)
def test_a_random_limit_is_met_or_else_the_least_that_it_names_is(rng):
    function, inputs = random_case(rng)
    want, limit = function(*inputs), int(2 ** rng.uniform(8, 17))
    with pytest.MonkeyPatch.context() as patch, mg.num_threads(pick(rng, [1, 3])):
        patch.setattr(limits, "_SMALLEST_BANDED_BYTES", 64)
        while isinstance(got := result_or_least(function, inputs, limit), int):
            assert got > limit  # it may be refused again, but only at a later program
            limit = got
    assert_all_equal(got, want)

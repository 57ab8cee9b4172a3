"""Seeded random programs give the same bits in NumPy, eager and compiled."""

import itertools
import math
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings

import mgbcore as mg
from mgbcore.dispatch.apply import apply
from mgbcore.passes import inline_maps, ordering
from mgbcore.passes.bands import policy
from tests.support import (
    any_device,
    assert_same,
    moving_strides,
    pick,
    random_basic_key,
    random_shape,
    random_values,
    rngs,
    strided,
    tensor,
)

TINY_BANDS = policy.Policy(16, 100, 600, 1 << 12, allows_thin_bands=True)
DTYPES = ["f4", "f8", "i4", "i2"]


class Program:
    """Makes its choices as it runs, from shapes alone, so that every run makes the same ones."""

    def __init__(self, seed, inputs):
        self.rng = np.random.default_rng(seed)
        self.values = [(x, False) for x in inputs]  # with whether each may be written

    def actions(self):
        actions = [self.view, self.view, self.reshape, self.compute, self.compute, self.update]
        return [*actions, self.gather, self.scatter, self.reduce, self.rearrange]

    def run(self, length):
        for _ in range(length):
            pick(self.rng, self.actions())(*self.recent())
        results = [self.recent()[0] for _ in range(3)]
        if self.rng.random() < 0.3:
            results.append(results[0][results[0] > 0] + 1)
        return results

    def recent(self):
        return self.values[-min(self.rng.geometric(0.35), len(self.values))]

    def keep(self, value, writable=True):
        # A 0-d result is an immutable scalar in NumPy.
        self.values.append((value, writable) if value.ndim else (value[None].copy(), True))

    def partner(self, x):
        """A value that broadcasts to `x`."""
        fitting = [y for y, _ in self.values if y.shape == x.shape[x.ndim - y.ndim :]]
        return pick(self.rng, [*fitting, *fitting, np.flip(x) if x.ndim else x, 2])

    def view(self, x, writable):
        if self.rng.random() < 0.5:
            self.keep(x.transpose(self.rng.permutation(x.ndim)), writable)
        elif x.ndim < 6:
            key = random_basic_key(self.rng, x.shape)
            if x[key].size or self.rng.random() < 0.1:
                self.keep(x[key], writable)

    def reshape(self, x, writable):
        self.keep(x.reshape(pick(self.rng, [(-1,), x.shape[::-1], (1, *x.shape)])), writable)

    def compute(self, x, _):
        y, dtype, order = self.partner(x), pick(self.rng, DTYPES), pick(self.rng, "CFK")
        choices = [
            lambda: x + y,
            lambda: x - y,
            lambda: np.maximum(x, y) + 1,
            lambda: x * (x > y),
            lambda: np.clip(x, -999, 999).astype(dtype, order=order),
            lambda: np.full_like(x, 3),
        ]
        self.keep(pick(self.rng, choices)())

    def gather(self, x, _):
        axis = self.rng.integers(x.ndim)
        if x.size:
            indices = self.rng.integers(-x.shape[axis], x.shape[axis], x.shape[axis])
            # Another array's values choose the rows, where one fits.
            own = np.argmax(self.partner(x) + x, axis, keepdims=True)
            taken = np.take_along_axis(x, own, axis) if self.rng.random() < 0.3 else x
            self.keep((x.take(indices, axis) + taken).copy())

    def scatter(self, x, writable):
        if not (writable and x.size):
            return self.keep(x.copy())
        rows = self.rng.integers(len(x), size=len(x))
        values = np.clip(self.partner(x), -999, 999)
        match self.rng.integers(4):
            case 0:
                x[self.rng.permutation(len(x))] = values
            case 1:
                x[x > self.partner(x)] = 7
            case _:
                pick(self.rng, [np.add, np.maximum]).at(x, rows, values)
        return None

    def reduce(self, x, _):
        axis, keepdims = self.rng.integers(x.ndim), self.rng.random() < 0.7
        if x.size:
            # Integers sum to the same bits in any order.
            whole = np.clip(x, -999, 999).astype("i4")
            reduce = pick(self.rng, [x.max, x.min, whole.sum, whole.sum])
            # Adding 0 hides which of two zeros an extreme has found.
            self.keep((reduce(axis, keepdims=keepdims) + 0).astype(x.dtype).copy())
            if keepdims:
                self.keep((x - self.values[-1][0]).copy())

    def rearrange(self, x, _):
        axis, mode = self.rng.integers(x.ndim), pick(self.rng, ["constant", "edge", "reflect"])
        choices = [
            lambda: np.concatenate([x + 1, x[::-1], x], axis),
            lambda: np.stack([x, x * 2], axis),
            lambda: np.roll(x, 3, axis),
            lambda: np.pad(x - 1, np.outer(np.arange(x.ndim) == axis, [1, 2]), mode),
        ]
        if 0 < x.size < 100_000 and x.ndim < 6:
            self.keep(pick(self.rng, choices)().copy())

    def update(self, x, writable):
        if not writable:
            return self.keep(x.copy())
        key = (*random_basic_key(self.rng, x.shape),)
        key = key if ... in key else (*key, ...)
        y = self.partner(x[key])
        if self.rng.random() < 0.5 and np.can_cast(np.result_type(y), x.dtype, "same_kind"):
            x[key] += y
        else:
            x[key] = np.clip(y, -999, 999) if self.rng.random() < 0.5 else x[key] * 1
            x[key] = y if np.result_type(y) == x.dtype else x[key]
        return None


class EverydayProgram(Program):
    """Also branches on values, calls foreign code, drops and keeps arrays, and writes inputs."""

    def __init__(self, seed, inputs, kept):
        super().__init__(seed, inputs)
        self.values, self.kept = [(x, True) for x in inputs], kept

    def actions(self):
        return [
            *super().actions(),
            self.branch,
            self.call_foreign,
            self.alias,
            self.create,
            self.drop,
        ]

    def branch(self, x, writable):
        if x.size and np.max(x) > pick(self.rng, [0, 50, 500]):
            self.keep(x - (x.min() + 0))
        elif (kept := x[x > 1]).size:
            self.keep(kept[: len(kept) // 2 + 1] * 2)

    def call_foreign(self, x, writable):
        match self.rng.integers(4):
            case 0:
                self.kept.append(zlib.crc32(b"nothing to do with arrays"))
            case 1:
                self.keep(scipy.ndimage.maximum_filter(x, 2))
            case 2 if writable and x.size:
                memoryview(x)[(0,) * x.ndim] = 5
            case _ if writable:
                x.sort(-1, kind="stable")

    def alias(self, x, writable):
        choices = [
            lambda: np.asarray(x),
            lambda: np.ascontiguousarray(x),
            lambda: x.ravel(pick(self.rng, "CFK")),
            lambda: x.astype(x.dtype, copy=False),
            lambda: np.moveaxis(x, 0, -1),
            lambda: x[..., np.arange(x.shape[-1])[::-1]],
        ]
        self.keep(pick(self.rng, choices)(), writable)

    def create(self, x, _):
        canvas = np.zeros((len(x) + 2, *x.shape[1:]), x.dtype, pick(self.rng, "CF"))
        canvas[self.rng.integers(3) :][: len(x)] = x
        self.keep(canvas)

    def drop(self, x, _):
        if self.rng.random() < 0.3:
            self.kept.append(x)
        if len(self.values) > 2:
            del self.values[self.rng.integers(len(self.values))]


class Choices:
    """Replays fractions that were drawn before, since a trace allows no draw."""

    def __init__(self, fractions):
        self.random = iter(fractions).__next__

    def integers(self, count):
        return int(self.random() * count)

    def geometric(self, chance):
        return 1 + int(math.log(1 - self.random(), 1 - chance))

    def permutation(self, count):
        return sorted(range(count), key=lambda _: self.random())


class AnyShapeProgram(Program):
    """Makes the same calls whatever the lengths are, and adds floats, whose order shows."""

    def __init__(self, fractions, x):
        self.rng, self.values = Choices(fractions), [(x, False)]

    def actions(self):
        return [
            self.view,
            self.view,
            self.compute,
            self.compute,
            self.reduce,
            self.resize,
            self.mask,
        ]

    def partner(self, x):
        return pick(self.rng, [np.flip(x), x[:1], x[..., -1:], x, 2])

    def view(self, x, writable):
        cuts = [np.s_[1:], np.s_[:-2], np.s_[::-1], np.s_[::2], np.s_[:], np.s_[:], np.s_[:5]]
        key = tuple(pick(self.rng, cuts) for _ in x.shape)
        choices = [
            lambda: x[key],
            lambda: x.transpose(self.rng.permutation(x.ndim)),
            lambda: x[x.shape[0] // 2 :],
            lambda: x.reshape(x.shape[0], math.prod(x.shape[1:])),
        ]
        self.keep(pick(self.rng, choices)())

    def reduce(self, x, _):
        axis, x = self.rng.integers(x.ndim), np.clip(x, -99, 99) / 7
        total = pick(self.rng, [np.sum, np.sum, np.mean, np.var])(x, axis, keepdims=True)
        self.keep(x - total if self.rng.random() < 0.7 else total)

    def resize(self, x, _):
        axis = self.rng.integers(x.ndim)

        def pasted():
            canvas = np.zeros_like(x, shape=(x.shape[0] + 3, *x.shape[1:]))
            canvas[1:-2] = x
            return canvas

        choices = [
            lambda: np.concatenate([x + 1, x[::-1], x], axis),
            lambda: np.roll(x, x.shape[0] // 3, axis),
            lambda: np.pad(x, [(1, -length % 4) for length in x.shape]),
            lambda: x[np.arange(x.shape[0])[::-2]],
            pasted,
        ]
        self.keep(pick(self.rng, choices)())

    def mask(self, x, _):
        self.keep(x[np.sum(x > 0, tuple(range(1, x.ndim))) % 2 == 0] * 2)


def random_case(rng):
    shape = random_shape(rng, pick(rng, [30, 200, 200, 200, 40_000]), 4) or (3,)
    inputs = [strided(rng, shape, pick(rng, DTYPES), random_values) for _ in range(2)]
    seed, length = rng.integers(2**32), rng.integers(1, 30)

    def function(*xs):
        return Program(seed, xs).run(length)

    with np.errstate(all="ignore"):
        return function, inputs, function(*inputs)


def assert_all_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert_same(ours, theirs)


@pytest.fixture(params=["as shipped", "for tiny tensors"])
def thresholds(request, monkeypatch):
    """Small programs then take the paths that otherwise only large ones do."""
    if request.param == "for tiny tensors":
        monkeypatch.setattr(policy, "DEFAULT", TINY_BANDS)
        monkeypatch.setattr(inline_maps, "_SMALLEST_RECOMPUTED_BYTES", 1)
        monkeypatch.setattr(ordering, "_WORTH_ORDERING_BYTES", 1)
    return request.param


@any_device
@settings(max_examples=settings().max_examples * 3)
@given(rngs)
def test_numpy_eager_and_compiled_agree(thresholds, rng):
    function, inputs, want = random_case(rng)
    compiled = mg.compile(function)
    with mg.num_threads(pick(rng, [1, 3])):
        assert_all_same(function(*map(tensor, inputs)), want)
        assert_all_same(compiled(*map(tensor, inputs)), want)
        for arena in itertools.chain(*compiled._tables.arenas.idle.values()):
            arena[...] = rng.integers(0, 256, arena.shape, np.uint8)
        assert_all_same(compiled(*map(tensor, inputs)), want)


@any_device
@settings(max_examples=settings().max_examples // 4)
@given(rngs)
def test_eight_threads_share_one_function(thresholds, rng):
    function, inputs, _ = random_case(rng)
    compiled = mg.compile(function)
    calls = [[(x * number).astype(x.dtype) for x in inputs] for number in range(8)] * 3
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda arrays: compiled(*map(tensor, arrays)), calls))
    with np.errstate(all="ignore"):
        for arrays, got in zip(calls, results, strict=True):
            assert_all_same(got, function(*arrays))


@pytest.mark.parametrize("policy", ["always", "auto"])
@settings(max_examples=settings().max_examples * 2)
@given(rngs)
def test_everyday_programs_do_what_they_do_plain(monkeypatch, policy, rng):
    monkeypatch.setenv("MGBCORE_RECORD", policy)
    sizes = [30, 200, 2000] if policy == "always" else [200, 50_000, 50_000, 300_000]
    shape = random_shape(rng, pick(rng, sizes), 4) or (3,)
    seed, length, dtypes = rng.integers(2**32), rng.integers(1, 25), rng.choice(DTYPES, 2)

    def function(kept, *xs):
        return EverydayProgram(seed, xs, kept).run(length)

    def outcome(run, values_seed):
        own, kept = np.random.default_rng(values_seed), []
        inputs = [strided(own, shape, dtype, random_values) for dtype in dtypes]
        with np.errstate(all="ignore"):
            return [*run(kept, *inputs), *inputs, *map(np.asarray, kept)]

    compiled = mg.compile(function)
    for values_seed in (seed, seed, seed + 1):
        got, want = outcome(compiled, values_seed), outcome(function, values_seed)
        assert_all_same(got, want)
        for describe in (type, moving_strides, lambda x: x.flags.writeable):
            assert list(map(describe, got)) == list(map(describe, want))
        assert sharing(got) == sharing(want)


@pytest.mark.parametrize("through", ["compile", "trace", "grad", "eager"])
@settings(max_examples=settings().max_examples // 4)
@given(rngs)
def test_a_shape_gives_the_same_bits_whichever_shapes_came_before(
    thresholds, monkeypatch, through, rng
):
    fractions, length, ndim = rng.random(300).tolist(), int(rng.integers(1, 12)), rng.integers(1, 4)
    order, dtype = rng.permutation(ndim), pick(rng, DTYPES[: 2 if through == "grad" else None])

    def function(x):
        # On a tensor, since NumPy warns of an empty mean.
        results = AnyShapeProgram(fractions, mg.asarray(x)).run(length)
        return sum(mg.sum(y * 1.0) for y in results) if through == "grad" else results

    def new_function():
        if through == "trace":
            return mg.trace(function, mg.Spec([None] * ndim, dtype)).compile()
        if through == "eager":
            apply.cache.clear()
        return {"compile": mg.compile, "grad": mg.value_and_grad}.get(through, partial)(function)

    def new_input():
        shape = [pick(rng, [0, 1, 2, 8, 8, *rng.integers(3, 40, 12)]) for _ in order]
        whole = random_values(rng, (*shape[:-1], shape[-1] + pick(rng, [0, 0, 3])), dtype)
        return whole[..., : shape[-1]].transpose(order)

    inputs, shared = [new_input() for _ in range(12)], new_function()
    if through == "grad" and thresholds == "for tiny tensors":
        # Cut down to a few elements, a backward pass has over a thousand steps to plan. Its class
        # is also so narrow that only a neighbouring shape is likely to be bound.
        monkeypatch.setattr(policy, "DEFAULT", TINY_BANDS._replace(large_bytes=128, most_copies=12))
        inputs = [*inputs[:3], inputs[1][1:], inputs[2][..., 1:]]
    for x, got in zip(inputs, [shared(x) for x in inputs], strict=True):
        assert_all_same(got, new_function()(x))


def sharing(arrays):
    return [(x is y, np.may_share_memory(x, y)) for x, y in itertools.combinations(arrays, 2)]

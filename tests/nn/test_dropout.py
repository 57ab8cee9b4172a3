"""Dropout's values, the quality of its masks, and when a new one is drawn."""

import math
import os
import pickle

import numpy as np
import pytest
from numpy.random import default_rng

import mgbcore as mg
from mgbcore.nn import dropout
from tests.support import any_device, assert_same, ramp, run_python, strided, tensor

ONES = np.ones((8, 32))
SPEC = mg.Spec((None, 32), np.float64)


def expected(array, drop_prob, generator):
    """SplitMix64 over the row-major positions, from the generator's next 64 bits."""
    z = np.arange(array.size, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z += generator.integers(2**64, dtype=np.uint64)
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    is_dropped = ((z ^ z >> 31) < int(drop_prob * 2**64)).reshape(array.shape)
    wide = array.astype(np.promote_types(array.dtype, np.float32))
    return np.where(is_dropped, 0, wide * (1 / (1 - drop_prob))).astype(array.dtype)


def twice(x, rng=None):
    dropout(x, 0.5, rng=rng)  # unread, but it advances the generator
    return dropout(x, 0.5, rng=rng), dropout(x, 0.5, rng=rng)


def all_differ(*masks):
    return len({np.asarray(mask).tobytes() for mask in masks}) == len(masks)


@any_device
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    "shape", [(), (0, 3), (7,), (40_001,), (3, 17_000), (5, 7, 30, 31), (2,) * 10]
)
def test_one_state_gives_one_result(shape, dtype):
    array = strided(default_rng(0), shape, dtype, lambda r, s, d: np.array(r.normal(size=s), d))
    x, want = tensor(array), expected(array, 0.3, default_rng(5))

    def function(x, rng):
        return dropout(x, 0.3, rng=rng)

    spec = mg.Spec([None] * len(shape), dtype, x.device)
    program = mg.trace(function, spec, default_rng()).compile()
    for run in (function, mg.compile(function), program):
        assert_same(run(x, default_rng(5)), want)
    for seed in (5, np.int64(5)):
        assert_same(function(x, seed), want)
        assert_same(mg.compile(function)(x, seed), want)


@pytest.mark.parametrize("threads", [1, 3])
def test_format_and_thread_count_change_nothing(threads):
    array = ramp(8, 5, 100, 90)
    x = mg.asarray(array).to_format("nhwc")
    with mg.num_threads(threads):
        for run in (dropout, mg.compile(dropout)):
            got = run(x, 0.5, rng=1)
            assert got.format == "nhwc"
            assert_same(got, expected(array, 0.5, default_rng(1)))


@pytest.mark.parametrize("drop_prob", [0.01, 0.5, 0.9])
def test_elements_are_dropped_independently(drop_prob):
    shape, spread = (512, 512), math.sqrt(drop_prob * (1 - drop_prob))
    first, second = (
        ((dropout(np.ones(shape), drop_prob, rng=seed).numpy() == 0) - drop_prob) / spread
        for seed in (0, 1)
    )
    products = [first * np.roll(first, lag) for lag in (1, 2, 3, 8, 64, 511, 512, 513, 4096, 2**16)]
    for scores in (first, first * second, *products):
        assert abs(scores.sum()) < 4.5 * 512
    for axis in (0, 1):
        assert abs((first.sum(axis) ** 2).mean() / 512 - 1) < 4.5 * math.sqrt(2 / 512)


@any_device
def test_a_dropped_infinity_or_nan_becomes_zero():
    is_kept = np.asarray(dropout(ONES, 0.5, rng=0)) != 0
    for odd in (np.inf, np.nan):
        got = dropout(tensor(ONES * odd), 0.5, rng=0)
        assert_same(got, np.where(is_kept, odd, 0), any_nan=True)


def test_arguments():
    x, generator = mg.asarray(ONES), default_rng(0)
    assert dropout(x, 0, rng=generator) is dropout(x, 0.5, False, rng=generator) is x
    assert generator.random() == default_rng(0).random()
    for drop_prob in (-0.1, 1, np.nan):
        with pytest.raises(ValueError, match=r"dropout.*drop_prob"):
            dropout(x, drop_prob, training=False)
    with pytest.raises(TypeError, match=r"dropout.*int64"):
        dropout([1, 2], 0.5)
    for rng, error in ((-1, ValueError), (0.5, TypeError), ("a", TypeError)):
        with pytest.raises(error, match="dropout: rng"):
            dropout(x, 0.5, rng=rng)
    with pytest.raises(TypeError, match="seed"):
        mg.compile(dropout)(x, 0.5, rng=np.float32(1))


def test_every_call_draws_new_masks(tmp_path):
    program = mg.trace(twice, SPEC).compile()
    program.save(tmp_path / "twice.mgb")
    compiled, loaded = mg.compile(twice), mg.load(tmp_path / "twice.mgb")
    for run in (twice, compiled, program, loaded, mg.compile(loaded)):
        assert all_differ(*run(ONES), *run(ONES))
    assert compiled.cache_info().misses == 1
    assert "random key" in repr(mg.trace(twice, SPEC))
    code = f"""if True:
        import numpy as np, mgbcore as mg
        print(mg.load({str(tmp_path / "twice.mgb")!r})(np.ones((8, 32)))[0].max())
    """
    assert run_python(code) == "2.0"


def test_a_generator_is_followed_as_in_eager_calls():
    def function(x, rngs):
        kept = dropout(x, 0.5, rng=rngs["a"])
        return kept[kept > 0].sum() * dropout(x, 0.5, rng=rngs["b"]), *twice(x, rngs["a"])

    def generators():
        return {"a": default_rng(1), "b": default_rng(2)}

    compiled, program = mg.compile(function), mg.trace(function, SPEC, generators()).compile()
    for run in (
        compiled,
        compiled,
        program,
        mg.compile(program),
        pickle.loads(pickle.dumps(program)),
    ):
        ours, theirs = generators(), generators()
        run.plan(ONES, ours if isinstance(run, mg.Program) else generators())
        for _ in range(2):
            assert_same(run(ONES, ours), function(ONES, theirs))
    assert compiled.cache_info().misses == 2  # the mask's count ends the first program


def test_a_captured_generator_advances_on_every_call(tmp_path):
    ours, theirs = default_rng(3), default_rng(3)
    compiled = mg.compile(lambda x: twice(x, ours))
    for _ in range(3):
        assert_same(compiled(ONES), twice(ONES, theirs))
    with pytest.raises(TypeError, match="no Generator"):
        mg.trace(compiled, SPEC).compile().save(tmp_path / "never.mgb")


@pytest.mark.parametrize("make", [default_rng, np.random.PCG64])
def test_a_generator_that_is_made_on_each_run_does_not_trace(make):
    model = {}

    def fresh(x):
        return dropout(x, 0.5, rng=make(0)).sum()

    def stored(x):
        model["rng"] = make(0)
        return dropout(x, 0.5, rng=model["rng"]).sum()

    for function in (fresh, stored, mg.grad(fresh)):
        assert_same(function(tensor(ONES)), function(tensor(ONES)))
        assert_same(mg.compile(function)(tensor(ONES)), function(tensor(ONES)))
        with pytest.raises(mg.TraceError, match="Write rng=seed"):
            mg.trace(function, SPEC)


def test_a_state_that_outlives_the_call_counts_as_captured():
    bits, model = np.random.PCG64(3), {}
    for function in (
        lambda x: dropout(x, 0.5, rng=bits),
        lambda x: dropout(x, 0.5, rng=model.setdefault("rng", default_rng(3))),
    ):
        compiled, theirs = mg.compile(function), default_rng(3)
        for _ in range(2):
            assert_same(compiled(ONES), dropout(ONES, 0.5, rng=theirs))


def test_a_stand_in_for_a_generator_is_never_returned():
    def function(x, rng):
        return dropout(x, 0.5, rng=rng), {"rng": rng}

    rng = default_rng(0)
    assert mg.compile(function)(ONES, rng)[1]["rng"] is rng
    with pytest.raises(mg.TraceError, match="cannot return its Generator"):
        mg.trace(function, SPEC, default_rng(0))
    outer = mg.compile(lambda x, rng: mg.compile(function)(x, rng)[0])
    assert_same(outer(ONES, default_rng(0)), dropout(ONES, 0.5, rng=0))


def test_a_call_that_traces_again_draws_once():
    def function(x, rows, rng):
        return dropout(x[:rows], 0.5, rng=rng)

    compiled, ours, theirs = mg.compile(function), default_rng(3), default_rng(3)
    for rows in np.int64([2, 5, 5, 3]):
        assert_same(compiled(ONES, rows, ours), function(ONES, rows, theirs))


@any_device
@pytest.mark.parametrize("prepare", [lambda f: f, mg.compile])
@pytest.mark.parametrize("seeded", [False, True])
def test_the_gradient_uses_the_same_mask(prepare, seeded):
    def loss(x, rng):
        return (dropout(x, 0.5, rng=rng) * ramp(8, 32) ** 2).sum()

    def pulled(x, rng):
        y, pullback = mg.vjp(lambda x: dropout(x, 0.5, rng=rng), x)
        return y, *pullback(x), *pullback(x)

    x, rng = tensor(ONES), default_rng(0) if seeded else None
    step, pull = prepare(mg.value_and_grad(loss)), prepare(pulled)
    (value, gradient), (y, *gradients) = step(x, rng), pull(x, rng)
    assert float(value) == float(gradient.sum())
    for each in gradients:
        assert_same(each, y)
    assert all_differ(gradient, step(x, rng)[1], y, pull(x, rng)[0])
    if seeded:
        assert float(value) == float(loss(x, default_rng(0)))


@pytest.mark.parametrize("shape", [(8, 16, 56, 56), (10**6,)])
def test_it_fuses_with_its_neighbours(shape):
    plan = mg.compile(lambda x: dropout(mg.maximum(x, 0), 0.5) + 1).plan(np.ones(shape))
    assert plan.arena_bytes == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_draw_their_own_masks():
    code = """if True:
        import os, numpy as np, mgbcore as mg
        compiled = mg.compile(lambda x: mg.nn.dropout(x, 0.5))
        def show():
            for mask in compiled(np.ones(128)), mg.nn.dropout(np.ones(128), 0.5).numpy():
                print(np.packbits(mask > 0).tobytes().hex(), flush=True)
        show()
        for _ in range(2):
            if os.fork() == 0:
                show()
                os._exit(0)
            os.wait()
    """
    assert len(set(run_python(code).split())) == 6

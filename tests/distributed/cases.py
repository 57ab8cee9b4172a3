"""What three ranks check together. `test_ranks.py` starts them.

Every rank makes the inputs of all ranks, so NumPy alone says what it should get.
"""

import enum
import functools
import os
import pickle
import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from ml_dtypes import bfloat16
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_raises_regex

import mgbcore as mg
from mgbcore import distributed as d
from mgbcore.distributed import base, transport
from mgbcore.distributed.collectives import AllGather
from mgbcore.planner.verifier import verify
from mgbcore.runtime.link import Planned

WORLD = MPI.COMM_WORLD
RANK = WORLD.rank
UFUNCS = {"sum": np.add, "max": np.maximum, "min": np.minimum}
LARGE = 3 * 40_000  # elements that a compiled function defers, and that are not stored lightly


def same(got, want):
    assert (got is None) == (want is None)
    if want is not None:
        got = got.numpy() if isinstance(got, mg.Tensor) else np.asarray(got)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), (got, want)
        assert np.array_equal(got, want, equal_nan=True), (got, want)


def inputs(*shape, seed=0):
    """Whole numbers, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(-50, 50, (3, *shape)).astype(float)


def expected(name, every, rank=RANK, op="sum", root=0, axis=0):
    if name in ("reduce", "gather") and rank != root:
        return None
    if "reduce" in name:
        with np.errstate(all="ignore"):
            whole = np.asarray(functools.reduce(UFUNCS[op], every))
    elif "gather" in name:
        whole = np.concatenate(every, axis)
    elif name == "all_to_all":
        whole = np.concatenate([np.split(x, len(every), axis)[rank] for x in every], axis)
    else:
        whole = every[root, ...]
    return np.split(whole, len(every), axis)[rank] if "scatter" in name else whole


def calls(op="sum", root=1, axis=-1):
    return {
        "all_reduce": {"op": op},
        "reduce": {"op": op, "root": root},
        "reduce_scatter": {"op": op, "axis": axis},
        "broadcast": {"root": root},
        "all_gather": {"axis": axis},
        "gather": {"root": root, "axis": axis},
        "scatter": {"root": root, "axis": axis},
        "all_to_all": {"axis": axis},
    }


def eager(function):
    return function


def always(function, **options):
    with mock.patch.dict(os.environ, MGBCORE_RECORD="always"):
        return mg.compile(function, **options)


def strict(function):
    return mg.compile(function, strict=True)


def limited(function):
    return mg.compile(function, memory_limit="20MB")


def traced(function):
    def run(*arrays):
        specs = [mg.Spec([None] * x.ndim, x.dtype) for x in arrays]
        return mg.trace(function, *specs).compile()(*arrays)

    return run


def mixed(function):
    """Each rank runs it in another way."""
    return (eager, always, traced)[RANK](function)


def mixed_with_reads(function):
    return (always, eager, limited)[RANK](function)


@contextmanager
def running(*names):
    """Inside the block, exactly these collectives run, in this order."""
    with mock.patch.object(base, "agree", wraps=base.agree) as agree:
        yield
    ran = [call.args[1] for call in agree.call_args_list]
    assert ran == list(names), ran


# Values


def check_every_collective_in_every_mode():
    every = inputs(6, 9)
    for mode in (eager, mg.compile, strict, limited, mixed):
        for name, arguments in calls().items():
            function = getattr(d, name)
            with running(name):
                got = mode(lambda x, f=function, given=arguments: f(x * 2, **given))(every[RANK])
            same(got, expected(name, every * 2, **arguments))


def check_layouts_in_many_rounds():
    every = inputs(3, 6, 3)
    spaced = np.zeros((6, 6, 6))
    spaced[::-2, :, 1::2] = every[RANK]
    x = [every[0], np.asfortranarray(every[1]), spaced[::-2, :, 1::2]][RANK]
    x.flags.writeable = False
    for round_bytes, axis in [(16, 0), (100, 1), (250, 2)]:
        with mock.patch.object(transport, "ROUND_BYTES", round_bytes):
            for name, arguments in calls(root=axis, axis=axis).items():
                same(getattr(d, name)(x, **arguments), expected(name, every, **arguments))
    same(d.all_reduce(np.broadcast_to(RANK, (4, 5))), np.full((4, 5), 3))


def check_dtypes():
    noise = np.random.default_rng(1).normal(size=(2, 3, 6)) * 60
    for dtype in (bool, np.int8, np.uint64, np.float16, bfloat16, np.float32, np.complex64):
        kind = np.dtype(dtype).kind
        values = {"b": noise[0] > 30, "c": noise[0] + 1j * noise[1]}.get(kind, noise[0])
        every = (values.astype(int) if kind in "iu" else values).astype(dtype)
        if kind in "fcV":
            every[[0, 1, 2], [0, 1, 2]] = np.nan
        for name, arguments in [*calls().items(), *[("all_reduce", {"op": x}) for x in UFUNCS]]:
            same(getattr(d, name)(every[RANK], **arguments), expected(name, every, **arguments))


def check_numbers_and_empty_arrays():
    for mode in (eager, always):
        same(mode(d.all_reduce)(RANK), np.array(3))
        same(mode(d.all_reduce)(np.float32(RANK), "max"), np.array(2, np.float32))
        same(mode(d.broadcast)(np.array(RANK), np.int64(2)), np.array(2))
        same(mode(d.all_gather)([RANK]), np.arange(3))
        for every in (inputs(0, 3), inputs(3, 0)):
            for name, arguments in calls().items():
                got = mode(getattr(d, name))(every[RANK], **arguments)
                same(got, expected(name, every, **arguments))


def check_other_communicators():
    every = inputs(4)
    total = strict(lambda x, comm: d.all_reduce(x + 0, comm=comm))
    slope = mg.grad(lambda x, comm: (d.all_gather(x, comm=comm) ** 2).sum())
    # MPI gives the second the handle of the first.
    for colours in ([0, 0, 1], [0, 1, 1]):
        members = [rank for rank in range(3) if colours[rank] == colours[RANK]]
        comm = WORLD.Split(colours[RANK])
        same(total(every[RANK], comm), every[members].sum(0))
        same(slope(every[RANK], comm), 2 * len(members) * every[RANK])
        same(d.gather(every[RANK], comm=comm), expected("gather", every[members], comm.rank))
        program = mg.trace(functools.partial(d.all_reduce, comm=comm), every[RANK]).compile()
        same(program(every[RANK]), every[members].sum(0))
        with assert_raises_regex(TypeError, "other than MPI.COMM_WORLD"):
            pickle.dumps(program)
        with tempfile.TemporaryDirectory() as folder:
            assert_raises_regex(TypeError, "other than MPI", program.save, Path(folder, "p.mgb"))
        comm.Free()
        assert_raises_regex(ValueError, "has been freed", program, every[RANK])
    assert_raises_regex(ValueError, "COMM_NULL", d.all_reduce, 1, comm=comm)
    assert_raises_regex(TypeError, "Intracomm", d.all_reduce, 1, comm=0)


def check_saved_programs():
    every = inputs(6)
    program = mg.trace(lambda x: d.scatter(d.all_reduce(x), 1), every[RANK]).compile()
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder, "program.mgb"))
        for restored in (mg.load(path), WORLD.bcast(program)):
            same(restored(every[RANK]), expected("reduce_scatter", every))
    roots = WORLD.bcast(mg.trace(d.reduce, every[RANK]).compile())
    assert_raises_regex(ValueError, "traced on the root.* runs on rank 2", roots, every[RANK])
    for_two = mg.trace(AllGather(2, axis=0), every[RANK]).compile()
    assert_raises_regex(ValueError, "traced for 2 ranks, and runs on 3", for_two, every[RANK])


# Once each, and in order


def check_dead_repeated_and_constant_calls():
    def function(x):
        d.all_gather(x * 2)
        one, other = d.all_reduce(x), d.all_reduce(x)
        d.broadcast(np.ones(2))
        d.all_to_all(x[:0])
        return one + other + d.all_reduce(np.float64(1))

    every = inputs(LARGE)
    names = ["all_gather", "all_reduce", "all_reduce", "broadcast", "all_to_all", "all_reduce"]
    for mode in (mg.compile, strict, mixed):
        wrapped = mode(function)
        for _ in range(2):
            with running(*names):
                same(wrapped(every[RANK]), 2 * every.sum(0) + 3)
    with running(*names):
        account = always(function).explain(every[RANK])
    assert "1 program, and 0 calls left" in account
    assert "all_gather" in account
    assert "all_reduce: it is too small" in mg.compile(d.all_reduce).explain(np.ones(2))


def check_an_order_that_would_save_memory():
    def function(x):
        first = d.all_gather(x * 2)
        second = d.broadcast(d.all_to_all(np.tile(x, 9)).max())
        return (first + second).max()

    for mode in (always, traced):
        with running("all_gather", "all_to_all", "broadcast"):
            mode(function)(inputs(3000)[RANK])


def check_an_order_that_bands_would_change():
    def function(x):
        y = np.exp(x / 50)
        return d.all_reduce(y.max(1)), d.broadcast(x[0]), y.sum(1)

    with running("all_reduce", "broadcast"):
        plan = mg.compile(function, memory_limit="3MB").explain(inputs(1200, 600)[RANK])
    assert "bands" in plan


def check_the_stages_of_a_program():
    def function(x, stop):
        count = d.all_reduce(x[x > 0].sum())
        return count, d.broadcast(x), d.all_gather(x)[:stop] * 2

    every = inputs(6)
    program = mg.trace(function, every[RANK], np.int64(0)).compile()
    for stop in (20, 2, 3 + RANK, 30):
        with running("all_reduce", "broadcast", "all_gather"):
            count, _, start = program(every[RANK], np.int64(stop))
        assert count == every[every > 0].sum()
        same(start, every.ravel()[:stop] * 2)


def check_a_slice_that_its_plan_no_longer_fits():
    def function(x, start, stop):
        return d.all_reduce(x)[start:stop] * 2

    every = inputs(6)
    program = mg.trace(function, every[RANK], *np.arange(2)).compile()
    for start in (0, 3 + RANK, 1):
        with running("all_reduce"):
            got = program(every[RANK], *np.array([start, start + 2]))
        same(got, every.sum(0)[start : start + 2] * 2)


def check_reads_and_writes_on_one_rank():
    def read(x):
        doubled = d.all_reduce(x) * 2
        if RANK != 1:
            assert doubled.max() > 0
        return doubled + 1

    def read_one_of_two(x):
        quotient, remainder = divmod(d.all_reduce(x), 7)
        if RANK != 1:
            assert quotient.max() > 0
        return remainder

    def written(x):
        total, target = d.all_reduce(x), x.base[RANK - 1]
        target[...] = total
        x[...] = 0
        return total + target

    for mode in (mg.compile, mixed_with_reads, lambda f: mg.compile(f, memory_limit="3MB")):
        every = inputs(LARGE // 2).copy()
        total = every.sum(0)
        with running("all_reduce", "all_reduce", "all_reduce"):
            same(mode(read)(every[RANK]), total * 2 + 1)
            same(mode(read_one_of_two)(every[RANK]), total % 7)
            same(mode(written)(every[RANK]), total * 2)


def check_small_calls_and_foreign_ones_wait_their_turn():
    def function(x):
        d.all_gather(x * 2)
        small = d.broadcast(np.arange(2) + RANK)
        d.reduce(x + 1)
        WORLD.Barrier()
        return small

    with running("all_gather", "broadcast", "reduce"):
        same((mg.compile if RANK else eager)(function)(inputs(LARGE)[RANK]), np.arange(2))


def check_a_function_that_raises_afterwards():
    def function(x):
        d.all_reduce(x * 2)
        raise KeyError

    with running("all_reduce"), np.testing.assert_raises(KeyError):
        mixed_with_reads(function)(inputs(6)[RANK])


# Errors


def check_ranks_that_disagree():
    x, is_odd = inputs(6, 6)[RANK], RANK == 1
    disagreements = {
        r"ranks 0, 2: .*\(6, 6\).*\n  rank 1: .*\(3, 12\)": lambda x: d.all_reduce(
            x.reshape(3, 12) if is_odd else x
        ),
        "float64.*\n.*int64": lambda x: d.all_gather(x.astype(int) if is_odd else x),
        "'sum'.*\n.*'max'": lambda x: d.all_reduce(x, "max" if is_odd else "sum"),
        "root=0.*\n.*root=1": lambda x: d.reduce(x, root=int(is_odd)),
        "axis=0.*\n.*axis=1": lambda x: d.all_to_all(x, axis=int(is_odd)),
        "scatter.*\n.*broadcast": lambda x: (d.broadcast if is_odd else d.scatter)(x),
        "rank 1: .*op must be": lambda x: d.all_reduce(x, "mean" if is_odd else "sum"),
        "rank 1: .*from 0 to 2, got 3": lambda x: d.broadcast(x, 3 * is_odd),
        "rank 1: .*root must be an integer": lambda x: d.gather(x, "0" if is_odd else 0),
        "rank 1: .*axis -3 is out": lambda x: d.all_gather(x, axis=-3 * is_odd),
        "rank 1: .*divide evenly": lambda x: d.reduce_scatter(x[: 6 - is_odd]),
        "rank 1: scatter: .*": lambda x: d.scatter(None if is_odd else x),
        "^scatter: axis 0 must divide evenly among 3": lambda x: d.scatter(x[:4]),
    }
    kept = []

    def between_others(function, x):
        kept.append(d.all_reduce(x * 2))
        kept.append(function(x))
        kept.append(d.all_gather(x))

    for message, function in disagreements.items():
        for mode in (eager, always, mixed_with_reads):
            with assert_raises_regex(ValueError, message):
                mode(between_others)(function, x)
            same(d.all_gather([RANK]), np.arange(3))  # the ranks are still in step
    assert_raises_regex(ValueError, "rank 1: .*divide evenly", traced(d.scatter), x[: 6 - is_odd])
    same(d.all_gather(x, axis=-1 if is_odd else 1), expected("all_gather", inputs(6, 6), axis=1))


def check_an_array_that_one_rank_cannot_read():
    class Unreadable:
        def __init__(self, error):
            self.error = error

        def __array__(self, dtype=None, copy=None):
            raise self.error("it refuses")

    for error in (BufferError, OverflowError, RuntimeError):
        x = Unreadable(error) if RANK == 1 else np.ones(2)
        for mode in (eager, always):
            with assert_raises_regex(ValueError, "rank 1: all_reduce: it refuses"):
                mode(d.all_reduce)(x)
            same(d.all_gather([RANK]), np.arange(3))


def check_ranks_that_spell_one_call_differently():
    op = ["max", np.str_("max"), enum.StrEnum("Op", "MAX").MAX][RANK]
    root = [1, np.int8(1), np.array(1)][RANK]
    every = inputs(6)
    for mode in (eager, always):
        got = mode(lambda x: d.reduce(x, op, root))(every[RANK])
        same(got, expected("reduce", every, op="max", root=1))


def check_a_handler_gets_the_error():
    def function(x):
        try:
            return d.all_reduce(x[: 3 + RANK] * 2)
        except ValueError:
            return d.all_reduce(x)

    with running("all_reduce", "all_reduce"):
        same(mixed_with_reads(function)(inputs(6)[RANK]), inputs(6).sum(0))


# Gradients


def numerical_gradient(total_loss, every):
    gradient = np.empty(every.shape[1:])
    for index in np.ndindex(gradient.shape):
        step = np.zeros_like(every)
        step[RANK, *index] = 1e-4
        gradient[index] = (total_loss(every + step) - total_loss(every - step)) / 2e-4
    return gradient


def check_gradients():
    every = np.random.default_rng(2).normal(size=(3, 2, 3))
    cases = [*calls().items(), *[x for x in calls("max").items() if "op" in x[1]]]

    def own_loss(y, rank):
        return 0.0 if y is None else (np.sin(y) * (rank + 1)).sum()

    for name, arguments in cases:
        function = functools.partial(getattr(d, name), **arguments)
        want = numerical_gradient(
            lambda every, name=name, given=arguments: sum(
                own_loss(expected(name, every**2, rank, **given), rank) for rank in range(3)
            ),
            every,
        )
        gradient = mg.grad(lambda x, function=function: own_loss(function(x**2), RANK))
        for mode in (mixed, traced, strict):
            assert_allclose(mode(gradient)(every[RANK]), want, atol=1e-5, err_msg=name)


def check_ranks_that_tie_share_the_gradient():
    x = np.array([1.0, RANK, RANK // 2])
    want = [[1, 3, 1.5], [1, 0, 1.5], [1, 0, 0]][RANK]
    assert mg.grad(lambda x: d.all_reduce(x, "min").sum())(x).tolist() == want


def check_ranks_whose_losses_differ():
    def loss(x):
        total = d.reduce(x * 2)
        shared = d.broadcast(np.zeros(6) if total is None else total)
        joined = d.all_gather(x)
        return [0.0, shared.sum(), joined.sum() + shared.sum()][RANK]

    for mode in (eager, strict, traced):
        with running("reduce", "broadcast", "all_gather", "reduce_scatter", "reduce", "broadcast"):
            same(mode(mg.grad(loss))(inputs(6)[RANK]), np.full(6, 5.0))


def check_a_branch_on_one_rank_under_grad():
    def loss(x):
        total = d.all_reduce(x * 2)
        if RANK == 0:
            assert total.max() > 0
        WORLD.Barrier()
        return (total**2).sum()

    def step(x, y):
        value, gradients = mg.value_and_grad(lambda x, y: loss(x * y), (0, 1))(x, y)
        WORLD.Barrier()
        return value, *gradients

    every = inputs(LARGE // 2)
    for mode in (eager, mg.compile, limited):
        with running("all_reduce", "all_reduce"):
            value, by_x, by_y = mode(step)(every[RANK], np.ones(LARGE // 2))
        assert value == ((2 * every.sum(0)) ** 2).sum()
        same(by_x, 24 * every.sum(0))
        same(by_y, by_x * every[RANK])


def check_a_pullback_repeats_no_collective():
    def twice(x):
        y, pullback = mg.vjp(lambda x: d.all_gather(x) ** 2, x)
        return y, pullback(np.ones(18))[0], pullback(y)[0]

    every = inputs(6)
    for mode in (eager, always, traced):
        with running("all_gather", "reduce_scatter", "reduce_scatter"):
            y, first, second = mode(twice)(every[RANK])
        same(y, every.ravel() ** 2)
        same(first, 6 * every[RANK])
        same(second, 6 * every[RANK] ** 3)


def check_second_derivatives():
    def slope(x):
        gradient = mg.grad(lambda x: (d.all_reduce(x) ** 3).sum() if RANK else d.all_reduce(x)[0])
        return gradient(x).sum()

    def read_on_one_rank(x):
        result = slope(x)
        return result if RANK or result > 0 else None

    every = inputs(6)
    for gradient in (mg.grad(read_on_one_rank), traced(mg.grad(slope))):
        same(gradient(every[RANK]), 36 * every.sum(0))


def check_programs_and_rules_that_hold_collectives():
    every, rng = inputs(60), np.random.default_rng(RANK)
    program = mg.trace(lambda x: d.all_reduce(mg.nn.dropout(x, 0.5, rng=rng)), every[0]).compile()

    def loss(x):
        total = program(x)
        if RANK == 0:
            assert total.max() > 0
        return total.sum()

    with running("all_reduce", "all_reduce"):
        value, gradient = mg.value_and_grad(loss)(every[RANK])
    assert set(gradient) == {0, 6}
    assert 3 * value == WORLD.allreduce(gradient @ every[RANK])

    shared = mg.custom_vjp(lambda x: x * 1)
    shared.defvjp(lambda x: (x * 1, None), lambda _, upstream: (d.all_reduce(upstream),))
    with running("all_reduce"):
        same(mg.grad(lambda x: (shared(x) ** 2).sum())(every[RANK]), 2 * every.sum(0))


def check_the_manual():
    page = (Path(__file__).parents[2] / "docs/distributed.md").read_text()
    blocks = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": "manual"})


def main():
    def verified(self, *args):
        initialize(self, *args)
        if self.details is not None:
            verify(*self.details())

    initialize, Planned.__init__ = Planned.__init__, verified
    for name in sys.argv[1:] or [x for x in globals() if x.startswith("check_")]:
        if RANK == 0:
            print(name, flush=True)
        globals()[name]()


if __name__ == "__main__":
    main()

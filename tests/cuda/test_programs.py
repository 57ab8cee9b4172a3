"""Compiled functions and gradients that span devices."""

import numpy as np
import pytest

import mgbcore as mg
from tests.support import assert_like_numpy, assert_same, ramp, tensor

CPU, GPU, SIDE = map(mg.Device, ("cpu", "cuda", "cuda:0:1"))


def kernels_of(plan):
    return [step.kernel for step in plan.steps]


def test_a_batch_goes_up_once_as_bytes():
    @mg.compile
    def prepare(images):
        planes = images.to_device("cuda")[:, 2:-2].transpose(0, 3, 1, 2)
        return planes.astype(np.float32, order="C") / np.float32([2, 4, 8])[:, None, None]

    images = ramp(2, 8, 9, 3, dtype=np.uint8)
    got, plan = prepare(images), prepare.plan(images)
    assert got.device is GPU
    assert_same(got, (images[:, 2:-2] / np.float32([2, 4, 8])).transpose(0, 3, 1, 2))
    assert kernels_of(plan) == ["transfer", "map"]
    assert plan.arena_bytes == images.nbytes + -images.nbytes % 64
    assert "cuda:0" in str(plan)
    assert "on cuda:0" in plan.to_svg()


def spread_and_join(x):
    pieces = mg.split(x * 2, 3, 1, devices=[CPU, GPU, SIDE])
    assert [piece.device for piece in pieces] == [CPU, GPU, SIDE]
    return mg.concat([piece * piece for piece in pieces], axis=1)


@pytest.mark.parametrize("start", [CPU, GPU])
def test_split_and_concat_across_devices_and_their_gradients(start):
    x = mg.asarray(ramp(4, 6), device=start)
    for function in (spread_and_join, mg.compile(spread_and_join)):
        for _ in range(3):  # the arenas are used again
            assert function(x).device is GPU
            assert_same(function(x), 4 * ramp(4, 6) ** 2)
    gradient = mg.grad(lambda x: spread_and_join(x).sum())(x)
    assert gradient.device is start
    assert_same(gradient, 8 * ramp(4, 6))


def test_each_gradient_returns_to_where_its_input_was():
    pieces = [mg.asarray(ramp(4, 2), device=device) for device in (SIDE, CPU, GPU)]
    gradients = mg.grad(lambda xs: (mg.concat(xs, axis=1) * ramp(6)).sum())(pieces)
    assert [x.device for x in gradients] == [SIDE, CPU, GPU]
    assert_same(mg.concat(gradients, axis=1), np.broadcast_to(ramp(6), (4, 6)))


def test_each_device_has_its_own_arena():
    def function(x):
        for device in (CPU, GPU, SIDE):
            x = x.to_device(device)
            x = x - x.max(0) + x.T.max(0)
        return x

    x, compiled = mg.asarray(ramp(6, 6)), mg.compile(function)
    assert_same(compiled(x), function(x))
    starts = {buffer.device for buffer in compiled.plan(x).buffers if buffer.offset == 0}
    assert starts == set(compiled._tables.arenas.idle) == {CPU, GPU, SIDE}


def test_shape_values_stay_on_the_host():
    def function(x, start):
        return x[start : start + 2].reshape(mg.shape_of(x, axis=1), -1) + 1

    graph = mg.trace(function, mg.Spec((None, None), float, "cuda"), mg.Spec((), int))
    program = graph.compile()
    for shape, start in [((5, 4), 1), ((7, 2), 3)]:
        x = ramp(*shape)
        assert_same(program(tensor(x), start), x[start : start + 2].reshape(shape[1], -1) + 1)
    assert "transfer" not in kernels_of(program.plan(tensor(x), 0))
    assert program(x, 0).device is GPU
    with pytest.raises(ValueError, match="input 1 must be on cpu, got cuda:0"):
        program(x, tensor(np.array(0)))


def test_lengths_that_depend_on_the_data_and_operators_that_run_in_numpy():
    class Median(mg.Operator):
        def infer(self, x):
            return mg.Spec((), x.dtype)

        def compute(self, x):
            return np.median(x)

    def function(x, cells):
        total = np.zeros(4, like=x)
        np.add.at(total, cells[x > 2], x[x > 2] - Median()(x))
        return total

    for run in (function, mg.compile(function)):
        got = run(tensor(ramp(7)), tensor(np.arange(7) % 4))
        assert got.device is GPU
        assert got.tolist() == [1, 2, 3, 0]


def test_out_on_any_device_and_captured_tensors():
    weight = tensor(ramp(4, 6))
    compiled = mg.compile(lambda x: x * weight)
    for device in (CPU, GPU, SIDE):
        out = mg.zeros((4, 6), device=device)
        assert compiled(mg.asarray(ramp(4, 6), device=device), out=out) is out
        assert_same(out, ramp(4, 6) ** 2)
        assert mg.multiply(weight, weight, out=out[::-1]).device is device
        assert_same(out[::-1], ramp(4, 6) ** 2)
    weight[...] = 1
    assert_same(compiled(ramp(4, 6)), ramp(4, 6))


def test_a_constant_goes_up_once_for_all_shapes():
    table = ramp(2000)
    program = mg.trace(lambda i: mg.take(table, i), mg.Spec((None,), int, "cuda")).compile()
    for count in (3, 5):
        assert_same(program(tensor(np.arange(count))), table[:count])
        assert kernels_of(program.plan(tensor(np.arange(count)))) == ["gather"]
    assert len(program._runner._stages[0].uploads) == 1


def test_an_error_in_mid_run_names_its_line_and_leaves_the_function_usable():
    compiled, x = mg.compile(lambda x, i: x[i] + 1), tensor(ramp(2000))
    with pytest.raises(IndexError, match=r"index 2000 .*\n.*test_programs"):
        compiled(x, tensor(np.array([0, 2000, 1])))
    assert compiled(x, tensor(np.array([0, 5, 1]))).tolist() == [1, 6, 2]


def test_sort_scan_and_matmul_call_cupy_in_order():
    def function(x):
        ordered = mg.sort(x.to_device(SIDE)[:, ::-1], descending=True)
        return ordered @ mg.cumulative_sum(x, axis=0).T

    x = np.random.default_rng(0).integers(0, 9, (6, 5)).astype(float)
    for run in (function, mg.compile(function)):
        assert run(tensor(x)).device is SIDE
        assert_same(run(tensor(x)), np.sort(x)[:, ::-1] @ x.cumsum(0).T)


@pytest.mark.parametrize(
    ("x", "candidates"),
    [
        (np.array([1.0, np.nan, 3]), np.array([-np.nan, 1, 2])),
        (np.uint32([3, 2**32 - 1]), np.int32([-2, -1, 3])),
        (np.int32([-1, 5]), np.uint32([2**32 - 1, 5])),
        (np.int64([2**24 + 1, 2**24]), np.float32([2**24])),
        (np.int64([-1, 2**60, 2**60 + 1]), np.uint64([2**64 - 1, 2**60])),
        (np.uint64([2**64 - 1, 2**60, 7]), np.int8([-1, 7])),
        (np.complex64([1, 1j, 2]), np.float64([0, 1])),
    ],
)
def test_isin_compares_as_numpy_does(x, candidates):
    assert_like_numpy(np.isin, x, candidates)


def test_what_runs_in_numpy_writes_back():
    x = tensor(ramp(4))
    np.subtract.at(x, [0, 0], 1)
    np.gcd(np.array([14]), np.array([21]), out=x[3:], casting="unsafe", order="C")
    assert x.tolist() == [-2, 1, 2, 7]
    assert mg.diag(x).device is GPU

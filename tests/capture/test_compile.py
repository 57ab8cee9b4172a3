import collections
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mgbcore as mg
from tests.support import assert_same, moving_strides, ramp, random_values

MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
STD = np.float32([0.229, 0.224, 0.225])[:, None, None]


def normalize(images):
    planes = images[:, 16:-16, 16:-16].transpose(0, 3, 1, 2).astype(np.float32, order="C")
    return (planes / 255 - MEAN) / STD


@pytest.mark.parametrize("shape", [(2, 40, 50, 3), (17, 251, 263, 3), (0, 40, 40, 3)])
def test_the_image_pipeline(level, shape):
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    got = mg.compile(normalize)(images)
    assert type(got) is np.ndarray
    assert got.flags.c_contiguous
    assert_same(got, normalize(images))


def test_results_come_in_the_kind_of_the_first_array():
    add = mg.compile(lambda a, b: a + b)
    assert type(add(np.ones(2), mg.ones(2))) is np.ndarray
    assert type(add(mg.ones(2), np.ones(2))) is mg.Tensor
    assert type(add(np.float32(1), mg.ones(2))) is mg.Tensor
    assert type(mg.compile(lambda: mg.ones(2))()) is mg.Tensor


def test_arguments_and_results_nest():
    Pair = collections.namedtuple("Pair", "left right")

    @mg.compile
    def function(batch, *, scale):
        return {"pair": Pair(batch["x"][0] * scale, None), "rest": [batch["x"][1].left, "text", 2]}

    got = function({"x": [ramp(3), Pair(ramp(2), 1)]}, scale=2)
    assert_same(got["pair"].left, ramp(3) * 2)
    assert_same(got["rest"][0], ramp(2))
    assert (got["pair"].right, got["rest"][1:]) == (None, ["text", 2])


def test_a_recording_is_for_a_class_of_shapes_and_any_numbers():
    scale = mg.compile(lambda x, factor: x * factor)
    x = np.ones((2, 2), np.int8)
    distinct = [(x, 1), (x, 1.0), (x, True), (x.T, 1), (x[:1], 1), (x.astype("i2"), 1)]
    distinct.append((x, np.int8(3)))
    alike = [(x, 7), (x, 0.0), (x, -0.0), (x, np.nan), (np.ones((5, 9), "i1"), 1), (x, np.int8(5))]
    for array, factor in distinct + alike:
        assert_same(scale(array, factor), array * factor)
    assert scale.cache_info() == (len(alike), len(distinct), 256, len(distinct))
    with pytest.raises(OverflowError):
        scale(x, 300)
    scale.cache_clear()
    assert scale.cache_info() == (0, 0, 256, 0)


def test_the_caches_are_bounded():
    tile = mg.compile(lambda x, count: np.tile(x, count))
    for count in range(1, 300):
        assert_same(tile(ramp(3), count), np.tile(ramp(3), count))
    tables = tile._tables
    assert tile.cache_info().currsize == len(tables.programs) == len(tables.forms) == 256


def test_no_result_lies_in_an_arena_or_in_an_earlier_result():
    function = mg.compile(lambda x: (np.sort(x + 1) * 2, np.sort(x)[::-1]))
    x = ramp(3)
    arrays = [x, *function(x), *function(x)]
    for position, array in enumerate(arrays):
        assert not any(np.shares_memory(array, other) for other in arrays[:position])
    assert_same(arrays[2], x[::-1])


def test_results_keep_their_axis_order():
    x = ramp(2, 3, 4).transpose(2, 0, 1)
    for function in (lambda x: x * 2, lambda x: (x * 2).T, lambda x: x):
        assert moving_strides(mg.compile(function)(x)) == moving_strides(function(x))


def test_captured_arrays_are_read_when_the_code_reads_them():
    small, large = np.zeros(3), np.zeros(300)

    @mg.compile
    def function(x):
        total = x * 0
        for value in (1, 2):
            small[:] = large[:] = value
            total = total + small[0:1] + large
        return total

    function(ramp(300))
    small[:] = large[:] = 99
    assert_same(function(ramp(300)), np.full(300, 6.0))


def test_the_two_zeros_stay_apart():
    def function(x):
        return x * 0.0, x * -0.0, x + 0.0, x + -0.0

    x = np.array([-0.0, 0.0, 3.0, -3.0])
    assert_same(mg.compile(function)(x), function(x))


@pytest.mark.parametrize("narrow", [np.float32, np.int32, bool])
def test_lossy_casts_are_kept(narrow):
    def function(x):
        return x.astype(narrow).astype(np.float64) * 2

    x = np.array([0.1, 2.9, -7.6, 16777217.0])
    assert_same(mg.compile(function)(x), function(x))


def test_updates_reach_every_view():
    def function(x):
        canvas = np.zeros((4, 6), like=x)
        row, flat, before = canvas[1], canvas.reshape(-1), canvas.copy()
        canvas.T[::2] = x
        row += 100
        flat[1:] = flat[:-1]
        np.multiply(canvas, 2, out=canvas)
        return canvas, row, before

    for got, want in zip(mg.compile(function)(ramp(3, 4)), function(ramp(3, 4)), strict=True):
        assert_same(got, want)


def test_a_new_crop_offset_traces_nothing():
    def crop(x, top, left):
        patch = x[top : top + 3, left : left + 2] * 2
        canvas = x + 1
        canvas[top, left:][:2] = patch[0]
        left += 1
        return patch, canvas, canvas[:, left], ramp(8)[1:2] + mg.asarray(ramp(8))[left]

    compiled = mg.compile(crop)
    for top in np.arange(4):
        for got, want in zip(
            *(f(ramp(8, 8), top, np.int32(2)) for f in (compiled, crop)), strict=True
        ):
            assert_same(got, want)
    assert compiled.cache_info().misses == 1


def test_a_length_that_changes_is_seen():
    def function(x, start):
        return x * len(x[start:])

    compiled = mg.compile(function)
    for start in np.array([1, 1, 3, -2, 9]):
        assert_same(compiled(ramp(5), start), function(ramp(5), start))
    assert compiled.cache_info().misses == 1


def test_errors_in_a_run_leave_the_function_usable():
    function = mg.compile(lambda x, row, power: x[row] ** power)
    x = np.arange(6).reshape(3, 2)
    assert_same(function(x, np.int64(1), np.int64(2)), x[1] ** 2)
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
        function(x, np.int64(3), np.int64(2))
    with pytest.raises(ValueError, match="negative integer powers"):
        function(x, np.int64(1), np.int64(-2))
    assert_same(function(x, np.int64(-1), np.int64(3)), x[-1] ** 3)


def test_out():
    function = mg.compile(lambda x: (x[::-1] * 2, x + 1))
    x, first, second = ramp(4, 3), np.empty((4, 3)), np.empty((3, 4)).T
    assert function(x, out=(first, second))[0] is first
    assert_same([first, second], [x[::-1] * 2, x + 1])
    function(x, out=(x, second))
    assert_same([x, second], [first, ramp(4, 3) + 1])
    for out, error in [
        (first, ValueError),
        ((x, x[1:]), ValueError),
        ((x, x.view(int)), TypeError),
    ]:
        with pytest.raises(error, match="out"):
            function(x, out=out)


def test_a_fused_call_with_out_allocates_nothing():
    images, out = np.zeros((2, 40, 40, 3), np.uint8), np.empty((2, 3, 8, 8), np.float32)
    function = mg.compile(normalize)
    function(images, out=out)
    before = mg.memory_stats().allocations
    function(images, out=out)
    assert mg.memory_stats().allocations == before


def test_nesting_and_methods():
    class Scaler:
        factor = 3

        @mg.compile
        def scale(self, x):
            """Multiplies."""
            return x * self.factor

    outer = mg.compile(lambda x: Scaler().scale(x) + 1)
    assert_same(outer(ramp(4)), ramp(4) * 3 + 1)
    assert len(outer.plan(ramp(4)).steps) == 1
    assert (Scaler.scale.__name__, Scaler.scale.__doc__) == ("scale", "Multiplies.")


def test_many_threads_share_one_function():
    def function(x):
        y = x * 2 + 1
        return y - y.T

    compiled = mg.compile(function)
    inputs = [random_values(np.random.default_rng(seed), (300, 300), "f8") for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(compiled, inputs)), list(map(function, inputs)))


def test_a_tensor_that_escapes_its_trace_is_refused():
    kept = []
    mg.trace(kept.append, ramp(3))
    for use in (mg.negative, np.asarray, lambda x: x[1:], mg.compile(lambda x: x + 1)):
        with pytest.raises(mg.TraceError, match="outside its trace"):
            use(kept[0])


def test_a_moving_view_of_an_empty_temporary():
    assert mg.compile(lambda x, i: (x + 1)[i])(np.zeros((4, 0)), np.int64(1)).shape == (0,)


@pytest.mark.parametrize("shape", [(7, 1500), (3, 37, 131), (2, 5, 9, 300), (3, 700, 1100)])
def test_bytes_scaled_by_numbers_that_change_from_row_to_row(level, shape):
    def scale(x, shift, spread):
        return 3 / ((x.astype(np.float32) - shift) / spread)

    rng, compiled = np.random.default_rng(0), mg.compile(scale)
    each = (shape[0],) + (1,) * (len(shape) - 1)
    for crop in (0, 1, 3):
        x = rng.integers(0, 256, shape, np.uint8)[..., crop:]
        shift = rng.integers(0, 256, each).astype(np.float32)
        spread = rng.choice(np.float32([0, -0.0, np.inf, 1e-40, 0.229, -255, 7]), each)
        with np.errstate(all="ignore"):
            assert_same(compiled(x, shift, spread), scale(x, shift, spread), any_nan=True)

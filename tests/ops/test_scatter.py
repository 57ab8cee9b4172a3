import warnings

import numpy as np
import pytest
from hypothesis import given, settings

import mgbcore as mg
from tests.ops.test_gather import split_key
from tests.support import (
    BFLOAT16,
    NUMBER_DTYPES,
    any_device,
    assert_like_numpy,
    assert_same,
    outcome,
    pick,
    ramp,
    random_key,
    random_shape,
    random_values,
    rngs,
    strided,
    tensor,
    write_back,
)

UFUNCS = [None, np.add, np.maximum, np.minimum]


def update(ufunc, x, key, values):
    if ufunc is None:
        x[key] = values
    else:
        ufunc.at(x, key, values)
    return x


def in_row_major_order(ufunc, x, key, values):
    """NumPy's own order of repeated writes follows the memory of its indices."""
    flat = np.arange(x.size).reshape(x.shape)[key]
    values = np.broadcast_to(values, np.shape(flat)).ravel()
    with warnings.catch_warnings(action="ignore"):
        return update(ufunc, x.flatten(), np.ravel(flat), values).reshape(x.shape)


def without_negatives(rng, shape, dtype):
    values = random_values(rng, shape, dtype)
    return np.negative(values, out=values, where=values.real < 0)


def random_updates(rng, shape, target):
    dtype = np.dtype(pick(rng, NUMBER_DTYPES) if rng.random() < 0.3 else target)
    own = tuple(pick(rng, [n, n, n, 1]) for n in shape[rng.integers(len(shape) + 1) // 2 :])
    # A negative float has no specified cast to an unsigned type, and on Arm NumPy's result even
    # depends on the array's length. A signed integer meets uint64 as a float.
    is_float = dtype.kind not in "biu" or (dtype.kind == "i" and target == np.uint64)
    make = without_negatives if is_float and target.kind == "u" else random_values
    return strided(rng, own, dtype, make, broadcast=True)


@any_device
@settings(max_examples=settings().max_examples * 5)
@given(rngs)
def test_any_key_updates_as_in_numpy(rng):
    x = random_values(rng, random_shape(rng, 90), pick(rng, NUMBER_DTYPES))
    key, ufunc = random_key(rng, x.shape, valid=rng.random() < 0.7), pick(rng, UFUNCS)
    selected, error = outcome(x.__getitem__, key)
    values = random_updates(rng, np.shape(selected), x.dtype)
    indices, rebuilt = split_key(key)

    def function(x, values, *indices):
        return update(ufunc, x.copy(), rebuilt(indices), values)

    for run in (function, mg.compile(function)):
        got, our_error = outcome(run, tensor(x), values, *indices)
        assert our_error is error
        if error is None:
            assert_same(got, in_row_major_order(ufunc, x, key, values))


@any_device
@given(rngs)
def test_large_scatters_keep_their_order_on_any_number_of_threads(level, rng):
    shape = random_shape(rng, pick(rng, [300, 300_000]), 3)
    x = strided(rng, shape, pick(rng, ["f4", "f4", "f8", "i2", "c8"]), random_values)
    key, ufunc = random_key(rng, shape, points=pick(rng, [40, 3000, 90_000])), pick(rng, UFUNCS)
    selected = outcome(np.broadcast_to(np.empty((), "V0"), shape).__getitem__, key)[0]
    if selected is not None and selected.size < 500_000:
        values = random_updates(rng, selected.shape, x.dtype)
        want = in_row_major_order(ufunc, x, key, values)
        with mg.num_threads(pick(rng, [1, 2, 5])):
            got = update(ufunc, tensor(x), key, values)
        assert_same(write_back(got, x), want)


@any_device
@pytest.mark.parametrize("ufunc", UFUNCS)
@pytest.mark.parametrize("width", [(), (4,), (70,)])
@pytest.mark.parametrize("threads", [2, 3, 7])
def test_skewed_targets(ufunc, width, threads):
    rng = np.random.default_rng(0)
    x = random_values(rng, (200_000 // sum(width, 1), *width), "f4")
    rows = (rng.random(len(x) * 2) ** 6 * len(x)).astype(np.int32) - len(x) // 2
    values = random_values(rng, (len(rows), *width), "f4")
    values[rng.integers(len(rows), size=5)] = np.nan
    with mg.num_threads(threads), np.errstate(invalid="ignore"):
        got = update(ufunc, tensor(x.copy()), rows, values)
        assert_same(got, update(ufunc, x, rows, values), any_nan=got.device.gpu is not None)


@any_device
@pytest.mark.parametrize("ufunc", UFUNCS)
@pytest.mark.parametrize(
    "key", [np.s_[1::2, 0], [0, 0, -1], np.array([True, False, True])], ids=str
)
@pytest.mark.parametrize("dtype", ["f2", "f4", "u1", "?"])
def test_at_is_pure_and_takes_python_numbers_as_numpy_does(ufunc, key, dtype):
    x = ramp(3, 2, dtype=dtype)
    method = {None: "set", np.add: "add", np.maximum: "max", np.minimum: "min"}[ufunc]
    for number in (3, 2**-24 + 2**-50):
        got = getattr(tensor(x).at[key], method)(number)
        assert_same(got, update(ufunc, x.copy(), key, number))
    assert_same(x, ramp(3, 2, dtype=dtype))


@pytest.mark.parametrize("ufunc", UFUNCS)
@pytest.mark.parametrize("count", [3, 500_000])
def test_a_failed_update_leaves_the_target_alone(ufunc, count):
    x, rows = np.zeros(1000), np.arange(count) % 1000
    rows[-1] = 1000
    with pytest.raises(IndexError, match="index 1000 is out of bounds for axis 0 with size 1000"):
        update(ufunc, mg.asarray(x), rows, 1.0)
    with pytest.raises(ValueError, match="one true entry for each of the 999"):
        update(ufunc, mg.asarray(x), x == 0, np.ones(999))
    with pytest.raises(ValueError, match="broadcast"):
        update(ufunc, mg.asarray(x), [1, 2], np.ones(3))
    with pytest.raises(IndexError, match="mask"):
        update(ufunc, mg.asarray(x), np.ones(7, bool), 1.0)
    assert not x.any()


@any_device
@pytest.mark.parametrize("shape", [(9,), (9, 5)])
def test_values_and_indices_may_be_the_target(shape):
    order = np.array([4, 7, 0, 8, 2, 1, 6, 3, 5])
    x, permutation = tensor(ramp(*shape)), tensor(order.copy())
    x[order] = x
    assert_same(x, ramp(*shape)[np.argsort(order)])
    permutation[permutation] = np.arange(9)
    assert_same(permutation, np.argsort(order))


def test_targets_that_cannot_be_written():
    frozen = mg.asarray(np.frombuffer(bytes(48)))
    for target in (frozen, frozen[::-1], mg.broadcast_to(mg.zeros(1), 6)):
        with pytest.raises(ValueError, match="read-only"):
            mg.add_at(target, [1], 1.0)
        with pytest.raises(ValueError, match="read-only"):
            target[[1]] = 1.0
    with pytest.raises(TypeError, match="bfloat16"):
        mg.add_at(np.zeros(3, BFLOAT16), [1], 1.0)


@any_device
def test_a_traced_mask_can_be_assigned_through():
    def function(x, values):
        y = x + 1
        y[x > 6] = 0
        y[:, x[0] > 1] = values
        return y

    assert_like_numpy(function, ramp(3, 4), -ramp(3, 2))


@any_device
def test_a_compiled_scatter_leaves_live_values_alone():
    def function(x):
        y = x + 1
        live = y[::-1, 1] * 1
        z = y.copy()
        z[[0, 2]] = y[:2]
        np.put_along_axis(z, np.array([[1, 0, 3]]), -1, 0)
        return y, z, live

    assert_like_numpy(function, ramp(4, 3))


@given(rngs)
def test_bincount(rng):
    x = rng.integers(0, pick(rng, [2, 100]), pick(rng, [0, 5, 9000])).astype(pick(rng, "?bBHq"))
    weights = pick(rng, [None, random_values(rng, x.shape, pick(rng, "fdi"))]) if x.size else None
    minlength = pick(rng, [0, 50])
    assert_same(mg.bincount(x, weights, minlength), np.bincount(x, weights, minlength))


@pytest.mark.parametrize(
    "arguments", [([-1, 3],), ([[1]],), (np.ones(1),), ([1], [1, 2]), ([1], None, -1)], ids=str
)
def test_bad_bincounts(arguments):
    assert outcome(mg.bincount, *arguments)[1] is outcome(np.bincount, *arguments)[1] is not None


def test_a_broadcast_index_repeats_its_update():
    x = np.zeros(2, np.float16)
    mg.add_at(x, np.broadcast_to(1, 4), 1)
    assert x.tolist() == [0, 4]


def test_numpys_other_ufuncs_do_not_write_to_read_only_memory():
    frozen = bytes([5, 5])
    with pytest.raises(ValueError, match="read-only"):
        np.subtract.at(mg.asarray(np.frombuffer(frozen, "u1")), [0], 1)


def test_overlapping_values_are_copied_and_the_table_is_not():
    x = mg.zeros((2000, 1000))
    x[0] = 1
    before = mg.memory_stats()
    mg.empty_cache()
    x[[1, 2]] = x[0]
    assert mg.memory_stats().cached_bytes < 100_000 < before.in_use_bytes
    assert float(x.sum()) == 3000


def test_one_element_takes_no_sequence():
    with pytest.raises(ValueError, match="0-d value"):
        mg.zeros((2, 2))[0, 0] = [1]


def sums_and_counts(values, cells, others):
    total, count = np.zeros((99, 4), np.float32, like=values), np.zeros(99, np.int32, like=values)
    np.add.at(total, cells, values)
    np.add.at(count, others, 1)
    return total, count


@any_device
def test_independent_scatters_run_side_by_side():
    rng, compiled = np.random.default_rng(0), mg.compile(sums_and_counts)
    args = [rng.random((70_000, 4), np.float32), *rng.integers(0, 99, (2, 70_000))]
    assert [step.kernel for step in compiled.plan(*args).steps][-2:] == ["scatter", "scatter"]
    for position in (1, 2):
        args[position][-1] = 100 + position
        with pytest.raises(IndexError, match=f"10{position}"):
            compiled(*args)
        args[position][-1] = 0
    assert_like_numpy(sums_and_counts, *args)


@any_device
def test_a_scatter_waits_for_one_whose_table_it_reads():
    def twice(values, cells):
        once, again = np.zeros_like(values), np.zeros_like(values)
        np.add.at(once, cells, values)
        np.add.at(again, cells, once)
        return again

    rng = np.random.default_rng(0)
    assert_like_numpy(twice, rng.random(200_000, np.float32), rng.integers(0, 200_000, 200_000))

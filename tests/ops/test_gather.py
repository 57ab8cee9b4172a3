import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings

import mgbcore as mg
from tests.support import (
    ALL_DTYPES,
    any_device,
    assert_like_numpy,
    assert_same,
    outcome,
    pick,
    ramp,
    random_bits,
    random_key,
    random_shape,
    rngs,
    strided,
    tensor,
)


def split_key(key):
    """A key's integer arrays, and a function that puts others in their place."""
    places = [i for i, e in enumerate(key) if np.ndim(e) and np.asarray(e).dtype.kind in "iu"]
    places = [place for place in places if type(key[place]) is np.ndarray]

    def rebuilt(arrays):
        replaced = dict(zip(places, arrays, strict=True))
        return tuple(replaced.get(place, entry) for place, entry in enumerate(key))

    return [key[place] for place in places], rebuilt


@any_device
@settings(max_examples=settings().max_examples * 5)
@given(rngs)
def test_any_key_reads_as_in_numpy(rng):
    x = strided(rng, random_shape(rng, 90), pick(rng, ALL_DTYPES), broadcast=True)
    indices, rebuilt = split_key(random_key(rng, x.shape, valid=rng.random() < 0.6))
    assert_like_numpy(lambda x, *indices: x[rebuilt(indices)], x, *indices)


@any_device
@given(rngs)
def test_large_gathers(level, rng):
    x = strided(rng, random_shape(rng, pick(rng, [3000, 300_000]), 4), pick(rng, ALL_DTYPES))
    key = random_key(rng, x.shape, points=pick(rng, [5, 300, 9000]))
    size = outcome(lambda: np.broadcast_to(np.empty((), "V0"), x.shape)[key].size)[0]
    if size is not None and size < 3_000_000:
        with mg.num_threads(pick(rng, [1, 2, 5])):
            assert_same(tensor(x)[key], x[key])


@pytest.mark.parametrize("width", [1, 3, 7, 12, 24, 100, 256, 700, 5000, 20_000])
def test_streamed_results(level, width):
    rng = np.random.default_rng(width)
    table = random_bits(rng, (1_000_000 // width, width), "u1")
    rows = rng.integers(-len(table), len(table), 9_000_000 // width)
    out = np.zeros(rows.size * width + 2, "u1")
    mg.take(table, rows, axis=0, out=out[1:-1].reshape(-1, width))
    assert_same(out[1:-1], table.take(rows, 0).ravel())
    assert out[0] == out[-1] == 0
    assert_same(mg.take(table, rows, axis=0), out[1:-1].reshape(-1, width))


@pytest.mark.parametrize("width", [1, 3, 4, 12, 16])
@pytest.mark.parametrize("result_bytes", [100_003, 9_000_000])
def test_short_rows_of_a_table_that_outgrows_the_cache(level, width, result_bytes):
    rng = np.random.default_rng(width)
    table = random_bits(rng, (5_000_000 // width, width), "u1")
    rows = rng.integers(-len(table), len(table), result_bytes // width, np.int32)
    assert_same(mg.take(table, rows, axis=0), table.take(rows, 0))


@any_device
@given(rngs)
def test_masks(level, rng):
    x = strided(rng, random_shape(rng, pick(rng, [500, 400_000]), 4), pick(rng, ALL_DTYPES))
    first = rng.integers(x.ndim)
    density = pick(rng, [0, 0.002, 0.5, 1])
    covered = x.shape[first : rng.integers(first, x.ndim) + 1]
    mask = strided(rng, covered, bool, lambda rng, shape, _: rng.random(shape) < density)
    key = (*[slice(None)] * first, mask)
    with mg.num_threads(pick(rng, [1, 3])):
        assert_same(tensor(x)[key], x[key])
        for got, want in zip(mg.nonzero(tensor(mask)), np.nonzero(mask), strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("row_bytes", [1, 2, 3, 4, 8, 16, 40])
@pytest.mark.parametrize(
    ("nbytes", "density"), [(999, 0.5), (300_007, 0.01), (3_000_017, 0.1), (10_000_019, 0.9)]
)
def test_masks_over_short_dense_rows(level, row_bytes, nbytes, density):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (nbytes // row_bytes, row_bytes), np.uint8)
    mask = rng.random(len(x), np.float32) < density
    assert_same(mg.asarray(x)[mask], np.compress(mask, x, 0))


@any_device
@given(rngs)
def test_take_and_take_along_axis(rng):
    x = strided(rng, random_shape(rng, pick(rng, [100, 300_000]), 3), pick(rng, ALL_DTYPES))
    axis = int(rng.integers(-x.ndim, x.ndim))
    limit = x.shape[axis] + (rng.random() < 0.1)
    shape = [pick(rng, [n, n, 1]) for n in x.shape]
    shape[axis] = pick(rng, [1, 4, x.shape[axis]])
    along = rng.integers(-limit, limit, shape)
    assert_like_numpy(lambda x, i: np.take_along_axis(x, i, axis), x, along)
    indices, axis = rng.integers(-limit, limit, random_shape(rng, 5, 2)), pick(rng, [axis, None])
    assert_like_numpy(lambda x, i: x.take(i, axis), x, indices)


@any_device
@pytest.mark.parametrize(
    "key",
    [np.s_[:, 2, :, [1, 3]], np.s_[1, :, [1, 3]], np.s_[[[0], [2]], :, [1, 3]],
     np.s_[:, [1, 3], None, [[0], [2]]], np.s_[:, [1], ..., [2], 0], np.s_[0, :, np.arange(5) > 1],
     True, np.s_[:, False], np.s_[[0], True], [], np.s_[[], [9]], np.s_[[9], :0], range(2),
     np.zeros(0, bool), np.ones(2, bool), np.ones((3, 1), bool), np.s_[[0, 1], [0, 1, 2]],
     1.0, [1.0], "a", [None], [2**70], np.s_[..., [0], ...], np.s_[[0], 0, 0, 0, 0]],
    ids=str,
)  # fmt: skip
def test_the_corners_of_numpys_rules(key):
    assert_like_numpy(lambda x: x[key], ramp(3, 4, 5, 6))


def test_a_bad_index_names_the_axis_as_the_user_counts_it():
    x = mg.zeros((2, 3, 4))
    with pytest.raises(IndexError, match="index -5 is out of bounds for axis 2 with size 4"):
        x[1, None, None, :, [0, -5, 9]]
    lookup = mg.compile(lambda x, i: x[i] + 1)
    with pytest.raises(IndexError, match="index 2 "):
        lookup(x, np.array([0, 2]))
    assert_same(lookup(x, np.array([0, 1])), np.ones((2, 3, 4)))


@pytest.mark.parametrize("value", [2**32 + 1, 2**63, 2**64 - 1])
def test_a_huge_unsigned_index_does_not_wrap(value):
    x, index = mg.zeros(4), np.array([1, value], np.uint64)
    with pytest.raises(IndexError, match=str(value)):
        x[index]
    with pytest.raises(IndexError, match=str(value)):
        x[index] = 1


@any_device
def test_a_0d_tensor_takes_its_own_mask():
    x = tensor(2.5)
    assert (x[x > 0].tolist(), x[x < 0].tolist()) == ([2.5], [])
    x[x > 0] = 4
    assert_same(x, np.array(4.0))


def test_a_0d_array_as_an_index_gives_a_copy():
    x = ramp(3, 2)
    assert not np.shares_memory(mg.asarray(x)[np.array(1)].numpy(), x)


def test_byte_swapped_indices():
    assert mg.arange(5)[np.array([3, 1], np.dtype("i4").newbyteorder())].tolist() == [3, 1]


def test_out_may_overlap_or_have_another_dtype():
    x, narrow = ramp(5), np.zeros(2, np.float32)
    mg.take(x, [4, 3, 2, 1, 0], out=x)
    assert np.take(mg.asarray(x), [0, 1], out=narrow) is narrow
    assert (x.tolist(), narrow.tolist()) == ([4, 3, 2, 1, 0], [4, 3])


def test_indices_and_masks_are_never_expanded():
    x = mg.zeros((2000, 2000), dtype="u1")
    rows, mask, values = np.arange(2000, dtype="i2"), np.ones(x.shape, bool), np.ones(x.shape, "u1")
    tracemalloc.start()
    x[rows[:, None], rows]
    x[mask]
    x[mask] = values.ravel()
    mg.max_at(x, (rows[:, None], rows), values)
    mg.add_at(x, (rows[:, None], rows), mask)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes + 500_000
    assert (x.numpy() == 2).all()


@given(rngs)
def test_meshes(rng):
    x = strided(rng, (3, *random_shape(rng, 300, 3)), "i4")
    batched = rng.random() < 0.5
    axes = rng.permutation(np.arange(batched, x.ndim))[: rng.integers(3)].tolist()
    index = {a: rng.integers(-x.shape[a], x.shape[a], (3, 4) if batched else 4) for a in axes}
    selections = [
        np.ix_(*(index[a][n] if a in index else range(x.shape[a]) for a in range(1, x.ndim)))
        for n in range(3 * batched)
    ]
    keys = [(n, *key) for n, key in enumerate(selections)]
    keys = keys or [np.ix_(*(index.get(a, range(n)) for a, n in enumerate(x.shape)))]
    want = np.stack([x[key] for key in keys]) if batched else x[keys[0]]
    values = random_bits(rng, want.shape, x.dtype)
    replaced, added = x.copy(), x.copy()
    for key, part in zip(keys, values if batched else [values], strict=True):
        replaced[key] = part
        np.add.at(added, key, part)
    prefix = "batched_mesh" if batched else "mesh"
    assert_same(getattr(mg, f"{prefix}_index")(x, index), want)
    assert_same(getattr(mg, f"{prefix}_set")(x, index, values), replaced)
    assert_same(getattr(mg, f"{prefix}_add")(x, index, values), added)


@pytest.mark.parametrize(
    ("function", "index", "error"),
    [
        (mg.mesh_index, {1: [0], -1: [0]}, ValueError),
        (mg.mesh_index, {2: [0]}, ValueError),
        (mg.mesh_index, {0: [[0]]}, ValueError),
        (mg.mesh_index, {0: [0.0]}, TypeError),
        (mg.mesh_index, [[0]], TypeError),
        (mg.mesh_index, {0: [2]}, IndexError),
        (mg.batched_mesh_index, {0: [[0], [0]]}, ValueError),
        (mg.batched_mesh_index, {1: [[0]]}, ValueError),
    ],
)
def test_bad_meshes(function, index, error):
    with pytest.raises(error):
        function(ramp(2, 3), index)


def test_huge_shapes_with_little_to_move_are_quick():
    assert mg.take(np.broadcast_to(ramp(3), (2**40, 3)), [1, -1]).tolist() == [1, 2]
    rows = np.zeros(2**20, int)
    assert mg.zeros((4, 4, 0))[rows[:, None], rows].shape == (2**20, 2**20, 0)


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_columns_that_run_in_either_direction(level, channels, dtype):
    rng = np.random.default_rng(0)
    images = random_bits(rng, (6, 9, 5000, channels), dtype)
    for width in (31, 150, 4500):
        steps = np.arange(width)
        almost = np.where(steps == width - 1, 0, steps)
        columns = np.stack([steps, steps[::-1], almost, steps - 20, steps * 0, steps[::-1] + 7])
        key = np.arange(6)[:, None, None], rng.integers(0, 9, (6, 4, 1)), columns[:, None]
        assert_same(mg.asarray(images)[key], images[key])

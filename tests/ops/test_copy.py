import ctypes
import itertools
import mmap

import numpy as np
import pytest
from hypothesis import given, settings

import mgbcore as mg
from tests.support import (
    ALL_DTYPES,
    NUMBER_DTYPES,
    ONE_OF_EACH_SIZE,
    any_device,
    assert_same,
    moving_strides,
    outcome,
    pick,
    random_basic_key,
    random_bits,
    random_shape,
    random_values,
    rngs,
    strided,
    tensor,
    write_back,
)

STREAMED_BYTES = 9 << 20


def owner(array):
    return array if array.base is None else array.base


def check_copy(rng, shape, dtype):
    """Copies between random layouts, and checks the target's gaps too."""
    source, target = strided(rng, shape, dtype, broadcast=True), strided(rng, shape, dtype)
    with mg.num_threads(pick(rng, [1, 2, 3, 7])):
        assert_same(mg.ascontiguous(tensor(source)), source)
        before = owner(target).copy()
        mg.copyto(written := tensor(target), tensor(source))
    write_back(written, target)
    got = owner(target).copy()
    owner(target)[...] = before
    np.copyto(target, source)
    assert_same(got, owner(target))


@any_device
@given(rngs)
def test_small_copies(level, rng):
    for size in (10, 90, 3000):
        check_copy(rng, random_shape(rng, size, 6), pick(rng, ALL_DTYPES))


@any_device
@given(rngs)
def test_tiled_and_threaded_copies(level, rng):
    dtype = pick(rng, ONE_OF_EACH_SIZE)
    check_copy(rng, random_shape(rng, 700_000 // dtype.itemsize), dtype)


@any_device
@settings(max_examples=12)
@given(rngs)
def test_streamed_copies(level, rng):
    dtype = pick(rng, ONE_OF_EACH_SIZE)
    check_copy(rng, random_shape(rng, STREAMED_BYTES // dtype.itemsize, 4), dtype)


@any_device
@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
def test_transposes_with_every_ragged_edge(level, dtype):
    array = random_bits(np.random.default_rng(0), (70, 70), dtype)
    for rows, columns in itertools.product(
        [1, 2, 3, 4, 7, 8, 15, 16, 17, 31, 32, 33, 70], repeat=2
    ):
        for view in (array[:rows, :columns].T, np.rot90(array[:rows, :columns])):
            assert_same(mg.ascontiguous(tensor(view)), view)


def channel_views(pixels, planes):
    return [
        pixels.T,
        planes.T,
        pixels[::-1],
        pixels[:, ::-1],
        pixels[:, :-1],
        pixels[::2],
        pixels[:, 0],
        pixels[::-1, -1],
        np.broadcast_to(planes[0][:, None], pixels.shape),
        np.broadcast_to(pixels[0], pixels.shape),
    ]


@any_device
@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
def test_short_axes(level, dtype):
    rng = np.random.default_rng(0)
    for channels, length in itertools.product(range(1, 10), [1, 5, 16, 17, 50, 6001]):
        pixels = random_bits(rng, (length, channels), dtype)
        for view in channel_views(pixels, pixels.reshape(channels, length)):
            assert_same(mg.ascontiguous(tensor(view)), view)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE[:4], ids=str)
def test_vector_loads_stay_inside_the_source(level, dtype):
    """The source touches an unreadable page at either end, so a stray load would crash."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    mprotect = ctypes.CDLL(None).mprotect
    for guard in (0, 2 * page):
        assert mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0) == 0
    items = memory[page : 2 * page].view(dtype)
    items[:] = random_bits(np.random.default_rng(0), items.shape, dtype)
    for channels, length in itertools.product(range(1, 9), [4, 16, 17, 33]):
        for flat in (items[: channels * length], items[-channels * length :]):
            for view in channel_views(flat.reshape(length, -1), flat.reshape(-1, length)):
                assert_same(mg.ascontiguous(view), view)


@given(rngs)
def test_overlapping_assignment_reads_the_old_values(rng):
    side = pick(rng, [6, 40, 700])
    want = random_bits(rng, (side, side), "i4")
    got = want.copy()
    size = rng.integers(1, side + 1)
    corners, flips = rng.integers(0, side - size + 1, (2, 2)), rng.choice([1, -1], (2, 2))
    turned = rng.random() < 0.5

    def window(x, which):
        (top, left), (down, across) = corners[which], flips[which]
        part = x[top : top + size, left : left + size][::down, ::across]
        return part.T if which and turned else part

    window(want, 0)[...] = window(want, 1).copy()
    with mg.num_threads(4):
        mg.copyto(window(got, 0), window(got, 1))
    assert_same(got, want)


@given(rngs)
def test_slice_assignment_matches_numpy(rng):
    want = random_values(rng, random_shape(rng, 60), pick(rng, NUMBER_DTYPES[:12]))
    got = mg.asarray(want.copy())
    key = random_basic_key(rng, want.shape)
    shape = np.shape(want[key])
    shape = pick(rng, [shape, shape[1:], (1, *shape), (2, *shape), (*shape[:-1], 1), (*shape, 2)])
    array = np.abs(random_values(rng, shape, pick(rng, ["f8", "i2", "?"]))).clip(0, 100)
    value = pick(rng, [array, array, np.ndarray.tolist(np.asarray(array)), 3, -1, 300, 2.5, True])
    if not isinstance(want[key], np.ndarray) and np.ndim(value):
        key = (*key, ...)
    _, error = outcome(want.__setitem__, key, np.array(value) if np.ndim(value) else value)
    assert outcome(got.__setitem__, key, value)[1] == error
    assert_same(got, want)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("source", ALL_DTYPES, ids=str)
def test_every_cast_gives_numpys_bits(level, source):
    rng = np.random.default_rng(0)
    for target in ALL_DTYPES:
        # A float outside an integer's range has no specified cast.
        if source.kind not in "biu" and target.kind in "iu":
            values = random_values(rng, (999,), source)
            values = np.abs(values).astype(source) if target.kind == "u" else values
        else:
            values = random_bits(rng, (5003,), source)
            values[:999] = random_values(rng, (999,), source)
        with np.errstate(all="ignore"):
            assert_same(mg.astype(values, target), values.astype(target), any_nan=True)


def test_half_precision_rounding_at_every_boundary(level):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        for wide in (np.float32, np.float64):
            exact = halves.astype(wide)
            assert_same(mg.astype(halves, wide), exact)
            ties = (exact[:-1] + exact[1:]) / 2
            ties[0x7BFF] = 65520
            for values in (exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)):
                assert_same(mg.astype(values, "f2"), values.astype("f2"))


@pytest.mark.parametrize("target", ["u1", "u2", "u4", "u8"])
def test_small_negative_floats_wrap_in_unsigned_types(level, target):
    for source in ("f2", "f4", "f8"):
        floats = np.linspace(-99, 0, 67).astype(source)
        assert_same(mg.astype(floats, target), floats.astype("i8").astype(target))


def test_large_floats_reach_the_top_of_unsigned_types(level):
    for values, dtype in [(np.full(99, 2.0**63 + 2**40), "u8"), (np.full(99, 4e9), "u4")]:
        for floats in (values, values.astype("f4")):
            assert_same(mg.astype(floats, dtype), floats.astype(dtype))


@given(rngs)
def test_new_memory_has_numpys_axis_order(rng):
    array = strided(rng, random_shape(rng, 60), "i2", broadcast=True)
    order = pick(rng, "CFAK")
    for call in (
        lambda x: x.astype("f4", order=order),
        lambda x: x.copy(order),
        lambda x: np.full_like(x, 7, order=order),
    ):
        got, want = call(mg.asarray(array)), call(array)
        assert_same(got, want)
        assert moving_strides(got) == moving_strides(want)


def test_no_copy_where_none_is_needed():
    x = mg.zeros((3, 4), dtype="f4")
    assert mg.ascontiguous(x) is x
    assert mg.astype(x, "f4", copy=False) is x
    assert x.T.astype("f4", order="C", copy=False).layout.is_contiguous


def test_ascontiguous_into_out():
    array, out = np.arange(6).reshape(2, 3), np.empty((3, 2))
    assert_same(mg.ascontiguous(array.T, out=out), out)
    assert_same(out, array.T.astype(float))
    with pytest.raises(ValueError, match="shape"):
        mg.ascontiguous(array, out=out)


def test_copyto_casts_within_a_kind():
    target = np.zeros(3, np.uint8)
    mg.copyto(target, 7)
    for value, error in [(1.5, TypeError), (np.ones(3), TypeError), (300, OverflowError)]:
        with pytest.raises(error):
            mg.copyto(target, value)
    assert target.tolist() == [7, 7, 7]


def test_targets_that_cannot_be_written():
    frozen = np.frombuffer(bytes(24))
    repeating = np.lib.stride_tricks.as_strided(np.zeros(3), (3, 3), (0, 8))
    for target, reason in [
        (frozen, "read-only"),
        (mg.asarray(frozen)[::-1], "read-only"),
        (mg.broadcast_to(mg.zeros(3), (3,)), "read-only"),
        (repeating, "share memory"),
        (np.zeros(3, np.dtype("f8").newbyteorder()), "byte order"),
    ]:
        with pytest.raises(ValueError, match=reason):
            mg.copyto(target, 1.0)
    with pytest.raises(TypeError, match="must be an array"):
        mg.copyto([0.0], 1.0)


def test_offsets_past_two_to_the_32():
    array = np.zeros(2**32 + 2**20, np.uint8)
    sparse = array[: 2**32 + 2**18].reshape(-1, 2**18)[:, :5]
    sparse[-1] = 1, 2, 3, 4, 5
    assert_same(mg.ascontiguous(sparse.T), sparse.T)
    mg.asarray(array)[2**32 + 7 :: 2**10] += 9
    assert array[2**32 + 7] == 9


def test_a_cast_to_another_byte_order_is_refused():
    with pytest.raises(TypeError, match="native byte order"):
        mg.ones(3).astype(np.dtype("f4").newbyteorder())

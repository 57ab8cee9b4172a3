import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from tests.support import (
    ALL_DTYPES,
    assert_same,
    assert_same_view,
    moving_strides,
    outcome,
    pick,
    random_basic_key,
    random_shape,
    rngs,
    strided,
)


def random_array(rng):
    return strided(rng, random_shape(rng, 60), pick(rng, ALL_DTYPES), broadcast=True)


@given(rngs)
def test_basic_indexing_gives_numpys_view(rng):
    array = random_array(rng)
    key = random_basic_key(rng, array.shape)
    want, got = array[key], mg.asarray(array)[key]
    if isinstance(want, np.ndarray):
        assert_same_view(got, want)
    else:
        assert_same(got, array[(*key, ...)])
        assert not np.shares_memory(got.numpy(), array)


@given(rngs)
def test_numpys_view_functions_give_the_same_views_and_errors(rng):
    array = random_array(rng)

    def axes(count):
        return tuple(rng.integers(-array.ndim - 1, array.ndim + 1, count).tolist())

    for function, *arguments in [
        (np.transpose, rng.permutation(array.ndim).tolist()),
        (np.transpose,),
        (np.expand_dims, axes(2)),
        (np.squeeze,),
        (np.squeeze, axes(1)),
        (np.swapaxes, *axes(2)),
        (np.moveaxis, axes(2), axes(2)),
        (np.matrix_transpose,),
        (np.broadcast_to, (2, *(pick(rng, [n, n, 3]) for n in array.shape))),
        *([(np.flip, axes(2)), (np.flip,)] if array.ndim else []),
    ]:
        want, error = outcome(function, array, *arguments)
        got, our_error = outcome(function, mg.asarray(array), *arguments)
        assert our_error == error, function
        if not error:
            assert_same_view(got, want)


@given(rngs)
def test_reshape_and_ravel_copy_when_numpy_does(rng):
    array = random_array(rng)
    order, shape = pick(rng, "CFA"), pick(rng, [(-1,), array.shape[::-1], (1, *array.shape)])
    for call in (
        lambda x: x.reshape(shape, order=order),
        lambda x: x.ravel(order),
        lambda x: x.flatten(order),
    ):
        got, want = call(mg.asarray(array)), call(array)
        assert_same(got, want)
        assert np.shares_memory(got.numpy(), array) == np.shares_memory(want, array)


def test_reshape_obeys_copy():
    x = mg.arange(6).reshape(2, 3)
    assert not np.shares_memory(mg.reshape(x, [6], copy=True).numpy(), x.numpy())
    with pytest.raises(ValueError, match="only through a copy"):
        mg.reshape(x.T, (6,), copy=False)


def test_dimshuffle():
    array = np.arange(6).reshape(3, 2, 1)
    assert_same_view(mg.dimshuffle(array, (1, -1, 0)), array[:, None, :, 0].T)


def test_backward_slices_with_every_kind_of_end():
    array = np.arange(6.0)
    ends = [None, -9, -6, -1, 0, 1, 5, 6, 9]
    for key in (
        slice(start, stop, step) for start in ends for stop in ends for step in (-1, -2, -7)
    ):
        assert_same(mg.ascontiguous(mg.asarray(array)[key]), array[key])


@pytest.mark.parametrize("key", [1.0, "a", (0, 0, 0), (..., ...), 3, -4, 10**30, object()])
def test_bad_keys_raise_index_error(key):
    with pytest.raises(IndexError):
        mg.zeros((3, 2))[key]


def test_thirty_two_axes():
    array = np.arange(2**10, dtype=np.int16).reshape((2,) * 10 + (1,) * 22)
    assert_same(mg.asarray(array).T.copy(), array.T)
    with pytest.raises(ValueError, match="32 axes"):
        mg.asarray(array)[None]


@pytest.mark.parametrize(
    ("shape", "stored"), [((2, 3, 4, 5), (0, 2, 3, 1)), ((2, 3, 4, 5, 6), (0, 1, 3, 4, 2))]
)
def test_formats_are_layouts(shape, stored):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    x = mg.asarray(array).to_format("nhwc")
    assert (mg.asarray(array).format, x.format, x.to_format("nchw").format) == (
        "nchw",
        "nhwc",
        "nchw",
    )
    assert_same(x, array)
    assert_same(x.physical(), array.transpose(stored))
    assert x.physical().layout.is_contiguous
    assert x.to_format("nhwc") is x
    assert_same_view(mg.from_format(x.physical(), "nhwc"), x.numpy())
    for kept in (x * 2, x + array[0, 0, 0], x.astype("f8"), mg.zeros_like(x), x[:, 1:, ::2]):
        assert kept.format == "nhwc"
    assert moving_strides(x.copy()) == moving_strides(array)


def test_format_of_slices_with_one_channel_or_pixel():
    planar = mg.zeros((2, 3, 4, 5))
    assert {planar[:, :1].format, planar[:, :, :1, :1].format, planar[..., 1:].format} == {"nchw"}
    assert planar.to_format("nhwc")[:, :1].format == "nhwc"


@pytest.mark.parametrize("shape", [(2, 1, 4, 5), (2, 3, 1, 1), (1, 1, 4, 1), (2, 3, 4, 5)])
def test_a_format_never_changes_values(shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    x = mg.asarray(array).to_format("nhwc")
    assert_same(x.to_format("nchw"), array)
    assert_same(x.reshape(shape[0], -1), array.reshape(shape[0], -1))
    assert_same(x[:, 0] + x[0, 0], array[:, 0] + array[0, 0])


def test_bad_formats():
    with pytest.raises(ValueError, match="4 axes"):
        mg.zeros((2, 3)).to_format("nhwc")
    with pytest.raises(ValueError, match="chwn"):
        mg.from_format(np.zeros((1, 2, 3, 4)), "chwn")

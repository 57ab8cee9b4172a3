import pickle

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore import TensorLayout, TensorShape
from mgbcore._ext.regions import compose
from tests.support import outcome, pick, random_basic_key, random_shape, rngs, strided


def offsets(layout, start=0):
    """The offset of every element, by brute force."""
    positions = np.indices(layout.shape, dtype=np.int64)
    return start + np.tensordot(np.array(layout.stride, np.int64), positions, 1)


def random_layout(rng):
    return mg.asarray(strided(rng, random_shape(rng, 60), "u1", broadcast=True)).layout


def test_shape_is_a_validated_tuple():
    shape = TensorShape([2, np.int64(3)])
    assert (shape, shape.ndim, shape.size) == ((2, 3), 2, 6)
    assert (TensorShape(()).size, TensorShape((4, 0)).size) == (1, 0)
    assert pickle.loads(pickle.dumps(shape)) == shape


def test_layout_is_an_immutable_value():
    layout = TensorLayout((2, 3), np.float32)
    assert (layout.shape, layout.stride, layout.dtype) == ((2, 3), (3, 1), np.float32)
    assert {layout, TensorLayout([2, 3], "f4", (3, 1)), pickle.loads(pickle.dumps(layout))} == {
        layout
    }
    assert layout != TensorLayout((2, 3), np.int32)
    assert layout != TensorLayout((2, 3), np.float32, (1, 2))
    layout.__init__((9,), np.int8)
    assert layout.shape == (2, 3)
    with pytest.raises(AttributeError):
        layout.dtype = np.dtype(np.int8)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (((-1,), "f4"), ValueError),
        (((2**62,), "f4"), ValueError),
        (((2**64,), "u1"), ValueError),
        (((2**32, 2**32), "u1"), ValueError),
        (((0, 2**40, 2**40), "u1"), ValueError),
        (((3,), "u1", (2**62,)), ValueError),
        (((2,), "u1", (-(2**63),)), ValueError),
        (((2**40, 2**40), "u1", (0, 0)), ValueError),
        (((1,) * 33, "u1"), ValueError),
        (((2, 3), "u1", (1,)), ValueError),
        (((2.0,), "u1"), TypeError),
        (((2,), object), TypeError),
        (((2,), "U3"), TypeError),
        ((None, "u1"), TypeError),
    ],
)
def test_bad_layouts_are_refused(arguments, error):
    with pytest.raises(error):
        TensorLayout(*arguments)


@given(rngs)
def test_properties_describe_the_offsets(rng):
    layout = random_layout(rng)
    touched = offsets(layout).ravel()
    assert layout.is_contiguous == np.array_equal(touched, np.arange(touched.size))
    assert layout.is_non_overlapping == (len(set(touched)) == touched.size)
    assert layout.span == ((touched.min(), touched.max() + 1) if touched.size else (0, 0))


@given(rngs)
def test_overlap_test_never_passes_an_overlap(rng):
    shape = random_shape(rng, 12, 3)
    layout = TensorLayout(shape, "u1", rng.integers(-7, 8, len(shape)))
    touched = offsets(layout).ravel()
    assert not layout.is_non_overlapping or len(set(touched)) == touched.size


def test_opposite_strides_overlap():
    assert not TensorLayout((2, 2), "u1", (1, -1)).is_non_overlapping


@given(rngs)
def test_collapse_keeps_the_order_and_leaves_nothing_to_merge(rng):
    layout = random_layout(rng)
    merged = layout.collapse_contiguous()
    assert offsets(merged).ravel().tolist() == offsets(layout).ravel().tolist()
    assert merged.shape == (layout.size,) or 1 not in merged.shape
    for axis in range(1, merged.ndim):
        assert merged.stride[axis - 1] != merged.stride[axis] * merged.shape[axis]


@given(rngs)
def test_try_reshape_succeeds_exactly_when_numpy_needs_no_copy(rng):
    array = strided(rng, random_shape(rng, 96), "u1", broadcast=True)
    layout, shape, rest = mg.asarray(array).layout, [], array.size
    while rest > 1 and rng.random() < 0.7:
        shape.append(pick(rng, [n for n in range(1, rest + 1) if rest % n == 0]))
        rest //= shape[-1]
    shape.append(pick(rng, [rest, -1]))
    want, _ = outcome(np.reshape, array, shape, copy=False)
    got = layout.try_reshape(shape)
    assert (got is None) == (want is None)
    if got is not None:
        assert got.shape == want.shape
        assert offsets(got).ravel().tolist() == offsets(layout).ravel().tolist()


@pytest.mark.parametrize("shape", [(5,), (-1, -1), (-2, -3), (4, -1), (0, -1), (2**62, 8, 0)])
def test_reshape_to_a_bad_shape_is_an_error(shape):
    with pytest.raises(ValueError, match="reshape"):
        TensorLayout((2, 3), "u1").try_reshape(shape)


@given(rngs)
def test_subtensor_matches_numpy(rng):
    layout = random_layout(rng)
    key = random_basic_key(rng, layout.shape, valid=False)
    want, error = outcome(np.asarray(offsets(layout)).__getitem__, key)
    got, our_error = outcome(layout.subtensor, key)
    assert our_error == error
    if not error:
        np.testing.assert_array_equal(offsets(*got), want, strict=True)


def test_huge_slice_numbers_are_clamped():
    layout = TensorLayout((5,), "f8")
    assert layout.subtensor(slice(-(10**30), 10**30, 10**30))[0].shape == (1,)
    with pytest.raises(IndexError):
        layout.subtensor(10**30)


def test_broadcast_is_as_strict_as_numpy():
    stretched = TensorLayout((3, 1), "u1").broadcast((2, 3, 4))
    assert stretched.stride == (0, 1, 0)
    for shape in [(2, 3, 5), (3, 4), (2, 3, -1)]:
        with pytest.raises(ValueError, match="broadcast"):
            stretched.broadcast(shape)


def test_adding_and_removing_axes():
    layout = TensorLayout((2, 3), "u1", (10, 2))
    assert layout.add_axis(0).stride == (20, 10, 2)
    assert layout.add_axis(-1).stride == (10, 2, 1)
    assert layout.add_axis(1).remove_axis(-2) == layout
    assert TensorLayout((1,), "u1").remove_axis(0).shape == ()
    with pytest.raises(ValueError, match="length 1"):
        layout.remove_axis(0)
    with pytest.raises(np.exceptions.AxisError):
        layout.add_axis(3)


def test_dimshuffle_adds_and_drops_axes():
    layout = TensorLayout((3, 2, 1), "u1")
    assert layout.dimshuffle((1, -1, 0)).shape == (2, 1, 3)
    for pattern in [(0, 0, 1), (0, 2), (0, 1, 3), (0, 1, -2), (0, 1, 2**70)]:
        with pytest.raises(ValueError, match="axis"):
            layout.dimshuffle(pattern)


@given(rngs)
def test_compose_finds_the_elements_that_a_copy_would_hold(rng):
    source = random_layout(rng)
    copied = mg.asarray(offsets(source).copy(order=pick(rng, "CF")))
    whole = copied.reshape(-1) if copied.layout.is_contiguous and rng.random() < 0.3 else copied
    view, offset = whole.layout.subtensor(random_basic_key(rng, whole.shape))
    composed = compose(view, offset, copied.layout, source)
    assert composed is not None or whole is not copied or view.size == 0
    if composed is not None:
        held = copied.numpy().ravel("K")[offsets(view, offset)]
        np.testing.assert_array_equal(offsets(*composed), held)

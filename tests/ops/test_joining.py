import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from tests.support import (
    ALL_DTYPES,
    NUMBER_DTYPES,
    any_device,
    assert_like_numpy,
    assert_same,
    assert_same_view,
    pick,
    ramp,
    random_bits,
    random_shape,
    random_values,
    rngs,
    strided,
)


@any_device
@given(rngs)
def test_concat_and_stack_of_any_layouts_and_dtypes(rng):
    shape, dtypes = random_shape(rng, 60), [pick(rng, NUMBER_DTYPES) for _ in range(2)]
    axis, stacks = int(rng.integers(-len(shape) - 1, len(shape) + 1)), rng.random() < 0.4
    pieces = []
    for _ in range(rng.integers(1, 5)):
        own = list(shape)
        if shape and (not stacks or rng.random() < 0.05):
            own[axis % len(shape) if rng.random() < 0.95 else 0] = int(rng.integers(4))
        pieces.append(strided(rng, tuple(own), pick(rng, dtypes), random_values, broadcast=True))
    axis = None if not stacks and rng.random() < 0.1 else axis
    assert_like_numpy(lambda *xs: (np.stack if stacks else np.concatenate)(xs, axis), *pieces)


@given(rngs)
def test_dense_pieces_of_every_width(level, rng):
    dtype, count = pick(rng, ALL_DTYPES), pick(rng, [2, 3, 40, 1500])
    nbytes = pick(rng, [3000, 600_000, 600_000, 9_000_000])
    widths = rng.integers(0, pick(rng, [2, 5, 300, nbytes // dtype.itemsize // count + 1]), count)
    rows = nbytes // dtype.itemsize // max(widths.sum(), 1) + 1
    gap = pick(rng, [0, 1])
    pieces = [random_bits(rng, (rows, width + gap), dtype)[:, gap:] for width in widths]
    with mg.num_threads(pick(rng, [1, 3])):
        assert_same(mg.concat(pieces, axis=-1), np.concatenate(pieces, -1))


def test_out():
    x, out = ramp(2, 3), np.zeros((2, 2, 3))
    mg.stack([x, -x], out=out)
    assert_same(out, np.stack([x, -x]))
    mg.concat([out[1:], out[:1]], out=out)
    assert_same(out, np.stack([-x, x]))
    narrow = np.zeros((6, 2), np.float32)
    assert_same(mg.concat([x, x], axis=1, out=narrow.T), np.hstack([x, x]).astype("f4"))
    with pytest.raises(ValueError, match="does not fit"):
        mg.concat([x, x], out=out)
    with pytest.raises(TypeError, match="same_kind"):
        mg.concat([x], out=np.zeros((2, 3), int))
    with pytest.raises(ValueError, match="at least one"):
        mg.concat([])


def test_concat_past_two_to_the_31():
    large = np.zeros(2**31 + 5, np.uint8)
    large[[0, 2**31 - 1, 2**31, -1]] = [1, 2, 3, 4]
    joined = mg.concat([large, np.uint8([5, 6])])
    assert joined[[0, 2**31, -1]].tolist() == [1, 3, 6]
    assert joined[2**31 - 2 :].tolist() == [0, 2, 3, 0, 0, 0, 4, 5, 6]


@pytest.mark.parametrize(
    ("options", "cuts"),
    [
        ({"indices_or_sections": 3}, [3, 5]),
        ({"indices_or_sections": 9}, range(1, 9)),
        ({"indices_or_sections": [2, 2, -1, 30]}, [2, 2, -1, 30]),
        ({"sizes": [0, 6, 0, 1]}, [0, 6, 6]),
        ({"indices_or_sections": 2, "callback": lambda n: [1, n - 1]}, [1]),
    ],
)
def test_split_gives_views(options, cuts):
    x = ramp(2, 7)
    for got, want in zip(mg.split(x, axis=-1, **options), np.split(x, cuts, -1), strict=True):
        assert_same_view(got, want)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"indices_or_sections": 0},
        {"indices_or_sections": 10**12},
        {"indices_or_sections": 2, "sizes": [3, 4]},
        {"sizes": [3, 3]},
        {"sizes": [8, -1]},
        {"indices_or_sections": 2, "callback": lambda n: [n]},
        {"indices_or_sections": [2], "callback": lambda n: [2, 5]},
    ],
)
def test_bad_splits(options):
    with pytest.raises(ValueError, match="split"):
        mg.split(ramp(7), **options)


@any_device
@pytest.mark.parametrize("function", [np.split, np.array_split])
@pytest.mark.parametrize("sections", [2, 3, [1, 5]])
def test_numpys_splits(function, sections):
    assert_like_numpy(lambda x: [*function(x, sections, 1), *np.unstack(x)], ramp(2, 4))


def test_param_packs_leave_zeros_in_the_gaps():
    tensors, offsets = [ramp(3) + 1, ramp(3, 2).T + 1], [1, 4, 8, 14]
    packed = mg.param_pack_concat(tensors, offsets)
    assert packed.tolist() == [0, 1, 2, 3, 0, 0, 0, 0, 1, 3, 5, 2, 4, 6]
    views = mg.param_pack_split(packed, offsets, [(3,), (2, 3)])
    assert_same_view(views[1], packed.numpy()[8:].reshape(2, 3))
    for bad in ([0, 3, 2, 8], [0, 3, 3, 8], [0, 3, 3], [-1, 2, 2, 8]):
        with pytest.raises(ValueError, match="offsets"):
            mg.param_pack_concat(tensors, bad)
    with pytest.raises(TypeError, match="one dtype"):
        mg.param_pack_concat([ramp(1), np.arange(1)], [0, 1, 1, 2])
    with pytest.raises(ValueError, match="needs shape"):
        mg.param_pack_split(ramp(5), [0, 4], [(4,)])


@any_device
def test_python_numbers_take_the_dtype_of_the_arrays():
    assert_like_numpy(lambda x: np.concatenate([x, 1.0], axis=None), ramp(2, dtype="f4"))

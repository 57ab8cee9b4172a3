"""Each kernel against NumPy, on layouts that take each of its paths, with both sizes of offset."""

from functools import partial

import numpy as np
import pytest

import mgbcore as mg
from mgbcore.backends.cuda import indexing, launch
from mgbcore.dispatch.apply import apply
from tests.ops.test_scatter import UFUNCS, in_row_major_order, update
from tests.support import (
    assert_like_numpy,
    assert_same,
    ramp,
    random_bits,
    random_values,
    tensor,
    write_back,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[32, 64])
def offset_bits(request, monkeypatch):
    monkeypatch.setattr(launch, "NARROW_REACH", launch.NARROW_REACH if request.param == 32 else 0)
    apply.cache.clear()
    yield
    apply.cache.clear()


# (shape, dtype, the view to copy)
COPIES = {
    "dense with a ragged end": ((9001,), "u1", lambda x: x),
    "misaligned": ((9001,), "f4", lambda x: x[1:]),
    "rows": ((40, 136), "f2", lambda x: x[1:, 8:-3]),
    "stepped": ((90, 300), "f8", lambda x: x[::-2, ::3]),
    "broadcast": ((70, 1), "c8", lambda x: np.broadcast_to(x, (3, 70, 40))),
    "one item": ((), "c16", lambda x: x),
    "transpose": ((132, 200), "f4", lambda x: x.T),
    "odd transpose": ((131, 67), "f8", lambda x: x.T),
    "transpose of bytes": ((3, 272, 144), "u1", lambda x: x.swapaxes(1, 2)),
    "rotation": ((200, 136), "i2", np.rot90),
    "pixels to planes": ((2, 40, 80, 3), "u1", lambda x: x[:, 4:, 16:].transpose(0, 3, 1, 2)),
    "planes to pixels": ((2, 3, 50, 44), "f4", lambda x: x.transpose(0, 2, 3, 1)),
    "mirrored pixels": ((30, 208, 3), "u1", lambda x: x[:, ::-1]),
    "reversed bytes": ((40_016,), "u1", lambda x: x[::-1]),
    "all axes reversed": ((5, 6, 7, 8, 9), "c16", lambda x: x.T),
}


@pytest.mark.parametrize("name", COPIES)
def test_copies(rng, name):
    shape, dtype, view = COPIES[name]
    source = view(random_bits(rng, shape, dtype))
    assert_same(tensor(source).copy(), source)


def test_a_copy_leaves_the_gaps_of_its_target_alone(rng, offset_bits):
    for key in (np.s_[2:-2, 4:-8], np.s_[::-1, 1::2]):
        target = random_bits(rng, (140, 180), "f4")
        want, source = target.copy(), random_bits(rng, target[key].shape[::-1], "f4").T
        for values in (source, source[:1]):
            whole = tensor(target)
            want[key] = whole[key] = tensor(values)
            assert_same(whole, want)
            target = want.copy()


def test_the_image_pipeline_is_one_kernel_with_numpys_bits(rng, offset_bits):
    mean, std = (
        np.float32(x)[:, None, None] for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )

    def normalize(images):
        planes = images[:, 16:-16, 16:-16].transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return (planes / 255 - mean) / std

    images, compiled = rng.integers(0, 256, (3, 70, 96, 3), np.uint8), mg.compile(normalize)
    assert_same(compiled(tensor(images)), normalize(images))
    assert [step.kernel for step in compiled.plan(tensor(images)).steps] == ["map"]


def test_no_contraction_and_no_flushing_of_subnormals(rng):
    x, y = random_values(rng, (2, 70, 71), "f4")
    x[0] *= np.float32(1e-40)
    assert_like_numpy(lambda x, y: (x * y + x[:, :1]) / y.T[:70, :1] ** 2, x, y)


def test_scalar_exponents_and_limits_take_numpys_shortcuts(rng):
    x = np.append(np.float32([0, -0.0, -np.inf]), random_values(rng, (99,), "f4"))
    for function in [
        *(lambda x, y=y: np.power(x, y) for y in (0.5, 2, -1, 1)),
        lambda x: np.clip(x, 0, 1),
    ]:
        assert_like_numpy(function, x, compare=partial(assert_same, any_nan=True))


def test_an_update_in_place_and_one_that_fails(rng):
    array = rng.integers(0, 4, (2000, 3))
    x = tensor(array)
    x[:, :2] **= x[:, :2]
    with pytest.raises(ValueError, match="negative integer powers"):
        x **= x - 1
    array[:, :2] **= array[:, :2]
    assert_same(x, array)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((70_001,), None), ((600, 70), 0), ((50, 9000), 1), ((3000, 3), 0), ((9, 40, 5), (0, 2))],
    ids=str,
)
def test_sums(rng, shape, axis):
    assert_like_numpy(lambda x: (x * 3).sum(axis), rng.integers(-99, 99, shape, np.int16))


def test_a_float_sum_is_as_accurate_as_a_pairwise_one(offset_bits):
    x = np.full((40_000, 3), 100.3, np.float32)
    np.testing.assert_allclose(tensor(x).sum(0), x[0] * float(len(x)), rtol=4e-7)


@pytest.mark.parametrize(("name", "axis"), [("argmax", 1), ("argmin", 0), ("max", 1), ("any", 0)])
def test_the_first_extreme_wins_and_nan_beats_all(rng, name, axis):
    x = rng.integers(-5, 5, (4, 20_000)).astype("f4")
    x[1, [9000, 15_000]] = np.nan
    assert_same(getattr(tensor(x), name)(axis), getattr(x, name)(axis), any_nan=True)


def test_gathers(rng, offset_bits):
    table, rows = random_bits(rng, (50, 6, 24), "f4"), rng.integers(-50, 50, (70, 2))
    assert_like_numpy(lambda x, i: x[i], table, rows)
    assert_like_numpy(lambda x, i, j: x[i, ::-1, j], table, rows, rng.integers(0, 24, 2, np.uint8))


@pytest.mark.parametrize(("value", "is_checked_ahead"), [(50, False), (-51, True), (2**40, False)])
def test_a_bad_index_raises_and_the_device_goes_on(rng, value, is_checked_ahead, monkeypatch):
    monkeypatch.setattr(indexing, "_CHECKED_AHEAD_BYTES", 0 if is_checked_ahead else 2**30)
    apply.cache.clear()
    x, rows = tensor(ramp(50, 4)), rng.integers(0, 50, 3000)
    rows[[1700, 2900]] = value, 77
    for attempt in (lambda i: x[i], lambda i: x[i, :0], lambda i: mg.add_at(x, i, 1.0)):
        with pytest.raises(IndexError, match=f"index {value} is out of bounds for axis 0"):
            attempt(tensor(rows))
    assert_same(x[tensor(rows % 50)], ramp(50, 4)[rows % 50])


@pytest.mark.parametrize("ufunc", UFUNCS)
@pytest.mark.parametrize("row", [(), (8,)])
def test_scatters_keep_numpys_order(rng, ufunc, row):
    x, rows = (
        random_values(rng, (300, *row), "f4"),
        (rng.random(4000) ** 5 * 600).astype("i4") - 300,
    )
    values = random_values(rng, (4000, *row), "f4")
    assert_same(
        update(ufunc, tensor(x), tensor(rows), tensor(values)), update(ufunc, x, rows, values)
    )


@pytest.mark.parametrize("dtype", ["f2", "i4"])
def test_a_scatter_through_a_view_with_a_cast(rng, offset_bits, dtype):
    x = random_values(rng, (9, 7, 30), dtype)[::-1].transpose(2, 0, 1)
    key = rng.integers(-30, 30, (40, 1)), slice(None), rng.integers(0, 7, 5)
    values = rng.integers(-9, 9, (40, 1, 9))
    want, moved = in_row_major_order(np.add, x, key, values), tensor(x)
    np.add.at(moved, key, values)
    assert_same(write_back(moved, x), want)


def test_masks(rng, offset_bits):
    x, mask = random_values(rng, (2, 90, 100, 4), "f4")[:, ::-1], rng.random((100, 90)).T < 0.4

    def function(x, mask):
        y = x.copy()
        y[:, mask] = x[:, mask][::-1]
        y[0, ~mask] = x[1, 0, 0]
        return y, *np.nonzero(mask), x[0, mask & False]

    assert_like_numpy(function, x, mask)
    target = tensor(x)
    with pytest.raises(ValueError, match="one true entry for each of the 2"):
        target[0, mask] = np.ones((2, 4), "f4")
    assert_same(target, x)


def test_more_than_four_billion_elements(real_gpu):
    rows = 2**16 + 5
    x = mg.zeros((rows, 2**16), dtype=np.uint8, device="cuda")
    x[-1, -3:] = np.uint8([1, 2, 3])
    mg.add_at(x, (np.array([rows - 2] * 2), np.array([9, 9])), np.uint8(4))
    turned = mg.ascontiguous(x.T)
    assert turned[[-1, 9], [-1, -2]].tolist() == [3, 8]
    assert (int(turned.sum()), int(x.argmax())) == (14, (rows - 2) * 2**16 + 9)
    assert x[x > 0].tolist() == [8, 1, 2, 3]

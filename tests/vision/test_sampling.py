import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore import vision
from mgbcore.kernels.descriptions import BORDERS
from mgbcore.ops.elementwise.rounding import saturated
from mgbcore.vision.resizing import Resize
from tests.images import (
    assert_adjoint,
    assert_near,
    assert_spoiled_only_at,
    random_images,
    random_pair,
    result_of,
    with_holes,
)
from tests.support import any_device, assert_same, pick, ramp, random_values, rngs, tensor

DTYPES = ["u1", "u1", "i1", "u2", "i2", "f4", "f4", "f8", "f2"]
WILD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**30, 1e9, 2.0**24 + 2]


def cubic(d):
    return np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4))


STEPS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}
WEIGHTS = {"nearest": np.ones_like, "linear": lambda d: 1 - d, "cubic": cubic}


def random_shape(rng):
    return (
        pick(rng, [1, 2]),
        pick(rng, [1, 2, 3, 3, 3, 4, 5, 19]),
        *random_pair(rng, [1, 2, 9, 40, 77]),
    )


def resizing_matrix(length, count, mode, aligns):
    o, matrix = np.arange(count), np.zeros((count, length))
    u = o * (length - 1) / max(count - 1, 1) if aligns else (o + 0.5) * length / count - 0.5
    if mode == "nearest":
        matrix[o, o * length // count] = 1
        return matrix
    for step in STEPS[mode]:
        taps = (np.floor(u).astype(int) + step).clip(0, length - 1)
        matrix[o, taps] += WEIGHTS[mode](abs(u - np.floor(u) - step))
    return matrix


@any_device
def test_resize(level):
    @given(rngs)
    def check(rng):
        mode, size = pick(rng, ["nearest", "linear", "cubic"]), random_pair(rng, [1, 3, 8, 35, 100])
        aligns = mode == "linear" and rng.random() < 0.3
        x = random_images(rng, random_shape(rng), pick(rng, DTYPES + ["i8"] * (mode == "nearest")))
        rows, columns = map(resizing_matrix, x.shape[2:], size, [mode] * 2, [aligns] * 2)
        got = result_of(lambda x: vision.resize(x, size, mode, aligns), x)
        assert got.dtype == x.dtype
        assert_near(got, rows @ x.astype(float) @ columns.T)
        other = vision.resize(tensor(x.transpose(0, 2, 3, 1)), size, mode, aligns, "NHWC")
        assert other.layout.is_contiguous
        assert_same(other.transpose(0, 3, 1, 2), got)
        assert_adjoint(rng, lambda x: vision.resize(x, size, mode, aligns), x.astype(float))

    check()


def in_both_formats(x):
    return x, np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


@any_device
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("size", [(9, 39), (27, 117), (3, 13), (9, 3), (5, 39)])
def test_resize_and_its_adjoint_ignore_taps_of_weight_zero(level, dtype, mode, size):
    rng = np.random.default_rng(0)
    rows, columns = (abs(resizing_matrix(*n, mode, False)) for n in zip((9, 39), size, strict=True))

    def resize(x):
        return vision.resize(tensor(x), size, mode)

    def adjoint(upstream):
        pullback = mg.vjp(lambda x: vision.resize(x, size, mode), tensor(x))[1]
        return pullback(tensor(upstream))[0]

    for channels in (1, 3, 5, 70):
        shapes = (1, channels, 9, 39), (1, channels, *size)
        images, upstreams = (in_both_formats(random_values(rng, n, dtype)) for n in shapes)
        for x, upstream in zip(images, upstreams, strict=True):
            spoiled, holes = with_holes(rng, x)
            assert_spoiled_only_at(rows @ holes @ columns.T > 0, resize(spoiled), resize(x))
            spoiled, holes = with_holes(rng, upstream)
            is_reached = rows.T @ holes @ columns > 0
            assert_spoiled_only_at(is_reached, adjoint(spoiled), adjoint(upstream))


@any_device
@pytest.mark.parametrize("dtype", ["i4", "i8", "?"])
def test_a_wide_row_becomes_a_tall_column_without_the_square_between(dtype):
    x = tensor((ramp(1, 2, 2, 200_000) % 3).astype(dtype)).to_format("nhwc")
    want = np.asarray(x)[..., ::100_000].repeat(100_000, axis=2)

    def tall(x):
        return vision.resize(x, (200_000, 2), "nearest")

    assert mg.compile(tall).plan(x).arena_bytes <= 4 * x.nbytes
    for run in (tall, mg.trace(tall, mg.Spec((None,) * 4, dtype, x.device)).compile()):
        assert_same(run(x), want)
        assert run(x).format == "nhwc"


def test_an_empty_batch_needs_no_taps(monkeypatch):
    monkeypatch.delattr(Resize, "taps")
    x, side = np.ones((0, 3, 2, 2), np.float32), 2**24
    for images, mode in ((x, "cubic"), (x.astype(int), "nearest")):
        for run in (vision.resize, mg.compile(vision.resize)):
            assert run(images, side, mode).shape == (0, 3, side, side)
    assert mg.grad(lambda x: vision.resize(x, side).sum())(x).shape == x.shape


def sampled(images, x, y, border, fill, mode):
    """`x` and `y` are finite, and have the shape (N, OH, OW)."""

    def taps(places, n):
        first = np.rint(places) if mode == "nearest" else np.floor(places)
        distances = {step: abs(places - first - step) for step in STEPS[mode]}
        weights = {step: WEIGHTS[mode](d) for step, d in distances.items()}
        period = {"wrap": n, "reflect": 2 * n, "reflect_101": max(2 * n - 2, 1)}.get(border)
        for step, weight in weights.items():
            t = (first % period + step) % period if period else (first + step).clip(0, n - 1)
            t = np.minimum(t, period - t - (border == "reflect")) if "reflect" in border else t
            yield t.astype(int), (t == first + step) | (border != "constant"), weight

    batch, total = np.arange(len(images))[:, None, None], 0
    for row, has_row, down in taps(y.astype(float), images.shape[2]):
        for column, has_column, across in taps(x.astype(float), images.shape[3]):
            pixels = images[batch, :, row, column].astype(float)
            total += (
                np.where((has_row & has_column)[..., None], pixels, fill)
                * (down * across)[..., None]
            )
    return total.transpose(0, 3, 1, 2)


def random_matrices(rng, count, shape, size):
    """They map results of this size into the images, or well past them."""
    scales = np.array(shape[:1:-1]) / size[::-1] * pick(rng, [0.8, 0.8, 1, 3])
    matrices = np.eye(3) + rng.normal(size=(count, 3, 3)) * [[0.03], [0.03], [0.0005]]
    matrices[:, :2] *= scales[:, None]
    matrices[:, :2, 2] += rng.normal(size=(count, 2)) * pick(rng, [0.5, 3, 100]) + 1
    return matrices


def coordinates(matrices, size):
    y, x = np.indices(size).astype(matrices.dtype)
    a, b, *w = (
        row[0] * x + (row[1] * y + row[2]) for row in matrices.transpose(1, 2, 0)[..., None, None]
    )
    return (a / w[0], b / w[0]) if w else (a, b)


@any_device
def test_warps_and_remap(level):
    @given(rngs)
    def check(rng):
        x = random_images(rng, random_shape(rng), pick(rng, DTYPES))
        border, mode = pick(rng, BORDERS), pick(rng, ["linear", *STEPS])
        size, index = random_pair(rng, [1, 5, 32, 75]), rng.integers(len(x), size=3)
        matrices = random_matrices(rng, 3, x.shape, size).astype("f8" if x.itemsize == 8 else "f4")
        options = {"border_mode": border, "interp_mode": mode}

        def compare(function, images, matrices, *arrays):
            got = result_of(function, x, *arrays)
            assert got.dtype == x.dtype
            assert_near(got, sampled(images, *coordinates(matrices, size), border, 7, mode))

        def affine(x, mat):
            return vision.warp_affine(x, mat, size, border_val=7, **options)

        def perspective(x, mat, index):
            return vision.warp_perspective(x, mat, size, index, border_val=7, **options)

        own = matrices[: len(x)]
        maps = np.stack(coordinates(own, size), -1).copy(pick(rng, "CCF"))
        compare(affine, x, own[:, :2], own[:, :2])
        compare(perspective, x[index], matrices, matrices, index)
        compare(lambda x, maps: vision.remap(x, maps, scalar=7, **options), x, own, maps)

    check()


@any_device
@given(rngs)
def test_the_gradient_by_the_images_is_the_adjoint(rng):
    x, size = random_images(rng, random_shape(rng), float), random_pair(rng, [1, 5, 12])
    matrices, index = random_matrices(rng, 3, x.shape, size), rng.integers(len(x), size=3)
    options = {"border_mode": pick(rng, BORDERS), "interp_mode": pick(rng, [*STEPS])}
    assert_adjoint(rng, lambda x: vision.warp_perspective(x, matrices, size, index, **options), x)


@any_device
@pytest.mark.parametrize("mode", STEPS)
@pytest.mark.parametrize("border", BORDERS)
def test_coordinates_that_are_huge_or_not_finite(level, border, mode):
    x = ramp(1, 3, 5, 7, dtype=np.float32)
    maps = np.stack(np.meshgrid(*[np.float32([*WILD, 1.25])] * 2), -1)[None]
    is_finite = np.isfinite(maps).all(-1)[0]
    want = sampled(x, *np.moveaxis(np.nan_to_num(maps), -1, 0), border, 9, mode)
    for images in (x, x.astype(np.uint8), mg.asarray(x).to_format("nhwc").numpy()):
        got = np.asarray(vision.remap(tensor(images), tensor(maps), border, 9, mode))
        assert_near(got[..., is_finite], want[..., is_finite])
        assert border != "constant" or (got[..., ~is_finite] == 9).all()
    loss = mg.grad(lambda *xs: vision.remap(*xs, border, 9, mode).sum(), (0, 1))
    assert all(np.isfinite(gradient).all() for gradient in loss(tensor(x), tensor(maps)))


def random_half_pixels(rng, shape, dtype):
    """Maps whose first rows stay inside images of this shape, and whose last rows stray."""
    ends = 2 * np.array(shape[:1:-1])
    inside, stray = rng.integers(ends - 4, size=(3, 40, 2)), rng.integers(-5, ends + 3, (3, 40, 2))
    return (np.concatenate([inside, stray])[None] / 2).astype(dtype)


@any_device
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("border", BORDERS)
def test_remap_ignores_taps_of_weight_zero(level, dtype, border):
    rng = np.random.default_rng(0)
    for channels, fill in ((1, np.nan), (3, np.inf), (4, -np.inf), (19, np.nan)):
        for x in in_both_formats(random_values(rng, (1, channels, 6, 7), dtype)):
            (spoiled, holes), maps = with_holes(rng, x), random_half_pixels(rng, x.shape, dtype)
            assert_spoiled_only_at(
                sampled(holes, maps[..., 0], maps[..., 1], border, 1, "linear") > 0,
                vision.remap(tensor(spoiled), tensor(maps), border, fill),
                vision.remap(tensor(x), tensor(maps), border),
            )


@any_device
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i1"])
@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf])
def test_a_shift_by_whole_pixels_keeps_those_beside_the_border(level, dtype, fill):
    x, shift = ramp(1, 2, 5, 6, dtype=dtype), np.float32([[[1, 0, 2], [0, 1, 1], [0, 0, 1]]])
    for warp, mat in ((vision.warp_affine, shift[:, :2]), (vision.warp_perspective, shift)):

        def shifted(x, mat, fill, warp=warp):
            return warp(x, mat, (5, 6), border_mode="constant", border_val=fill)[..., :-1, :-2]

        assert_same(shifted(tensor(x), tensor(mat), fill), x[..., 1:, 2:])
        assert_same(mg.compile(shifted)(*map(tensor, (x, mat, np.array(fill)))), x[..., 1:, 2:])


@any_device
def test_a_fraction_that_rounds_up_to_one_leaves_the_first_tap_no_weight(level):
    x, maps = np.full((1, 1, 1, 1), 7, np.float32), np.full((1, 1, 1, 2), -1e-20, np.float32)
    assert vision.remap(tensor(x), tensor(maps), "constant", np.nan).item() == 7


@any_device
def test_a_finite_tap_of_weight_zero_gives_the_zero_that_its_product_would(level):
    x = np.float32([[-0.0, -1, -0.0, 1], [-1, -1, -1, -1]])[None, None]
    got = vision.remap(tensor(x), tensor(np.float32([[[[0, 0], [2, 0]]]])))
    assert_same(got.ravel(), np.float32([-0.0, 0.0]))


@any_device
@pytest.mark.parametrize("border", BORDERS)
def test_the_gradient_by_the_images_ignores_taps_of_weight_zero(border):
    rng = np.random.default_rng(0)
    x = random_values(rng, (1, 3, 12, 13), float)
    maps = tensor(random_half_pixels(rng, x.shape, float))
    result, pullback = mg.vjp(lambda x: vision.remap(x, maps, border), tensor(x))
    spoiled, holes = with_holes(rng, upstream := random_values(rng, result.shape, float))
    reach, got, clean = (pullback(tensor(y))[0] for y in (holes.astype(float), spoiled, upstream))
    assert_spoiled_only_at(np.asarray(reach) > 0, got, clean)


@any_device
def test_the_slope_along_an_axis_ignores_taps_of_weight_zero_along_the_other():
    x = tensor(np.float32([[[[1, 3], [6, np.nan]]]]))
    slopes = mg.grad(lambda maps: vision.remap(x, maps).sum())
    got = slopes(tensor(np.float32([[[[0, 0], [0.5, 0], [0, 0.5]]]])))
    np.testing.assert_array_equal(got[0, 0], [[2, 5], [2, np.nan], [np.nan, 5]])


def test_a_weight_of_zero_still_has_a_slope():
    x = np.float32([[[[1, 3], [6, 15]]]])
    slopes = mg.grad(lambda maps: vision.remap(x, maps).sum())
    mixed = mg.grad(lambda maps: slopes(maps)[0, 0, 0, 0])(np.zeros((1, 1, 1, 2), np.float32))
    assert mixed.ravel().tolist() == [0, 7]


def test_bytes_round_halves_away_from_zero_and_saturate():
    x = np.int8([0, 1, 2, -1, -2, 127]).reshape(1, 1, 1, 6)
    maps = np.float32([[0.5, 0], [1.5, 0], [3.5, 0], [0.49999997, 0], [9, 0]]).reshape(1, 1, 5, 2)
    assert vision.remap(x, maps, "constant", -1e9).ravel().tolist() == [1, 2, -2, 0, -128]
    overshooting = vision.resize(np.uint8([0, 0, 255, 255]).reshape(1, 1, 1, 4), (1, 8), "cubic")
    assert overshooting.ravel().tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


@any_device
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2"])
@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("fill", [0.4, 100.5, -300, 1000])
def test_integers_blend_with_the_border_before_they_round(level, dtype, channels, fill):
    rng = np.random.default_rng(0)
    x = random_values(rng, (2, 4, 5, channels), dtype).transpose(0, 3, 1, 2)
    maps = rng.uniform(-2, 6, (2, 3, 40, 2)).astype(np.float32)
    for mode in STEPS:
        wide = vision.remap(x.astype(np.float32), maps, "constant", fill, mode)
        for images in (x, x.copy()):
            got = vision.remap(tensor(images), tensor(maps), "constant", fill, mode)
            assert_near(got, sampled(x, maps[..., 0], maps[..., 1], "constant", fill, mode))
            assert_same(got, saturated(wide, x.dtype))


def test_an_infinite_border_saturates_only_the_bytes_that_it_has_weight_in():
    x, maps = np.full((1, 1, 1, 1), 7, np.uint8), np.float32([[[[0, 0], [0.01, 0], [9, 0]]]])
    assert vision.remap(x, maps, "constant", np.inf).ravel().tolist() == [7, 255, 255]


def test_at_a_whole_coordinate_the_derivative_is_from_the_right():
    x = np.float32([0, 1, 5]).reshape(1, 1, 1, 3)
    slope = mg.grad(lambda maps: vision.remap(x, maps).sum())(np.float32([[[[1, 0]]]]))
    assert slope.ravel().tolist() == [4, 0]


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("name", ["resize", "affine", "perspective", "remap"])
@pytest.mark.parametrize(("batch", "side"), [(16, 100), (2, 601)])
def test_a_following_cast_and_normalise_fuse(name, planar, batch, side):
    rng, size = np.random.default_rng(0), (side, side)
    images = random_values(rng, (batch, 90, 120, 3), np.uint8).transpose(0, 3, 1, 2)
    matrices = random_matrices(rng, batch, images.shape, size).astype(np.float32)
    sample = {
        "resize": lambda x, _: vision.resize(x, size),
        "affine": lambda x, mat: vision.warp_affine(x, mat[:, :2], size),
        "perspective": lambda x, mat: vision.warp_perspective(x, mat, size),
        "remap": vision.remap,
    }[name]

    mean = ramp(3, 1, 1, dtype="f4")

    def prepare(x, placement):
        return (sample(x, placement).astype(np.float32, order="C") - mean) / 255

    placement = np.stack(coordinates(matrices, size), -1) if name == "remap" else matrices
    arrays = images.copy() if planar else images, placement
    plan = mg.compile(prepare).plan(*arrays)
    assert (len(plan.steps), plan.arena_bytes) == (1, 0)
    assert_same(mg.compile(prepare)(*arrays), prepare(*arrays))


def test_formats_empty_batches_and_open_lengths():
    x = mg.asarray(ramp(2, 3, 4, 5)).to_format("nhwc")
    matrices = random_matrices(np.random.default_rng(0), 2, x.shape, (3, 3))
    for function in (
        lambda x, _: vision.resize(x, 3, "cubic"),
        lambda x, mat: vision.warp_affine(x, mat[:, :2], 3),
        lambda x, mat: vision.warp_perspective(x, mat, 3),
        lambda x, mat: vision.remap(x, mg.stack([mat, mat], axis=-1)),
    ):
        specs = mg.Spec((None,) * 4, float), mg.Spec((None, 3, 3), float)
        for run in (function, mg.trace(function, *specs).compile()):
            assert run(x, matrices).format == "nhwc"
            assert run(x.to_format("nchw"), matrices).format == "nchw"
            assert run(x[:0], matrices[:0]).shape == (0, 3, 3, 3)


X, MAT = np.ones((2, 3, 4, 4), np.float32), np.ones((2, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vision.resize(X, (0, 2)), ValueError, "out_shape must be from 1"),
        (lambda: vision.resize(X, 2, "box"), ValueError, "interp_mode must be one of"),
        (lambda: vision.resize(X, 2, "cubic", True), ValueError, "for the linear mode"),
        (lambda: vision.resize(X, 2, format="CHWN"), ValueError, "format must be one of"),
        (lambda: vision.resize(X.astype(int), 2), TypeError, "floats, uint8 or int8"),
        (lambda: vision.resize(X[:, :, :0], 2), ValueError, "sides from 1"),
        (lambda: vision.warp_affine(X, MAT, 2), ValueError, r"mat must be \(N, 2, 3\)"),
        (lambda: vision.warp_affine(X, MAT[:1, :2], 2), ValueError, "each image needs one"),
        (lambda: vision.warp_affine(X, MAT[:, :2], 2, "edge"), ValueError, "border_mode"),
        (lambda: vision.warp_perspective(X, MAT.astype(int), 2), TypeError, "must be float16"),
        (lambda: vision.warp_perspective(X, MAT, 2, [0, 2]), IndexError, r"in \[0, 2\)"),
        (lambda: vision.warp_perspective(X, MAT, 2, [-1, 0]), IndexError, r"in \[0, 2\)"),
        (lambda: vision.warp_perspective(X, MAT, 2, [0]), ValueError, "each index needs one"),
        (lambda: vision.warp_perspective(X, MAT, 2, [0.0, 1]), TypeError, "must be integers"),
        (lambda: vision.remap(X, X), ValueError, "map_xy must be"),
        (lambda: vision.remap(X, X[..., :2], scalar="0"), TypeError, "a real number"),
    ],
)
def test_errors(call, error, message):
    for run in (call, mg.compile(call)):
        with pytest.raises(error, match=message):
            run()

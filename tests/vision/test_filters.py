"""The modes of `resize` that follow Pillow and OpenCV, against the rules of those libraries."""

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore import vision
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


def lanczos(lobes):
    return lambda d: np.sinc(d) * np.sinc(d / lobes) * (d < lobes)


FILTERS = {
    "linear": lambda d: np.maximum(1 - d, 0),
    "cubic": lambda d: np.select(
        [d < 1, d < 2], [1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2]
    ),
    "lanczos": lanczos(3),
}


def antialiasing_matrix(length, count, mode):
    outputs, inputs = 2 * np.arange(count)[:, None] + 1, 2 * np.arange(length) + 1
    weights = FILTERS[mode](abs(inputs * count - outputs * length) / (2 * max(length, count)))
    return weights / weights.sum(axis=1, keepdims=True)


def lanczos_matrix(length, count):
    centres = (np.arange(count)[:, None] + 0.5) * length / count - 0.5
    inputs = np.arange(-4, length + 4)
    weights = lanczos(4)(abs(centres - inputs))
    return weights / weights.sum(axis=1, keepdims=True) @ np.eye(length)[inputs.clip(0, length - 1)]


def area_matrix(length, count):
    """Each pixel is cut into `count` parts, of which each result has `length`."""
    return np.eye(length).repeat(count, axis=0).reshape(count, length, length).mean(axis=1)


def in_fixed_point(x, size, mode):
    """The products and their sums are whole numbers, which float64 holds exactly."""
    (height, width), axes = x.shape[2:], [3, 2]
    if height > size[0] and height - size[0] > 2 * (width - size[1]):
        axes.reverse()
    for axis in axes:
        scaled = antialiasing_matrix(x.shape[axis], size[axis - 2], mode) * 2**22
        totals = x.swapaxes(axis, 3) @ np.trunc(scaled + np.copysign(0.5, scaled)).T
        x = np.floor(totals / 2**22 + 0.5).clip(0, 255).swapaxes(axis, 3)
    return x.astype(np.uint8)


def contrasting(rng, shape, dtype):
    """Black and white saturate the cubic's overshoot, and noise finds the sums near a half."""
    levels = pick(rng, [2, 256])
    return (rng.integers(levels, size=shape) * (255 // (levels - 1))).astype(dtype)


def in_any_order(rng, x):
    """A view as a flip, a swap of red and blue or the loss of an alpha channel leaves it."""
    return x[pick(rng, [..., ..., np.s_[..., ::-1], np.s_[:, ::-1], np.s_[:, :3], np.s_[..., ::2]])]


@any_device
def test_antialiased_bytes(level):
    @given(rngs)
    def check(rng):
        sides, mode = [1, 2, 7, 16, 33, 70, 201], pick(rng, [*FILTERS])
        shape = pick(rng, [1, 2]), pick(rng, [1, 2, 3, 3, 4, 5, 19]), *random_pair(rng, sides)
        x = in_any_order(rng, random_images(rng, shape, "u1", contrasting))
        size = random_pair(rng, sides)
        got = result_of(lambda x: vision.resize(x, size, mode, antialias=True), x)
        assert_same(got, in_fixed_point(x, size, mode))

    check()


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((3, 300, 1500), (61, 111)),  # the pairs of a row are held a part at a time
        ((19, 90, 500), (40, 400)),  # several strips, across first
        ((19, 200, 500), (30, 450)),  # and down first
        ((1, 3, 40_000), (2, 3)),
        ((4, 20_000, 3), (3, 2)),
        ((3, 256, 512), (64, 128)),  # many sums are exactly a half
    ],
)
def test_large_antialiased_bytes(level, shape, size):
    x = np.random.default_rng(0).integers(256, size=(1, *shape), dtype=np.uint8)
    for mode in ("linear", "lanczos"):
        want = in_fixed_point(x, size, mode)
        for format, threads in (("nchw", 1), ("nhwc", 1), ("nhwc", 3)):
            with mg.num_threads(threads):
                got = vision.resize(mg.asarray(x).to_format(format), size, mode, antialias=True)
            assert_same(got, want)


def test_antialiased_int8_is_uint8_less_128():
    x = contrasting(np.random.default_rng(0), (1, 3, 20, 30), int)
    got = result_of(lambda x: vision.resize(x, 9, "cubic", antialias=True), (x - 128).astype("i1"))
    assert_same(got, (in_fixed_point(x, (9, 9), "cubic").astype(int) - 128).astype("i1"))


@any_device
def test_filters_in_floats(level):
    @given(rngs)
    def check(rng):
        shape = 1, pick(rng, [1, 2, 3, 3, 4, 5, 19]), *random_pair(rng, [1, 2, 9, 40, 77])
        size, mode = random_pair(rng, [1, 3, 8, 35, 100]), pick(rng, [*FILTERS, "area"])
        antialias = mode != "area" and (mode != "lanczos" or rng.random() < 0.5)
        if antialias:
            rows, columns = map(antialiasing_matrix, shape[2:], size, [mode] * 2)
        elif mode == "lanczos":
            rows, columns = map(lanczos_matrix, shape[2:], size)
        else:
            size = tuple(map(pick(rng, [min, max]), size, shape[2:]))
            rows, columns = map(area_matrix, shape[2:], size)
        dtypes = ["f2", "f4", "f4", "f8", "u2", "i2"] + ["u1", "i1"] * (not antialias)
        x = random_images(rng, shape, pick(rng, dtypes))

        def resize(x):
            return vision.resize(x, size, mode, antialias=antialias)

        got = result_of(resize, x)
        assert got.dtype == x.dtype
        assert_near(got, rows @ x.astype(float) @ columns.T)
        assert_same(resize(tensor(x.copy())), got)
        assert_adjoint(rng, resize, x.astype(float))

    check()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_wide_windows_add_in_the_order_of_their_taps(level, dtype):
    """A NaN sends its row down the path that takes one tap at a time."""
    x = random_values(np.random.default_rng(0), (1, 50, 200, 3), dtype).transpose(0, 3, 1, 2)
    for images in (x, x.copy()):
        spoiled = images.copy("K")
        spoiled[..., 0] = np.nan
        got, want = (vision.resize(y, (4, 21), "cubic", antialias=True) for y in (images, spoiled))
        assert_same(got[..., 2:], want[..., 2:])


@any_device
@pytest.mark.parametrize("mode", FILTERS)
@pytest.mark.parametrize("size", [(9, 13), (27, 117), (3, 39)])
def test_antialiasing_ignores_taps_of_weight_zero(level, mode, size):
    rng = np.random.default_rng(0)
    rows, columns = (abs(x) > 1e-12 for x in map(antialiasing_matrix, (9, 39), size, [mode] * 2))
    spoiled, holes = with_holes(rng, x := random_values(rng, (1, 3, 9, 39), "f4"))
    got, clean = (vision.resize(tensor(y), size, mode, antialias=True) for y in (spoiled, x))
    assert_spoiled_only_at(rows @ holes @ columns.T, got, clean)


@any_device
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8", "?", "c8"])
def test_nearest_exact_takes_the_pixel_under_each_centre(dtype):
    x = random_values(np.random.default_rng(0), (2, 3, 9, 4), dtype)
    got = result_of(lambda x: vision.resize(x, (3, 6), "nearest-exact"), x)
    assert_same(got, x[:, :, 1::3][..., [0, 1, 1, 2, 3, 3]])


@pytest.mark.parametrize("size", [(23, 31), (23, 200), (150, 130), (60, 17), (1, 1)])
@pytest.mark.parametrize("mode", FILTERS)
def test_against_pillow(mode, size):
    image = pytest.importorskip("PIL.Image")
    pytest.importorskip("PIL", "13", reason="older ones order the passes in another way")
    own = getattr(image.Resampling, {"linear": "BILINEAR", "cubic": "BICUBIC"}.get(mode, "LANCZOS"))
    photo = contrasting(np.random.default_rng(0), (60, 90, 3), "u1")
    got = vision.resize(photo, size, mode, format="NHWC", antialias=True)
    assert_same(got, np.asarray(image.fromarray(photo).resize(size[::-1], own)))
    band = photo[..., 0].astype(np.float32)
    want = np.asarray(image.fromarray(band).resize(size[::-1], own), float)
    assert_near(vision.resize(band, size, mode, antialias=True), want)


@pytest.mark.parametrize("size", [(7, 1501), (7, 2100), (45, 33), (98, 2002)])
def test_area_against_opencv(size):
    """It drops slivers of pixels, and takes two taps on both sides if either grows."""
    cv2, band = pytest.importorskip("cv2"), np.random.default_rng(0).random((20, 2002), "f4")
    want = cv2.resize(band, size[::-1], interpolation=cv2.INTER_AREA)
    assert_near(vision.resize(band, size, "area"), want.astype(float))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("size", [(300, 200), (90, 700)])
@pytest.mark.parametrize("limit", [None, 400_000])
def test_antialiasing_runs_in_bands(dtype, size, limit):
    x = contrasting(np.random.default_rng(0), (1100, 800, 3), dtype)

    def prepare(x):
        small = vision.resize(255 - x, size, "cubic", format="NHWC", antialias=True)
        return small.transpose(2, 0, 1).astype(np.float32, order="C") / 255

    compiled = mg.compile(prepare, memory_limit=limit and limit * x.itemsize)
    assert_same(compiled(x), prepare(x))
    assert limit is None or compiled.plan(x).arena_bytes < x.nbytes / 4


def test_a_saved_program_takes_any_size(tmp_path):
    def resized(x):
        smooth = [vision.resize(x, (6, 9), mode, False, "NHWC", True) for mode in FILTERS]
        modes = "area", "lanczos", "nearest-exact"
        return smooth + [vision.resize(x, (6, 9), mode, format="NHWC") for mode in modes]

    mg.trace(resized, mg.Spec((None, None, 3), "u1")).compile().save(tmp_path / "resized.mgb")
    program, rng = mg.load(tmp_path / "resized.mgb"), np.random.default_rng(0)
    for sides in ((20, 30), (21, 33), (40, 10), (6, 9), (3, 50), (22, 31), (50, 11), (1, 1)):
        x = contrasting(rng, (*sides, 3), "u1")
        for got, want in zip(program(x), resized(x), strict=True):
            assert_same(got, want)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interp_mode": "area"}, "antialias is for the modes linear, cubic, lanczos; got 'area'"),
        ({"interp_mode": "nearest"}, "antialias is for the modes .* got 'nearest'"),
        ({"align_corners": True}, "only one of antialias and align_corners"),
    ],
)
def test_what_antialiasing_refuses(options, message):
    with pytest.raises(ValueError, match=f"resize: {message}"):
        vision.resize(ramp(4, 4), 2, antialias=True, **options)

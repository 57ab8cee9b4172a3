"""Single images, labels and borders with a colour."""

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore import vision
from mgbcore.kernels.descriptions import BORDERS
from tests.images import assert_near, assert_spoiled_only_at, random_images, result_of, with_holes
from tests.support import any_device, assert_same, pick, ramp, random_values, rngs, tensor
from tests.vision.test_sampling import STEPS, in_both_formats, random_half_pixels, sampled

MATRIX = np.float32([[0.9, 0.3, -1.4], [-0.2, 1.1, -0.7], [0.01, 0, 1]])
MAPS = np.random.default_rng(0).uniform(-3, 9, (1, 4, 37, 2)).astype(np.float32)
CALLS = {
    "resize": (lambda x, _, **options: vision.resize(x, (3, 8), **options), MATRIX),
    "affine": (lambda x, mat, **options: vision.warp_affine(x, mat, 4, **options), MATRIX[:2]),
    "perspective": (
        lambda x, mat, **options: vision.warp_perspective(x, mat, 4, **options),
        MATRIX,
    ),
    "remap": (vision.remap, MAPS[0]),
}


@any_device
@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", CALLS)
def test_a_single_image_keeps_its_axes(name, format):
    (call, placement), x = CALLS[name], ramp(5, 6, 7, dtype="f4")

    def function(x, placement):
        return call(x, placement, format=format)

    want = np.asarray(function(x[None], placement[None]))[0]
    first = np.s_[0] if format == "NCHW" else np.s_[..., 0]
    for image, result in ((x, want), (x[first], want[first])):
        assert_same(result_of(function, image, placement), result)
        assert_same(function(tensor(image), placement[None]), result)
        program = mg.trace(function, mg.Spec((None,) * image.ndim, "f4"), placement).compile()
        assert_same(program(image, placement), result)
        assert program(image, placement).flags.c_contiguous
    batch = mg.grad(lambda x: (function(x, placement[None]) ** 2).sum())(x[None])
    assert_same(mg.grad(lambda x: (function(x, placement) ** 2).sum())(x), batch[0])


@any_device
def test_labels_move_with_their_image(level):
    @given(rngs)
    def check(rng):
        dtype, shape = (
            pick(rng, ["?", "u2", "i4", "u4", "i8", "u8", "c8", "c16"]),
            (1, pick(rng, [1, 3]), 6, 7),
        )
        labels, border = random_images(rng, shape, dtype), pick(rng, BORDERS)
        fill = random_values(rng, pick(rng, [(), shape[1:2]]), dtype)
        got = result_of(
            lambda x, fill: vision.remap(x, MAPS, border, fill, "nearest"), labels, fill
        )
        places = vision.remap(ramp(*shape, dtype="f4"), MAPS, border, -1, "nearest").numpy()
        moved = labels.ravel()[places.astype(int)]
        assert_same(got, np.where(places < 0, fill[..., None, None], moved))

    check()


@pytest.mark.parametrize(
    ("dtype", "fill"), [("i8", 2**62 + 1), ("u8", 2**64 - 1), ("i4", -1.0), ("?", True), ("i4", 0)]
)
def test_a_python_number_is_an_exact_label(dtype, fill, tmp_path):
    def outside(x, fill=fill):
        return vision.remap(x, np.float32([[[-5, 0], [0, 0]]]), "constant", fill, "nearest")

    x, want = np.zeros((2, 2), dtype), np.array([[fill, 0]], dtype)
    mg.trace(outside, x).compile().save(tmp_path / "outside.mgb")
    for got in (outside(x), mg.compile(outside)(x, fill), mg.load(tmp_path / "outside.mgb")(x)):
        assert_same(got, want)


@any_device
@pytest.mark.parametrize("mode", STEPS)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "f8"])
def test_a_colour_is_a_value_for_each_channel(level, dtype, mode):
    rng = np.random.default_rng(0)
    for colour in ((1, 2, 3), (0.5, -300, 1e5, 7), [9, 8, 7, 6, 5.25]):
        for x in in_both_formats(random_values(rng, (1, len(colour), 6, 7), dtype)):
            planes = [vision.remap(x, MAPS, "constant", value, mode) for value in colour]
            want = np.stack([y[:, c].numpy() for c, y in enumerate(planes)], axis=1)
            assert_same(vision.remap(tensor(x), MAPS, "constant", colour, mode), want)


def test_a_colour_may_be_a_run_time_input(tmp_path):
    def warp(x, colour):
        return vision.warp_affine(x, MATRIX[:2], 9, "constant", colour, "NHWC", "cubic")

    specs = mg.Spec((None,) * 3, "u2"), mg.Spec((None,), float)
    mg.trace(warp, *specs).compile().save(tmp_path / "warp.mgb")
    for channels in (3, 4):
        x, colour = ramp(5, 6, channels, dtype="u2"), ramp(channels) * 100
        want = warp(x, colour.tolist())
        assert_same(mg.load(tmp_path / "warp.mgb")(x, colour), want)
        assert_same(mg.compile(lambda x, colour: warp(x, [*colour]))(x, colour), want)
        assert mg.compile(warp).plan(x, colour.astype("f4")).arena_bytes == 0


def test_bands_of_channels_take_their_own_colour():
    x, colour = ramp(1, 40, 5, 6, dtype="f4"), ramp(40, dtype="f4")

    def peaks(x, colour):
        warped = vision.warp_affine(x, MATRIX[None, :2], 200, "constant", colour, "NCHW", "cubic")
        return warped.max(axis=(2, 3)) + warped[..., -1, -1]

    assert_same(mg.compile(peaks, memory_limit="500KB")(x, colour), peaks(x, colour))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("mode", STEPS)
def test_gradients_by_the_map_and_the_colour(mode, border):
    rng = np.random.default_rng(0)
    x, upstream = (rng.normal(size=(1, 3, *sides)) for sides in ((6, 7), MAPS.shape[1:3]))
    given = MAPS.astype(float), rng.normal(size=3)

    def loss(maps, colour):
        return (vision.remap(x, maps, border, colour, mode) * upstream).sum()

    steps = [rng.normal(size=y.shape) * 1e-6 for y in given]
    ahead, behind = (float(loss(*map(move, given, steps))) for move in (np.add, np.subtract))
    slope = sum(map(np.vdot, mg.grad(loss, (0, 1))(*given), steps))
    assert slope == pytest.approx((ahead - behind) / 2, rel=1e-6, abs=1e-13)


@any_device
@pytest.mark.parametrize("channels", [1, 3, 6])
def test_a_cubic_ignores_taps_of_weight_zero(level, channels):
    rng = np.random.default_rng(0)
    for x in in_both_formats(random_values(rng, (1, channels, 12, 13), "f4")):
        (spoiled, holes), maps = with_holes(rng, x), random_half_pixels(rng, x.shape, "f4")
        # Random heights keep the holes from cancelling under weights of both signs.
        marks, places = holes * rng.uniform(1, 2, x.shape), (maps[..., 0], maps[..., 1])
        clean = vision.remap(tensor(x), tensor(maps), "constant", 0, "cubic")
        got = vision.remap(tensor(spoiled), tensor(maps), "constant", np.nan, "cubic")
        assert_near(clean, sampled(x, *places, "constant", 0, "cubic"))
        assert_spoiled_only_at(sampled(marks, *places, "constant", 1, "cubic") != 0, got, clean)


X, LABELS = np.ones((3, 4, 4), np.float32), np.ones((4, 4), np.uint32)


def bordered(x, value, mode="nearest"):
    return lambda: vision.warp_affine(x, MATRIX[:2], 2, "constant", value, interp_mode=mode)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: vision.resize(X[0, 0], 2),
            ValueError,
            r"resize: .*\(C, H, W\).* got shape \(4,\)",
        ),
        (lambda: vision.resize(X[:0], 2, format="NHWC"), ValueError, r"\(H, W, C\).*\(0, 4, 4\)"),
        (lambda: vision.warp_perspective(X, [MATRIX] * 2, 2), ValueError, "each image needs one"),
        (lambda: vision.warp_perspective(X, MATRIX, 2, [0]), ValueError, "mat_idx is for a batch"),
        (bordered(X, (1, 2)), ValueError, r"warp_affine: .* got shape \(2,\).* shape \(3,\)"),
        (bordered(X, 1j), TypeError, "a real number, or one for each channel; got complex128"),
        (bordered(X, None), TypeError, "a real number, or one for each channel; got None"),
        (bordered(LABELS, 0, "cubic"), TypeError, "nearest modes take any dtype.* got uint32"),
        (bordered(LABELS, -1), ValueError, "must fit labels of uint32 exactly"),
        (bordered(LABELS, 10**30), ValueError, "must fit labels of uint32 exactly"),
        (bordered(LABELS, 0.5), ValueError, "must fit labels of uint32 exactly"),
        (bordered(LABELS, np.nan), ValueError, "must fit labels of uint32 exactly"),
    ],
)
def test_errors(call, error, message):
    for run in (call, mg.compile(call)):
        with pytest.raises(error, match=message):
            run()

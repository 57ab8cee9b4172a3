import math

import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore import vision
from tests.images import assert_adjoint, assert_near, random_images, random_pair, result_of
from tests.support import any_device, assert_same, pick, ramp, rngs, tensor
from tests.vision.test_sampling import WILD, sampled


def random_regions(rng, dtype):
    x = random_images(rng, (2, pick(rng, [1, 3, 9]), *random_pair(rng, [1, 6, 13])), dtype)
    rois = rng.integers(-8, 60, (pick(rng, [0, 1, 5]), 5)) / 2
    rois[:, 0] = rng.integers(2, size=len(rois))
    return x, rois.astype(dtype), random_pair(rng, [1, 2, 5]), pick(rng, ["max", "average"])


@any_device
@given(rngs)
def test_roi_align(rng):
    x, rois, bins, mode = random_regions(rng, pick(rng, ["f2", "f4", "f8"]))
    points, aligned = random_pair(rng, [1, 2, 3]), rng.random() < 0.5
    corners = rois[:, 1:].astype(float) * 0.5 - 0.5 * aligned
    starts, sizes = corners[:, 1::-1], np.maximum(corners[:, :1:-1] - corners[:, 1::-1], 0)
    counts = np.multiply(bins, points)
    grid = (np.indices(counts) + 0.5) / counts[:, None, None]
    rows, columns = (starts[..., None, None] + sizes[..., None, None] * grid).swapaxes(0, 1)
    samples = sampled(x[rois[:, 0].astype(int)], columns, rows, "constant", 0, "linear")
    samples = samples.reshape(*samples.shape[:2], bins[0], points[0], bins[1], points[1])

    def function(x, rois):
        return vision.roi_align(x, rois, bins, mode, 0.5, points, aligned)

    got = result_of(function, x, rois)
    assert got.dtype == x.dtype
    assert_near(
        got, (np.max if mode == "max" else np.mean)(samples, (3, 5)), 1e-4 * (x.itemsize < 8)
    )
    assert_adjoint(rng, function, x.astype(float), rois)


@any_device
@given(rngs)
def test_roi_pooling(rng):
    x, rois, bins, mode = random_regions(rng, pick(rng, ["f2", "f4", "f8"]))
    want = np.zeros((len(rois), x.shape[1], *bins))

    def part(start, end, p, count):
        start, end = (int(math.copysign(abs(v) * 0.5 + 0.5, v)) for v in (float(start), float(end)))
        n = max(end - start + 1, 1)
        return slice(max(start + p * n // count, 0), max(start - (-(p + 1) * n // count), 0))

    for r, c, i, j in np.ndindex(want.shape):
        image, x1, y1, x2, y2 = rois[r]
        box = x[int(image), c, part(y1, y2, i, bins[0]), part(x1, x2, j, bins[1])].astype(float)
        want[r, c, i, j] = (box.max() if mode == "max" else box.mean()) if box.size else 0

    def function(x, rois):
        return vision.roi_pooling(x, rois, bins, mode, 0.5)

    got = result_of(function, x, rois)
    assert got.dtype == x.dtype
    assert_near(got, want)
    assert_adjoint(rng, function, x.astype(float), rois)


@any_device
@pytest.mark.parametrize("mode", ["max", "average"])
def test_roi_align_on_whole_pixels_spreads_no_nan(mode):
    x = ramp(1, 1, 4, 4, dtype=np.float32)
    x[0, 0, 2, 2] = np.nan
    got, pullback = mg.vjp(
        lambda x: vision.roi_align(x, [[0.0, 0, 0, 4, 4]], 4, mode, sample_points=1), tensor(x)
    )
    assert_same(got, x, any_nan=True)
    assert_same(pullback(tensor(x))[0], x, any_nan=True)


def test_the_first_maximum_gets_the_gradient_and_nan_wins():
    x, rois = np.ones((1, 1, 2, 2)), [[0.0, 0, 0, 1, 1]]
    gradient = mg.grad(lambda x: vision.roi_pooling(x, rois, 1).sum())
    assert gradient(x).ravel().tolist() == [1, 0, 0, 0]
    x[0, 0, 0, 1] = np.nan
    assert np.isnan(vision.roi_pooling(x, rois, 1).item())


@any_device
@pytest.mark.parametrize("mode", ["max", "average"])
def test_boxes_that_are_huge_or_not_finite(mode):
    x = tensor(ramp(1, 1, 3, 3, dtype=np.float32))
    rois = np.float32([[0, a, a, b, b] for a in [*WILD, 1] for b in [*WILD, 1]])
    for pool in (vision.roi_align, vision.roi_pooling):
        result = np.asarray(pool(x, rois, 3, mode))
        assert ((result >= 0) & (result <= 8)).all()
    everything = vision.roi_pooling(x, [[0, -1e30, -1e30, np.inf, 1e30]], 1, mode)
    assert everything.item() == {"max": 8, "average": 4}[mode]


@any_device
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("count", [2, 3, 7])
def test_the_bins_of_a_huge_box_have_exact_edges(dtype, count):
    x, far = ramp(1, 1, 1, 9, dtype=dtype) + 1, [1e12, 2.0**53, 3e17, 2.0**70, 1e37]
    spans = [(-a * p, a * (count - p)) for a in far for p in range(count + 1)]
    spans += [(start + 6, end) for start, end in spans] + [(-a, 3) for a in far]
    rois = np.array([[0, start, 0, end, 0] for start, end in spans], dtype)
    got = result_of(lambda x, rois: vision.roi_pooling(x, rois, (1, count), "average"), x, rois)
    want = np.zeros(got.shape)
    for r, p in np.ndindex(len(rois), count):
        start, n = int(rois[r, 1]), int(rois[r, 3]) - int(rois[r, 1]) + 1
        box = x[..., max(start + p * n // count, 0) : max(start - (-(p + 1) * n // count), 0)]
        want[r, ..., p] = box.mean() if box.size else 0
    assert_near(got, want)


@pytest.mark.parametrize("pool", [vision.roi_align, vision.roi_pooling])
def test_errors_and_open_lengths(pool):
    x, rois = ramp(2, 3, 4, 4), np.array([[1.0, 0, 0, 3, 2]])
    specs = mg.Spec((None,) * 4, float), mg.Spec((None, 5), float)
    program = mg.trace(lambda x, rois: pool(x, rois, 2), *specs).compile()
    assert_same(program(x, rois), pool(x, rois, 2))
    for run in (program, lambda x, rois: pool(x, rois, 2)):
        assert run(x[:0], rois[:0]).shape == (0, 3, 2, 2)
        for image in (2, -1, np.nan, 1e30):
            with pytest.raises(IndexError, match="index of an image"):
                run(x, rois * [image, 1, 1, 1, 1])
    with pytest.raises(ValueError, match=r"rois must be \(R, 5\)"):
        pool(x, rois[:, 1:], 2)
    with pytest.raises(TypeError, match="rois must be float16"):
        pool(x, rois.astype(int), 2)
    with pytest.raises(ValueError, match="mode must be one of"):
        pool(x, rois, 2, "min")

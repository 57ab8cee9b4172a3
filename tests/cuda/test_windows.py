"""The kernels for images give the CPU's values. The CPU's own tests hold those to the formulas."""

import numpy as np
import pytest

import mgbcore as mg
from mgbcore import nn, vision
from mgbcore.kernels.descriptions import BORDERS
from tests.images import with_holes
from tests.support import assert_same, random_values, tensor
from tests.vision.test_sampling import WILD, random_half_pixels, random_matrices

RNG = np.random.default_rng(0)
IMAGES = random_values(RNG, (2, 9, 11, 4), np.float32).transpose(0, 3, 1, 2)[:, ::-1]
MATRICES = random_matrices(RNG, 2, IMAGES.shape, (4, 4)).astype(np.float32)
MAPS = np.stack(np.meshgrid(*[np.float32([*WILD, -7.5, 1.25, 8.5, 30])] * 2), -1)[None].repeat(2, 0)
REGIONS = np.float32([[1, 0, 1, 7, 20], [0, -3, 2, 4, 4], [1, 30, 30, 2, 2]])
WEIGHT = random_values(RNG, (2, 3, 2, 3, 2), np.float32)


def as_bytes(x):
    return (x > 0).astype(np.uint8) * 255


SAME_BITS = {
    "resize": lambda x: vision.resize(x, (5, 20), "cubic"),
    "resize bytes": lambda x: vision.resize(x.astype(np.int8), (20, 5)),
    "antialiased": lambda x: vision.resize(x, (4, 3), "lanczos", antialias=True),
    "bytes across first": lambda x: vision.resize(as_bytes(x), (12, 4), "cubic", antialias=True),
    "bytes down first": lambda x: vision.resize(as_bytes(x), (4, 15), "cubic", antialias=True),
    "area of shorts": lambda x: vision.resize((x * 99).astype(np.int16), (4, 5), "area"),
    "cubic with a colour": lambda x: vision.warp_perspective(
        x, MATRICES * [2, 2, 1], 7, [1, 0], "constant", (1, 2, 3, np.pi), interp_mode="cubic"
    ),
    "cubic shorts": lambda x: vision.remap(abs(x * 99).astype("u2"), MAPS, "reflect", 0, "cubic"),
    "labels": lambda x: vision.remap(x.astype(int) << 40, MAPS, "constant", 2**60 + 1, "nearest"),
    "flags": lambda x: vision.remap(x > 0, MAPS, "constant", 0, "nearest"),
    "max": lambda x: nn.max_pool2d(x, 3, 2, 1),
    "average": lambda x: nn.avg_pool2d(x.astype(float), 3, 2, 1),
    "affine bytes": lambda x: vision.warp_affine(
        abs(x).astype("u1"), MATRICES[:, :2], 7, "constant", 9
    ),
    "perspective": lambda x: vision.warp_perspective(x, MATRICES, 7, [1, 1], interp_mode="nearest"),
    "boxes": lambda x: vision.roi_pooling(x, REGIONS, 3),
} | {border: lambda x, border=border: vision.remap(x, MAPS, border, 2) for border in BORDERS}
WITH_GRADIENTS = {
    "resize": SAME_BITS["resize"],
    "antialiased": SAME_BITS["antialiased"],
    "reflect": SAME_BITS["reflect"],
    "conv2d": lambda x: nn.conv2d(x, WEIGHT * x[0, 0, 0, 0], None, (2, 1), 2, (1, 3), 2),
    "boxes": lambda x: vision.roi_pooling(x, REGIONS, 3, "average"),
}


@pytest.mark.parametrize("name", SAME_BITS)
def test_sampling_and_pooling_give_the_same_bits(name):
    got = SAME_BITS[name](tensor(IMAGES))
    assert got.device is mg.Device("cuda")
    assert_same(got, SAME_BITS[name](mg.asarray(IMAGES)))


def test_taps_of_weight_zero_add_nothing():
    rng = np.random.default_rng(0)
    (x, _), maps = with_holes(rng, IMAGES[:1]), random_half_pixels(rng, IMAGES.shape, np.float32)
    for function in (
        lambda x: vision.resize(x, (27, 11), "cubic"),
        lambda x: vision.remap(x, maps, "constant", np.nan),
        lambda x: vision.remap(x, maps, "constant", np.nan, "cubic"),
    ):
        assert_same(function(tensor(x)), function(mg.asarray(x)), any_nan=True)


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_results_and_adjoints(name):
    function = mg.value_and_grad(lambda x: (WITH_GRADIENTS[name](x) ** 2).sum())
    for got, want in zip(function(tensor(IMAGES)), function(IMAGES), strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-6 * abs(want).max(), strict=True)

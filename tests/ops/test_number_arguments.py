"""Parameters that are one number, given as NumPy scalars and 0-d arrays."""

import numpy as np
import pytest

import mgbcore as mg
from mgbcore import nn, vision
from tests.support import any_device, assert_same, ramp, random_values, tensor

BOXES = np.float32([[0, 1, 2, 9, 7], [1, 0, 3, 5, 12]])
KERNELS = np.int8([1, -2, 3, 2, 0, 1]).reshape(2, 1, 3, 1, 1)
# The last row puts a horizon through the result.
MATRICES = np.array([[[0.9, 0.3, -1.4], [-0.2, 1.1, -0.7], [-0.125, 0, 1]]] * 2)
MAPS = np.random.default_rng(0).integers(-12, 32, (2, 9, 40, 2)) / 4
MAPS[0, 0, :3, 0] = np.nan, np.inf, -1e30


def quantised(x, scale):
    x = x.astype(np.int8)
    scales = {"inp_scale": scale, "weight_scale": scale, "z_scale": scale, "out_scale": scale}
    return nn.batch_conv_bias(x, KERNELS, z=x[:, :1], **scales)


SCALED = [
    lambda x, scale: vision.roi_align(x, BOXES, 2, spatial_scale=scale),
    lambda x, scale: vision.roi_pooling(x, BOXES, 2, scale=scale),
    quantised,
]
BORDERED = [
    lambda x, fill: vision.warp_affine(x, MATRICES[:, :2], 9, "constant", fill),
    lambda x, fill: vision.warp_affine(x, MATRICES[:, :2], 9, "reflect", fill),
    lambda x, fill: vision.warp_perspective(x, MATRICES, 11, [1, 1], "constant", fill),
    lambda x, fill: vision.remap(x, MAPS, "constant", fill),
    lambda x, fill: vision.remap(x, MAPS, "constant", fill, "nearest"),
]


@any_device
@pytest.mark.parametrize("function", SCALED)
def test_a_scale_may_be_a_run_time_input(function):
    x, compiled = tensor(ramp(2, 3, 5, 6, dtype="f4") % 17), mg.compile(function)
    for scale in np.float32([0.3, 0.55]):
        want = function(x, float(scale))
        assert_same(function(x, np.array(scale)), want)
        assert_same(compiled(x, scale), want)
    assert compiled.cache_info().misses == 1


@any_device
@pytest.mark.parametrize("dtype", ["u1", "i1", "f2", "f4", "f8"])
@pytest.mark.parametrize("function", BORDERED)
def test_a_border_may_be_a_run_time_input(function, dtype):
    x = tensor(random_values(np.random.default_rng(0), (2, 3, 5, 6), dtype)).to_format("nhwc")
    compiled, specs = (
        mg.compile(function),
        (mg.Spec((None,) * 4, dtype, x.device), mg.Spec((), "f8")),
    )
    program = mg.trace(function, *specs).compile()
    for fill in np.float64([0.3, -700, np.inf]):
        want = function(x, float(fill))
        for got in (function(x, np.array(fill)), compiled(x, fill), program(x, fill)):
            assert_same(got, want, any_nan=True)
            assert got.format == "nhwc"
    assert compiled.cache_info().misses == 1


def test_a_run_time_border_changes_no_gradient():
    def loss(x, matrices, fill):
        return mg.sin(vision.warp_perspective(x, matrices, 11, None, "constant", fill)).sum()

    gradient, x = mg.grad(loss, (0, 1)), ramp(2, 3, 5, 6) / 50
    for got, want in zip(
        gradient(x, MATRICES, np.float64(2)), gradient(x, MATRICES, 2), strict=True
    ):
        np.testing.assert_allclose(got, want, 1e-10, 1e-10, equal_nan=False)


@pytest.mark.parametrize("function", SCALED + BORDERED)
def test_several_numbers_are_refused(function):
    for run in (function, mg.compile(function)):
        with pytest.raises(ValueError, match=r"must be one number, got shape \(2,\)"):
            run(ramp(2, 3, 5, 6), np.ones(2))


@pytest.mark.parametrize("scale", np.float64([0, -1, np.inf, np.nan]))
def test_a_run_time_scale_is_checked(scale):
    with pytest.raises(ValueError, match="positive inp_scale"):
        mg.compile(quantised)(ramp(2, 3, 5, 6), scale)


@pytest.mark.parametrize(
    ("function", "label"),
    [
        (lambda x, p: nn.dropout(x, p, rng=0), "dropout: drop_prob"),
        (lambda x, e: mg.assert_equal(x, x + 0.1, maxerr=e), "assert_equal: maxerr"),
    ],
)
def test_a_parameter_that_a_trace_must_know(function, label):
    x = ramp(4, 5)
    for number in (np.float32(0.5), np.array(0.5)):
        assert_same(function(x, number), function(x, 0.5))
        assert_same(mg.compile(lambda x, n=number: function(x, n))(x), function(x, 0.5))
        assert_same(mg.compile(function)(x, number), function(x, 0.5))
        with pytest.raises(mg.TraceError, match=f"{label} .* Pass a Python number"):
            mg.trace(function, x, number)


@pytest.mark.parametrize("number", [1.0, np.array([1, 1]), mg.asarray(1.0)])
@pytest.mark.parametrize(
    ("function", "label"),
    [
        (lambda x, n: nn.local_response_norm(x, n), "local_response_norm: kernel_size"),
        (lambda x, n: nn.conv2d(x, x, groups=n), "conv2d: groups"),
        (mg.topk, "topk: k"),
        (mg.linalg.matrix_power, "matrix_power: n"),
        (lambda x, n: mg.linalg.trace(x, offset=n), "trace: offset"),
    ],
)
def test_a_parameter_that_must_be_an_integer(function, label, number):
    with pytest.raises(TypeError, match=f"^{label} must be an integer, got"):
        function(ramp(1, 1, 3, 3), number)

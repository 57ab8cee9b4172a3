import numpy as np
import pytest
from hypothesis import given

import mgbcore as mg
from mgbcore import nn
from tests.images import (
    assert_adjoint,
    assert_near,
    random_images,
    random_pair,
    result_of,
    unfolded,
)
from tests.support import any_device, assert_same, pick, ramp, random_values, rngs, tensor


def random_window(rng, sides=(0, 0, 1, 2, 5, 9, 20)):
    """(image size, kernel, {stride, padding, dilation})"""
    kernel, dilation = random_pair(rng, [1, 1, 2, 3, 3, 5]), random_pair(rng, [1, 1, 1, 2, 3])
    stride, padding = random_pair(rng, [1, 1, 2, 3, 4]), random_pair(rng, [0, 0, 1, 1, 2, 6])
    size = [
        max(d * (k - 1) + 1 - 2 * p, 1) + pick(rng, sides)
        for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    return size, kernel, {"stride": stride, "padding": padding, "dilation": dilation}


def convolved(x, weight, **geometry):
    groups, outputs, inputs, *kernel = weight.shape
    windows = unfolded(x.astype(float), kernel, **geometry)
    windows = windows.reshape(len(x), groups, inputs, *windows.shape[2:])
    result = np.einsum("ngiyxab,goiab->ngoyx", windows, weight.astype(float), optimize=True)
    return result.reshape(len(x), groups * outputs, *result.shape[3:])


def random_case(rng, dtype):
    size, kernel, geometry = random_window(rng)
    groups, outputs, inputs = pick(rng, [1, 1, 1, 2, 3]), *random_pair(rng, [1, 3, 7, 16, 50, 133])
    if rng.random() < 0.2:
        groups, outputs, inputs = pick(rng, [4, 16, 37, 128, 131, 150]), pick(rng, [1, 1, 2]), 1
    elif rng.random() < 0.1:
        groups, outputs, inputs, size = 2, 1, 1, np.add(size, 150)
    x = random_images(rng, (pick(rng, [1, 2, 3]), groups * inputs, *size), dtype)
    return x, random_images(rng, (groups, outputs, inputs, *kernel), dtype), geometry


@any_device
def test_conv2d(level):
    @given(rngs)
    def check(rng):
        x, weight, geometry = random_case(rng, pick(rng, ["f4", "f4", "f8"]))
        bias = random_values(rng, weight.shape[0] * weight.shape[1], x.dtype)
        given = weight if rng.random() < 0.5 else weight.reshape(-1, *weight.shape[2:])
        got = result_of(lambda *xs: nn.conv2d(*xs, **geometry, groups=len(weight)), x, given, bias)
        assert got.dtype == x.dtype
        assert_near(got, convolved(x, weight, **geometry) + bias[:, None, None])

    check()


@any_device
@given(rngs)
def test_the_gradients_of_conv2d_are_its_adjoints(rng):
    x, weight, geometry = random_case(rng, float)
    assert_adjoint(
        rng, lambda *xs: nn.conv2d(*xs, **geometry, groups=len(weight)), x, weight, linear_in=(0, 1)
    )


@pytest.mark.parametrize("format", ["nchw", "nhwc"])
def test_many_tiles_and_threads_change_no_bit(format):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(3, 90, 23, 29)), rng.normal(size=(1, 800, 90, 3, 3))
    geometry = {"stride": (1, 1), "padding": (1, 1), "dilation": (1, 1)}
    images = mg.asarray(x.astype(np.float32)).to_format(format)
    results = []
    for threads in (1, 2, 7):
        with mg.num_threads(threads):
            results.append(nn.conv2d(images, weight, **geometry))
    assert results[0].format == format
    assert_near(results[0], convolved(x, weight, **geometry))
    assert_same(results[1], results[0])
    assert_same(results[2], results[0])


def test_a_row_major_weight_is_not_read_as_channels_last():
    a = ramp(1, 2, 2, 2, dtype=np.float32)
    assert nn.conv2d(mg.asarray(a).to_format("nhwc"), a).item() == 140


def test_a_convolution_needs_no_arena_and_a_large_layer_is_held_an_image_at_a_time():
    def stem(x, weight):
        return nn.max_pool2d(mg.maximum(nn.conv2d(x, weight, padding=1) * 2, 0), 3, 2, 1)

    rng = np.random.default_rng(0)
    x, weight = (random_values(rng, shape, "f4") for shape in [(6, 3, 96, 96), (32, 3, 3, 3)])
    assert mg.compile(nn.conv2d).plan(x, weight).arena_bytes == 0
    for images in (x, mg.asarray(x).to_format("nhwc")):
        plan = mg.compile(stem).plan(images, weight)
        assert plan.arena_bytes == 0 < plan.workspace_bytes < 1.1 * 32 * 96 * 96 * 4
        assert_same(mg.compile(stem)(images, weight), stem(images, weight))


@any_device
@given(rngs)
def test_sliding_windows_and_their_transpose(rng):
    size, kernel, geometry = random_window(rng)
    x = random_images(rng, (pick(rng, [0, 1, 2]), 3, *size), pick(rng, ["i2", "u1", "f8"]))
    want = unfolded(x, kernel, **geometry)
    assert_same(result_of(lambda x: nn.sliding_window(x, kernel, **geometry), x), want)

    windows = random_values(rng, want.shape, x.dtype)
    places = unfolded(np.arange(x.size).reshape(x.shape), kernel, **geometry, fill=-1)
    sums = np.zeros(x.size + 1, x.dtype)
    np.add.at(sums, places, windows)
    got = result_of(lambda x: nn.sliding_window_transpose(x, size, kernel, **geometry), windows)
    np.testing.assert_allclose(got, sums[:-1].reshape(x.shape), atol=1e-11, strict=True)


@any_device
@given(rngs)
def test_local_conv2d(rng):
    size, kernel, geometry = random_window(rng, (0, 1, 4))
    geometry["dilation"] = 1, 1
    x = random_images(rng, (pick(rng, [0, 1, 3]), 6, *size), pick(rng, ["f2", "f4", "f8"])) / 8
    windows = unfolded(x.astype(float), kernel, **geometry)
    weight = random_values(rng, (2, *windows.shape[2:4], 3, *kernel, 4), x.dtype)
    windows = windows.reshape(len(x), 2, 3, *windows.shape[2:])
    want = np.einsum("ngiyxab,gyxiabo->ngoyx", windows, weight.astype(float))
    got = result_of(lambda *xs: nn.local_conv2d(*xs, **geometry), x, weight)
    assert got.dtype == x.dtype
    assert_near(got, want.reshape(len(x), 8, *want.shape[3:]))


@any_device
@given(rngs)
def test_batch_conv_bias(rng):
    size, kernel, geometry = random_window(rng, (0, 1, 4))
    groups, dtype = pick(rng, [1, 2]), pick(rng, ["i1", "f4"])
    x = random_images(rng, (3, groups * 3, *size), dtype)
    weight = random_values(rng, (3, groups, 2, 3, *kernel), dtype)
    bias = random_values(rng, groups * 2, "i4" if dtype == "i1" else dtype)
    total = np.concatenate([convolved(x[n, None], weight[n], **geometry) for n in range(3)])
    total += bias[:, None, None]
    z = random_values(rng, total.shape, dtype)
    scales = {"inp_scale": 0.5, "weight_scale": 0.125, "z_scale": 3, "out_scale": 2}
    options = geometry | {"groups": groups, "nonlinear_mode": "ReLU"}
    options |= scales if dtype == "i1" else {}
    got = result_of(lambda *xs: nn.batch_conv_bias(*xs, **options), x, weight, bias, z)
    assert got.dtype == x.dtype
    assert_near(got, np.maximum((total / 16 + z * 3.0) / 2 if dtype == "i1" else total + z, 0))


@any_device
@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_empty_tensors(batch, inputs, outputs):
    x, weight = tensor(np.ones((batch, inputs, 4, 4))), tensor(np.ones((outputs, inputs, 3, 3)))
    result, pullback = mg.vjp(nn.conv2d, x, weight)
    assert_same(result, np.zeros((batch, outputs, 2, 2)))
    for got, like in zip(pullback(mg.ones_like(result)), (x, weight), strict=True):
        assert_same(got, np.zeros(like.shape))
    assert_same(nn.batch_conv_bias(x, mg.broadcast_to(weight, (batch, *weight.shape))), result)


X, W = np.ones((2, 4, 5, 5), np.float32), np.ones((6, 4, 3, 3), np.float32)
BYTES = X.astype(np.int8), np.stack([W, W]).astype(np.int8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.conv2d(X[0], W), ValueError, "conv2d: images have 4 axes"),
        (lambda: nn.conv2d(X.astype(int), W), TypeError, "images must be floats, got int64"),
        (lambda: nn.conv2d(X, W.astype(int)), TypeError, "weight must be float16"),
        (lambda: nn.conv2d(X, W[:, :3]), ValueError, "must be the images' channels"),
        (lambda: nn.conv2d(X, W[:, :1], groups=4), ValueError, "for G = 4"),
        (lambda: nn.conv2d(X, W, groups=0), ValueError, "for G = 0"),
        (lambda: nn.conv2d(X, W, dilation=3), ValueError, "must fit the padded image"),
        (lambda: nn.conv2d(X, W[..., :0]), ValueError, "must fit the padded image"),
        (lambda: nn.conv2d(X, W, stride=0), ValueError, "stride must be from 1"),
        (lambda: nn.conv2d(X, W, padding=2**62), ValueError, "padding must be from 0"),
        (lambda: nn.conv2d(X, W, padding=(1, 1, 1)), ValueError, r"\(height, width\)"),
        (lambda: nn.conv2d(X, W, stride=1.5), TypeError, "stride"),
        (lambda: nn.conv2d(X, W, np.ones(3)), ValueError, "one value a channel"),
        (lambda: nn.conv2d(X, W, np.ones((3, 6, 1, 1))), ValueError, "one value a channel"),
        (lambda: nn.local_conv2d(X, np.ones((1, 3, 2, 4, 3, 3, 2))), ValueError, "G, OH, OW"),
        (lambda: nn.local_conv2d(X, W, dilation=2), ValueError, "dilation must be 1"),
        (lambda: nn.batch_conv_bias(X, W[None]), ValueError, "the weight is for images"),
        (lambda: nn.batch_conv_bias(X, [W, W], z=X), ValueError, "z must have shape"),
        (lambda: nn.batch_conv_bias(X, [W, W], out_scale=1), ValueError, "scales go with int8"),
        (lambda: nn.batch_conv_bias(X, [W, W], nonlinear_mode="x"), ValueError, "one of"),
        (lambda: nn.batch_conv_bias(*BYTES), ValueError, "positive inp_scale"),
        (lambda: nn.batch_conv_bias(*BYTES, np.ones(6)), TypeError, "bias must be int32"),
        (lambda: nn.sliding_window(X, 6), ValueError, "must fit the padded image"),
        (lambda: nn.sliding_window_transpose(X, 5, 3), ValueError, r"\(N, C, 3, 3, 3, 3\)"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("format", ["nchw", "nhwc"])
@pytest.mark.parametrize("groups", [1, 32])
def test_padding_times_an_infinite_weight_is_nan(format, groups):
    x = mg.ones((1, 32, 4, 4), dtype=np.float32).to_format(format)
    weight = np.ones((groups, 32 // groups, 32 // groups, 3, 3), np.float32)
    weight[..., 0, 0] = np.inf
    got = nn.conv2d(x, weight[0] if groups == 1 else weight, padding=1, groups=groups).numpy()
    assert np.isnan(got[:, :, 0]).all()
    assert np.isnan(got[..., 0]).all()
    assert np.isinf(got[:, :, 1:, 1:]).all()


@any_device
def test_a_wide_padding_that_the_windows_skip_is_not_stored():
    x, far = ramp(2, 2, 3, 4) + 1, 2**24
    want = np.zeros((2, 2, 3, 3, 2, 2))
    want[:, :, 1, 1] = x[:, :, :2, :2]

    def windows(x):
        return nn.sliding_window(x, 2, far, far)

    program = mg.trace(windows, mg.Spec((None,) * 4, float, tensor(x).device)).compile()
    for run in (windows, mg.compile(windows), program):
        assert_same(run(tensor(x)), want)
        assert run(tensor(x).to_format("nhwc")).layout.is_contiguous
        assert run(tensor(x[:0])).shape == want[:0].shape
    assert_adjoint(np.random.default_rng(0), windows, x)
    local = nn.local_conv2d(tensor(x), np.ones((1, 3, 3, 2, 2, 2, 1)), None, far, far)
    assert_same(local, want.sum((1, 4, 5))[:, None])
    only_middle_taps = np.pad(x[..., None, None], [(0, 0)] * 4 + [(1, 1)] * 2)
    assert_same(nn.sliding_window(tensor(x), 3, far, 1, far), only_middle_taps)

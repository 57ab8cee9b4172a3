import numpy as np
import pytest

import mgbcore as mg
from mgbcore.nn import batch_norm, local_response_norm
from tests.graph.test_gradients import assert_close, finite_differences
from tests.support import any_device, assert_same, random_values, strided, tensor

AXES = (0, 2, 3)
OPEN_IMAGE, OPEN_VECTOR = mg.Spec((None,) * 4, float), mg.Spec((None,), float)


def arguments(shape=(2, 3, 2, 3), dtype="f8"):
    """The images, the running mean and variance, the weight and the bias."""
    rng = np.random.default_rng(0)
    return [
        strided(rng, shape, dtype, random_values),
        *rng.uniform(1, 3, (4, shape[1])).astype(dtype),
    ]


def normalised(x, mean, var, weight, bias, eps=1e-5):
    mean, var, weight, bias = (v.astype(float).reshape(-1, 1, 1) for v in (mean, var, weight, bias))
    return (x - mean) / np.sqrt(var + eps) * weight + bias


def trained(x, mean, var, weight, bias, momentum=0.9):
    x = x.astype(float)
    return (
        normalised(x, x.mean(AXES), x.var(AXES), weight, bias),
        momentum * mean + (1 - momentum) * x.mean(AXES).reshape(mean.shape),
        momentum * var + (1 - momentum) * x.var(AXES, ddof=1).reshape(var.shape),
    )


def response(x, size, k, alpha, beta):
    channels, x = np.arange(x.shape[1]), x.astype(float)
    is_near = abs(channels[:, None] - channels) <= size // 2
    return x * (k + alpha * np.einsum("cj,njhw->nchw", is_near, x * x)) ** -beta


def assert_rounded(got, want, dtype):
    tolerance = np.finfo(dtype).eps * (2 if dtype == "f2" else 50)
    np.testing.assert_allclose(got, want.astype(dtype), tolerance, tolerance, strict=True)


@any_device
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_batch_norm_follows_its_formulas(dtype):
    x, mean, *rest = arguments((3, 4, 5, 6), dtype)
    arrays = x, mean.reshape(1, -1, 1, 1), *rest
    for function in (batch_norm, mg.compile(batch_norm)):
        tensors = list(map(tensor, arrays))
        assert_rounded(function(*tensors, eps=0.5), normalised(*arrays, eps=0.5), dtype)
        results = function(*tensors, training=True, momentum=0.75, inplace=False)
        for got, want in zip(results, trained(*arrays, momentum=0.75), strict=True):
            assert_rounded(got, want, dtype)
        plain = normalised(x, x.mean(AXES, float), x.var(AXES, float), np.ones(4), np.zeros(4))
        assert_rounded(function(tensors[0], training=True), plain, dtype)


def test_values_far_from_zero_keep_their_digits():
    x = (10000 + np.arange(8, dtype="f4")).reshape(2, 1, 2, 2)
    want = (x.astype(float) - x.mean()) / np.sqrt(5.25 + 1e-5)
    assert_rounded(batch_norm(x, training=True), want, "f4")


@any_device
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    ("shape", "size"), [((2, 7, 3, 2), 5), ((1, 2, 1, 3), 9), ((2, 3, 2, 2), 1)]
)
def test_local_response_norm_follows_its_formula(dtype, shape, size):
    x = arguments(shape, dtype)[0] * 10  # the squares overflow float16
    for function in (local_response_norm, mg.compile(local_response_norm)):
        got = function(tensor(x), size, 1.5, 0.01, 0.6)
        assert_rounded(got, response(x, size, 1.5, 0.01, 0.6), dtype)


FUNCTIONS = {
    "inference": lambda x, w, b: batch_norm(x, np.arange(3.0), np.arange(1.0, 4), w, b),
    "training": lambda x, w, b: batch_norm(x, weight=w, bias=b, training=True),
    "no bias": lambda x, w, b: batch_norm(x, weight=w * b, training=True),
    "response": lambda x, w, b: local_response_norm(x * (w + b)[:, None, None], 3, 1, 0.01),
}


@any_device
@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_finite_differences(name, tmp_path):
    def loss(*xs):
        return mg.sin(FUNCTIONS[name](*xs) / 4).sum()

    x, _, _, weight, bias = arguments()
    arrays, gradient = [x.copy(), weight, bias], mg.grad(loss, (0, 1, 2))
    want = finite_differences(mg.compile(loss), arrays)
    assert_close(gradient(*map(tensor, arrays)), want)
    mg.trace(gradient, OPEN_IMAGE, OPEN_VECTOR, OPEN_VECTOR).compile().save(tmp_path / "gradient")
    assert_close(mg.load(tmp_path / "gradient")(*arrays), want)

    def slope(*xs):
        return sum(mg.cos(part).sum() for part in gradient(*xs))

    assert_close(mg.grad(slope, (0, 1, 2))(*arrays), finite_differences(mg.compile(slope), arrays))


def test_running_statistics_have_no_gradient():
    assert not np.any(mg.grad(lambda *xs: batch_norm(*xs).sum(), (1, 2))(*arguments()))


def test_open_lengths_are_checked_on_each_call():
    def train(*xs):
        return batch_norm(*xs, training=True, inplace=False)

    program = mg.trace(train, OPEN_IMAGE, *[OPEN_VECTOR] * 4).compile()
    for shape in [(2, 3, 2, 3), (1, 1, 1, 2)]:
        assert_close(program(*arguments(shape)), trained(*arguments(shape)))
    with pytest.raises(ValueError, match="more than 1 value"):
        program(*arguments((1, 3, 1, 1)))
    with pytest.raises(ValueError, match="shape"):
        program(*arguments()[:3], np.ones(1), np.ones(3))


@pytest.mark.parametrize("shape", [(0, 3, 2, 2), (2, 0, 2, 2), (2, 3, 0, 2)])
def test_empty_images(shape):
    arrays = arguments(shape)
    assert batch_norm(*arrays).shape == local_response_norm(arrays[0]).shape == shape
    assert mg.trace(local_response_norm, OPEN_IMAGE).compile()(arrays[0]).shape == shape
    by_x, by_weight = mg.grad(lambda *xs: batch_norm(*xs).sum(), (0, 3))(*arrays)
    assert (by_x.shape, by_weight.tolist()) == (shape, [0] * shape[1])


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("training", [False, True])
def test_formats(dtype, training):
    x, *vectors = arguments(dtype=dtype)
    last = mg.asarray(x).to_format("nhwc")
    for wrap in (lambda f: f, mg.compile):
        normalise = wrap(lambda x: batch_norm(x, *vectors[: 4 * (not training)], training=training))
        assert normalise(last).format == "nhwc"
        assert normalise(mg.asarray(np.asfortranarray(x))).layout.is_contiguous
        assert wrap(local_response_norm)(last).layout.is_contiguous


@pytest.mark.parametrize("format", ["nchw", "nhwc"])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_inference_fuses_with_what_follows(format, dtype):
    x, *vectors = arguments((2, 8, 32, 32), dtype)
    x = mg.asarray(x).to_format(format)

    def block(x, skip, vectors):
        return mg.maximum(batch_norm(x, *vectors) + skip, 0)

    plan = mg.trace(lambda x, skip: block(x, skip, vectors), x, x).compile().plan(x, x)
    assert (len(plan.steps), plan.arena_bytes) == (1, 0)
    assert mg.compile(block).plan(x, x, vectors).arena_bytes <= 256


@any_device
def test_an_eager_call_updates_in_place():
    x, mean, var, weight, bias = arguments()
    want, var = trained(x, mean, var, weight, bias), tensor(var)
    assert_close([batch_norm(tensor(x), mean, var, weight, bias, training=True), mean, var], want)


@any_device
@pytest.mark.parametrize("how", ["grad", "nested", "vjp"])
def test_an_uncompiled_gradient_updates_what_it_captured_once_for_each_call(how):
    x, mean, var, weight, bias = arguments()
    _, *once = trained(x * 2, mean, var, weight, bias)
    _, *twice = trained(x, *once, weight, bias)
    before, var = mean.copy(), tensor(var)

    def loss(x):
        old = (x[0, :, 0, 0] * mean).sum()
        for images in (x * 2, x):
            batch_norm(images, mean, var, training=True)
        return old + (x[1, :, 0, 0] * mean).sum()

    if how == "vjp":
        (gradient,) = mg.vjp(loss, tensor(x))[1](1.0)
    elif how == "nested":
        gradient = mg.grad(lambda x: (mg.grad(loss)(x) * x).sum())(tensor(x))
    else:
        gradient = mg.grad(loss)(tensor(x))
    assert_close([mean, var, *gradient[:, :, 0, 0]], [*twice, before, twice[0]])


def test_a_compiled_function_updates_its_own_temporaries():
    @mg.compile
    def train(x, mean, var, weight, bias):
        mean, var = mean.copy(), var.copy()
        return batch_norm(x, mean, var, weight, bias, training=True), mean, var

    assert_close(train(*arguments()), trained(*arguments()))


@pytest.mark.parametrize("transform", [mg.compile, mg.grad, lambda f: mg.compile(mg.grad(f))])
def test_statistics_are_updated_where_they_lie(transform):
    x, mean, var, weight, bias = arguments()
    _, *want = trained(x, mean, var, weight, bias)
    transform(lambda x, mean: batch_norm(x, mean, var, training=True).sum())(x, mean)
    assert_close([mean, var], want)


def test_updates_that_a_trace_cannot_make():
    x, mean, var, _, _ = arguments()

    def loss(x, mean, var):
        return batch_norm(x, mean, var, training=True).sum()

    for function, specs in ((loss, (x, mean, var)), (lambda x: loss(x, mean, var), [OPEN_IMAGE])):
        with pytest.raises(mg.TraceError, match="inplace=False"):
            mg.trace(function, *specs)
        assert_same([mean, var], arguments()[1:3])


@pytest.mark.parametrize(
    ("var", "error"),
    [
        ([1.0, 1.0, 1.0], TypeError),
        (np.broadcast_to(1.0, 3), ValueError),
        (np.ones(3, ">f8"), ValueError),
        (np.lib.stride_tricks.as_strided(np.ones(1), (3,), (0,)), ValueError),
    ],
)
def test_a_failed_update_changes_nothing(var, error):
    x, mean, *_ = arguments()
    with pytest.raises(error, match=r"batch_norm: .*target"):
        batch_norm(x, mean, var, training=True)
    assert_same(mean, arguments()[1])


IMAGE, THREE = np.ones((2, 3, 1, 1)), np.ones(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: batch_norm(IMAGE), ValueError, "no running_mean and no running_var"),
        (lambda: batch_norm(IMAGE, THREE, training=True), ValueError, "no running_var"),
        (lambda: batch_norm(IMAGE[0], THREE, THREE), ValueError, "N, C, H, W"),
        (lambda: batch_norm(IMAGE.astype(int), THREE, THREE), TypeError, "inp must be float"),
        (lambda: batch_norm(IMAGE, THREE, [1, 1, 1]), TypeError, "running_var must be float"),
        (lambda: batch_norm(IMAGE, THREE, THREE, THREE[:1]), ValueError, "weight must have"),
        (lambda: batch_norm(IMAGE, THREE, THREE, bias=IMAGE[0]), ValueError, "bias must have"),
        (lambda: batch_norm(IMAGE[:1], THREE, THREE, training=True), ValueError, "more than 1"),
        (lambda: batch_norm(IMAGE[:0], training=True), ValueError, "more than 1"),
        (lambda: batch_norm(IMAGE, training=True, momentum=2), ValueError, "momentum"),
        (lambda: batch_norm(IMAGE, training=True, eps=-1), ValueError, "eps"),
        (lambda: local_response_norm(IMAGE, 4), ValueError, "odd"),
        (lambda: local_response_norm(IMAGE, -1), ValueError, "positive"),
        (lambda: local_response_norm(IMAGE, 3.0), TypeError, "integer"),
        (lambda: local_response_norm(IMAGE, k=THREE), ValueError, "one number"),
        (lambda: local_response_norm(THREE), ValueError, "N, C, H, W"),
        (lambda: local_response_norm(IMAGE > 0), TypeError, "float"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=f"_norm: .*{message}"):
        call()

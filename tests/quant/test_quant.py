import numpy as np
import pytest

import mgbcore as mg
from mgbcore.quant.activations import ACTIVATIONS
from tests.support import any_device, assert_same, random_values, strided, tensor


def rnd(v):
    return np.copysign(np.floor(np.abs(v.astype(np.float64)) + 0.5), v).astype(v.dtype)


def fake_quant(x, s, z, qmin, qmax):
    """The output, what is inside, and the slope by the scale."""
    q = rnd(x / s) + z
    return (np.clip(q, qmin, qmax) - z) * s, (qmin <= q) & (q <= qmax), np.zeros_like(x)


def tqt(x, s, qmin, qmax):
    t = 2**s
    u = x / t
    q, inside = np.clip(rnd(u), qmin, qmax), (qmin - 0.5 <= u) & (u <= qmax + 0.5)
    return q * t, inside, t * np.log(2) * np.where(inside, q - u, q)


def lsq(x, s, z, grad_scale, qmin, qmax):
    u = x / s + z
    q, inside = rnd(np.clip(u, qmin, qmax)), (qmin <= u) & (u <= qmax)
    return (q - z) * s, inside, grad_scale * np.where(inside, q - u, q - z)


QUANTISERS = {fake_quant: (3, -8, 7), tqt: (-8, 7), lsq: (3, 0.25, -8, 7)}
each_quantiser = pytest.mark.parametrize("formula", QUANTISERS, ids=lambda f: f.__name__)


def ours(formula):
    return lambda x, s: getattr(mg.quant, formula.__name__)(x, s, *QUANTISERS[formula])


@any_device
@each_quantiser
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_quantisers_follow_their_formulas(formula, dtype):
    rng, wide = np.random.default_rng(0), np.promote_types(dtype, "f4")
    x = strided(rng, (2, 3, 40), dtype, random_values)
    x[0] = np.arange(-20, 20) / 2  # ties, and both ends of the range
    scale, upstream = np.array([[1], [2], [3]], dtype), random_values(rng, x.shape, dtype) / 16
    scale -= formula is tqt
    want, inside, slope = formula(x.astype(wide), scale.astype(wide), *QUANTISERS[formula])
    for function in (ours(formula), mg.compile(ours(formula))):
        assert_same(function(tensor(x), tensor(scale)), want.astype(dtype))
    by_x, by_scale = mg.vjp(ours(formula), tensor(x), tensor(scale))[1](tensor(upstream))
    assert_same(by_x, np.where(inside, upstream, 0))
    wanted = (upstream * slope).sum((0, 2))[:, None].astype(dtype)
    np.testing.assert_allclose(by_scale, wanted, rtol=100 * np.finfo(dtype).eps, strict=True)


@each_quantiser
def test_open_lengths_and_saved_programs(formula, tmp_path):
    def step(x, scale):
        return ours(formula)(x, scale), *mg.grad(lambda *xs: ours(formula)(*xs).sum(), (0, 1))(
            x, scale
        )

    mg.trace(step, mg.Spec((None, None), "f4"), mg.Spec((None,), "f4")).compile().save(
        tmp_path / "step"
    )
    program, rng = mg.load(tmp_path / "step"), np.random.default_rng(1)
    for shape, scales in [((4, 3), 3), ((4, 3), 1), ((0, 2), 2)]:
        arrays = random_values(rng, shape, "f4"), np.linspace(0.5, 2, scales, dtype="f4")
        for got, want in zip(program(*arrays), step(*arrays), strict=True):
            np.testing.assert_allclose(got, np.asarray(want), rtol=1e-5, strict=True)
    with pytest.raises(ValueError, match="broadcast"):
        program(np.ones((4, 1), "f4"), np.ones(3, "f4"))


@each_quantiser
def test_a_quantiser_is_one_map_and_keeps_the_format(formula):
    x = mg.ones((2, 3, 4, 5), dtype="f2").to_format("nhwc")
    compiled = mg.compile(lambda x: ours(formula)(x, 0.5))
    assert (len(compiled.plan(x).steps), compiled.plan(x).arena_bytes) == (1, 0)
    assert compiled(x).format == ours(formula)(x, np.ones((3, 1, 1))).format == "nhwc"


def test_special_values():
    x = np.float32([np.nan, np.inf, -np.inf, 0.49999997, -0.5, 2.5])
    for function, scale in [(mg.quant.fake_quant, 1), (mg.quant.tqt, 0), (mg.quant.lsq, 1)]:
        assert_same(function(x, scale), np.float32([np.nan, 127, -128, 0, -1, 3]), any_nan=True)
    assert mg.quant.fake_quant(2.6, 1).item() == 3


@pytest.mark.parametrize("name", ["fake_quant", "tqt", "lsq"])
@pytest.mark.parametrize(
    ("x", "arguments", "error", "message"),
    [
        ([1, 2], {"scale": 1}, TypeError, "inp must be float"),
        ([1.0], {"scale": 1j}, TypeError, "scale must hold"),
        ([1.0], {"scale": [1, 2]}, ValueError, "scale must broadcast"),
        ([1.0], {"scale": 1, "qmin": 3, "qmax": 2}, ValueError, "qmin must not exceed"),
        ([1.0], {"scale": 1, "qmax": 2.5}, TypeError, "qmax must be an integer"),
    ],
)
def test_bad_quantiser_arguments(name, x, arguments, error, message):
    with pytest.raises(error, match=f"{name}: {message}"):
        getattr(mg.quant, name)(x, **arguments)


CURVES = {
    "relu": lambda v: np.maximum(v, 0),
    "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
    "tanh": np.tanh,
    "h_swish": lambda v: v * np.clip(v + 3, 0, 6) / 6,
}
MODES = {
    1: {"qabs": np.abs, "qnegate": np.negative} | {f"q{name}": f for name, f in CURVES.items()},
    2: {"qadd": np.add, "qsub": np.subtract, "qmul": np.multiply}
    | {"qmin": np.minimum, "qmax": np.maximum}
    | {f"qfuse_add_{name}": lambda a, b, f=f: f(a + b) for name, f in CURVES.items()},
    3: {"qfuse_mul_add3": lambda a, b, c: a * b + c},
}


@any_device
@pytest.mark.parametrize(("count", "mode"), [(n, mode) for n in MODES for mode in MODES[n]])
def test_multi_type_modes(count, mode):
    rng, scales = np.random.default_rng(2), [0.0625, 0.03, 0.05][:count]
    inps = [strided(rng, (6, 50), "i1") for _ in range(count)]
    real = MODES[count][mode](*(x.astype("f4") * s for x, s in zip(inps, scales, strict=True)))
    compiled = mg.compile(lambda xs: mg.quant.elemwise_multi_type(xs, mode.upper(), scales, 0.025))
    tensors = list(map(tensor, inps))
    assert_same(compiled(tensors), np.clip(rnd(real / 0.025), -128, 127).astype("i1"))
    assert_same(mg.quant.elemwise_multi_type(tensors, mode, scales, 0.025), compiled(tensors))
    assert len(compiled.plan(tensors).steps) == 1


@any_device
def test_multi_type_with_open_lengths_and_run_time_scales(tmp_path):
    def add(a, b, scale):
        return mg.quant.elemwise_multi_type([a, b], "qadd", (scale, 0.5), 1)

    device = tensor(0).device
    specs = [mg.Spec(*spec, device) for spec in [((None, 1), "i1"), ((None,), "i1"), ((), "f8")]]
    mg.trace(add, *specs).compile().save(tmp_path / "add")
    a, b = tensor(np.int8([[1], [100]])), tensor(np.int8([1, -5]))
    program = mg.load(tmp_path / "add")
    assert program(a, b, tensor(2.0)).tolist() == [[3, -1], [127, 127]]
    assert program(a[:0], b, tensor(2.0)).shape == (0, 2)
    with pytest.raises(ValueError, match="positive"):
        program(a, b, tensor(-2.0)).tolist()


ONES = np.ones(2, "i1")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([ONES], "relu", [1], 1), ValueError, "mode must be one of"),
        (([ONES], "qadd", [1], 1), ValueError, "takes 2 inputs"),
        (([ONES], "qabs", [1, 1], 1), ValueError, "takes 1 inputs"),
        (([ONES], "qabs", 1, 1), ValueError, "a scale for each"),
        ((ONES, "qadd", [1, 1], 1), TypeError, "list of tensors"),
        (([ONES.view("u1")], "qabs", [1], 1), TypeError, "must be int8"),
        (([ONES, ONES[:0]], "qadd", [1, 1], 1), ValueError, "do not broadcast"),
        (([ONES], "qabs", [[1, 1]], 1), ValueError, "one number"),
        *[(([ONES], "qabs", [1], s), ValueError, "positive") for s in (0, -1, 1e-60, 1e60, np.nan)],
    ],
)
def test_bad_multi_type_arguments(arguments, error, message):
    with pytest.raises(error, match=f"elemwise_multi_type: .*{message}"):
        mg.quant.elemwise_multi_type(*arguments)


@pytest.mark.parametrize("name", CURVES)
def test_activations_and_their_gradients(name):
    x, slope = np.linspace(-5, 5, 20), mg.grad(lambda x: ACTIVATIONS[name](x).sum())
    np.testing.assert_allclose(ACTIVATIONS[name](mg.asarray(x)), CURVES[name](x))
    want = (CURVES[name](x + 1e-6) - CURVES[name](x - 1e-6)) / 2e-6
    np.testing.assert_allclose(slope(x), want, atol=1e-8)
    assert np.isfinite(slope(np.float32([-1e30, -200, 200, 1e30]))).all()
    assert float(slope(0.0)) == {"relu": 0, "sigmoid": 0.25, "tanh": 1, "h_swish": 0.5}[name]
    assert np.isnan(float(ACTIVATIONS[name](mg.asarray(np.nan))))

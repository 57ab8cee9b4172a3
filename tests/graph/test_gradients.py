import numpy as np
import pytest
import scipy.fft
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import mgbcore as mg
from mgbcore import nn, vision
from mgbcore.dispatch.builtin import registry
from mgbcore.dispatch.operator import Operator
from mgbcore.dispatch.several import ResultOf
from mgbcore.ops import gradients
from mgbcore.ops.elementwise.base import UFUNCS
from mgbcore.ops.movement.padding import MODES, FoldBorders
from mgbcore.ops.reductions.base import sum_like
from mgbcore.ops.reductions.prod import LinearRecurrence
from mgbcore.quant.activations import ACTIVATIONS
from tests.support import any_device, assert_same, ramp, tensor

ROWS = np.array([2, 0, 2, -1])
MASK = np.arange(12).reshape(3, 4) % 3 > 0
REGION = np.array([[0, 0.3, 0.1, 3.2, 1.9]])


def image(x):
    return x[None, None]


def gram(x, y):
    return (x * y) @ (x * y).T / 4 + np.eye(3)


def assigned(x, y):
    z = (x * 2).T.copy().T
    z.T[1:, ::-2] = y[:2] * z[0, 1:, None]
    z[1] *= z[2]
    return z


def through_older_views(x, y):
    canvas = np.zeros((3, 4))
    row, windows = canvas[1], sliding_window_view(canvas, 2, axis=1)
    canvas[...] = x * x
    row *= y
    return windows * row[0]


def with_written_parts(x, y):
    z = x * (1 + 2j)
    z.real = y * y
    z.imag[1:] *= y
    return (z * z * (3 + 1j)).imag


class Cube(Operator):
    def expand(self, x):
        return mg.stop_gradient(x) ** 3

    def gradient(self, upstream, result, x):
        return [3 * x * x * upstream]


@mg.custom_vjp
def product_and_sum(x, y):
    return x * y, x + y


product_and_sum.defvjp(
    lambda x, y: ([mg.stop_gradient(z) for z in (x * y, x + y)], {"x": x, "y": y}),
    lambda saved, g: (g[0] * saved["y"] + g[1], g[0] * saved["x"] + g[1]),
)

# Functions of a (3, 4) and a (4,) array, whose values lie between 0.1 and 0.9.
CASES = {
    "views": lambda x, y: mg.flip(mg.dimshuffle(x.T[1:], (1, -1, 0)).squeeze(1), axis=0) * y[1],
    "reshape": lambda x, y: mg.ascontiguous(x).reshape(2, -1) * mg.expand_dims(y[:2], 1),
    "broadcast": lambda x, y: mg.broadcast_to(y, (2, 3, 4)) * mg.broadcast_arrays(x[:, :1], y)[0],
    "copies": lambda x, y: x.astype(complex).copy("F").astype(float) * mg.full_like(x, y),
    "assignment": assigned,
    "views of a plain array": through_older_views,
    "where": lambda x, y: mg.where(MASK, x, y * y) + mg.tril(x * x),
    "clip": lambda x, y: mg.clip(x, y - 0.05, y[::-1] + 0.05),
    "complex": lambda x, y: abs(mg.conj(x * 1j + y) * (x - 2j) + 1) + mg.var(x * 1j + x * y),
    "gather": lambda x, y: x[ROWS, 1:] * mg.take_along_axis(y, ROWS, axis=0)[:, None],
    "mesh": lambda x, y: (
        mg.batched_mesh_add(x, {1: [[0, 0]] * 3}, mg.mesh_index(y, {0: [1, 3]})) ** 2
    ),
    "mask": lambda x, y: x[x > 0.5].sum() * x.at[x < 0.4].set(y[0]).at[MASK].add(x[MASK] ** 2),
    "set": lambda x, y: x.at[ROWS].set(y * y[:, None]),
    "add": lambda x, y: x.at[ROWS, ROWS].add(y).at[1:].add(y) ** 2,
    "extremes at": lambda x, y: x.at[ROWS, ROWS].max(y) * x.at[ROWS, 0].min(y),
    "concat": lambda x, y: mg.concat([x, mg.stack([y, y * y]), x[:0]]) ** 2,
    "split": lambda x, y: mg.split(x, 3, 1)[0] * mg.split(y, sizes=[2, 2])[1],
    "packs": lambda x, y: mg.param_pack_split(
        mg.param_pack_concat([x, y], [0, 12, 16, 20]) ** 2, [8, 18, 19, 20], [(2, 5), (1,)]
    )[0],
    "roll": lambda x, y: mg.roll(x, (1, -1), axis=(0, 1)) * mg.roll(y, 1),
    "repeats": lambda x, y: mg.tile(x, (2, 1, 2)) * mg.repeat(y, 2) * mg.repeat(y, [5, 0, 2, 1]),
    "diag": lambda x, y: mg.diag(y, -1)[2:] * mg.diag(x, 1)[:, None],
    "windows": lambda x, y: sliding_window_view(x, (2, 2)) ** 2,
    "relayout": lambda x, y: mg.relayout_format(x.reshape(1, 3, 2, 2) ** 2, "NCHW_NCHW4"),
    "bincount": lambda x, y: mg.bincount([1, 3, 1, 0], y) ** 2,
    "totals": lambda x, y: x.sum(0) * x.prod(1, keepdims=True) * x.mean() + sum_like(x * x, y),
    "product with zeros": lambda x, y: (x * MASK).prod(1) + (x - mg.stop_gradient(x) * 0).prod(),
    "extremes": lambda x, y: x.max(0) * x.min(1, keepdims=True),
    "spreads": lambda x, y: x.var(0, ddof=1) * x.std(),
    "sorts": lambda x, y: mg.sort(x, axis=0) * mg.topk(y, 3).values[1] * mg.unique_values(y),
    "scans": lambda x, y: mg.cumulative_sum(x, axis=0) * mg.diff(mg.cumulative_prod(y), prepend=2),
    "scan with zeros": lambda x, y: mg.cumulative_prod(x * MASK[:, ::-1], axis=1),
    "matmul": lambda x, y: (mg.stack([x, x * x]) @ x.T) @ (x @ y) + mg.vecdot(x, y),
    "einsum": lambda x, y: np.einsum("ij,j,kj->ki", x, y, x),
    "parts": lambda x, y: mg.imag(mg.exp(x * 1j + y)) * mg.real((x + 2j) * (y * 1j + 1)),
    "own rule": lambda x, y: Cube()(x),
    "recurrence": lambda x, y: LinearRecurrence(1)(x * MASK, x * y),
    "custom": lambda x, y: mg.stack(product_and_sum(x, y)) ** 2,
    "backward pad": lambda x, y: FoldBorders(((1, 0), (2, 0)), "wrap")(x) ** 2,
}
CASES |= {
    "svd": lambda x, y: mg.concat([z.ravel() for z in mg.linalg.svd(x * y, full_matrices=False)]),
    "fourier": lambda x, y: mg.fft.irfft(mg.fft.rfft(x * y) ** 2),
    "fourier over axes": lambda x, y: abs(scipy.fft.rfft2(x * y)) ** 2,
    "solve": lambda x, y: mg.linalg.solve(x[:, :3], mg.linalg.pinv(x * y).T),
    "determinants": lambda x, y: mg.linalg.det(gram(x, y)) * mg.linalg.slogdet(gram(x, y))[1],
    "cholesky": lambda x, y: mg.linalg.cholesky(gram(x, y)) * mg.linalg.eigh(gram(x, y))[1] ** 2,
    "dropout": lambda x, y: nn.dropout(x * y, 0.4, rng=mg.shape_of(x, axis=0)),
    "in format": lambda x, y: image(x).at[..., 0, :].add(y * y),
    "assertion": lambda x, y: (mg.assert_equal(x, x), x * y)[1],
    "sigmoid": lambda x, y: ACTIVATIONS["sigmoid"](x * y),
    "batch norm": lambda x, y: nn.batch_norm(
        x[..., None, None], None, None, y, y * y, training=True
    ),
    "response norm": lambda x, y: nn.local_response_norm((x * y).reshape(1, 3, 2, 2), 3, 1, 0.5),
    "correlation": lambda x, y: vision.correlation(image(x), image(x * y), 3, pad_size=2),
    "conv2d": lambda x, y: (
        nn.conv2d(image(x), y.reshape(1, 1, 2, 2), y[:1], (2, 3), 1, (1, 2)) ** 2
    ),
    "local conv": lambda x, y: (
        nn.local_conv2d(image(x), y.reshape(1, 2, 2, 1, 1, 1, 1), None, 2) ** 2
    ),
    "batch conv": lambda x, y: nn.batch_conv_bias(
        x.reshape(2, 1, 2, 3), y.reshape(2, 1, 1, 1, 2), nonlinear_mode="h_swish"
    ),
    "pooling": lambda x, y: nn.max_pool2d(image(x), 2, 2, 1) * nn.avg_pool2d(image(x * y), 2, 2, 1),
    "adaptive": lambda x, y: (
        nn.adaptive_max_pool2d(image(x), 3) * nn.adaptive_avg_pool2d(image(x), 3)
    ),
    "unfolding": lambda x, y: nn.sliding_window_transpose(
        nn.sliding_window(image(x * y), 2, 1, 2) ** 2, (3, 4), 2, 1, 2
    ),
    "resize": lambda x, y: vision.resize(image(x * y), (5, 2), "cubic") ** 2,
    "affine": lambda x, y: vision.warp_affine(image(x), x[None, :2, :3] * y[1:], 3, "constant", 2),
    "perspective": lambda x, y: vision.warp_perspective(
        image(x), x[None, :, :3] + np.eye(3) * y[1:], 3, [0], "reflect"
    ),
    "traced border": lambda x, y: vision.warp_perspective(
        image(x), x[None, :, :3] * 3 + np.eye(3) * y[1:], 3, None, "constant", y[0]
    ),
    "remap": lambda x, y: vision.remap(image(x), (x * 9 - y).reshape(1, 2, 3, 2), "wrap"),
    "regions": lambda x, y: (
        vision.roi_align(image(x * y), REGION, 2)
        * vision.roi_pooling(image(x), REGION, 2)
        * vision.roi_pooling(image(x * y), REGION, 2, "average")
    ),
}
CASES |= {
    "divmod": lambda x, y: mg.stack(divmod(x * 7, y)),
    "modf": lambda x, y: mg.stack(np.modf(x * y * 7)),
    "frexp": lambda x, y: np.ldexp(np.frexp(x * 9)[0], np.frexp(y)[1]) ** 2,
    "special": lambda x, y: scipy.special.xlogy(scipy.special.erf(x), y),
    "medians": lambda x, y: np.median(x, 0) * np.median(y) + np.nanmedian(x * y, (0, 1)),
    "quantiles": lambda x, y: np.quantile(x, y, 1) * np.percentile(x, [[30], [100], [5], [0]]),
    "partition": lambda x, y: np.partition(x * y, 1) ** 2,
    "interp": lambda x, y: (
        np.interp(x * 1.37, np.sort(y) + 0.2, y * y, right=x[0, 0])
        * np.interp(x, y * 1.1, y * (1 + 2j), period=0.43).imag
    ),
    "histogram": lambda x, y: mg.concat(np.histogram(x, 3, weights=x * y)) ** 2,
    "weighted edges": lambda x, y: np.histogram(x, [0, 0.3, 0.7], weights=x * y)[0] ** 2,
    "convolve": lambda x, y: mg.concat(
        [np.convolve(x.ravel(), y), np.correlate(y, x.ravel(), "same"), np.correlate(x[0, 1:], y)]
    ),
    "reduceat": lambda x, y: (
        np.add.reduceat(x * y, [1, 3, 0, 2], 1) * np.maximum.reduceat(x, [0, 2, 1])
    ),
    "accumulate": lambda x, y: np.maximum.accumulate(x * y) * np.fmin.accumulate(x, 1),
    "diagonals": lambda x, y: np.einsum("ii,j,ki->k", x[:, :3], y, np.cross(x[:, 1:], y[1:])),
    "pairs": lambda x, y: (mg.exp((x * y).copy().view(complex)) * 1j).view(float),
    "written parts": with_written_parts,
    "as_strided": lambda x, y: (
        np.lib.stride_tricks.as_strided((x * y).copy(), (3, 5), (24, 8)) ** 2
    ),
}
CASES |= {f"pad {m}": lambda x, y, m=m: mg.pad(x, ((0, 2), (9, 5)), m) ** 2 for m in MODES}
for ufunc, operator in UFUNCS.items():
    if "d" * ufunc.nin + "->d" in ufunc.types and ufunc.nin < 3:
        shift = operator.name == "acosh"
        CASES[operator.name] = lambda x, y, f=ufunc, shift=shift: f(*(x + shift, y)[: f.nin])


def arguments():
    values = np.random.default_rng(1).permutation(np.linspace(0.1, 0.9, 16) ** 1.01)
    return values[:12].reshape(3, 4), values[12:]


def loss_of(function):
    def loss(x, y):
        result = function(x, y).reshape(-1)
        return (result * mg.cos(mg.arange(mg.shape_of(result, axis=0)))).sum()

    return loss


def finite_differences(function, arrays, step=1e-6):
    slopes = [np.empty_like(array) for array in arrays]
    for array, slope in zip(arrays, slopes, strict=True):
        for place in np.ndindex(array.shape):
            values, middle = [], array[place]
            for array[place] in (middle + step, middle - step, middle):
                values.append(float(function(*map(mg.asarray, arrays))))
            slope[place] = (values[0] - values[1]) / (2 * step)
    return slopes


def assert_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


OPEN = mg.Spec((None, None), float), mg.Spec((None,), float)


@pytest.mark.parametrize("name", CASES)
def test_against_finite_differences(name):
    loss, (x, y) = loss_of(CASES[name]), arguments()
    gradient = mg.grad(loss, (0, 1))
    want = finite_differences(loss, [x, y])
    assert_close(gradient(x, y), want)
    assert_close(mg.trace(gradient, *OPEN).compile()(np.asfortranarray(x), y), want)

    def slope(x, y):
        by_x, by_y = gradient(x, y)
        return (by_x * ramp(3, 4)).sum() + (by_y * ramp(4)).sum()

    if name != "custom":  # its forward rule hides the arguments from the result
        assert_close(mg.grad(slope, (0, 1))(x, y), finite_differences(mg.compile(slope), [x, y]))


@any_device
@pytest.mark.parametrize("name", CASES)
def test_the_device_changes_no_gradient(name):
    gradient, arrays = mg.value_and_grad(loss_of(CASES[name]), (0, 1)), arguments()
    (value, got), (wanted_value, want) = gradient(*map(tensor, arrays)), gradient(*arrays)
    assert_close([value, *got], [wanted_value, *want])
    assert {x.device for x in got} == {tensor(0.0).device}


def test_every_operator_that_can_give_floats_is_among_the_cases():
    graphs = [mg.trace(function, *OPEN) for function in CASES.values()]
    # The operators that only gradients use are checked by the second derivatives.
    graphs += [mg.trace(mg.grad(loss_of(function), (0, 1)), *OPEN) for function in CASES.values()]
    operators = [operator for graph in graphs for operator in graph.operators]
    operators += [
        x.operator for x in operators if isinstance(x, gradients.WithGradientOf | ResultOf)
    ]
    covered = {type(operator).name for operator in operators}
    covered |= {"fake_quant", "tqt", "lsq"}  # straight through, by definition
    covered.add("item")  # a 0-d copy, which graphs leave out
    never_float = {op.name for u, op in UFUNCS.items() if not any(t[-1] == "d" for t in u.types)}
    never_float |= {"any", "all", "argmax", "argmin", "nonzero", "require", "runs"}
    never_float |= {
        "argsort",
        "argsort_end",
        "isin",
        "searchsorted",
        "tap_positions",
        "box_winners",
    }
    never_float |= {"argpartition", "count_between", "pack_bits", "unpack_bits"}
    covered.add("bitcast")  # its gradient only raises
    without_float_inputs = {"shape_of", "section_sizes", "arange", "empty_bins", "optical_flow"}
    covered.add("without_gradient")  # it only raises
    covered |= {"qr", "eig"}  # they have no gradient
    # `tests/distributed` takes their finite differences over three ranks.
    covered |= {name for name, kind in registry.items() if kind.is_collective}
    covered.add("on_stream")  # among the CUDA tests
    assert set(registry) - covered - never_float - without_float_inputs == set()
    assert {gradients.StopGradient.name, gradients.WithPullback.name} <= covered


def test_nested_arguments_closures_and_kinds():
    def loss(parameters, x, *, scale):
        return ((x * parameters["w"] + parameters["b"][0]) ** 2).sum() * scale

    parameters = {"w": np.float32([1, 2]), "b": [0.5]}
    value, gradient = mg.value_and_grad(loss)(parameters, np.ones((3, 2)), scale=2)
    assert_same(value, np.array(51.0))
    assert_same(gradient["w"], np.float32([18, 30]))
    assert type(gradient["w"]) is np.ndarray
    assert_same(gradient["b"][0], np.array(48.0))
    outer = mg.grad(lambda x: mg.grad(lambda y: x * x * y * y)(x))
    assert float(outer(2.0)) == float(mg.compile(outer)(np.array(2.0))) == 24


def test_a_pullback_remembers_the_arguments_as_they_were():
    x = ramp(3)
    (squares, first), pullback = mg.vjp(lambda x: (x * x, x[0]), x)
    x[:] = 9
    assert (squares.tolist(), first.tolist()) == ([0, 1, 4], 0)
    assert pullback((np.ones(3), 5.0))[0].tolist() == [5, 2, 4]
    with pytest.raises(ValueError, match="shapes"):
        pullback((np.ones(4), 5.0))


def test_ties_share_the_gradient_and_overwritten_values_get_none():
    assert mg.grad(lambda x: x.max())(np.array([4.0, 1, 4])).tolist() == [0.5, 0, 0.5]
    assert mg.grad(lambda x: mg.maximum(x, 0).sum())(np.array([-1.0, 0, 1])).tolist() == [0, 0.5, 1]
    by_x, by_values = mg.grad(
        lambda x, v: (x.at[[1, 3, 1, -1]].set(v) * np.array([2, 3, 5, 7])).sum(), (0, 1)
    )(ramp(4), ramp(4))
    assert (by_x.tolist(), by_values.tolist()) == ([2, 0, 5, 0], [0, 0, 3, 7])


def test_the_backward_pass_is_fused():
    gradient = mg.compile(mg.grad(lambda x: (mg.tanh(x * 2) ** 2).sum()))
    plan = gradient.plan(ramp(300, 300))
    assert (len(plan.steps), plan.arena_bytes) == (1, 0)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda i: mg.asarray(ramp(3))[i].sum(), np.arange(2), "An index or a shape"),
        (lambda x: x.argmax(), ramp(3), "An index or a shape"),
        (lambda x: mg.shape_of(x, axis=0), ramp(3), "An index or a shape"),
        (lambda x: x, ramp(3), "one 0-d float"),
        (mg.custom_vjp(mg.sum), ramp(3), "call defvjp"),
    ],
)
def test_what_has_no_gradient(function, argument, message):
    with pytest.raises(TypeError, match=message):
        mg.grad(function)(argument)


def test_an_update_of_a_slice_whose_length_changes():
    def loss(x, start):
        y = x.copy()
        y[start:] *= 2
        return y.sum()

    compiled = mg.compile(mg.grad(loss))
    for start in map(np.int64, (1, 2)):
        for gradient in (compiled, mg.grad(loss)):
            assert gradient(ramp(3), start).tolist() == [1] * start + [2] * (3 - start)


def test_a_forward_rule_may_call_its_own_function():
    @mg.custom_vjp
    def scaled(parts, factor=1.0):
        return (parts["a"] + parts["b"]) * factor

    scaled.defvjp(
        lambda parts, factor: (scaled(parts, factor), factor),
        lambda factor, upstream: ({"b": upstream * 7, "a": upstream * factor}, None),
    )
    gradient = mg.grad(lambda parts: scaled(parts, factor=3.0))({"a": 1.0, "b": 1.0})
    assert (float(gradient["a"]), float(gradient["b"])) == (3, 7)


@pytest.mark.parametrize(
    "function",
    [
        np.linalg.norm,
        np.std,
        np.nanstd,
        mg.std,
        lambda x: np.linalg.norm(x, 3),
        lambda x: np.linalg.norm(x * 1j),
        lambda x: np.linalg.matrix_norm(x[None]),
        lambda x: np.abs(x * (1 + 1j)).sum(),
        lambda x: np.hypot(x, x).sum(),
        lambda x: np.arctan2(x, x).sum(),
        lambda x: (x**0).sum(),
        lambda x: (x ** np.zeros(3)).sum(),
        lambda x: (np.zeros(3) ** (x + 2)).sum(),
    ],
)
def test_the_gradient_at_a_kink_is_zero(function):
    assert mg.grad(function)(np.zeros(3)).tolist() == [0, 0, 0]


def test_the_gradient_of_an_angle_near_the_origin():
    gradient = mg.grad(lambda x: np.arctan2(x[0], x[1]))(np.float32([1e-25, 2e-25]))
    np.testing.assert_allclose(gradient, [4e24, -2e24], rtol=1e-6)

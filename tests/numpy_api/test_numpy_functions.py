"""NumPy's everyday functions on tensors: eagerly, compiled, over open lengths, differentiated."""

import warnings

import numpy as np
import pytest

import mgbcore as mg
from tests.support import (
    any_device,
    assert_like_numpy,
    assert_same,
    assert_same_view,
    outcome,
    ramp,
    random_values,
    strided,
    tensor,
)

DTYPES = ["?", "u1", "i4", "f2", "f4", "f8", "c8"]
MASK = np.arange(12).reshape(3, 4) % 3 > 0


def updated(x, write):
    target = x.copy()
    write(target)
    return target


def with_gaps(x):
    """One column is all NaN."""
    return np.where(MASK & (np.arange(4) > 0), x, np.nan) if x.dtype.kind in "fc" else x


def with_infinities(x):
    return x * np.float16([np.nan, np.inf, -np.inf, 1])


# Each case is a function of a (3, 4) and a (4,) array.
VIEWS = {
    **{f"rot90_{k}": lambda x, y, k=k: np.rot90(x, k) for k in range(-1, 5)},
    "rot90_axes": lambda x, y: np.rot90(x[None], 1, (-1, 0)),
    "fliplr": lambda x, y: np.fliplr(x),
    "flipud": lambda x, y: np.flipud(x),
    **{f"rollaxis_{s}": lambda x, y, s=s: np.rollaxis(x[:, None], 0, s) for s in range(-3, 4)},
    "rollaxis_back": lambda x, y: np.rollaxis(x, -1),
    "atleast_1d": lambda x, y: np.atleast_1d(y[0, ...]),
    "atleast_2d": lambda x, y: np.atleast_2d(y),
    "atleast_3d": lambda x, y: np.atleast_3d(x, y)[1],
    **{f"diagonal_{k}": lambda x, y, k=k: np.diagonal(x, k) for k in (-4, -1, 0, 2)},
    "diagonal_axes": lambda x, y: np.diagonal(np.broadcast_to(x, (2, 3, 4)), 1, 2, 0),
    "hsplit": lambda x, y: np.hsplit(x, 2)[1],
    "hsplit_vector": lambda x, y: np.hsplit(y, [1, 3])[1],
    "vsplit": lambda x, y: np.vsplit(x, 3)[2],
    "dsplit": lambda x, y: np.dsplit(x[None], [3])[1],
}
EXACT = {
    "hstack": lambda x, y: [np.hstack([x, x[:, :1]]), np.hstack([y, 1, y[0], [y[1], y[2]]])],
    "vstack": lambda x, y: [np.vstack([x, y]), np.vstack([y, y], dtype="f8", casting="unsafe")],
    "dstack": lambda x, y: [np.dstack([x, x]), np.dstack([y, y])],
    "column_stack": lambda x, y: np.column_stack([x.T, y]),
    "append": lambda x, y: [np.append(x, y), np.append(y, 2), np.append(x, y[None], 0)],
    "insert": lambda x, y: [np.insert(y, 0, 1), np.insert(x, 0, y, 0), np.insert(x, 0, y[:3], 1)],
    "concatenate_dtype": lambda x, y: np.concatenate([x, y[None]], dtype="f4"),
    "concatenate_safely": lambda x, y: np.concatenate([y, y > 0], casting="no"),
    "stack_dtype": lambda x, y: np.stack([y, x[0]], 1, dtype="i8"),
    "diff": lambda x, y: [np.diff(x), np.diff(x, 2, 0), np.diff(x, 0), np.diff(y, 5)],
    "diff_ends": lambda x, y: np.diff(x, axis=0, prepend=0, append=y[None]),
    "outer": lambda x, y: np.outer(x, y > 0),
    "ufunc_outer": lambda x, y: [np.add.outer(x, y), np.less.outer(y, 2)],
    "ufunc_outer_dtype": lambda x, y: np.add.outer(y, x, dtype="f8"),
    "isclose": lambda x, y: [np.isclose(x, y, 0.5, 9), np.isclose(x, 0), np.isclose(1.0, y, 1)],
    "isclose_nan": lambda x, y: np.isclose(with_infinities(x), with_infinities(y), equal_nan=True),
    "select": lambda x, y: [np.select([MASK, y != 0], [x, y]), np.select([x > y], [2.5], y)],
    "ufunc_dtype": lambda x, y: [np.add(x, y, dtype="f4"), np.multiply(x, 0.5, dtype="f8")],
    "ufunc_narrow_dtype": lambda x, y: np.add(x, 1, dtype="i2"),
    "ufunc_dtype_of_wrong_kind": lambda x, y: np.add(x, 1.5, dtype="i8"),
    "ufunc_unsafe_dtype": lambda x, y: np.add(x > y, 1.5, dtype="i8", casting="unsafe"),
    "comparison_dtype": lambda x, y: np.equal(x, y, dtype=bool),
    "ufunc_where": lambda x, y: np.add(y, y, out=x.copy(), where=MASK),
    "ufunc_where_in_place": lambda x, y: updated(x, lambda z: np.add(z, z[::-1], z, where=y > 0)),
    "ufunc_where_casts": lambda x, y: np.add(x, y, out=np.ones_like(x, "f4"), where=[1, 0, 0, 1]),
    "ufunc_unsafe_out": lambda x, y: np.add(x > y, 1.5, np.ones_like(x, "u1"), casting="unsafe"),
    "copyto_where": lambda x, y: updated(x, lambda z: np.copyto(z, y, where=MASK)),
    "extremes": lambda x, y: [np.maximum.reduce(x), np.minimum.reduce(x, (0, 1), keepdims=True)],
    "truths": lambda x, y: [np.logical_and.reduce(x, 1), np.logical_or.reduce(x, None)],
    "truths_where": lambda x, y: [x.all(0, where=MASK), np.any(x, 1, where=y > 9)],
    "max_initial": lambda x, y: [x.max(0, initial=5, where=MASK), x[:0].min(0, initial=1)],
    "max_of_perhaps_nothing": lambda x, y: [x[x != x].max(initial=1), x[x == x].max(initial=1)],
    "ptp": lambda x, y: [np.ptp(x), np.ptp(x, 1, keepdims=True)],
    "argwhere": lambda x, y: [np.argwhere(x > y), np.argwhere(y[0]), np.flatnonzero(x)],
    "where_alone": lambda x, y: np.where(x > y),
    "compress": lambda x, y: [np.compress(y > 0, x, 1), np.compress([0, 1], x, 0)],
    "extract": lambda x, y: [np.extract(x > y, x), np.compress(y, x)],
    "ix_": lambda x, y: x[np.ix_([2, 0], y > 0)],
    "take_modes": lambda x, y: [x.take([-1, 14], mode="clip"), x.take([-6, 9], 1, mode="wrap")],
    "list_of_scalars": lambda x, y: [y[[y.argmax(), 0]], x[[[y.argmin() % 3], [1]], [0, 1]]],
    "array_of_scalars": lambda x, y: np.array([[y[0], 1], y[2:]], like=x),
    "roll": lambda x, y: [np.roll(x, y.argmax() - 7), np.roll(x, (y.argmin(), 1), (1, 0))],
    "pad_constant": lambda x, y: np.pad(x, ((1, 0), (2, 3)), constant_values=y[0]),
    "pad_sides": lambda x, y: np.pad(x, (1, 2), constant_values=((y[0], y[1]), (y[2], y[3]))),
    "pad_fixed_sides": lambda x, y: np.pad(x, 1, constant_values=(1, 0)),
    "pad_widths": lambda x, y: np.pad(x, (y.argmax(), 1), constant_values=y[1]),
    "pad_widths_and_sides": lambda x, y: np.pad(x, (2, y.argmax()), constant_values=y[:2]),
    "fill_diagonal": lambda x, y: updated(x, lambda z: np.fill_diagonal(z, y[0])),
    "eye": lambda x, y: [np.eye(3, 4, 1, x.dtype, like=x), np.identity(2, like=x)],
    "zeros_of_a_shape": lambda x, y: [
        np.zeros_like(y, shape=mg.shape_of(x)),
        np.ones(mg.shape_of(x), like=x),
    ],
}
NEED_LENGTHS = {
    "insert_inside": lambda x, y: [np.insert(x, -1, y[:2, None], 1), np.insert(x, 12, [1, 0])],
    "delete": lambda x, y: [np.delete(x, 1, 0), np.delete(x, [0, -1]), np.delete(y, slice(2))],
}
REAL_ONLY = {
    "nan_to_num": lambda x, y: [np.nan_to_num(with_infinities(x)), np.nan_to_num(y)],
    "nan_to_num_values": lambda x, y: np.nan_to_num(with_infinities(x), True, np.inf, 1, y[0]),
    "nan_to_num_in_place": lambda x, y: updated(with_gaps(x), lambda z: np.nan_to_num(z, False)),
    "nanmax": lambda x, y: [np.nanmax(with_gaps(x), 0), np.nanmin(with_gaps(x), keepdims=True)],
    "divide_where": lambda x, y: np.divide(x, y, out=np.zeros_like(x, "f8"), where=y != 0),
}
ROUNDED = {
    "add_reduce": lambda x, y: [np.add.reduce(x), np.add.reduce(x, 1, "c16", None, True, 2, MASK)],
    "multiply_reduce": lambda x, y: np.multiply.reduce(x[:2], initial=2, where=y > 0),
    "reduce_out": lambda x, y: np.add.reduce(x, out=np.zeros_like(y, "c16")),
    "moments_where": lambda x, y: [x.mean(1, where=MASK), x.std(0, ddof=1, where=MASK)],
    "trace": lambda x, y: [np.trace(x), np.trace(x[None], -1, 2, 1)],
    "trace_dtype": lambda x, y: np.trace(x, dtype="c16"),
    "average": lambda x, y: [np.average(x), *np.average(x, 1, returned=True)],
    "average_weights": lambda x, y: np.average(x, -1, abs(y) + 1, True, keepdims=True),
    "average_all_weights": lambda x, y: [np.average(x, None, MASK), np.average(x, (0, 1), MASK)],
    "nansum": lambda x, y: [np.nansum(with_gaps(x), 0), np.nanprod(with_gaps(x), 0)],
    "nanmean": lambda x, y: [np.nanmean(with_gaps(x), 0), np.nanmean(with_gaps(x))],
    "nanstd": lambda x, y: np.nanstd(with_gaps(x), 1),
    "nanvar_of_too_few": lambda x, y: np.nanvar(with_gaps(x), 0, ddof=2),
    "norm": lambda x, y: [np.linalg.norm(x[None]), np.linalg.norm(x, axis=1, keepdims=True)],
    "vector_norms": lambda x, y: [np.linalg.norm(y, p) for p in (0, 1, 2, 0.5, np.inf, -np.inf)],
    "matrix_norms": lambda x, y: [np.linalg.norm(x, p) for p in ("fro", 1, -1, np.inf, -np.inf)],
    "named_norms": lambda x, y: [np.linalg.vector_norm(x, ord=1), np.linalg.matrix_norm(x[None])],
}
ERRORS = {
    "rot90_of_a_vector": lambda x, y: np.rot90(y),
    "rot90_in_no_plane": lambda x, y: np.rot90(x, 1, (0, -2)),
    "fliplr": lambda x, y: np.fliplr(y),
    "rollaxis": lambda x, y: np.rollaxis(x, 0, 3),
    "diagonal": lambda x, y: np.diagonal(y),
    "write_to_diagonal": lambda x, y: np.diagonal(x.copy()).fill(0),
    "vsplit": lambda x, y: np.vsplit(y, 2),
    "hsplit": lambda x, y: np.hsplit(x, 3),
    "hstack": lambda x, y: np.hstack([x, y]),
    "dtype_and_out": lambda x, y: np.stack([y], out=y[None].copy(), dtype="f8"),
    "insert": lambda x, y: np.insert(y, 5, 0),
    "delete": lambda x, y: np.delete(y, 4),
    "diff_order": lambda x, y: np.diff(x, -1),
    "diff_of_a_number": lambda x, y: np.diff(y[0]),
    "select_lengths": lambda x, y: np.select([x > 0], [x, y]),
    "select_by_floats": lambda x, y: np.select([x], [x]),
    "where_of_floats": lambda x, y: np.add(x, y, out=x.copy(), where=x),
    "where_too_large": lambda x, y: np.add(y, y, out=y.copy(), where=MASK),
    "sum_where_too_large": lambda x, y: y.sum(where=MASK),
    "max_where_alone": lambda x, y: x.max(where=MASK),
    "nanmax_of_nothing": lambda x, y: np.nanmax(x[:0]),
    "average_without_axis": lambda x, y: np.average(x, weights=y),
    "average_along_wrong_axis": lambda x, y: np.average(x, 0, y),
    "norm_of_three_axes": lambda x, y: np.linalg.norm(x[None], 1),
    "vector_order": lambda x, y: np.linalg.norm(y, "fro"),
    "matrix_order": lambda x, y: np.linalg.norm(x, 3),
    "compress_past_the_end": lambda x, y: np.compress(y == y, x, 0),
    "compress_by_a_matrix": lambda x, y: np.compress(x > 0, x),
    "unravel_floats": lambda x, y: np.unravel_index(y, (9, 9)),
    "ravel_too_few": lambda x, y: np.ravel_multi_index([y.argmax()], (9, 9)),
    "pad_constants": lambda x, y: np.pad(x, 1, constant_values=y),
    "pad_negative": lambda x, y: np.pad(x, y.argmax() - 5),
    "list_of_floats": lambda x, y: x[[y[0], y[1]]],
    "eye": lambda x, y: np.eye(-1, like=x),
}
CASES = VIEWS | EXACT | REAL_ONLY | ROUNDED


@pytest.fixture(autouse=True)
def numpy_may_warn():
    """Of empty slices and of dropped imaginary parts, which we never do."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def arguments(dtype):
    rng = np.random.default_rng(np.dtype(dtype).num)
    return [strided(rng, shape, dtype, random_values) for shape in ((3, 4), (4,))]


def assert_same_numbers(got, want):
    assert_same(got, want, any_nan=True)


def assert_close(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    tolerance = 8 * np.finfo(want.dtype).eps if want.dtype.kind in "fc" else 0
    np.testing.assert_allclose(got, want, tolerance, 20 * tolerance)


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


@any_device
@pytest.mark.filterwarnings("ignore:np.append converted Python:FutureWarning")
@pytest.mark.parametrize("name", CASES | NEED_LENGTHS)
def test_values_and_dtypes(name):
    compare = assert_close if name in ROUNDED else assert_same_numbers
    function = (CASES | NEED_LENGTHS)[name]
    assert outcome(function, *arguments("i4"))[1] is None or "dtype" in name or "safely" in name
    for dtype in DTYPES[:-1] if name in REAL_ONLY else DTYPES:
        assert_like_numpy(function, *arguments(dtype), compare=compare)


@pytest.mark.parametrize("name", VIEWS)
def test_views_share_memory(name):
    arrays = arguments("f4")
    assert_same_view(VIEWS[name](*map(mg.asarray, arrays)), VIEWS[name](*arrays))


@pytest.mark.parametrize("name", ERRORS)
def test_error_classes(name):
    assert outcome(ERRORS[name], *arguments("f8"))[1] is not None
    assert_like_numpy(ERRORS[name], *arguments("f8"))


@pytest.mark.parametrize("name", CASES)
def test_open_lengths(name):
    arrays = arguments("f8")
    want, error = outcome(CASES[name], *arrays)
    if error is None:
        graph = mg.trace(CASES[name], mg.Spec((None, None), "f8"), mg.Spec((None,), "f8"))
        for ours, theirs in zip(listed(graph.compile()(*arrays)), listed(want), strict=True):
            assert_close(ours, theirs)


@pytest.mark.parametrize(
    "name",
    """rot90_1 diagonal_2 diagonal_axes hstack insert diff_ends ufunc_outer select ufunc_where
    copyto_where max_initial ptp compress roll pad_sides pad_widths fill_diagonal nanmax
    moments_where trace average_weights nansum nanmean nanstd norm vector_norms matrix_norms
    array_of_scalars nan_to_num_in_place""".split(),  # noqa: SIM905
)
def test_gradients(name):
    def loss(x, y):
        parts = (np.where(np.isnan(part), 0, part) for part in listed(CASES[name](x, y)))
        return sum((np.sin(part) * ramp(*part.shape) + part).sum() for part in map(flat, parts))

    def flat(part):
        return np.pad(part.reshape(-1), (0, 99))[:99].reshape(99)

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(3, 4)), rng.normal(size=4)]
    steps = [rng.normal(size=x.shape) * 1e-6 for x in arrays]
    ahead, behind = (loss(*map(move, arrays, steps)) for move in (np.add, np.subtract))
    gradients = mg.grad(loss, (0, 1))(*arrays)
    change = sum((np.asarray(g) * step).sum() for g, step in zip(gradients, steps, strict=True))
    assert change == pytest.approx((ahead - behind) / 2, rel=1e-4)


@any_device
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("mode", ["raise", "clip", "wrap", ("wrap", "raise", "clip"), "other"])
@pytest.mark.parametrize("highest", [3, 100])
def test_flat_positions_and_coordinates(order, mode, highest):
    positions = np.random.default_rng(0).integers(0, highest, (3, 2000), np.uint8)
    assert_like_numpy(lambda i: np.ravel_multi_index(i, (3, 400, 5), mode, order), positions)
    assert_like_numpy(
        lambda i: np.ravel_multi_index((i, 2, i[0]), (3, 4, 5), mode, order), positions
    )
    assert_like_numpy(lambda i: np.unravel_index(i, (3, 4, 5), order), positions)
    assert_like_numpy(lambda i: np.unravel_index(i[0, 0] - np.int64(2), 9, order), positions)


@any_device
def test_skipped_elements_do_not_raise():
    def power(x, exponents):
        return np.power(x, exponents, out=np.zeros_like(x), where=exponents >= 0)

    assert_like_numpy(power, np.arange(4), np.arange(4) - 2)


def test_skipped_elements_have_no_gradient():
    def loss(x):
        return np.divide(1, x, out=np.zeros_like(x), where=x != 0).sum()

    assert_same(mg.grad(loss)(np.array([0.0, 2.0])), [0, -0.25])


@any_device
def test_weights_that_sum_to_zero():
    for average in (np.average, mg.compile(np.average)):
        with pytest.raises(ZeroDivisionError, match="average: the weights"):
            average(tensor(ramp(2)), weights=tensor(np.array([1.0, -1.0])))


@pytest.mark.parametrize(
    ("axis", "fitting", "short", "error"),
    [
        (0, (5, 4), (1, 4), ValueError),
        (1, (4,), (1,), ValueError),
        (None, (5, 4), (5, 1), TypeError),
    ],
)
def test_weights_of_open_lengths_are_not_broadcast(axis, fitting, short, error):
    def average(x, weights):
        return np.average(x, axis, weights)

    specs = mg.Spec((None, None), "f8"), mg.Spec((None,) * len(fitting), "f8")
    program, x, weights = mg.trace(average, *specs).compile(), ramp(5, 4), ramp(*fitting) + 1
    assert_close(program(x, weights), average(x, weights))
    for function in average, program:
        with pytest.raises(error, match="weights"):
            function(x, np.ones(short))


def test_weights_along_permuted_axes_need_known_lengths():
    def average(x):
        return np.average(x, (1, 0), MASK.T)

    assert_like_numpy(average, ramp(3, 4), compare=assert_close)
    with pytest.raises(mg.TraceError, match="increasing order"):
        mg.trace(average, mg.Spec((None, None), "f8"))


def test_a_new_shift_or_constant_does_not_trace_again():
    def shifted(x, shift, value):
        return np.pad(np.roll(x, shift, 1), 1, constant_values=value)

    compiled = mg.compile(shifted)
    for shift in np.int8([0, 1, -128, 127]):
        given = ramp(2, 300), shift, np.float32(shift)
        assert_same(compiled(*given), shifted(*given))
    assert compiled.cache_info().misses == 1


def test_out_is_returned_as_it_was_given():
    x, out = mg.asarray(ramp(3, 4)), np.zeros(4)
    assert np.add.reduce(x, out=out) is out
    assert np.add(x[0], 1, out=out, where=x[0] > 1) is out
    assert_same(out, [12.0, 15.0, 3.0, 4.0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.linalg.qr(x, "raw")[0],
        lambda x: np.subtract.reduce(x),
        lambda x: np.add(x, 1, order="F"),
        lambda x: np.insert(x, [0, 1], 5),
    ],
)
def test_other_forms_run_in_numpy_and_do_not_trace(function):
    assert_same(function(mg.asarray(ramp(3, 4))), function(ramp(3, 4)))
    assert_same(mg.compile(function)(ramp(3, 4)), function(ramp(3, 4)))
    with pytest.raises(mg.TraceError, match="cannot be traced"):
        mg.trace(function, ramp(3, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.nan_to_num(np.diff(np.rot90(x))),
        lambda x: np.select([np.isclose(x, 1), x > 5], [x, -x]),
        lambda x: np.divide(1, x, out=np.zeros_like(x), where=x != 0),
        lambda x: np.add.outer(x[0], x[1]) * 2,
        np.nansum,
    ],
)
def test_expressions_fuse_into_one_step(function):
    plan = mg.compile(function).plan(ramp(300, 300))
    assert len(plan.steps) == 1, plan


@pytest.mark.parametrize(("axis", "size"), [(0, 2), (-1, 4), ((0, 2), 8), ((), 1)])
def test_the_size_along_axes(axis, size):
    x = np.ones((2, 3, 4))
    assert np.size(mg.asarray(x), axis) == size
    graph = mg.trace(lambda x: x * np.size(x, axis), mg.Spec((None, 3, 4), float))
    assert (graph.compile()(x) == size).all()

from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

import mgbcore as mg
from mgbcore.dispatch.several import apply_for_all
from mgbcore.linalg.singular import Svd
from tests.graph.test_gradients import assert_close, finite_differences
from tests.support import BFLOAT16, any_device, random_values, run_python, strided, tensor

SHAPES = [(4, 3), (2, 3, 5), (2, 1, 3, 3), (1, 1), (0, 3, 2), (2, 0, 3), (3, 0), (0, 0)]


def assert_factorises(x, factors, full):
    u, s, vh = map(np.asarray, factors)
    *stack, rows, columns = x.shape
    rank, tolerance = min(rows, columns), 30 * np.finfo(x.dtype).eps
    assert (u.shape, u.dtype) == ((*stack, rows, rows if full else rank), x.dtype)
    assert (s.shape, s.dtype) == ((*stack, rank), x.real.dtype)
    assert (vh.shape, vh.dtype) == ((*stack, columns if full else rank, columns), x.dtype)
    assert all(factor.flags.c_contiguous for factor in (u, s, vh))
    u, vh = u.astype(complex), vh.astype(complex)
    for gram in (u.conj().mT @ u, vh @ vh.conj().mT):
        assert (abs(gram - np.eye(gram.shape[-1])) < tolerance).all()
    product = (u[..., :rank] * s[..., None, :]) @ vh[..., :rank, :]
    assert (abs(product - x) <= tolerance * s.max(initial=0)).all()
    assert (s >= 0).all()
    assert (np.diff(s) <= 0).all()
    if rank:
        seen = np.asarray(factors[0])[..., :rank]
        pivots = np.take_along_axis(seen, abs(seen).argmax(-2, keepdims=True), -2)
        assert ((pivots.real > 0) & (pivots.imag == 0)).all()


@any_device
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("full", [False, True])
def test_the_factors(dtype, full):
    rng = np.random.default_rng(0)
    arrays = [strided(rng, shape, dtype, random_values) for shape in SHAPES]
    arrays += [np.zeros((2, 3), dtype), (np.eye(4) + np.roll(np.eye(4), 1, 0) * 3).astype(dtype)]
    for x in arrays:
        before = x.copy()
        for svd in (mg.linalg.svd, mg.compile(mg.linalg.svd)):
            factors = svd(tensor(x), full_matrices=full)
            assert_factorises(x, factors, full)
            assert factors._fields == ("U", "S", "Vh")
            assert {factor.device for factor in factors} == {tensor(0).device}
            values = svd(tensor(x), full_matrices=full, compute_uv=False)
            np.testing.assert_allclose(values, np.asarray(factors.S), 1e-3, 1e-4, strict=True)
        assert (x == before).all()


@pytest.mark.parametrize("dtype", ["f2", "c8"])
def test_the_sign_rule_holds_where_rounding_makes_ties(dtype):
    a, b, c = random_values(np.random.default_rng(1), (3, 200), dtype)
    x = np.array([[a, b], [b, a + c / 10000]]).transpose(2, 0, 1)
    assert_factorises(x, mg.linalg.svd(x), True)


def weighted(results):
    flat = mg.concat([x.reshape(-1) for x in results])
    positions = mg.arange(mg.shape_of(flat, axis=0), device=flat.device)
    return mg.real(flat * mg.exp(1j * (positions + 1))).sum()


@pytest.mark.parametrize("shape", [(4, 2), (2, 4), (2, 3, 3)])
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("parts", [slice(0, 1), slice(1, 2), slice(2, 3)])
def test_against_finite_differences(shape, is_complex, parts):
    full = shape[-1] == shape[-2] or parts.start == 1

    def loss(x, y):
        return weighted(mg.linalg.svd(x + y * (1j if is_complex else 2), full_matrices=full)[parts])

    arrays = list(np.random.default_rng(2).normal(size=(2, *shape)))
    gradient, spec = mg.grad(loss, (0, 1)), mg.Spec([None] * len(shape), float)
    want = finite_differences(mg.compile(loss), arrays)
    assert_close(gradient(*arrays), want)
    assert_close(mg.trace(gradient, spec, spec).compile()(*arrays), want)

    def slope(x, y):
        return weighted(gradient(x, y))

    assert_close(mg.grad(slope, (0, 1))(*arrays), finite_differences(mg.compile(slope), arrays))


@any_device
@pytest.mark.parametrize("dtype", ["f2", "f8", "c16"])
def test_the_device_changes_no_gradient(dtype):
    x = random_values(np.random.default_rng(3), (2, 4, 3), dtype)
    gradient = mg.grad(lambda x: weighted(mg.linalg.svd(x, full_matrices=False)))
    want = gradient(x.astype(np.promote_types(dtype, "f8"))).astype(dtype)
    np.testing.assert_allclose(gradient(tensor(x)), want, 1e-2, 1e-3, strict=True)


@pytest.mark.parametrize("x", [np.eye(3), np.eye(2, 4), np.zeros((3, 2)), np.ones((3, 3))])
def test_the_gradient_through_the_values_always_exists(x):
    for values in (lambda x: mg.linalg.svd(x).S, lambda x: mg.linalg.svd(x, compute_uv=False)):
        gradient = mg.grad(lambda x, values=values: (values(x) ** 2).sum())(x)
        np.testing.assert_allclose(gradient, 2 * x, atol=1e-12)
    (u, s, vh), pullback = mg.vjp(lambda x: mg.linalg.svd(x, full_matrices=False), x)
    np.testing.assert_allclose(pullback((0 * u, 2 * s, 0 * vh))[0], 2 * x, atol=1e-12)


@pytest.mark.parametrize(("factor", "shape"), [("U", (3, 2)), ("Vh", (2, 3))])
def test_a_completed_factor_has_no_gradient(factor, shape):
    gradient = mg.grad(lambda x: getattr(mg.linalg.svd(x), factor).sum())
    for function in (gradient, mg.trace(gradient, mg.Spec((None, None), float)).compile()):
        with pytest.raises(ValueError, match="full_matrices=False"):
            function(np.eye(*shape))


def test_open_lengths_and_saved_programs(tmp_path):
    def step(x):
        return *mg.linalg.svd(x), mg.grad(lambda x: mg.linalg.svd(x, compute_uv=False).sum())(x)

    mg.trace(step, mg.Spec((None,) * 3, "f4")).compile().save(tmp_path / "step")
    program, rng = mg.load(tmp_path / "step"), np.random.default_rng(4)
    for shape in [(2, 3, 5), (1, 4, 2), (0, 2, 2), (2, 0, 3)]:
        x = random_values(rng, shape, "f4")
        *factors, gradient = program(x)
        assert_factorises(x, factors, True)
        np.testing.assert_allclose(gradient, np.asarray(step(x)[-1]), atol=1e-6, strict=True)


def stored_function(x):
    def loss(x):
        return weighted([*mg.linalg.svd(x, full_matrices=False), mg.linalg.svd(x).S])

    return *mg.linalg.svd(x), mg.linalg.svd(x.astype("f2"), compute_uv=False), mg.grad(loss)(x)


def test_a_file_with_packed_factors_opens():
    """The file is `stored_function`, traced for open lengths when an SVD had one packed result."""
    program = mg.load(Path(__file__).parents[1] / "data/stored/svd_v1.mgb")
    for shape in [(2, 3, 5), (1, 4, 2)]:
        x = np.random.default_rng(5).normal(size=shape)
        for got, want in zip(program(x), stored_function(mg.asarray(x)), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-9, strict=True)
        gradient = mg.grad(lambda x: (program(x)[1] ** 2).sum())(x)
        np.testing.assert_allclose(gradient, 2 * x, atol=1e-9)


def test_values_that_were_traced_without_vectors_have_a_gradient():
    x = np.diag([3.0, -2.0])
    gradient = mg.grad(lambda x: apply_for_all(Svd("values", False), mg.asarray(x))[0].sum())(x)
    np.testing.assert_allclose(gradient, np.sign(x))


def test_it_factorises_once_and_has_a_second_driver(monkeypatch):
    drivers, original = [], scipy.linalg.svd

    def failing(*args, lapack_driver="gesdd", **kwargs):
        drivers.append(lapack_driver)
        if lapack_driver == "gesdd":
            raise np.linalg.LinAlgError("SVD did not converge")
        return original(*args, lapack_driver=lapack_driver, **kwargs)

    monkeypatch.setattr(scipy.linalg, "svd", failing)
    monkeypatch.setattr(np.linalg, "svd", failing)
    for function in (
        mg.linalg.svd,
        mg.value_and_grad(lambda x: weighted(mg.linalg.svd(x))),
        mg.value_and_grad(lambda x: mg.linalg.svd(x, compute_uv=False).sum()),
    ):
        drivers.clear()
        function(np.diag([1.0, 2.0]))
        assert drivers == ["gesdd", "gesvd"]


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.ones(3), ValueError, "at least 2 axes"),
        (np.ones((2, 2), BFLOAT16), TypeError, "bfloat16"),
        (np.array([[1, np.nan]]), ValueError, r"finite, got nan at \(0, 1\)"),
        (np.full((2, 3, 3), np.inf, "c8"), ValueError, "finite"),
    ],
)
def test_bad_input(x, error, message):
    for svd in (mg.linalg.svd, mg.compile(mg.linalg.svd)):
        with pytest.raises(error, match=f"svd: .*{message}"):
            svd(x)


def test_scipy_waits_for_the_first_call():
    assert run_python("import sys, mgbcore.linalg; print('scipy' in sys.modules)") == "False"


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: np.linalg.lstsq(x, x), "np.linalg.lstsq"),
        (lambda x: np.linalg.svd(x, hermitian=True), "np.linalg.svd with hermitian="),
        (lambda x: np.fft.fft(x, out=x + 0j), "np.fft.fft with out="),
        (np.power.accumulate, "np.power.accumulate"),
        (np.poly, "np.poly"),
    ],
)
def test_a_trace_error_names_the_function_as_it_is_written(call, name):
    with pytest.raises(mg.TraceError, match=f"^{name} cannot be traced"):
        mg.trace(call, np.eye(2))

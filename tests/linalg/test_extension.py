import traceback

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import mgbcore as mg
from tests.graph.test_gradients import assert_close, finite_differences
from tests.linalg.test_svd import weighted
from tests.support import (
    any_device,
    assert_same,
    moving_strides,
    outcome,
    pick,
    random_values,
    strided,
    tensor,
)


def positive(x):
    return x @ x.conj().mT + np.eye(x.shape[-2], dtype=x.dtype)


# Each takes the namespace and a stack of matrices. LAPACK computes these, so the bits are NumPy's.
EXACT = {
    "cholesky": lambda la, x: la.cholesky(x + 200 * np.eye(x.shape[-1], dtype="f4")),
    "cholesky_upper": lambda la, x: la.cholesky(x + 200 * np.eye(x.shape[-1]), upper=True),
    "det": lambda la, x: la.det(x),
    "slogdet": lambda la, x: la.slogdet(x),
    "inv": lambda la, x: la.inv(x),
    "solve": lambda la, x: la.solve(x, x[..., :2]),
    "solve_vector": lambda la, x: la.solve(x, np.arange(x.shape[-1], dtype="f4")),
    "solve_shared": lambda la, x: la.solve(np.eye(x.shape[-2]) + 1, x),
    "eigh": lambda la, x: la.eigh(x),
    "eigvalsh": lambda la, x: la.eigvalsh(x),
    "eig": lambda la, x: la.eig(x + 1j),
    "eigvals": lambda la, x: la.eigvals(x + 1j),
    "qr": lambda la, x: la.qr(x),
    "qr_complete": lambda la, x: la.qr(x, mode="complete"),
    "svdvals": lambda la, x: la.svdvals(x),
    "matrix_rank": lambda la, x: la.matrix_rank(x),
    "matrix_rank_rtol": lambda la, x: la.matrix_rank(x, rtol=0.3),
    "spectral_norm": lambda la, x: la.matrix_norm(x, ord=2, keepdims=True),
    "diagonal": lambda la, x: la.diagonal(x, offset=1),
    "cross": lambda la, x: la.cross(x, x[..., ::-1, :]),
    "outer": lambda la, x: la.outer(x.reshape(-1), x.reshape(-1)[:2]),
}
ROUNDED = {
    "pinv": lambda la, x: la.pinv(x * 1.0, rtol=0.1),
    "nuclear_norm": lambda la, x: la.matrix_norm(x, ord="nuc"),
    "trace": lambda la, x: la.trace(x, offset=-1),
    "vector_norm": lambda la, x: la.vector_norm(x, axis=-1, ord=3),
    **{f"power_{n}": lambda la, x, n=n: la.matrix_power(x, n) for n in (-1, 0, 1, 2, 5)},
}
ONLY_IN_NUMPY = {
    "svd": lambda la, x: la.svd(x),
    "svd_reduced": lambda la, x: la.svd(x, False),
    "eigh_upper": lambda la, x: la.eigh(x, "U"),
    "qr_r": lambda la, x: la.qr(x, "r"),
    "pinv_default": lambda la, x: la.pinv(x * 1.0),
    "matrix_rank_tol": lambda la, x: la.matrix_rank(x, 20.0),
    "smallest_singular_value": lambda la, x: la.norm(x, -2, axis=(-1, 0)),
}
CALLS = EXACT | ROUNDED | ONLY_IN_NUMPY


def random_matrices(rng):
    least = 0 if rng.random() < 0.15 else 1
    stack, (rows, columns) = rng.integers(least, 4, rng.integers(3)), rng.integers(least, 5, 2)
    shape = *stack, rows, rows if rng.random() < 0.7 else columns
    x = strided(rng, shape, pick(rng, ["f4", "f8", "c8", "c16", "i4"]), random_values)
    if x.size and rng.random() < 0.2:
        x[..., 0] = 0 if x.dtype.kind == "i" else pick(rng, [0, np.nan])
    return x


def parts(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_near(got, want, **ignored):
    got, want = np.asarray(got), np.asarray(want)
    scale = np.max(abs(want), initial=0, where=np.isfinite(want))
    np.testing.assert_allclose(got, want, 0, 1e-4 * scale, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_numpys_functions_compile_to_what_they_do(name):
    rng, compare = np.random.default_rng(0), assert_near if name in ROUNDED else assert_same
    for _ in range(12):
        x = random_matrices(rng)
        want, error = outcome(CALLS[name], np.linalg, x)
        is_strict = error is None and x.size > 0
        compiled = mg.compile(lambda x: CALLS[name](np.linalg, x), strict=is_strict)
        got, our_error = outcome(compiled, x)
        assert our_error is error
        assert type(got) is type(want)
        for ours, theirs in zip(parts(got), parts(want), strict=True) if error is None else ():
            assert type(ours) is type(theirs)
            assert moving_strides(ours) == moving_strides(theirs)
            compare(ours, theirs, any_nan=True)


@any_device
@pytest.mark.parametrize("name", CALLS)
def test_tensors_get_numpys_values_and_errors(name):
    rng = np.random.default_rng(1)
    for _ in range(12):
        x = random_matrices(rng)
        want, error = outcome(CALLS[name], np.linalg, x)
        for la in (np.linalg,) if name in ONLY_IN_NUMPY else (np.linalg, mg.linalg):
            got, our_error = outcome(CALLS[name], la, tensor(x))
            assert our_error is error
            for ours, theirs in zip(parts(got), parts(want), strict=True) if error is None else ():
                assert ours.device == tensor(x).device
                assert_near(ours, theirs)


DIFFERENTIABLE = {
    "solve": lambda x: [mg.linalg.solve(x, x[0].mT + 1), mg.linalg.solve(x[0], x[1, 0])],
    "inv": lambda x: [mg.linalg.inv(x)],
    "pinv": lambda x: [mg.linalg.pinv(x[..., :2]), mg.linalg.pinv(x[..., :2, :])],
    "det": lambda x: [mg.linalg.det(x)],
    "singular_det": lambda x: [mg.linalg.det(x * np.array([1, 1, 0]) + x[..., :1] * 0)],
    "slogdet": mg.linalg.slogdet,
    "cholesky": lambda x: [mg.linalg.cholesky(x + 9 * np.eye(3), upper=u) for u in (False, True)],
    "eigvalsh": lambda x: [mg.linalg.eigvalsh(x), np.linalg.eigvalsh(x, "U")],
    "eigh": lambda x: [
        (v * np.exp(w)[..., None, :]) @ v.conj().mT
        for w, v in (mg.linalg.eigh(x), np.linalg.eigh(x, "U"))
    ],
    "numpys_svd": lambda x: [(lambda u, s, vh: u @ vh)(*np.linalg.svd(x[..., :2], False))],
    "norms": lambda x: [mg.linalg.matrix_norm(x, ord=order) for order in (2, -2, "nuc")],
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("unit", [2, 1j])
def test_against_finite_differences(name, unit):
    def loss(x, y):
        return weighted(DIFFERENTIABLE[name](x + y * unit))

    arrays = list(np.random.default_rng(2).normal(size=(2, 2, 3, 3)) / 2)
    gradient, spec = mg.grad(loss, (0, 1)), mg.Spec([None] * 3, float)
    want = finite_differences(mg.trace(loss, *arrays).compile(), arrays)
    assert_close(gradient(*arrays), want)
    assert_close(mg.trace(gradient, spec, spec).compile()(*arrays), want)


def test_a_singular_matrix_has_the_gradient_of_its_determinant():
    x = np.array([[[1.0, 2, 0], [3, 4, 0], [5, 7, 0]], np.zeros((3, 3)), np.eye(3) * 2])
    want = finite_differences(lambda x: mg.linalg.det(x).sum(), [x])
    assert_close([mg.grad(lambda x: np.linalg.det(x).sum())(x)], want)


def test_a_second_derivative_of_the_determinant():
    def slope(x):
        return weighted([mg.grad(mg.linalg.det)(x)])

    x = np.random.default_rng(3).normal(size=(3, 3))
    assert_close([mg.grad(slope)(x)], finite_differences(mg.compile(slope), [x]))


def test_equal_eigenvalues_leave_the_gradient_of_the_values_finite():
    gradient = mg.grad(lambda x: (np.linalg.eigh(x).eigenvalues ** 2).sum())(np.eye(3))
    np.testing.assert_allclose(gradient, 2 * np.eye(3))


def test_a_factorisation_without_a_gradient_says_so():
    with pytest.raises(TypeError, match="qr has no gradient"):
        mg.grad(lambda x: np.linalg.qr(x).R.sum())(np.eye(2))


def test_open_lengths_are_saved(tmp_path):
    def function(x):
        la = mg.linalg
        return *la.eigh(x), *la.qr(x[:, :2]), *la.slogdet(x), la.pinv(x), la.matrix_rank(x)

    mg.trace(function, mg.Spec((None,) * 3, "f4")).compile().save(tmp_path / "program")
    program = mg.load(tmp_path / "program")
    for shape in [(2, 3, 3), (1, 4, 4), (5, 2, 2), (6, 3, 3)]:
        x = random_values(np.random.default_rng(4), shape, "f4")
        for got, want in zip(program(x), function(x), strict=True):
            assert_near(got, want)
    with pytest.raises(LinAlgError, match="eigh: the matrices must be square"):
        program(np.ones((1, 2, 3), "f4"))


def test_float16_is_computed_in_float32():
    x = np.array([[2, 1], [1, 3]], "f2")
    assert_same(mg.linalg.inv(x), np.linalg.inv(x.astype("f4")).astype("f2"))
    with pytest.raises(TypeError, match="float16"):
        np.linalg.inv(tensor(x))


STACK = positive(np.random.default_rng(5).normal(size=(60_000, 3, 3)))


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("position", [0, 31_000, -1])
@pytest.mark.parametrize("function", [np.linalg.inv, lambda x: np.linalg.cholesky(x * 2).sum(1)])
def test_one_singular_matrix_among_many_raises(function, position, threads):
    x, compiled = STACK.copy(), mg.compile(function, strict=True)
    with mg.num_threads(threads):
        np.testing.assert_allclose(compiled(x), function(x), 1e-12)
        x[position] = 0
        with pytest.raises(LinAlgError):
            compiled(x)


def test_an_error_comes_to_its_handler_even_if_nothing_reads_the_result():
    def is_positive(x):
        try:
            np.linalg.cholesky(x * 2)
        except LinAlgError:
            return False
        return True

    def unused(x):
        np.linalg.eigh(np.linalg.inv(x * 0))
        return x + 1

    assert [mg.compile(is_positive)(x) for x in (STACK, -STACK)] == [True, False]
    with pytest.raises(LinAlgError):
        mg.compile(unused)(STACK)


@pytest.mark.parametrize("limit", [None, "2MB"])
def test_several_results_run_once_and_in_bands(limit):
    def normals(x):
        values, vectors = np.linalg.eigh(x * 2)
        return values, vectors[..., 0] * np.sign(vectors[..., :1, 0])

    compiled = mg.compile(normals, memory_limit=limit)
    for got, want in zip(compiled(STACK), normals(STACK), strict=True):
        assert_same(got, want)
    plan = compiled.plan(STACK)
    assert plan.arena_bytes == 0
    assert str(plan).count("eigh") == 1


def test_an_error_keeps_no_array_over_freed_memory():
    with pytest.raises(LinAlgError) as caught:
        mg.linalg.inv(np.zeros((5000, 12, 12)))
    frames = (frame for frame, _ in traceback.walk_tb(caught.value.__traceback__))
    assert not any(
        isinstance(x, np.ndarray) and x.base is not None
        for f in frames
        for x in f.f_locals.values()
    )


def test_a_limit_counts_the_factor_that_is_not_used():
    compiled = mg.compile(lambda x: np.linalg.svd(x * 2).S, memory_limit="4MB")
    with pytest.raises(MemoryError):
        compiled(np.ones((10, 1000, 4)))


@pytest.mark.parametrize("diagonal", [np.float32([1e20, 1e20]), np.array([1e-310, 1, 1])])
def test_cofactors_do_not_overflow_with_the_determinant(diagonal):
    want = np.diag([np.prod(np.delete(diagonal, n)) for n in range(len(diagonal))])
    np.testing.assert_allclose(mg.grad(np.linalg.det)(np.diag(diagonal)), want, 1e-6)


def test_a_second_derivative_through_the_full_svd():
    def slope(x):
        return weighted([mg.grad(lambda x: weighted([mg.linalg.svd(x).U]))(x)])

    x = np.random.default_rng(3).normal(size=(3, 3))
    assert_close([mg.grad(slope)(x)], finite_differences(mg.compile(slope), [x]))

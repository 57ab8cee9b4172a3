import numpy as np
import pytest
from hypothesis import given, settings

import mgbcore as mg
from tests.support import (
    any_device,
    assert_like_numpy,
    assert_same,
    outcome,
    pick,
    ramp,
    random_values,
    rngs,
    strided,
    tensor,
)


def whole_numbers(rng, shape, dtype):
    """Their sums are exact in any order."""
    values = rng.integers(-4, 5, shape) + 1j * rng.integers(-4, 5, shape)
    return np.asarray(values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def assert_equal(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


@any_device
@settings(max_examples=settings().max_examples * 3)
@given(rngs)
def test_matmul_on_any_layouts(rng):
    rows, depth, columns = (pick(rng, [0, 1, 1, 2, 3, 7, 20, 33]) for _ in range(3))
    shapes = [
        (*pick(rng, [(), (), (1,), (3,), (2, 3), (2, 1)]), *matrix)
        if rng.random() < 0.8
        else (depth,)
        for matrix in ((rows, depth), (depth + (rng.random() < 0.05), columns))
    ]
    dtype = pick(rng, ["f4", "f4", "f8", "c8", "c16", "i2", "?", "f2"])
    arrays = [
        strided(rng, shape, pick(rng, [dtype, dtype, "i1"]), whole_numbers, broadcast=True)
        for shape in shapes
    ]
    assert_like_numpy(lambda a, b: a @ b, *arrays, compare=assert_equal)


def test_float_products_run_on_blas_between_other_kernels():
    compiled = mg.compile(lambda x, w: np.maximum(x @ w.T + 1, 0) @ w[:, 0])
    arrays = ramp(2, 5, 4), ramp(3, 4)
    assert_same(compiled(*arrays), compiled.__wrapped__(*arrays))
    assert [step.kernel for step in compiled.plan(*arrays).steps] == ["matmul", "map", "matmul"]


@any_device
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.dot(a, b.T),
        lambda a, b: a[0].dot(a.swapaxes(1, 2)),
        lambda a, b: np.dot(a, 2),
        lambda a, b: np.dot(b[0], b[1]),
        lambda a, b: np.dot(a, b),
        lambda a, b: np.matmul(a, b.T),
        lambda a, b: np.vecdot(a, b),
        lambda a, b: np.ones(3, "f4") @ b,
        lambda a, b: np.inner(a, b),
        lambda a, b: np.tensordot(a, b),
        lambda a, b: np.tensordot(a, b, 0),
        lambda a, b: np.tensordot(a, b.T, ([2, 1], [0, -1])),
        lambda a, b: np.tensordot(a, b, (1, 0)),
        lambda a, b: np.tensordot(a, b, 1),
        lambda a, b: np.einsum("bij,kj->bki", a, b),
        lambda a, b: np.einsum("...j,...j", a, b),
        lambda a, b: np.einsum("bij,ij,bkj->k", a, b, a),
        lambda a, b: np.einsum("cba", a),
        lambda a, b: np.einsum("bij->j", a),
        lambda a, b: np.einsum("bij,ij->b", a, b[:, :1]),
        lambda a, b: np.einsum("bij,ji", a, b),
        lambda a, b: np.einsum("ij->k", b),
        lambda a, b: np.einsum("ij,ij", a, b),
        lambda a, b: a[a[:, 0, 0] > 0] @ b.T,
    ],
)
def test_contractions(function):
    rng = np.random.default_rng(0)
    arrays = whole_numbers(rng, (2, 3, 4), "f4"), whole_numbers(rng, (3, 4), "i2")
    assert_like_numpy(function, *arrays, compare=assert_equal)


def test_vecdot_conjugates_and_does_not_broadcast_its_axis():
    a, b = (whole_numbers(np.random.default_rng(n), (3, n), "c8") for n in (4, 1))
    assert_equal(mg.vecdot(a, b, axis=0), np.vecdot(a, b, axis=0))
    program = mg.trace(mg.vecdot, *[mg.Spec((None, None), "c8")] * 2).compile()
    for vecdot in (mg.vecdot, program):
        with pytest.raises(ValueError, match="must pair up in length"):
            vecdot(a, b)


@pytest.mark.parametrize(
    ("subscripts", "rule"),
    [
        ("ij", "each operand needs one term"),
        ("i$,ij", "only letters"),
        ("ijk,ij", "a label for each axis"),
        ("ij,kl->ii", "each at most once"),
        ("ij,kl->m", "takes operands' labels"),
        ("...j,kl->j", "the result needs '...'"),
        ("ij,ik", "labelled 'i' must broadcast"),
        ("ij,ij->ij", "labelled 'i' must broadcast"),
        ("...i,...j", "the axes of '...' must broadcast"),
    ],
)
def test_einsum_says_which_rule_is_broken(subscripts, rule):
    with pytest.raises(ValueError, match=rf"^einsum: .*{rule}.* shapes \(2, 3\), \(3, 4\)$"):
        np.einsum(subscripts, mg.ones((2, 3)), mg.ones((3, 4)))


def test_a_product_in_place():
    x = same = mg.asarray(ramp(2, 2))
    x @= x
    assert x is same
    assert_same(x, ramp(2, 2) @ ramp(2, 2))
    with pytest.raises(ValueError, match="does not fit"):
        x @= ramp(2, 3)


@any_device
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2"])
@pytest.mark.parametrize("decimals", [0, 1, 3])
def test_round(dtype, decimals):
    x = np.append(
        random_values(np.random.default_rng(0), (50,), dtype), np.array([2.5]).astype(dtype)
    )
    assert_like_numpy(lambda x: x.round(decimals), x)
    assert_like_numpy(lambda x: np.round(x / 1, -decimals), x)


@any_device
@pytest.mark.parametrize("dtype", ["c8", "c16", "f4"])
def test_real_and_imaginary_parts(dtype):
    x = strided(np.random.default_rng(0), (9, 70), dtype, random_values)
    assert_like_numpy(lambda z: (z.real, np.imag(z), z.conj(), (z * 2).imag + z[0, 0].imag), x)


@any_device
def test_the_parts_are_views_in_a_trace_too():
    def clear(z):
        z = z.copy()
        z.imag[1:] = 0
        return z

    assert clear(tensor(np.array([1 + 2j, 3 + 4j]))).tolist() == [1 + 2j, 3]
    assert mg.compile(clear)(tensor(np.array([1 + 2j, 3 + 4j]))).tolist() == [1 + 2j, 3]
    program = mg.trace(clear, mg.Spec((2,), complex)).compile()
    assert program(tensor(np.array([1 + 2j, 3 + 4j]))).tolist() == [1 + 2j, 3]


def test_parts_follow_later_writes_and_scalars_do_not():
    def function(z):
        z = z.copy()
        real, imag, total = z.real, z.imag[:1], np.inner(z, z)
        kept = total
        z += 1 + 2j
        total += np.einsum("i,i", z, z)
        return real, imag, kept, total

    assert_like_numpy(function, np.array([1j, 2]))


@pytest.mark.parametrize("decimals", [np.int64(2), 1.5])
def test_round_takes_an_integer_of_any_type(decimals):
    assert_like_numpy(lambda x: np.round(x, decimals), np.float32([1.234]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "lengths", [(1, 700, 500), (900, 400, 1), (1, 300_000, 1), (7, 500, 320), (131, 77, 259)]
)
def test_middling_products_run_on_our_own_threads(level, lengths, dtype):
    rng, (rows, depth, columns) = np.random.default_rng(0), lengths
    for left_order, right_order, batch in [("C", "F", ()), ("F", "C", ()), ("C", "C", (2,))]:
        left = np.asarray(rng.normal(size=(rows, depth)), dtype, left_order)
        right = np.asarray(rng.normal(size=(*batch, depth, columns)), dtype, right_order)
        got = mg.matmul(left, right)
        # NumPy adds pairwise, while a long sum in BLAS may itself be off by more than is allowed.
        want = np.multiply(left[:, None], right.mT[..., None, :, :], dtype=float, order="C").sum(-1)
        np.testing.assert_allclose(got, want, 0, 50 * np.finfo(dtype).eps * depth**0.5)
        with mg.num_threads(1):
            assert_same(mg.compile(mg.matmul)(left, right), got)


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 3), (3, 4), (5, 2, 4)],
        [(1, 2, 3), (3, 4), (2, 5, 2, 4)],
        [(1, 2, 3), (3, 4), (2, 4)],
        [(2, 3), (3,), (4, 2)],
        [(3,), (3, 2), (4, 2)],
        [(3,), (3,), (4,)],
        [(1, 3), (3, 2), (4, 2)],
        [(2, 3), (3, 1), (2, 4)],
        [(2, 3), (3,), (2, 1)],
        [(2, 2, 3), (3, 4), (2, 4)],
        [(2, 2, 3), (3, 4), (3, 2, 4)],
    ],
)
def test_only_the_batch_axes_broadcast_to_out(shapes):
    def function(a, b, out):
        return np.matmul(a, b, out=out.copy())

    arrays = [ramp(*shape) for shape in shapes]
    assert_like_numpy(function, *arrays)
    specs = [mg.Spec([None] * len(shape), float) for shape in shapes]
    if len(shapes[0]) <= len(shapes[2]):  # an open axis is never taken for a surplus one
        want, error = outcome(function, *arrays)
        got, our_error = outcome(mg.trace(function, *specs).compile(), *arrays)
        assert our_error is error
        assert error or np.array_equal(got, want)


def test_a_product_in_place_does_not_broadcast():
    x = mg.asarray(ramp(2, 2))
    with pytest.raises(ValueError, match="does not fit"):
        x @= ramp(2)


@pytest.mark.parametrize("is_open", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("lengths", [(1, 3), (3, 1), (1, 1), (3, 3), (1, 0), (0, 1), (2, 3)])
def test_einsum_broadcasts_an_open_length_that_it_sums_over(is_open, lengths):
    def function(a, b):
        return np.einsum("ji,jk->ik", a, b)

    def slopes(a, b):
        return mg.grad(lambda a, b: (function(a, b) ** 2).sum(), (0, 1))(a, b)

    a, b = ramp(lengths[0], 2) + 1, ramp(lengths[1], 4) + 1
    specs = [
        mg.Spec((None if own else len(x), x.shape[1]), float)
        for own, x in zip(is_open, (a, b), strict=True)
    ]
    want, error = outcome(function, a, b)
    got, our_error = outcome(mg.trace(function, *specs).compile(), a, b)
    assert our_error is error
    if error is None:
        assert_same(got, want)
        for pair in zip(mg.trace(slopes, *specs).compile()(a, b), slopes(a, b), strict=True):
            assert_same(*pair)


@pytest.mark.parametrize("dtype", ["c8", "f4"])
@pytest.mark.parametrize("part", ["real", "imag"])
@pytest.mark.parametrize("values", [0, [1, 2, 3], ramp(2, 1), ramp(2)])
def test_a_part_can_be_assigned(dtype, part, values):
    want = whole_numbers(np.random.default_rng(0), (2, 3), dtype)
    got = tensor(want.copy())
    _, error = outcome(setattr, want, part, values)
    if error is None:
        setattr(got, part, values)
    else:
        with pytest.raises(error):
            setattr(got, part, values)
    assert_same(got, want)


def test_a_product_in_place_checks_open_lengths():
    def function(x, y):
        x = x.copy()
        x @= y
        return x

    program = mg.trace(function, *[mg.Spec((None, None), float)] * 2).compile()
    assert_same(program(ramp(2, 3), ramp(3, 3)), function(ramp(2, 3), ramp(3, 3)))
    with pytest.raises(ValueError, match="does not fit"):
        program(ramp(2, 3), ramp(3, 1))


THIN_SHAPES = {
    "by a column": lambda n: ((n(300, 700), k := n(900, 2600)), (k,)),
    "a row by": lambda n: ((k := n(300, 700),), (k, n(900, 5000))),
    "a few rows by": lambda n: ((n(2, 14), k := n(300, 700)), (k, n(4100, 5000))),
    "a stack by columns": lambda n: ((5, n(200, 300), k := n(300, 400)), (5, k, 1)),
    "rows by one matrix": lambda n: ((n(30, 40), 20, 1, k := n(32, 70)), (k, n(32, 70))),
    "one matrix by columns": lambda n: ((n(32, 70), k := n(32, 70)), (600, k, 1)),
    "narrow": lambda n: ((n(140_000, 150_000), k := n(2, 5)), (k, n(2, 5))),
    "tiny stack": lambda n: ((70_000, n(2, 6), k := n(2, 6)), (70_000, k, n(2, 6))),
}


@pytest.mark.parametrize("name", THIN_SHAPES)
def test_thin_products_are_exact_at_any_thread_count(name, level):
    """Small whole numbers make every order of summation exact."""
    rng = np.random.default_rng(0)
    for dtype, orders in zip("fdfd", ["CC", "CC", "FC", "FF"], strict=True):
        shapes = THIN_SHAPES[name](lambda low, high: int(rng.integers(low, high)))
        left, right = (
            rng.integers(-3, 4, shape, np.int8).astype(dtype, order)
            for shape, order in zip(shapes, orders, strict=True)
        )
        assert np.array_equal(mg.matmul(left, right), left @ right)
        with mg.num_threads(1):
            alone = mg.matmul(left := left / 3, right)
        with mg.num_threads(3):
            assert_same(mg.matmul(left, right), alone)

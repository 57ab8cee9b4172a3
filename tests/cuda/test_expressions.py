"""Every elementwise operator and cast has a CUDA expression, which gives NumPy's values.

All the dtypes of one operator go into one kernel, which keeps the number to compile down.
"""

import itertools

import numpy as np
import pytest
import scipy.special

import mgbcore as mg
from mgbcore.backends.cuda.expressions import Function, c_type
from mgbcore.backends.cuda.launch import Launch, blocks_for, status
from mgbcore.backends.cuda.loops import Axis
from mgbcore.backends.cuda.memory import in_order
from mgbcore.backends.cuda.streams import DEFAULT, queue_of
from mgbcore.dispatch.builtin import registry
from mgbcore.kernels.expression import Check, Region
from mgbcore.ops.copies import Copy
from mgbcore.ops.elementwise import special
from mgbcore.ops.elementwise.base import Elementwise
from mgbcore.ops.elementwise.selection import Require
from tests.support import (
    ALL_DTYPES,
    NUMBER_DTYPES,
    assert_same,
    outcome,
    random_bits,
    random_values,
)

SIZE = 3000
ELEMENTWISE = {name: kind for name, kind in registry.items() if issubclass(kind, Elementwise)}
del ELEMENTWISE[special.Special.name]
ROUNDED = {
    np.exp, np.exp2, np.expm1, np.log, np.log1p, np.log2, np.log10, np.logaddexp, np.hypot, np.cbrt,
    np.logaddexp2, np.float_power,
    np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2,
    np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh,
}  # fmt: skip
ROUNDED_ON_COMPLEX = {
    np.multiply,
    np.divide,
    np.square,
    np.sqrt,
    np.reciprocal,
    np.absolute,
    np.sign,
}
CORNERS = [0.0, -0.0, 1, -1, 0.5, 2, -2, 3, 7, 8, 31, 32, 63, 64]


def evaluate_together(cases):
    """The results of (operator, arrays) pairs, from the expressions that the operators give."""
    tensors, pointers, definitions, calls, results = [], {"status": "int"}, [], [], []
    for number, (operator, arrays) in enumerate(cases):
        inputs = [mg.asarray(array, device="cuda") for array in arrays]
        layout = operator.result_layout(*(x.layout for x in inputs))
        results.append(mg.empty(SIZE, dtype=layout.dtype, device="cuda"))
        operands = [results[-1], *inputs]
        (kernel,) = operator.kernels(*(Region(i, x.layout) for i, x in enumerate(operands)))
        used = [operands[x.buffer] for x in (kernel.target, *kernel.sources)]
        names = [f"p{len(tensors) + i}" for i in range(len(used))]
        tensors += used
        pointers |= {name: c_type(x.dtype) for name, x in zip(names, used, strict=True)}
        definition = Function(kernel.value, kernel.sources).definition
        definitions.append(f"namespace case{number} {{\n{definition}}}\n")
        loads = "".join(f", {name}[i]" for name in names[1:])
        calls.append(f"{names[0]}[i] = case{number}::Expression{{status}}(true{loads});\n")
    parameters = ", ".join(f"{kind}* {name}" for name, kind in pointers.items())
    definitions.append(
        f"DEVICE void cases(Offset size, {parameters}) {{\nconst Offset i = position_of<1>(0);\n"
        f"if (i >= size) return;\n{''.join(calls)}}}"
    )
    launch = Launch(
        "loop.cuh", "cases", ["loop.size", *pointers], pointers=pointers,
        values={"loop": [Axis(SIZE, (1,))]}, blocks=blocks_for(SIZE),
        definitions="".join(definitions),
    )  # fmt: skip
    mg.synchronize()
    with in_order(queue_of(0, DEFAULT), [], []):
        launch(status.cleared(), *(x._address for x in tensors))
        assert status.first_failure() is None
    return [result.numpy() for result in results]


def corners(dtype, *, wild):
    if dtype.kind == "c":
        parts = [*CORNERS[:7], *([np.inf, -np.inf, np.nan] if wild else [])]
        return np.array([complex(a, b) for a in parts for b in parts], dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.append(np.int64(CORNERS).astype(dtype), np.array([limits.min, limits.max], dtype))
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        ends = [limits.max, limits.min, limits.smallest_subnormal, -limits.smallest_normal]
        return np.array([*CORNERS, *ends, np.inf, -np.inf, np.nan, -np.nan], dtype)
    return np.array(CORNERS).astype(dtype)


def operands(rng, dtypes, *, wild):
    """Corner values against each other, moderate ones and, if `wild`, any bits at all."""
    arrays = []
    for dtype in dtypes:
        parts = [
            rng.choice(corners(dtype, wild=wild), SIZE // 2),
            random_values(rng, (500,), dtype),
        ]
        parts.append((parts[-1] / 20).astype(dtype))
        parts.append((random_bits if wild else random_values)(rng, (SIZE // 2 - 1000,), dtype))
        arrays.append(np.concatenate(parts))
    return arrays


def is_rounded(ufunc, dtype):
    rounds = ufunc is np.power and dtype.kind in "fc"
    return rounds or ufunc in ROUNDED or (dtype.kind == "c" and ufunc in ROUNDED_ON_COMPLEX)


def ufunc_operands(rng, ufunc, dtypes):
    arrays = operands(rng, dtypes, wild=not is_rounded(ufunc, dtypes[0]) or dtypes[0].kind != "c")
    if ufunc is np.float_power and dtypes[1].kind == "c":
        arrays[1] = arrays[1] / 4
    if ufunc is np.power and dtypes[1].kind in "ic":
        arrays[1] = np.maximum(arrays[1], 0) if dtypes[1].kind == "i" else arrays[1] / 4
    if ufunc in (np.power, np.float_power) and dtypes[0].kind == "f":
        # What NumPy makes of a signalling NaN to the power 0 depends on the instruction set.
        arrays = [np.where(np.isnan(x), np.nan, x) if x.dtype.kind == "f" else x for x in arrays]
    if ufunc is np.reciprocal and dtypes[0].kind in "biu":
        arrays[0][arrays[0] == 0] = 1  # NumPy casts an infinity there
    return arrays


def assert_within_rounding(got, want):
    assert got.dtype == want.dtype
    eps, tiny = float(np.finfo(want.dtype).eps), float(np.finfo(want.dtype).smallest_normal)
    if want.dtype.kind == "c":
        # Of a complex result that is not finite, neither part is specified.
        is_finite = np.isfinite(want)
        assert not np.isfinite(got[~is_finite]).any()
        got, want, eps, tiny = got[is_finite], want[is_finite], 50 * eps, 8 * eps
    np.testing.assert_allclose(got, want, rtol=8 * eps, atol=tiny)


def check_ufunc(operator):
    rng, ufunc = np.random.default_rng(0), operator.ufunc
    signatures = [(dtype,) * ufunc.nin for dtype in NUMBER_DTYPES]
    if ufunc.nin == 2:
        signatures += [tuple(map(np.dtype, pair)) for pair in ("qQ", "Qq", "Bb", "ei")]
    signatures += [tuple(map(np.dtype, pair)) for pair in ("fi", "dl") if ufunc is np.ldexp]
    signatures = [x for x in signatures if outcome(operator.signature, *x)[1] is None]
    cases = [(operator, ufunc_operands(rng, ufunc, dtypes)) for dtypes in signatures]
    for (_, arrays), got in zip(cases, evaluate_together(cases), strict=True):
        with np.errstate(all="ignore"):
            want = ufunc(*arrays)[operator.position] if ufunc.nout > 1 else ufunc(*arrays)
            if want.dtype.kind in "fc" and is_rounded(ufunc, np.result_type(*arrays, want)):
                if ufunc in (np.logaddexp, np.logaddexp2):  # its terms may cancel
                    got, want = (np.where(abs(want) < 1, x + 2, x) for x in (got, want))
                assert_within_rounding(got, want)
            elif ufunc.__name__ in ("maximum", "minimum", "clip", "fmax", "fmin"):
                np.testing.assert_array_equal(got, want, strict=True)  # either zero may win
            else:
                assert_same(got, want, any_nan=True)


def check_where(operator):
    rng = np.random.default_rng(0)
    cases = [(operator, operands(rng, [dtype] * 3, wild=True)) for dtype in NUMBER_DTYPES]
    for (_, arrays), got in zip(cases, evaluate_together(cases), strict=True):
        with np.errstate(invalid="ignore"):
            assert_same(got, np.where(*arrays))


def check_part(operator):
    rng = np.random.default_rng(0)
    cases = [(operator, operands(rng, [np.dtype(code)], wild=True)) for code in "FD"]
    for (_, (z,)), got in zip(cases, evaluate_together(cases), strict=True):
        assert_same(got, getattr(z, operator.name))


def check_from_parts(operator):
    rng = np.random.default_rng(0)
    cases = [(operator, operands(rng, [np.dtype(code)] * 2, wild=True)) for code in "fd"]
    for (_, parts), got in zip(cases, evaluate_together(cases), strict=True):
        assert_same(got, np.stack(parts, 1).view(got.dtype)[:, 0])


def check_require(_):
    operator, x = Require(Check(KeyError, "broken */ }")), mg.arange(5, device="cuda")
    assert_same(operator(x, x > 9), np.arange(5))
    with pytest.raises(KeyError, match="broken"):
        operator(x, x > 3)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_elementwise_operator_in_the_registry(name):
    kind = ELEMENTWISE[name]
    if hasattr(kind, "ufunc"):
        check_ufunc(kind())
    else:
        check = {
            "where": check_where,
            "real": check_part,
            "imag": check_part,
            "from_parts": check_from_parts,
            "require": check_require,
        }[name]
        check(None if kind is Require else kind())


def test_the_special_functions():
    rng, dtypes = np.random.default_rng(0), [np.dtype(code) for code in "fd"]
    operators = [special.Special(name) for name in sorted(special.ON_GPU)]
    cases = [(x, operands(rng, [d] * x.ufunc.nin, wild=True)) for x in operators for d in dtypes]
    for x in (arrays[0] for operator, arrays in cases if operator.name == "gammaln"):
        x[(x != 0) & (abs(x) < np.finfo(x.dtype).tiny)] = 1  # SciPy overflows there, in 1 / x
    for (operator, arrays), got in zip(cases, evaluate_together(cases), strict=True):
        want, eps = operator.ufunc(*arrays), np.finfo(got.dtype).eps
        # These two have roots, near which SciPy's own relative error has no bound.
        floor = 8 * eps if operator.name in ("psi", "gammaln") else np.finfo(got.dtype).tiny
        # Rounding is magnified in a tail, by the argument's square, and near a pole.
        magnifies = operator.name in ("erfc", "erfcx", "ndtr", "log_ndtr", "psi")
        rtol = eps * (2000 if magnifies and got.dtype == float else 32)
        np.testing.assert_allclose(got, want, rtol, floor, err_msg=operator.name, strict=True)


@pytest.mark.parametrize(("name", "dtype"), [("j0", float), ("erf", complex)])
def test_any_other_special_function_runs_on_the_host_or_is_refused(name, dtype):
    ufunc, array = getattr(scipy.special, name), np.arange(5).astype(dtype)
    x = mg.asarray(array, device="cuda")
    assert_same(ufunc(x), ufunc(array))
    assert_same(mg.compile(lambda x: ufunc(x * 2) + x)(x), ufunc(array * 2) + array)
    with pytest.raises(mg.TraceError, match=f"{name} has no GPU kernel for {array.dtype}"):
        mg.trace(ufunc, x)
    with pytest.raises(TypeError, match=f"{name} has no GPU kernel for {array.dtype}"):
        special.Special(name)(x)


@pytest.mark.parametrize("half", [ALL_DTYPES[:8], ALL_DTYPES[8:]], ids=["narrow", "wide"])
def test_every_cast(half):
    rng, cases = np.random.default_rng(0), []
    for source, target in itertools.product(half, ALL_DTYPES):
        # A float that is out of an integer's range has no specified cast.
        is_bounded = source.kind in "fcV" and target.kind in "iu"
        (x,) = operands(rng, [source], wild=not is_bounded)
        with np.errstate(all="ignore"):
            is_outside = ~(abs(x.astype(complex)) < 100) | (x.real < 0) & (target.kind == "u")
        x[is_outside & is_bounded] = 1
        cases.append((Copy(target), [x]))
    for (operator, (x,)), got in zip(cases, evaluate_together(cases), strict=True):
        assert_same(got, mg.astype(x, operator.dtype), any_nan=True)

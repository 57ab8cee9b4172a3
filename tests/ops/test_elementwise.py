import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings

import mgbcore as mg
from mgbcore.numpy_api.protocols import UFUNCS
from tests.support import (
    BFLOAT16,
    NUMBER_DTYPES,
    any_device,
    assert_same,
    moving_strides,
    outcome,
    pick,
    random_bits,
    random_shape,
    random_values,
    rngs,
    strided,
    tensor,
)

SCALARS = [0, 1, 2, -1, 3, 300, -(2**40), 2**63, 0.5, 2.0, -0.0, 1e300, np.nan, 1 + 2j, True]
SCALARS += [np.float32(1.5), np.int64(2), np.uint8(3)]
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift"]
OPERATORS += ["and_", "or_", "xor", "eq", "ne", "lt", "le", "gt", "ge"]


def tensors(operands):
    return [tensor(x) if isinstance(x, np.ndarray) else x for x in operands]


def check(function, *operands):
    """The same bits as NumPy gives on contiguous operands, or the same error."""
    dense = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
    want, error = outcome(function, *dense)
    got, our_error = outcome(function, *tensors(operands))
    assert our_error == error, (function, operands)
    if not error:
        assert isinstance(got, mg.Tensor)
        assert_same(got, want, any_nan=True)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_operator_on_every_dtype(ufunc):
    rng = np.random.default_rng(0)
    for dtype in NUMBER_DTYPES:
        for make in (random_values, random_bits):
            check(ufunc, *(make(rng, (301,), dtype) for _ in range(ufunc.nin)))
            others = (pick(rng, NUMBER_DTYPES) for _ in range(ufunc.nin - 1))
            check(ufunc, *(strided(rng, (9, 11), kind, make) for kind in (dtype, *others)))


@pytest.mark.parametrize("name", OPERATORS)
def test_python_operators_with_scalars(name):
    rng, function = np.random.default_rng(0), getattr(operator, name)
    for dtype in NUMBER_DTYPES:
        array = random_values(rng, (37,), dtype)
        for scalar in SCALARS:
            if dtype.kind == "b" and scalar == 2**63:
                continue  # NumPy refuses this one comparison, and we answer it
            check(function, array, scalar)
            check(function, scalar, array)


def test_public_functions_are_the_operators():
    for ufunc, instance in UFUNCS.items():
        operands = [np.array([1, 2, 3], np.uint8)] * ufunc.nin
        want, _ = outcome(ufunc, *operands)
        if instance.name in mg.__all__:
            assert_same(getattr(mg, instance.name)(*operands), want, any_nan=True)


def test_the_operators_and_their_functions_pickle():
    for instance in UFUNCS.values():
        assert type(pickle.loads(pickle.dumps(instance))) is type(instance)
        function = getattr(mg, instance.name, None)
        assert pickle.loads(pickle.dumps(function)) is function


def test_python_numbers_alone():
    assert_same(mg.add(1, 2.5), np.array(3.5))
    assert_same(mg.less(1, 2), np.array(True))
    assert_same(mg.where(True, 1, 2), np.array(1))


def check_map(rng, size):
    shape = random_shape(rng, size)

    def operand(dtypes):
        own = tuple(1 if rng.random() < 0.15 else n for n in shape[pick(rng, [0, 0, 0, 1]) :])
        return strided(rng, own, pick(rng, dtypes), random_values, broadcast=True)

    function, operands = pick(rng, [np.add, np.less, np.maximum, np.where]), []
    operands = [operand(NUMBER_DTYPES if size < 10**6 else ["f4", "f8"]) for _ in range(2)]
    if function is np.where:
        operands.insert(0, operand(["?", "f4"]))
    with mg.num_threads(pick(rng, [1, 2, 5])):
        check(function, *operands)
    got = function(*tensors(operands))
    if moving_strides(got) != moving_strides(function(*operands)):
        # The one exception to NumPy's order, where operands disagree.
        assert got.format == "nhwc"
        assert "nhwc" in [mg.asarray(operand).format for operand in operands]


@any_device
@given(rngs)
def test_broadcasting_over_random_layouts(level, rng):
    check_map(rng, pick(rng, [20, 90, 5000, 120_000]))


@any_device
@settings(max_examples=5)
@given(rngs)
def test_streamed_results(level, rng):
    check_map(rng, 2_300_000)


def test_a_broadcast_exponent_is_no_scalar():
    base = random_values(np.random.default_rng(0), (3, 5000), "f4")
    base[:, :2] = -0.0, -np.inf
    exponents = np.float32([[0.5], [2], [-1]])
    with np.errstate(all="ignore"):
        want = np.power(base, np.repeat(exponents, 5000, 1))
    assert_same(mg.pow(base, exponents), want, any_nan=True)


@pytest.mark.parametrize("dtype", NUMBER_DTYPES, ids=str)
def test_where_and_clip_with_scalars(level, dtype):
    rng = np.random.default_rng(0)
    mask, array = rng.random(70) < 0.5, random_values(rng, (70,), dtype)
    for scalar in SCALARS:
        for operands in [(mask, array, scalar), (mask, scalar, array), (mask, scalar, 1)]:
            check(np.where, *operands)
        check(np.where, np.array(True), array, scalar)
        for limits in [(scalar, None), (None, scalar), (scalar, 20), (-5, scalar)]:
            check(np.clip, array, *limits)


@given(rngs)
def test_out_may_overlap_the_operands(rng):
    want = random_values(rng, (pick(rng, [9, 300_000]),), "f4")
    got, half = want.copy(), len(want) // 2
    keys = [
        pick(rng, [np.s_[:half], np.s_[1 : half + 1], np.s_[half:0:-1], np.s_[1::2]]) for _ in "abc"
    ]
    want[keys[0]] = want[keys[1]] - want[keys[2]]
    mg.subtract(got[keys[1]], got[keys[2]], out=got[keys[0]])
    assert_same(got, want)


def test_in_place_operators():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    x = same = mg.asarray(array)
    x += np.ones(3)
    x[:, 1] *= 2
    x **= 2
    assert x is same
    assert array.tolist() == [[1, 16, 9], [16, 100, 36]]
    plain = array
    plain -= x
    assert plain is array
    assert not array.any()


def test_a_failed_update_leaves_its_target_unchanged():
    array = np.full(300_000, 2)
    x, exponents = mg.asarray(array), np.full(300_000, 3)
    exponents[-1] = -1
    with pytest.raises(ValueError, match="negative integer powers"):
        x **= exponents
    with pytest.raises(TypeError, match="add: the rule 'same_kind'"):
        x += 0.5
    with pytest.raises(ValueError, match="does not fit"):
        x += np.ones((2, 1), int)
    assert (array == 2).all()


def test_errors_name_the_operator_and_the_values():
    with pytest.raises(ValueError, match=r"multiply: shapes \(2,\) and \(3,\)"):
        mg.ones(2) * mg.ones(3)
    with pytest.raises(TypeError, match="add: bfloat16 is for moves and casts"):
        mg.ones(2, dtype=BFLOAT16) + 1


def test_other_types_get_their_turn():
    class Reflected:
        def __radd__(self, other):
            return "reflected"

    assert mg.ones(2) + Reflected() == "reflected"
    assert (mg.ones(2) == object()) is False


def test_what_we_lack_runs_in_numpy():
    x = mg.asarray([3.0, 1.0, 2.0])
    assert np.median(x) == 2
    assert_same(np.cbrt(x), np.cbrt(x.numpy()))
    assert np.add(x, 1, out=x, where=[True, False, True]) is x
    assert x.tolist() == [4, 1, 3]


@any_device
@given(rngs)
def test_chains_of_float_arithmetic_round_at_every_link(level, rng):
    shape = random_shape(rng, pick(rng, [9, 70, 700, 30_000] * 4 + [2_200_000]), 3) or (5,)
    dtype = pick(rng, [np.float32, np.float64])
    x = strided(rng, shape, pick(rng, [dtype, np.uint8]), random_values, broadcast=True)
    y = strided(rng, shape, dtype, random_values, broadcast=True)
    names = ["add", "sub", "mul", "truediv"]
    links = [
        (getattr(operator, pick(rng, names)), rng.integers(5), pick(rng, [1, -1]))
        for _ in range(rng.integers(1, 4 if x.size > 10**6 else 12))
    ]

    def function(x, y):
        value = x.astype(dtype)
        for combine, operand, order in links:
            value = combine(*[value, [y, y[:1], -0.0, 1.7, value][operand]][::order])
        return value

    with np.errstate(all="ignore"):
        want = function(x, y)
    assert_same(mg.compile(function)(*tensors([x, y])), want, any_nan=True)


def random_formula(rng, dtype):
    """Operations on a growing list of numbers and truths, which may be read many times or never."""
    on_numbers = [
        np.add, np.subtract, np.multiply, np.maximum, np.minimum, lambda x, y: x + y * y,
        lambda x, y: x * x, lambda x, y: abs(x) - 7 * y, lambda x, y: np.clip(-x, -3, 1000),
    ]  # fmt: skip
    if np.dtype(dtype).kind == "f":
        on_numbers += [
            np.divide, lambda x, y: x - 1.7 * y, lambda x, y: np.sqrt(abs(x)) - y,
            lambda x, y: np.reciprocal(-x), lambda x, y: np.clip(x, -0.0, 2),
            lambda x, y: np.maximum(0.0, x), lambda x, y: np.minimum(x, np.nan),
        ]  # fmt: skip
    comparisons = [getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")]
    on_truths = [operator.and_, np.logical_or, lambda p, q: ~p]
    steps = [rng.integers(1000, size=5).tolist() for _ in range(rng.integers(1, 25))]

    def formula(x, y, mask):
        numbers, truths = [y, x.astype(dtype)], [mask]
        for kind, which, one, other, third in steps:
            a, b = numbers[-1 - one % 2], numbers[other % len(numbers)]
            p, q = truths[-1], truths[third % len(truths)]
            if kind < 550:
                numbers.append(on_numbers[which % len(on_numbers)](a, b))
            elif kind < 750:
                truths.append(comparisons[which % 6](a, b))
            elif kind < 830:
                truths.append(on_truths[which % 3](p, q))
            else:
                numbers.append([np.where(p, a, b), np.where(q, 5, a), a * p][which % 3])
        return np.where(truths[-1], numbers[-1], numbers[-2])

    return formula


@any_device
@given(rngs)
def test_trees_of_arithmetic_comparisons_and_choices_keep_numpys_bits(level, rng):
    shape = random_shape(rng, pick(rng, [9, 70, 700, 9000, 30_000]), 3) or (5,)
    dtype = pick(rng, [np.float32, np.float64, np.int32, np.int64])
    x, y, mask = (
        strided(rng, shape, own, random_values, broadcast=True)
        for own in (pick(rng, [dtype, np.uint8]), dtype, np.bool_)
    )
    formula = random_formula(rng, dtype)
    with np.errstate(all="ignore"):
        want = formula(x, y, mask)
    assert_same(mg.compile(formula, strict=True)(*tensors([x, y, mask])), want, any_nan=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8"])
def test_a_chain_updates_rows_of_any_length_in_place(level, dtype):
    whole = np.arange(5 * 300, dtype=dtype).reshape(5, 300)
    for length in range(1, 290):
        ours, want = whole.copy(), whole.copy()
        part = np.s_[:, 3 : 3 + length]
        mg.multiply(ours[part], 3, out=ours[part])
        want[part] *= 3
        assert_same(ours, want)


@pytest.mark.parametrize("divisor", [255, 0.229, -3, 0, -0.0, np.inf, 1e-42, 3e38, np.nan])
def test_bytes_divided_by_a_number_keep_numpys_bits(level, divisor):
    """Some of these have no usable inverse."""
    x = np.resize(np.arange(256, dtype=np.uint8), 5003)

    def function(x):
        scaled = x.astype(np.float32) / divisor
        return ((scaled - 0.5) / divisor) ** 2

    with np.errstate(all="ignore"):
        for formula in (function, lambda x: x.astype(np.float32) / divisor):
            assert_same(mg.compile(formula)(x), formula(x), any_nan=True)


@pytest.mark.parametrize("shape", [(37, 300), (5, 9, 257), (3, 5000), (2900, 771)])
def test_one_value_for_each_long_row(level, shape):
    rng = np.random.default_rng(0)
    x, column = rng.random(shape, "f4"), rng.random((*shape[:-1], 2), "f4")[..., ::-2]

    def function(x, column):
        return (
            (x - column) / column,
            np.sqrt(column * x + 1),
            (column - x).max(-1),
            column + x[::-1],
        )

    for got, want in zip(mg.compile(function)(x, column), function(x, column), strict=True):
        assert_same(got, want)
    assert_same(mg.add(column, 1, out=np.empty_like(x)), np.broadcast_to(column + 1, shape))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "u1", "i8"])
def test_a_repeated_call_follows_each_python_number(dtype):
    a = np.arange(5).astype(dtype)
    x, out = mg.asarray(a), np.empty(5, np.complex128)
    numbers = [2, 2.0, -0.0, 0.0, 0.1, 1e300, np.nan, True, 1, 3, 300, -1, -2, 2j, 2**70]
    for number in numbers * 2:
        for name in ("multiply", "not_equal"):
            want, error = outcome(getattr(np, name), a, number)
            for options in ({}, {"out": out}):
                got, our_error = outcome(getattr(mg, name), x, number, **options)
                assert our_error is error
                if error is None:
                    assert_same(got, want.astype(out.dtype) if options else want, any_nan=True)


@given(rngs)
def test_chains_read_the_rows_of_slices_where_they_lie(level, rng):
    def relax(x, y):
        middle = (slice(1, -1),) * x.ndim
        y[middle] += (x[before] - x[middle]) * 3 + x[after] / weights
        return (x[after] * 2 + x[before]).sum(0)

    shape = (
        *rng.integers(3, 12, rng.integers(1, 3)),
        pick(rng, [rng.integers(14, 80), rng.integers(1200) + 3]),
    )
    before, after = (tuple(pick(rng, [slice(-2), slice(2, None)]) for _ in shape) for _ in "ab")
    x, y = rng.integers(0, 99, (2, *shape)).astype(pick(rng, "fd"))
    x, weights = x.astype(pick(rng, [x.dtype, np.uint8])), y[1, ..., 1:-1][:1].copy() + 1
    ours = y.copy()
    assert_same(mg.compile(relax, memory_limit="1GB")(x, ours), relax(x, y))
    assert_same(ours, y)

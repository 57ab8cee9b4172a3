"""`assert_equal` and `check_non_finite`."""

import numpy as np
import pytest

import mgbcore as mg
from tests.support import any_device, assert_same, ramp, tensor

VECTOR = mg.Spec((None,), np.float64)


@any_device
@pytest.mark.parametrize(
    ("expect", "actual", "err"),
    [
        (0.25, 0.5, 0.25),
        (8.0, 10.0, 0.25),
        (-10.0, -8.0, 0.25),
        (np.inf, np.inf, np.inf),
        (np.nan, np.nan, np.inf),
        (1.0, -np.inf, np.inf),
    ],
)
def test_the_error_is_relative_above_one(expect, actual, err):
    x, y = tensor(np.float32([1, expect])), tensor(np.float64([1, actual]))
    assert mg.assert_equal(x, y, maxerr=err) is x
    with pytest.raises(AssertionError, match=rf"got {err} at position \(1,\)"):
        mg.assert_equal(x, y, maxerr=0.24)


def test_the_message_has_the_logical_position_and_both_values():
    x = mg.asarray(ramp(2, 3, 4, 5)).to_format("nhwc")
    with pytest.raises(AssertionError, match=r"\(1, 0, 2, 3\).*expect is 73.0 and actual is 0.5"):
        mg.assert_equal(x, x.at[1, 0, 2, 3].set(0.5))


def test_arguments_of_assert_equal():
    assert mg.assert_equal(np.ones((0, 3)), np.ones((0, 3))).shape == (0, 3)
    assert mg.assert_equal(1.0, actual=1.00001).shape == ()
    with pytest.raises(ValueError, match=r"assert_equal.*\(2,\) and \(1,\)"):
        mg.assert_equal([1.0, 1.0], [1.0])
    with pytest.raises(ValueError, match=r"assert_equal.*\(2,\) and \(1,\)"):
        mg.trace(mg.assert_equal, VECTOR, VECTOR).compile()(np.ones(2), np.ones(1))
    with pytest.raises(TypeError, match=r"assert_equal.*int64"):
        mg.assert_equal([1], [1])
    for maxerr in (-1, np.nan):
        with pytest.raises(ValueError, match="maxerr"):
            mg.assert_equal(1.0, 1.0, maxerr=maxerr)


def unread(x, y):
    mg.assert_equal(x * 2, y * 2, verbose=True)
    return (x * x).sum()


def in_the_first_stage(x, y):
    unread(x, y)
    return x[x > 0].sum()


def in_the_last_stage(x, y):
    unread(x[x >= 0], y[y >= 0])
    return x.sum()


def without_results(x, y):
    unread(x, y)


def pulled_back(x, y):
    return mg.vjp(unread, x, y)[1](1.0)


def loaded(function, folder):
    specs = [mg.Spec((None,), np.float64, tensor(0.0).device)] * 2
    mg.trace(function, *specs).compile().save(folder / "checked.mgb")
    return mg.load(folder / "checked.mgb")


@any_device
@pytest.mark.parametrize(
    "function",
    [
        unread,
        in_the_first_stage,
        in_the_last_stage,
        without_results,
        pulled_back,
        mg.grad(unread),
        mg.value_and_grad(in_the_first_stage),
    ],
)
def test_an_unread_assertion_runs_once_on_every_call(function, tmp_path, capsys):
    x = tensor(ramp(3))
    program = loaded(function, tmp_path)
    for run in (function, mg.compile(function), program, mg.compile(program)):
        for _ in range(2):
            run(x, x)
            assert capsys.readouterr().out == "assert_equal: err = 0\n"
        with pytest.raises(AssertionError, match="position"):
            run(x, x + 1)
        capsys.readouterr()


def test_constants_are_checked_on_every_call_too(capsys):
    @mg.compile
    def function(x, actual):
        for _ in range(2):
            mg.assert_equal(1.0, actual, verbose=True)
        return x

    for _ in range(2):
        function(ramp(2), 1.0)
        assert capsys.readouterr().out.count("err") == 2
        with pytest.raises(AssertionError):
            function(ramp(2), 2.0)
        capsys.readouterr()


def test_an_assertion_sees_the_values_before_a_later_write():
    @mg.compile
    def function(x):
        y = x + 1
        checked = mg.assert_equal(y, x + 1.00001)
        y[:5] = -1
        return checked

    assert_same(function(ramp(5000))[3:7], np.float64([-1, -1, 6, 7]))


@pytest.mark.parametrize("name", ["assert_equal", "check_non_finite"])
def test_the_results_have_no_gradient(name):
    def loss(x):
        result = mg.assert_equal(x, x) if name == "assert_equal" else mg.check_non_finite([x])[0]
        return result.sum()

    with pytest.raises(TypeError, match=f"{name} has no gradient"):
        mg.grad(loss)(ramp(3))


@any_device
@pytest.mark.parametrize("prepare", [lambda f: f, mg.compile])
@pytest.mark.parametrize("odd", [4.0, np.inf, -np.inf, np.nan])
def test_finite_elements_are_scaled_and_the_others_flagged(prepare, odd):
    arrays = [np.float32([1, odd]), np.float16([2**-10, 1]), np.ones((0, 2))]
    *scaled, flag = prepare(mg.check_non_finite)(list(map(tensor, arrays)), np.float32(-(2**17)))
    assert_same(scaled[0], np.float32([-(2**17), -(2**19) if odd == 4 else odd]))
    assert_same(scaled[1], np.float16([-128, -np.inf]))  # the flag is from before the scaling
    assert_same(scaled[2], arrays[2])
    assert_same(flag, np.int32(odd != 4))


def test_the_finiteness_check_leaves_a_channels_last_tensor_as_it_is():
    x = mg.asarray(ramp(1, 2, 3, 4)).to_format("nhwc")
    same, _ = mg.check_non_finite([x])
    assert same.format == "nhwc"
    assert_same(same, x)
    assert not np.shares_memory(same.numpy(), x.numpy())


def test_arguments_of_check_non_finite():
    assert_same(*mg.check_non_finite([]), np.int32(0))
    with pytest.raises(TypeError, match=r"check_non_finite.*int64"):
        mg.check_non_finite([[1.0], [1]])
    with pytest.raises(TypeError, match="list of tensors"):
        mg.check_non_finite(np.ones((2, 2)))
    with pytest.raises(TypeError, match="complex128"):
        mg.check_non_finite([[1.0]], 1j)
    with pytest.raises(ValueError, match="one number"):
        mg.check_non_finite([[1.0]], [1.0])

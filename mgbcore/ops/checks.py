"""Checks on values: a comparison that raises, and a search for infinities and NaNs."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._errors import TraceError
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import Spec, may_be_equal
from mgbcore.kernels.records import record
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.elementwise.ufuncs import isfinite, logical_and, logical_not
from mgbcore.ops.gradients import without_gradient
from mgbcore.ops.operands import as_number
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.values import from_python


@record
class AssertEqual(Builtin):
    """Returns the largest error, or raises AssertionError if that is over `maxerr`."""

    maxerr: float
    verbose: bool
    inputs = ("expect", "actual")
    has_effect = True

    def infer(self, *inputs: Spec) -> Spec:
        expect, actual = inputs
        _check_floats(self.name, inputs)
        if not may_be_equal(expect.shape, actual.shape):
            raise ValueError(
                f"assert_equal: the shapes must be equal, got {expect.shape} and {actual.shape}"
            )
        if not self.maxerr >= 0:
            raise ValueError(f"assert_equal: maxerr must be at least 0, got {self.maxerr}")
        return Spec((), np.float64)

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        expect, actual = inputs
        with np.errstate(all="ignore"):
            scale = np.maximum(np.minimum(np.abs(expect), np.abs(actual)), 1)
            errors = np.abs(np.subtract(expect, actual, dtype=np.float64)) / scale
        errors = np.where(np.isnan(errors), np.inf, errors)
        worst = errors.max(initial=0)
        if self.verbose:
            print(f"assert_equal: err = {worst:g}")
        if worst > self.maxerr:
            at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            raise AssertionError(
                f"assert_equal: err must be at most {self.maxerr:g}, got {worst:g} at position "
                f"{at}, where expect is {expect[at]!s} and actual is {actual[at]!s}"
            )
        return worst


def assert_equal(
    expect: ArrayLike, /, actual: ArrayLike, *, maxerr: float = 1e-4, verbose: bool = False
) -> Tensor:
    """`expect`, or AssertionError if an element of `actual` is further from it than `maxerr`.

    The error is relative to the smaller magnitude where that is over 1, and infinite for a NaN or
    an infinity. A compiled function checks on every call, whether or not it uses the result.
    """
    expect = as_tensor(expect)
    limit = as_fixed_number("assert_equal", "maxerr", maxerr)
    apply(AssertEqual(limit, bool(verbose)), expect, actual)
    return without_gradient("assert_equal", expect)


def check_non_finite(inps: Sequence[ArrayLike], /, scale: ArrayLike = 1.0) -> tuple[Tensor, ...]:
    """Each tensor with its finite elements scaled, then an int32 flag.

    The flag is 1 if any element was NaN or infinite before the scaling, and otherwise 0.
    """
    if not isinstance(inps, list | tuple):
        raise TypeError(f"check_non_finite: needs a list of tensors, got a {type(inps).__name__}")
    tensors = list(map(as_tensor, inps))
    factor = from_python(scale, np.float64) if type(scale) is int else as_tensor(scale)
    _check_floats("check_non_finite", tensors)
    if factor.dtype.kind not in "iuf":
        raise TypeError(f"check_non_finite: the scale must be real, got {factor.dtype}")
    if factor.ndim:
        raise ValueError(f"check_non_finite: the scale is one number, got shape {factor.shape}")
    scaled, verdicts = [], []
    for x in tensors:
        is_finite = isfinite(x)
        product = x * converted(factor, np.promote_types(x.dtype, np.float32), copy=False)
        result = where(is_finite, converted(product, x.dtype, copy=False), x)
        scaled.append(without_gradient("check_non_finite", result))
        verdicts.append(reductions.all(is_finite))
    is_clean = reduce(logical_and, verdicts) if verdicts else True
    return *scaled, converted(logical_not(is_clean), np.int32)


def as_fixed_number(name: str, label: str, value: ArrayLike) -> float:
    """The float for an operator's parameter, which cannot be a run-time input of a trace."""
    if isinstance(value, int | float):
        return float(value)
    try:
        return float(as_number(name, label, value, np.dtype(np.float64)))
    except TraceError:
        raise TraceError(
            f"{name}: {label} must be known while tracing, but arrays and NumPy scalars are "
            "run-time inputs. Pass a Python number, such as float(value), from outside the function"
        ) from None


def _check_floats(name: str, inputs: Sequence[Spec | Tensor]) -> None:
    if any(x.dtype.kind != "f" for x in inputs):
        dtypes = ", ".join(str(x.dtype) for x in inputs)
        raise TypeError(f"{name}: tensors must be float16, float32 or float64, got {dtypes}")

"""NumPy's functions that are short expressions of elementwise operators, and so fuse."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.numpy_api.registry import implements
from mgbcore.ops.copies import converted
from mgbcore.ops.elementwise import rounding
from mgbcore.ops.elementwise.base import WEAK_TYPES
from mgbcore.ops.elementwise.selection import clip, where
from mgbcore.ops.elementwise.ufuncs import isfinite, isnan, less_equal
from mgbcore.ops.indexing import counting
from mgbcore.ops.indexing.gather import as_array
from mgbcore.ops.values import as_values


def _operand(value: ArrayLike) -> Any:
    return value if type(value) in WEAK_TYPES else as_array(value)


@implements(np.nan_to_num)
def _nan_to_num(
    x: Tensor,
    copy: bool | None = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike = None,
    neginf: ArrayLike = None,
) -> Any:
    if x.dtype.kind in "biu":
        return x.copy("K") if copy else x
    if x.dtype.kind != "f":
        return NotImplemented
    limits = np.finfo(x.dtype)
    for_nan, for_positive, for_negative = (
        converted(as_values(default if given is None else given, x.dtype), x.dtype, copy=False)
        for given, default in ((nan, 0), (posinf, limits.max), (neginf, limits.min))
    )
    finite = where(x == np.inf, for_positive, where(x == -np.inf, for_negative, x))
    return where(isnan(x), for_nan, finite, out=None if copy else as_target(x, "nan_to_num"))


@implements(np.isclose)
def _isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Tensor:
    x, reference, rtol, atol = map(_operand, (a, b, rtol, atol))
    # The difference of two integers could wrap around.
    if isinstance(reference, Tensor):
        reference = converted(reference, np.result_type(reference.dtype, 1.0), copy=False)
    elif type(reference) is int:
        reference = float(reference)
    is_near = less_equal(abs(x - reference), atol + rtol * abs(reference))
    is_close: Tensor = (is_near & isfinite(reference)) | (x == reference)
    return is_close | (isnan(x) & isnan(reference)) if equal_nan else is_close


@implements(np.select)
def _select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Tensor:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            "select: needs one or more conditions and a choice for each, "
            f"got {len(condlist)} and {len(choicelist)}"
        )
    conditions = list(map(as_array, condlist))
    for number, condition in enumerate(conditions):
        if condition.dtype.kind != "b":
            raise TypeError(f"select: condition {number} must hold bools, got {condition.dtype}")
    given = list(map(_operand, (*choicelist, default)))
    dtype = np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in given))
    *choices, result = (converted(as_tensor(x), dtype, copy=False) for x in given)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = where(condition, choice, result)
    return result


@implements(np.where)
def _where(condition: ArrayLike, *choices: ArrayLike) -> Any:
    if not choices:
        return counting.nonzero(condition)
    return where(condition, *choices) if len(choices) == 2 else NotImplemented


@implements(np.clip)
def _clip(
    a: ArrayLike,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
    out: ArrayLike = None,
    *,
    min: ArrayLike = None,
    max: ArrayLike = None,
) -> Tensor:
    return clip(a, min if a_min is None else a_min, max if a_max is None else a_max, out=out)


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in arrays_and_dtypes))


@implements(np.round, np.around)
def _round(a: Tensor, decimals: int = 0) -> Any:
    decimals = operator.index(decimals)
    if decimals == 0 or (decimals > 0 and a.dtype.kind in "iu"):
        return rounding.round(a)
    if a.dtype.kind != "f" or abs(decimals) > 22:  # beyond that, a power of ten is not exact
        return NotImplemented
    scale = 10.0 ** abs(decimals)
    return rounding.round(a * scale) / scale if decimals > 0 else rounding.round(a / scale) * scale

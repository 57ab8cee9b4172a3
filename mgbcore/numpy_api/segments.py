"""The methods `accumulate` and `reduceat` of NumPy's ufuncs."""

from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.numpy_api.keywords import stored_if_alike
from mgbcore.numpy_api.registry import implements
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.indexing.gather import as_index
from mgbcore.ops.reductions.prod import cumulative_prod
from mgbcore.ops.reductions.scans import cumulative_sum
from mgbcore.ops.routines import segments

_RUNNING_TOTALS = {"add": cumulative_sum, "multiply": cumulative_prod}


def _operand(name: str, array: ArrayLike, axis: Any, dtype: OptionalDType) -> Tensor | None:
    """The array in the dtype that the ufunc works in. None for a call that NumPy must judge."""
    x = as_tensor(array)
    if not x.ndim or axis is None or isinstance(axis, tuple):
        return None
    return converted(x, segments.result_dtype(name, x.dtype, dtype), copy=False)


def _implement_methods(name: str) -> None:
    @implements(getattr(np, name).accumulate)
    def _accumulate(
        array: ArrayLike, axis: int = 0, dtype: OptionalDType = None, out: ArrayLike = None
    ) -> Any:
        if (x := _operand(name, array, axis, dtype)) is None:
            return NotImplemented
        if name in _RUNNING_TOTALS:
            return stored_if_alike(_RUNNING_TOTALS[name](x, axis=axis, dtype=x.dtype), out)
        axis = normalize_axis(axis, x.ndim, f"{name}.accumulate")
        return stored_if_alike(apply(segments.Accumulate(name, axis), x), out)

    @implements(getattr(np, name).reduceat)
    def _reduceat(
        array: ArrayLike,
        given: ArrayLike,
        axis: int = 0,
        dtype: OptionalDType = None,
        out: ArrayLike = None,
        indices: ArrayLike = None,  # given by keyword, NumPy hands them over twice
    ) -> Any:
        x, starts = _operand(name, array, axis, dtype), as_index(given)
        if x is None or starts.ndim != 1 or not np.can_cast(starts.dtype, np.int64):
            return NotImplemented
        starts = converted(starts, np.int64, copy=False)
        return stored_if_alike(segments.reduceat(name, x, starts, axis), out)


for _name in segments.ASSOCIATIVE:
    _implement_methods(_name)

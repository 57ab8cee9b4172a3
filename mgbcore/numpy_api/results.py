"""The argument `out=` of the functions whose arithmetic NumPy does partly in its dtype."""

from typing import Any

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import may_be_equal
from mgbcore.ops.copies import ascontiguous


def delivered(result: Tensor, out: ArrayLike) -> Any:
    """The result, in `out` if there is one. NotImplemented unless that has its shape and dtype."""
    if out is None:
        return result
    target = as_tensor(out)
    if target.dtype != result.dtype or not may_be_equal(target.shape, result.shape):
        return NotImplemented
    return ascontiguous(result, out=out)

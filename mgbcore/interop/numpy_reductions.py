"""Reductions under NumPy's signatures."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgbcore._ext.convert import as_tensor
from mgbcore._ext.dtypes import as_dtype
from mgbcore._ext.tensor import Tensor
from mgbcore.interop.numpy_functions import implements
from mgbcore.ops import arithmetic, copies, reductions, statistics
from mgbcore.ops.creation import OptionalDType
from mgbcore.ops.operator import ArrayLike, Axes

_Reduce = Callable[..., Tensor]


def _stored(result: Tensor, out: ArrayLike) -> Tensor:
    if out is None:
        return result
    return copies.ascontiguous(copies.converted(result, as_tensor(out).dtype, copy=False), out=out)


def _implement_plain(ours: _Reduce, *theirs: Callable[..., Any]) -> None:
    @implements(*theirs)
    def _reduce(a: Tensor, axis: Any = None, out: Any = None, keepdims: bool = False) -> Tensor:
        return _stored(ours(a, axis=axis, keepdims=keepdims), out)


_implement_plain(reductions.max, np.max, np.amax)
_implement_plain(reductions.min, np.min, np.amin)
_implement_plain(reductions.argmax, np.argmax)
_implement_plain(reductions.argmin, np.argmin)
_implement_plain(reductions.any, np.any)
_implement_plain(reductions.all, np.all)
_implement_plain(reductions.count_nonzero, np.count_nonzero)


def _implement_total(ours: _Reduce, theirs: Callable[..., Any]) -> None:
    @implements(theirs)
    def _reduce(
        a: Tensor,
        axis: Axes | None = None,
        dtype: OptionalDType = None,
        out: ArrayLike = None,
        keepdims: bool = False,
    ) -> Any:
        if out is not None and dtype is None:
            dtypes = as_tensor(a).dtype, as_tensor(out).dtype
            dtype = np.result_type(*dtypes) if dtypes[1].kind in "fc" else None
        result = ours(as_tensor(a), axis=axis, dtype=dtype, keepdims=keepdims)
        return result if result is NotImplemented else _stored(result, out)


def _mean(x: Tensor, axis: Axes | None, dtype: OptionalDType, keepdims: bool) -> Any:
    if dtype is not None and as_dtype(dtype).kind in "biu":
        return NotImplemented
    return statistics.mean_in(None if dtype is None else as_dtype(dtype), x, axis, keepdims)


_implement_total(reductions.sum, np.sum)
_implement_total(reductions.prod, np.prod)
_implement_total(_mean, np.mean)


def _implement_spread(theirs: Callable[..., Any], finish: Callable[[Tensor], Tensor]) -> None:
    @implements(theirs)
    def _reduce(
        a: Tensor,
        axis: Axes | None = None,
        dtype: OptionalDType = None,
        out: ArrayLike = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        x = as_tensor(a)
        wanted = as_dtype(x.dtype if dtype is None else dtype)
        if dtype is not None and (wanted.kind != "f" or x.dtype.kind == "c"):
            return NotImplemented
        if ddof and correction is not None:
            raise ValueError(f"{theirs.__name__}: give ddof or correction, not both")
        ddof = ddof if correction is None else correction
        result = finish(statistics.variance_in(wanted, x, axis, ddof, keepdims))
        return _stored(copies.converted(result, wanted) if wanted == np.float16 else result, out)


_implement_spread(np.var, lambda variance: variance)
_implement_spread(np.std, arithmetic.sqrt)

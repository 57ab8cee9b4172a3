"""`np.linalg`. Factorisations have NumPy's own bits, signs and named tuples."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from mgbcore import linalg
from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.dispatch.several import apply_for_all
from mgbcore.linalg.eigen import hermitian_eigen
from mgbcore.linalg.matrices import as_inexact
from mgbcore.linalg.norms import norm_of_matrices
from mgbcore.linalg.singular import decomposed, rank_above
from mgbcore.linalg.triangular import Qr
from mgbcore.numpy_api.registry import implements

_AS_THEY_STAND = (
    "cross", "diagonal", "matmul", "matrix_transpose", "outer", "tensordot", "trace",
    "vecdot", "vector_norm",
)  # fmt: skip
_UNSET: Any = object()
_PINV_TOLERANCE = 1e-15


def _forward(name: str) -> None:
    ours = getattr(linalg, name)

    @implements(getattr(np.linalg, name))
    def _forwarded(*args: Any, **kwargs: Any) -> Any:
        return ours(*args, **kwargs)


for _name in _AS_THEY_STAND:
    _forward(_name)


def _matrices(a: ArrayLike) -> Tensor:
    x = as_tensor(a)
    if x.dtype == np.float16:
        raise TypeError("np.linalg does not take float16. Cast to float32, or use mg.linalg")
    return x


@cache
def _result_class(function: Callable[..., Any]) -> Any:
    """NumPy's named tuples have no public names."""
    return type(function(np.eye(1)))


@implements(np.linalg.solve)
def _solve(a: ArrayLike, b: ArrayLike) -> Tensor:
    return linalg.solve(_matrices(a), _matrices(b))


@implements(np.linalg.inv)
def _inv(a: ArrayLike) -> Tensor:
    return linalg.inv(_matrices(a))


@implements(np.linalg.pinv)
def _pinv(
    a: ArrayLike, rcond: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = _UNSET
) -> Any:
    x = as_tensor(a)
    if hermitian or (rcond is not None and rtol is not _UNSET) or x.dtype.kind not in "fc":
        return NotImplemented
    if rtol is _UNSET:
        rtol = _PINV_TOLERANCE if rcond is None else rcond
    return linalg.pinv(_matrices(x), rtol=rtol)


@implements(np.linalg.matrix_power)
def _matrix_power(a: ArrayLike, n: int) -> Any:
    x = _matrices(a) if n < 0 else as_tensor(a)
    power = linalg.matrix_power(x, n)
    return x if n == 1 else power


@implements(np.linalg.det)
def _det(a: ArrayLike) -> Tensor:
    return linalg.det(_matrices(a))


@implements(np.linalg.slogdet)
def _slogdet(a: ArrayLike) -> Any:
    return _result_class(np.linalg.slogdet)(*linalg.slogdet(_matrices(a)))


@implements(np.linalg.cholesky)
def _cholesky(a: ArrayLike, /, *, upper: bool = False) -> Tensor:
    return linalg.cholesky(_matrices(a), upper=upper)


@implements(np.linalg.qr)
def _qr(a: ArrayLike, mode: Any = "reduced") -> Any:
    if mode == "r":
        return apply_for_all(Qr("r"), as_inexact("qr", _matrices(a)))[0]
    if mode not in ("reduced", "complete"):
        return NotImplemented
    return _result_class(np.linalg.qr)(*linalg.qr(_matrices(a), mode=mode))


@implements(np.linalg.eigh)
def _eigh(a: ArrayLike, UPLO: Any = "L") -> Any:
    if UPLO not in ("L", "U"):
        return NotImplemented
    return _result_class(np.linalg.eigh)(*hermitian_eigen(_matrices(a), UPLO, with_vectors=True))


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: ArrayLike, UPLO: Any = "L") -> Any:
    if UPLO not in ("L", "U"):
        return NotImplemented
    return hermitian_eigen(_matrices(a), UPLO, with_vectors=False)[0]


@cache
def _gives_complex(dtype: np.dtype[Any]) -> bool:
    """For real matrices, NumPy may make its results real where their values allow that."""
    return bool(np.iscomplexobj(np.linalg.eigvals(np.eye(1, dtype=dtype))))


@implements(np.linalg.eig)
def _eig(a: ArrayLike) -> Any:
    x = _matrices(a)
    return (
        _result_class(np.linalg.eig)(*linalg.eig(x)) if _gives_complex(x.dtype) else NotImplemented
    )


@implements(np.linalg.eigvals)
def _eigvals(a: ArrayLike) -> Any:
    x = _matrices(a)
    return linalg.eigvals(x) if _gives_complex(x.dtype) else NotImplemented


@implements(np.linalg.svd)
def _svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return NotImplemented
    if not compute_uv:
        return _svdvals(a)
    factors = decomposed(_matrices(a), "full" if full_matrices else "reduced", as_numpy=True)
    return _result_class(np.linalg.svd)(*factors)


@implements(np.linalg.svdvals)
def _svdvals(x: ArrayLike, /) -> Tensor:
    return decomposed(_matrices(x), "values", as_numpy=True)[0]


@implements(np.linalg.matrix_rank)
def _matrix_rank(
    A: ArrayLike, tol: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None
) -> Any:
    x = _matrices(A)
    if hermitian or x.ndim < 2 or (tol is not None and rtol is not None):
        return NotImplemented
    return rank_above(x, _svdvals(x), tol, rtol)


@implements(np.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Axes | None = None, keepdims: bool = False) -> Any:
    if isinstance(axis, list):
        raise TypeError(f"norm: the axis is an integer or a tuple, got {axis}")
    if axis is None and ord is None:
        return linalg.vector_norm(x, keepdims=keepdims)
    axes = normalize_axes(range(x.ndim) if axis is None else axis, x.ndim, "norm")
    if len(axes) == 1:
        return linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: an order needs 1 or 2 axes, got axes {axes} of shape {x.shape}")
    return norm_of_matrices(_matrices(x) if ord in (2, -2, "nuc") else x, axes, keepdims, ord)


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)

"""The norms that need no singular values."""

from typing import Any

import numpy as np

from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import Axes
from mgbcore.dispatch.spec import Shape
from mgbcore.numpy_api.registry import implements
from mgbcore.ops.copies import converted
from mgbcore.ops.reductions.base import rounded, working_dtype
from mgbcore.ops.reductions.statistics import root_of_sum
from mgbcore.ops.views.axes import squeeze


@implements(np.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Axes | None = None, keepdims: bool = False) -> Any:
    if axis is None and ord is None:
        return _vector_norm(x, keepdims=keepdims)
    axes = normalize_axes(range(x.ndim) if axis is None else axis, x.ndim, "norm")
    if len(axes) == 1:
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: an order needs 1 or 2 axes, got axes {axes} of shape {x.shape}")
    return _norm_of_matrices(x, axes, keepdims, ord)


@implements(np.linalg.vector_norm)
def _vector_norm(
    x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False, ord: Any = 2
) -> Tensor:
    if isinstance(ord, str):
        raise ValueError(f"norm: the order of a vector norm is a number, got {ord!r}")
    inexact = np.result_type(x.dtype, 1.0)
    values = converted(x, working_dtype(inexact), copy=False)
    sizes = values if ord == 2 and inexact.kind == "f" else abs(values)
    if ord == np.inf:
        norm = sizes.max(axis, keepdims=keepdims, initial=0)
    elif ord == -np.inf:
        norm = sizes.min(axis, keepdims=keepdims)
    elif ord == 0:
        norm = (sizes != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    elif ord == 1:
        norm = sizes.sum(axis, keepdims=keepdims)
    elif ord == 2:
        norm = root_of_sum((sizes * sizes).sum(axis, keepdims=keepdims))
    else:
        total, inverse = (sizes ** float(ord)).sum(axis, keepdims=keepdims), 1 / float(ord)
        norm = root_of_sum(total, lambda x: x**inverse) if ord > 0 else total**inverse
    return rounded(norm, inexact)


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm_of_matrices(x, normalize_axes((-2, -1), x.ndim, "matrix_norm"), keepdims, ord)


def _norm_of_matrices(x: Tensor, axes: Shape, keepdims: bool, ord: Any) -> Any:
    if ord in (None, "fro", "f"):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        return NotImplemented
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError(
            f"norm: a matrix norm's order is 'fro', 'nuc', ±1, ±2 or ±inf, got {ord!r}"
        )
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = _vector_norm(x, axis=summed, keepdims=True, ord=1)
    norm = _vector_norm(sums, axis=compared, keepdims=True, ord=ord * np.inf)
    return norm if keepdims else squeeze(norm, axes)[()]

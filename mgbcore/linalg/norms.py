"""The norms of vectors and of matrices."""

from typing import Any

import numpy as np

from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Axes
from mgbcore.dispatch.spec import Shape
from mgbcore.linalg.singular import decomposed
from mgbcore.ops.copies import converted
from mgbcore.ops.reductions.base import rounded, working_dtype
from mgbcore.ops.reductions.statistics import root_of_sum
from mgbcore.ops.views.axes import expand_dims, moveaxis, squeeze


def vector_norm(
    x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False, ord: Any = 2
) -> Tensor:
    """The `ord`-norm over `axis`, by default all. Order 0 counts the entries that are not zero."""
    x = as_tensor(x)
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


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm of each matrix. The orders are "fro", "nuc", ±1, ±2 and ±inf."""
    x = as_tensor(x)
    return norm_of_matrices(x, normalize_axes((-2, -1), x.ndim, "matrix_norm"), keepdims, ord)


def norm_of_matrices(x: Tensor, axes: Shape, keepdims: bool, ord: Any) -> Tensor:
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        values = decomposed(moveaxis(x, axes, (-2, -1)), "values", as_numpy=True)[0]
        norm = vector_norm(values, axis=-1, ord=1 if ord == "nuc" else ord * np.inf)
        return expand_dims(norm, axes) if keepdims else norm
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError(
            f"norm: a matrix norm's order is 'fro', 'nuc', ±1, ±2 or ±inf, got {ord!r}"
        )
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = vector_norm(x, axis=summed, keepdims=True, ord=1)
    norm = vector_norm(sums, axis=compared, keepdims=True, ord=ord * np.inf)
    return norm if keepdims else squeeze(norm, axes)[()]

"""Mesh indexing: each array selects along its own axis, as with `numpy.ix_`."""

from collections.abc import Mapping
from typing import TypeAlias

from mgbcore._ext.core.axes import normalize_axes
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import ArrayLike
from mgbcore.dispatch.spec import may_be_equal
from mgbcore.ops.formats import copy_in_format
from mgbcore.ops.indexing.gather import Gather, Scatter, ScatterAdd, ScatterSet, as_index
from mgbcore.ops.indexing.selectors import ByIndices
from mgbcore.ops.values import as_values
from mgbcore.ops.views.axes import dimshuffle

MeshIndex: TypeAlias = Mapping[int, ArrayLike]


def mesh_index(x: ArrayLike, /, index: MeshIndex) -> Tensor:
    """A copy of the selection, where `index` maps an axis to a vector of positions along it."""
    return _read("mesh_index", x, index, batched=False)


def mesh_set(x: ArrayLike, /, index: MeshIndex, value: ArrayLike) -> Tensor:
    """A copy of `x` with the selection of `mesh_index` replaced. The last write wins."""
    return _update("mesh_set", ScatterSet, x, index, value, batched=False)


def mesh_add(x: ArrayLike, /, index: MeshIndex, value: ArrayLike) -> Tensor:
    """A copy of `x` with `value` added to the selection of `mesh_index`. Repeats accumulate."""
    return _update("mesh_add", ScatterAdd, x, index, value, batched=False)


def batched_mesh_index(x: ArrayLike, /, index: MeshIndex) -> Tensor:
    """As `mesh_index`, but each array has one row of positions for each entry of axis 0."""
    return _read("batched_mesh_index", x, index, batched=True)


def batched_mesh_set(x: ArrayLike, /, index: MeshIndex, value: ArrayLike) -> Tensor:
    """As `mesh_set`, for the selection of `batched_mesh_index`."""
    return _update("batched_mesh_set", ScatterSet, x, index, value, batched=True)


def batched_mesh_add(x: ArrayLike, /, index: MeshIndex, value: ArrayLike) -> Tensor:
    """As `mesh_add`, for the selection of `batched_mesh_index`."""
    return _update("batched_mesh_add", ScatterAdd, x, index, value, batched=True)


def _read(name: str, x: ArrayLike, index: MeshIndex, *, batched: bool) -> Tensor:
    x = as_tensor(x)
    selector, keys = _select(name, x, index, batched)
    return apply(Gather(selector), x, *keys) if keys else copy_in_format(x)


def _update(
    name: str, kind: type[Scatter], x: ArrayLike, index: MeshIndex, value: ArrayLike, batched: bool
) -> Tensor:
    x = as_tensor(x)
    selector, keys = _select(name, x, index, batched)
    values = as_values(value, x.dtype) if kind.ufunc is None else as_tensor(value)
    return apply(kind(selector), x, values, *keys)


def _select(
    name: str, x: Tensor, index: MeshIndex, batched: bool
) -> tuple[ByIndices, list[Tensor]]:
    if not isinstance(index, Mapping):
        raise TypeError(f"{name}: index must map axes to arrays, got a {type(index).__name__}")
    axes = normalize_axes(list(index), x.ndim, name)
    keys = []
    for axis, key in zip(axes, map(as_index, index.values()), strict=True):
        if key.dtype.kind not in "iu":
            raise TypeError(f"{name}: an index must hold integers, got {key.dtype} for axis {axis}")
        if batched and (axis == 0 or key.ndim != 2 or not may_be_equal(key.shape[:1], x.shape[:1])):
            raise ValueError(
                f"{name}: an index is for an axis after the first, and has shape "
                f"({x.shape[0]}, M); got {key.shape} for axis {axis}"
            )
        if not batched and key.ndim != 1:
            raise ValueError(f"{name}: an index is a vector, got shape {key.shape} for axis {axis}")
        own = {0: 0, axis: 1} if batched else {axis: 0}
        keys.append(dimshuffle(key, [own.get(position, -1) for position in range(x.ndim)]))
    walks = tuple(None if axis in axes else axis for axis in range(x.ndim))
    return ByIndices(axes, walks, 0, axes), keys

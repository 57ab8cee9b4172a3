"""The functions that make new tensors, under NumPy's signatures."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.operator import ArrayLike, Axes, Casting
from mgbcore.numpy_api.keywords import as_mask
from mgbcore.numpy_api.registry import implements
from mgbcore.ops import copies, creation
from mgbcore.ops.creation import OptionalDevice, OptionalDType
from mgbcore.ops.elementwise import selection
from mgbcore.ops.indexing.gather import as_array, holds_traced
from mgbcore.ops.shapes import as_length, as_lengths, lengths_of
from mgbcore.ops.views.base import broadcast_to

# Of the creation functions, NumPy dispatches the *_like ones, and the others when given `like=`.
TAKE_LIKE = {
    np.arange, np.array, np.asanyarray, np.asarray, np.ascontiguousarray, np.asfortranarray,
    np.empty, np.eye, np.full, np.identity, np.ones, np.zeros,
}  # fmt: skip


def _stacked_if_traced(value: ArrayLike) -> ArrayLike:
    return as_array(value) if holds_traced(value) else value


@implements(np.array)
def _array(
    object: ArrayLike,
    dtype: OptionalDType = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: OptionalDevice,
) -> Tensor:
    copy = None if copy is vars(np)["_CopyMode"].IF_NEEDED else copy  # SciPy passes that
    x = creation.asarray(_stacked_if_traced(object), dtype=dtype, copy=copy, device=device)
    if copies.as_order(order) in "CF":
        ordered = copies.converted(x, x.dtype, order, copy=False)
        if copy is False and ordered is not x:
            raise ValueError(f"array: order {order!r} needs a copy of strides {x.strides}")
        x = ordered
    return x[(*[None] * (ndmin - x.ndim), ...)] if ndmin > x.ndim else x


@implements(np.asarray, np.asanyarray)
def _asarray(
    a: ArrayLike,
    dtype: OptionalDType = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: OptionalDevice,
) -> Tensor:
    return _array(a, dtype, copy=copy, order=order, device=device)


@implements(np.ascontiguousarray)
def _ascontiguousarray(
    a: ArrayLike, dtype: OptionalDType = None, *, device: OptionalDevice
) -> Tensor:
    return _array(a, dtype, copy=None, order="C", ndmin=1, device=device)


@implements(np.asfortranarray)
def _asfortranarray(a: ArrayLike, dtype: OptionalDType = None, *, device: OptionalDevice) -> Tensor:
    return _array(a, dtype, copy=None, order="F", ndmin=1, device=device)


@implements(np.arange)
def _arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: OptionalDType = None,
    *,
    device: OptionalDevice,
) -> Tensor:
    return creation.arange(start, stop, step, dtype=dtype, device=device)


@implements(np.eye)
def _eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: OptionalDType = None,
    order: str = "C",
    *,
    device: OptionalDevice,
) -> Tensor:
    rows, columns = as_lengths((N, N if M is None else M), "eye's shape")
    shape = creation.shaped([rows, columns])
    crossings = creation.arange(rows, device=device)[:, None] + as_length(k, "eye's diagonal")
    is_on_diagonal = crossings == creation.arange(columns, device=device)
    dtype = np.float64 if dtype is None else dtype
    return creation.filled(shape, is_on_diagonal, dtype, order, device)


@implements(np.identity)
def _identity(n: int, dtype: OptionalDType = None, *, device: OptionalDevice) -> Tensor:
    return _eye(n, dtype=dtype, device=device)


@implements(np.full)
def _full(
    shape: Axes,
    fill_value: ArrayLike,
    dtype: OptionalDType = None,
    order: str = "C",
    *,
    device: OptionalDevice,
) -> Tensor:
    dtype = as_tensor(fill_value).dtype if dtype is None else dtype
    return creation.filled(creation.shaped(shape), fill_value, dtype, order, device)


@implements(np.full_like)
def _full_like(
    a: Tensor,
    fill_value: ArrayLike,
    dtype: OptionalDType = None,
    order: str = "K",
    *,
    shape: Axes | None = None,
) -> Tensor:
    like = a if shape is None else creation.shaped(shape)
    return creation.filled(like, fill_value, a.dtype if dtype is None else dtype, order, a.device)


def _implement_constant(
    new: Callable[..., Any], like: Callable[..., Any], value: int | None
) -> None:
    @implements(new)
    def _new(
        shape: Axes, dtype: OptionalDType = None, order: str = "C", *, device: OptionalDevice
    ) -> Tensor:
        return _full(shape, value, np.float64 if dtype is None else dtype, order, device=device)

    @implements(like)
    def _like(
        a: Tensor, dtype: OptionalDType = None, order: str = "K", *, shape: Axes | None = None
    ) -> Tensor:
        return _full_like(a, value, dtype, order, shape=shape)


_implement_constant(np.empty, np.empty_like, None)
_implement_constant(np.zeros, np.zeros_like, 0)
_implement_constant(np.ones, np.ones_like, 1)


@implements(np.copyto)
def _copyto(
    dst: ArrayLike, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True
) -> None:
    if where is True:
        return copies.copy_with_casting(dst, src, casting)
    target = as_target(dst, "copyto")
    mask = broadcast_to(as_mask("copyto", where), lengths_of(target))
    values = creation.empty_like(target)
    copies.copy_with_casting(values, src, casting)
    selection.where(mask, values, target, out=target)
    return None


@implements(np.tril)
def _tril(m: Tensor, k: int = 0) -> Any:
    return creation.tril(m, k=k) if m.ndim > 1 else NotImplemented


@implements(np.triu)
def _triu(m: Tensor, k: int = 0) -> Any:
    return creation.triu(m, k=k) if m.ndim > 1 else NotImplemented

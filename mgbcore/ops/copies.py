"""Copies and casts, and the functions that copy only when they must."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mgbcore._ext import axes as rules
from mgbcore._ext.convert import as_target, as_tensor
from mgbcore._ext.dtypes import as_dtype
from mgbcore._ext.layout import TensorLayout, integers
from mgbcore._ext.tensor import Tensor
from mgbcore.device.device import Device, as_device
from mgbcore.device.expression import DType, Region
from mgbcore.device.kernels import HostCall, Kernel, Map
from mgbcore.ops.apply import apply
from mgbcore.ops.operator import (
    ArrayLike,
    Axes,
    Casting,
    Operator,
    Shape,
    Spec,
    broadcasts_to,
    check_cast,
)
from mgbcore.ops.views import Reshape, View, squeeze


@dataclass(frozen=True)
class Copy(Operator):
    """The same values in new memory, perhaps cast, with the axes stored in `order`."""

    dtype: DType | None = None
    order: Shape | None = None  # row-major by default
    out_casting = "unsafe"
    casts_into_out = True

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        return Spec(x.shape, x.dtype if self.dtype is None else self.dtype)

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        return rules.dense(*result, self.order or range(len(result.shape)))

    def fits(self, result: Shape, out: Shape) -> bool:
        return broadcasts_to(result, out)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [Map(result, *inputs)]


COPY = Copy()


def axis_order(order: str | None, layout: TensorLayout) -> Shape:
    """The order of the axes in memory that one of NumPy's letters asks for."""
    forwards = tuple(range(layout.ndim))
    match order:
        case "C" | "c":
            return forwards
        case "F" | "f":
            return forwards[::-1]
        case "K" | "k" | None:
            return rules.kept_order(layout)
        case "A" | "a":
            column_major = not layout.is_contiguous and is_stored_in(forwards[::-1], layout)
            return forwards[::-1] if column_major else forwards
    raise ValueError(f"order must be 'C', 'F', 'A' or 'K', got {order!r}")


def is_stored_in(order: Shape, layout: TensorLayout) -> bool:
    return layout.dimshuffle(order).is_contiguous


def copy(x: ArrayLike, /, order: str | None = "C") -> Tensor:
    """The same values in new memory."""
    x = as_tensor(x)
    return apply(COPY if order == "C" else Copy(order=axis_order(order, x.layout)), x)


def ascontiguous(x: ArrayLike, /, *, out: ArrayLike | None = None) -> Tensor:
    """`x` in row-major order: itself if it already is, and otherwise a copy.

    With `out`, which must have the shape of `x`, the values are always written there.
    """
    x = as_tensor(x)
    if out is None:
        return x if x.layout.is_contiguous else apply(COPY, x)
    out = as_target(out, "ascontiguous")
    if out.shape != x.shape:
        raise ValueError(f"ascontiguous: out must have shape {x.shape}, got {out.shape}")
    check_cast("ascontiguous", x.dtype, out.dtype, "same_kind")
    return apply(COPY, x, out=out)


def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: Device | str | None = None
) -> Tensor:
    """`x` cast to `dtype`, with its axis order. `copy=False` skips a needless copy."""
    as_device(device)
    return converted(as_tensor(x), dtype, copy=copy)


def converted(
    x: Tensor,
    /,
    dtype: DTypeLike,
    order: str | None = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Tensor:
    """The values cast to `dtype`, as `numpy.ndarray.astype` gives them."""
    dtype, stored = as_dtype(dtype), axis_order(order, x.layout)
    check_cast("astype", x.dtype, dtype, casting)
    if not copy and dtype == x.dtype and (order in ("K", None) or is_stored_in(stored, x.layout)):
        return x
    return apply(Copy(dtype, stored), x)


def reshape(x: ArrayLike, /, shape: Axes, *, copy: bool | None = None) -> Tensor:
    """The elements of `x`, in row-major order, under `shape`; one length may be -1.

    It is a view where the strides allow one. `copy=True` always copies, and `copy=False` never.
    """
    tensor, shape = as_tensor(x), integers(shape, "shape")
    if (tensor.layout.try_reshape(shape) is None and copy is None) or copy:
        tensor = apply(COPY, tensor)
    return tensor._apply_view(Reshape(shape))


def ravel(x: Tensor, /, order: str = "C") -> Tensor:
    """The elements on one contiguous axis: a view if they already lie so."""
    return ascontiguous(x.transpose(axis_order(order, x.layout))).reshape(-1)


def copyto(dst: ArrayLike, src: ArrayLike) -> None:
    """Writes `src`, broadcast and cast within its kind, into `dst`. The two may overlap."""
    copy_with_casting(dst, src, "same_kind")


def copy_with_casting(dst: ArrayLike, src: ArrayLike, casting: Casting = "same_kind") -> None:
    target = as_target(dst, "copyto")
    if type(src) in (int, float, complex):
        # A Python number has no dtype of its own, so NumPy's rule needs its value.
        number = np.empty((), target.dtype)
        with np.errstate(all="ignore"):
            np.copyto(number, src, casting)
        src = number
    source = as_tensor(src)
    check_cast("copyto", source.dtype, target.dtype, casting)
    apply(COPY, assignable("copyto", source, target.shape), out=target)


def from_python(value: object, dtype: DTypeLike | None) -> Tensor:
    """Numbers, or nested sequences of them, in new memory. Integers must fit the dtype."""
    if value is None or isinstance(value, str):
        raise TypeError(f"a tensor holds numbers, got {value!r}")
    with np.errstate(all="ignore"):
        return as_tensor(np.array(value, dtype))


def as_values(value: ArrayLike, dtype: DType) -> Tensor:
    """What is assigned to a tensor of `dtype`. An array keeps its dtype until it is stored."""
    is_python = isinstance(value, int | float | complex | list | tuple | range)
    return from_python(value, dtype) if is_python else as_tensor(value)


def assignable(name: str, value: Tensor, shape: Shape) -> Tensor:
    trimmed = without_surplus_axes(value, len(shape))
    if not broadcasts_to(trimmed.shape, shape):
        raise ValueError(f"{name}: a value of shape {value.shape} does not broadcast to {shape}")
    return trimmed


def without_surplus_axes(value: Tensor, ndim: int) -> Tensor:
    """In an assignment NumPy allows a value more axes than the target, if they have length 1."""
    surplus = value.shape[: max(value.ndim - ndim, 0)]
    return squeeze(value, range(len(surplus))) if set(surplus) == {1} else value


@dataclass(frozen=True)
class Overwrite(Operator):
    """A tensor with a value written through a chain of views: the pure form of an assignment.

    The inputs are the tensor, the value, and the run-time bounds of each view in turn.
    """

    views: tuple[View, ...]
    bound_counts: tuple[int, ...]

    def infer(self, *inputs: Spec) -> Spec:
        return inputs[0]

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        return inputs[0]

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        original, value, *bounds = inputs
        if bounds:
            return [Map(result, original), HostCall(result, (value, *bounds), self._write)]
        part = result
        for view in self.views:
            part = part.viewed(*view.view(part.layout))
        kept = [Map(result, original)] if part.layout.size < result.layout.size else []
        return [*kept, Map(part, value)]

    def _write(self, part: Tensor, value: Tensor, *bounds: Tensor) -> None:
        for view, count in zip(self.views, self.bound_counts, strict=True):
            part, bounds = view.locate(part, *bounds[:count]), bounds[count:]
        apply(COPY, value, out=part)

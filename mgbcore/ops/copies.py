"""Copies and casts, and the functions that copy only when they must."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mgbcore._ext.core.axes import common_order, dense, kept_order
from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.dtypes import cast_dtype
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, interned
from mgbcore.dispatch.builtin import Builtin, Shortcut, Value, check_cast
from mgbcore.dispatch.operator import ArrayLike, Axes, Casting, DepType, Gradients
from mgbcore.dispatch.spec import Lengths, Shape, Spec, broadcasts_to, may_be_equal
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.device import CPU, Device, as_device
from mgbcore.kernels.expression import DType, Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.shapes import as_lengths
from mgbcore.ops.values import assignable
from mgbcore.ops.views.base import Alias, Reshape, viewed


@record
class Copy(Builtin):
    """The same values in new memory, perhaps cast, with the axes stored in `order`."""

    dtype: DType | None = None
    order: Shape | str = "C"  # axes, or one of NumPy's letters
    reason: str = "the code asks for new memory"
    destination: Device | None = None
    out_casting = "unsafe"
    casts_into_out = True
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        if not isinstance(self.order, str) and sorted(self.order) != list(range(len(x.shape))):
            raise ValueError(
                f"{self.name}: an order names each axis of shape {x.shape} once, got {self.order}"
            )
        return Spec(x.shape, x.dtype if self.dtype is None else self.dtype)

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        order = axis_order(self.order, inputs[0]) if isinstance(self.order, str) else self.order
        return dense(result.shape, result.dtype, order)

    def is_contiguous(self, *inputs: Value) -> bool:
        keeps_order = self.order in ("K", "A") and inputs[0].is_contiguous
        return keeps_order or self.order == "C" or len(inputs[0].spec.shape) <= 1

    def fits(self, result: Lengths, out: Lengths) -> bool:
        return broadcasts_to(result, out)

    def shortcut(self, *inputs: Value) -> Shortcut:
        x = inputs[0]
        return x if not x.spec.shape and self.infer(x.spec) == x.spec else None

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [Map(result, *inputs)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream]


COPY = Copy()
NO_VIEW = "the strides allow no view"


class Item(Copy):
    """The copy of one element, which NumPy gives as a scalar."""

    gives_scalars = True


def as_order(order: str | None) -> str:
    if order is not None and order not in ("C", "F", "A", "K", "c", "f", "a", "k"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', got {order!r}")
    return (order or "K").upper()


def axis_order(order: str, layout: TensorLayout) -> Shape:
    """The order of the axes in memory that one of NumPy's letters asks for."""
    forwards = tuple(range(layout.ndim))
    if order == "K":
        return kept_order(layout)
    if order == "A":
        order = "F" if not layout.is_contiguous and is_stored_in(forwards[::-1], layout) else "C"
    return forwards if order == "C" else forwards[::-1]


def in_order(x: Tensor, order: str | None) -> Tensor:
    """A transpose of `x` whose row-major order visits the elements in NumPy's `order`."""
    letter = as_order(order)
    if letter in "CF":
        return x if letter == "C" else x.T
    # Unlike a copy, this order leaves a broadcast axis where it is.
    is_broadcast = letter == "K" and 0 in x.layout.stride
    return x.transpose(
        common_order(x.shape, [x.layout]) if is_broadcast else axis_order(letter, x.layout)
    )


def is_stored_in(order: Shape, layout: TensorLayout) -> bool:
    return layout.dimshuffle(order).is_contiguous


def copy(x: ArrayLike, /, order: str | None = "C") -> Tensor:
    """The same values in new memory."""
    return apply(COPY if order == "C" else interned(Copy, None, as_order(order)), x)


class AsContiguous(Alias):
    """Stands for `ascontiguous` where the input's strides are not known yet."""

    def can_view(self, layout: TensorLayout) -> bool:
        return layout.is_contiguous

    def is_sure_to_alias(self, x: Value) -> bool:
        return x.is_contiguous

    def is_contiguous(self, *inputs: Value) -> bool:
        return True


def ascontiguous(x: ArrayLike, /, *, out: ArrayLike | None = None) -> Tensor:
    """`x` in row-major order: itself if it already is, and otherwise a copy.

    With `out`, which must have the shape of `x`, the values are always written there.
    """
    x = as_tensor(x)
    if out is None and not x._has_layout:
        return viewed(x, AsContiguous())
    if out is None:
        return x if x.layout.is_contiguous else apply(COPY, x)
    out = as_target(out, "ascontiguous")
    if not may_be_equal(out.shape, x.shape):
        raise ValueError(f"ascontiguous: out must have shape {x.shape}, got {out.shape}")
    check_cast("ascontiguous", x.dtype, out.dtype, "same_kind")
    return apply(COPY, x, out=out)


def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: Device | str | None = None
) -> Tensor:
    """`x` cast to `dtype`, with its axis order. `copy=False` skips a needless copy."""
    x = as_tensor(x)
    return converted(x, dtype, copy=copy).to_device(as_device(device, x.device))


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
    dtype, letter = cast_dtype(dtype), order if order in ("K", "C") else as_order(order)
    if str(casting) == "same_value":  # only the values can tell, so a trace refuses it
        np.asarray(x).astype(dtype, casting=casting)
    elif casting != "unsafe":
        check_cast("astype", x.dtype, dtype, casting)
    if not copy and dtype == x.dtype:
        if letter == "C":
            return ascontiguous(x)
        if letter == "K" or is_stored_in(axis_order(letter, x.layout), x.layout):
            return x
    return apply(interned(Copy, dtype, letter), x)


def reshape(x: ArrayLike, /, shape: Axes | Tensor, *, copy: bool | None = None) -> Tensor:
    """The elements of `x`, in row-major order, under `shape`; one length may be -1.

    It is a view where the strides allow one. `copy=True` always copies, and `copy=False` never.
    """
    tensor, lengths = as_tensor(x), as_lengths(shape, "shape")
    is_known = tensor._has_layout and not any(isinstance(length, Tensor) for length in lengths)
    if is_known and tensor.layout.try_reshape(lengths) is None:
        if copy is False:
            raise ValueError(f"reshape: {tensor.layout} takes shape {lengths} only through a copy")
        tensor, copy = apply(interned(Copy, None, "C", NO_VIEW), tensor), False
    return Reshape.of(apply(COPY, tensor) if copy else tensor, lengths)


def ravel(x: Tensor, /, order: str = "C") -> Tensor:
    """The elements on one contiguous axis: a view if they already lie so."""
    return ascontiguous(in_order(x, order)).reshape(-1)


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


@record
class FullLike(Copy):
    """`value`, broadcast to the shape of `like`. The orders "K" and "A" follow its layout."""

    reason: str = "fills new memory"
    inputs = ("like", "value")
    needs: ClassVar = {"like": DepType.SHAPE}
    broadcasts = True

    def infer(self, *inputs: Spec) -> Spec:
        like, value = inputs
        if not broadcasts_to(value.shape, like.shape):
            raise ValueError(f"full: a value of shape {value.shape} does not fill {like.shape}")
        return super().infer(like)

    def shortcut(self, *inputs: Value) -> Shortcut:
        return None

    def device_for(self, *inputs: Device) -> Device:
        like, value = inputs
        return self.destination or (value if like is CPU else like)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [Map(result, inputs[1])]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [None, upstream]


def zero_gradient(x: Tensor) -> Tensor:
    """Row-major zeros like `x`, to be updated in place."""
    return apply(FullLike(x.dtype, "C"), x, np.zeros((), x.dtype))

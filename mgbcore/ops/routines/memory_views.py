"""Views that read memory anew: as another dtype, or with any strides that stay inside it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._errors import TraceError
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, at_address
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Shortcut, Value
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Shape, Spec, is_dense, may_be_equal, product
from mgbcore.kernels.descriptions import LibraryCall, Map
from mgbcore.kernels.expression import Apply, DType, Primitive, Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.copies import FullLike
from mgbcore.ops.elementwise.complex_parts import imag, real
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.movement.joining import stack
from mgbcore.ops.routines.base import KeepsOrder, blocks
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.base import Conversion, Strided, View, broadcast_to, strided_view, viewed


@record
class Bitcast(KeepsOrder, Conversion):
    """The same bytes, as items of another dtype of the same size."""

    dtype: DType
    inputs = ("x",)
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        if x.dtype.itemsize != self.dtype.itemsize:
            raise ValueError(f"bitcast: {x.dtype} and {self.dtype} must have the same size")
        return Spec(x.shape, self.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        return [Map(result, Apply(Primitive.BITCAST, inputs, self.dtype))]

    def restored(self, original: Tensor, converted: Tensor) -> Tensor:
        return apply(Bitcast(original.dtype), converted)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        raise _no_gradient(inputs[0], result)


@record
class Regroup(LibraryOperator, Conversion):
    """The same bytes, as items of another size. The smaller that make one lie along a last axis."""

    dtype: DType
    inputs = ("x",)

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        old, new = x.dtype.itemsize, self.dtype.itemsize
        if old > new:
            return Spec((*x.shape, old // new), self.dtype)
        if old == new or not may_be_equal(x.shape[-1:], (new // old,)):
            raise ValueError(f"regroup: the last axis of {x} must make one larger {self.dtype}")
        return Spec(x.shape[:-1], self.dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        shared = min(result.layout.ndim, inputs[0].layout.ndim)
        return [LibraryCall(result, inputs, self.call, tuple(range(shared)), work_per_byte=1)]

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        (x,) = inputs
        for key in blocks(xp, x.shape[: out.ndim]):
            out[key] = x[key].ravel().view(self.dtype).reshape(out[key].shape)

    def shortcut(self, *inputs: Value) -> Shortcut:
        (x,) = inputs
        is_undoing = isinstance(x.operator, Regroup) and x.inputs[0].spec.dtype == self.dtype
        return x.inputs[0] if is_undoing and x.inputs[0].is_contiguous else None

    def restored(self, original: Tensor, converted: Tensor) -> Tensor:
        return apply(Regroup(original.dtype), converted)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        """Only complex numbers and pairs of their parts have one."""
        (x,) = inputs
        if x.dtype.kind == "c" and self.dtype == np.finfo(x.dtype).dtype:
            return [upstream[..., 0] - 1j * upstream[..., 1]]
        if self.dtype.kind == "c" and x.dtype == np.finfo(self.dtype).dtype:
            return [stack([real(upstream), -imag(upstream)], axis=-1)]
        raise _no_gradient(x, result)


def _no_gradient(x: Tensor, result: Tensor) -> TypeError:
    return TypeError(
        f"a view of {x.dtype} as {result.dtype} has no gradient. Use astype, or mg.stop_gradient"
    )


def layout_as(layout: TensorLayout, dtype: DType) -> TensorLayout:
    """The layout of a view as `dtype`. Only the last axis can take up a change of the item size."""
    old, new = layout.dtype.itemsize, dtype.itemsize
    if old == new:
        return TensorLayout(layout.shape, dtype, layout.stride)
    if not layout.ndim or (layout.size and layout.shape[-1] > 1 and layout.stride[-1] != 1):
        raise ValueError(f"view: as {dtype}, a contiguous last axis is needed, got {layout}")
    (*others, length), steps = layout.shape, layout.stride[:-1]
    moving = (step for step, count in zip(steps, others, strict=True) if count > 1 and layout.size)
    if any(count * old % new for count in (length, *moving)):
        raise ValueError(f"view: the rows of {layout} must lie in whole items of {dtype}")
    strides = [*(step * old // new for step in steps), 1]
    return TensorLayout([*others, length * old // new], dtype, strides)


def view_as(x: Tensor, dtype: DType) -> Tensor:
    if not x._is_traced:
        if x._address % (dtype.alignment if x.device.gpu is None else dtype.itemsize):
            raise ValueError(f"view: a tensor of {dtype} must be aligned, got {x._address:#x}")
        return at_address(x._storage, x._address, layout_as(x.layout, dtype), x._writable, x.device)
    if x.itemsize == dtype.itemsize:
        return x[...] if x.dtype == dtype else x._apply_view(Bitcast(dtype))
    if x._has_layout or not x.ndim:
        layout_as(x.layout if x.ndim else TensorLayout((), x.dtype), dtype)
    *others, length = lengths_of(x)
    if x.itemsize > dtype.itemsize:
        count = x.itemsize // dtype.itemsize
        return x._apply_view(Regroup(dtype)).reshape([*others, length * count])
    count = dtype.itemsize // x.itemsize
    message = f"view: the last axis of {x.dtype} must make whole items of {dtype}"
    groups = unless(length % count != 0, length // count, ValueError, message)
    return x.reshape([*others, groups, count])._apply_view(Regroup(dtype))


def view_of_memory(x: Tensor, layout: TensorLayout, offset: int) -> Tensor:
    """As `strided_view`, for a layout of any dtype. The offset counts items of that dtype."""
    if layout.dtype == x.dtype:
        return strided_view(x, layout, offset)
    old, new = x.itemsize, layout.dtype.itemsize
    if old == new:
        return view_as(strided_view(x, layout_as(layout, x.dtype), offset), layout.dtype)
    low, high = layout.span
    first, stop = (offset + low) * new // old, -(-(offset + high) * new // old)
    items = view_as(strided_view(x, TensorLayout([stop - first], x.dtype), first), layout.dtype)
    return strided_view(items, layout, offset - first * old // new)


class InMemoryOrder(View):
    """The elements of a dense tensor as a vector, in the order in which they are stored."""

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        if not is_dense(layout):
            raise ValueError(f"as_strided: a traced base must have no gaps or flips, got {layout}")
        return TensorLayout([layout.size], layout.dtype), 0

    def infer(self, *inputs: Spec) -> Spec:
        (x,) = inputs
        return Spec([product(x.shape)], x.dtype)

    def is_contiguous(self, *inputs: Value) -> bool:
        return True

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        gradient = apply(FullLike(upstream.dtype, "K"), inputs[0], np.zeros((), upstream.dtype))
        viewed(gradient, self)[...] = upstream
        return [gradient]


def layout_from_bytes(shape: Shape, strides: Shape, dtype: DType) -> TensorLayout | None:
    """None unless the strides, which count bytes, are whole items."""
    if len(shape) != len(strides) or any(stride % dtype.itemsize for stride in strides):
        return None
    return TensorLayout(shape, dtype, [stride // dtype.itemsize for stride in strides])


def as_strided(x: Tensor, layout: TensorLayout, is_writable: bool) -> Tensor:
    """A view from the first element of `x`. It must lie within the tensor that `x` is a view of.

    Outside a trace, or where the strides are open, that tensor is not known and `x` stands for it.
    """
    if not x._is_traced:
        (low, high), (lowest, highest) = layout.span, x.layout.span
        if low < lowest or high > highest:
            raise ValueError(f"as_strided: {layout} must lie within {x.layout}")
        return at_address(x._storage, x._address, layout, x._writable and is_writable, x.device)
    traced: Any = x
    base, offset = traced._base_and_offset()
    if base is None:
        raise TraceError(
            "as_strided: a traced view as another dtype does not lie where NumPy's would. "
            "Write x = x.copy() before it"
        )
    view = viewed(
        viewed(base, InMemoryOrder()), Strided(tuple(layout.shape), layout.stride, offset)
    )
    return view if x._writable and is_writable else broadcast_to(view, layout.shape)

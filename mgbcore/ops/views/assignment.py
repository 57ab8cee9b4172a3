"""Assignment as a pure operator, which is how a trace records it."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from numpy.typing import NDArray

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.builtin import Builtin, Shortcut, Value
from mgbcore.dispatch.operator import DepType, Gradients
from mgbcore.dispatch.spec import Spec, dense_like
from mgbcore.kernels.descriptions import HostCall, Map
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.copies import COPY, FullLike, copy
from mgbcore.ops.views.base import View, viewed


@record
class Overwrite(Builtin):
    """A tensor with a value written through a chain of views: the pure form of an assignment.

    The inputs are the tensor, the value, and the run-time bounds of each view in turn.
    """

    views: tuple[View, ...]
    bound_counts: tuple[int, ...]
    reason = "stores an assigned value"
    inputs = ("original", "value", "*bounds")
    needs: ClassVar = {"bounds": DepType.HOST_VALUE | DepType.HOST_VALUE_DYNOUT}

    def _chain(self, bounds: Sequence[Any]) -> Iterator[tuple[View, Sequence[Any]]]:
        for view, count in zip(self.views, self.bound_counts, strict=True):
            yield view, bounds[:count]
            bounds = bounds[count:]

    def bind(self, *values: NDArray[Any]) -> Builtin:
        views = (view.bind(*own) if own else view for view, own in self._chain(values))
        return replace(self, views=tuple(views))

    def shortcut(self, *inputs: Value) -> Shortcut:
        original, value = inputs[:2]
        is_alike = value.spec == original.spec and value.is_contiguous and original.is_contiguous
        return value if is_alike and not self.views and None not in value.spec.shape else None

    def device_for(self, *inputs: Device) -> Device:
        return inputs[0]

    def plan_key(self, *values: NDArray[Any]) -> Hashable:
        return None  # with run-time bounds, its kernels find the target on each call

    def is_contiguous(self, *inputs: Value) -> bool:
        return inputs[0].is_contiguous

    def infer(self, *inputs: Spec) -> Spec:
        counts, given = self.bound_counts, len(inputs) - 2
        if len(counts) != len(self.views) or given not in (0, sum(counts)):
            raise ValueError(
                f"overwrite: {len(self.views)} views with {counts} bounds cannot take {given}"
            )
        return inputs[0]

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        return dense_like(inputs[0])

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        original, value, *bounds = inputs
        if bounds:
            return [Map(result, original), HostCall(result, (value, *bounds), self._write)]
        part = result
        for view in self.views:
            part = part.viewed(*view.view(part.layout))
        COPY.check_out(value.layout, part.layout)
        kept = [Map(result, original)] if part.layout.size < result.layout.size else []
        return [*kept, Map(part, value)]

    def _write(self, part: Tensor, value: Tensor, *bounds: Tensor) -> None:
        for view, own in self._chain(bounds):
            part = view.view_of(part, *own)
        apply(COPY, value, out=part)

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        # The views may be valid only for the original's strides, so the gradient is laid out alike.
        kept = part = apply(FullLike(upstream.dtype, "K"), result, upstream)
        for view, own in self._chain(inputs[2:]):
            part = viewed(part, view, *own)
        written = copy(part)
        part[...] = 0
        return [kept, written]

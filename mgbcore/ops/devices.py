"""Moving a tensor to another device."""

from mgbcore._ext.core.tensor import Tensor, at_address
from mgbcore.dispatch.apply import apply, copy_to_device, current_trace
from mgbcore.dispatch.operator import Gradients
from mgbcore.kernels.device import Device, as_device
from mgbcore.kernels.records import record
from mgbcore.ops.copies import Copy, copy
from mgbcore.ops.views.base import Alias


@record
class OnStream(Alias):
    """A view of the same memory, whose operators run on another stream of the same GPU."""

    destination: Device | None = None

    def device_for(self, *inputs: Device) -> Device:
        device = super().device_for(*inputs)
        if device.gpu != inputs[0].gpu:
            raise ValueError(f"to_device: {device} does not share the memory of {inputs[0]}")
        return device

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [upstream]


def to_device(x: Tensor, device: Device | str, /, *, stream: None = None) -> Tensor:
    """The tensor on `device`: itself if it is there, a view on the same GPU, and else a copy."""
    if stream is not None:
        raise ValueError(f"to_device: name a stream in the device, as 'cuda:0:1'; got {stream!r}")
    device, is_traced = as_device(device), current_trace() is not None
    if device is x.device:
        return x
    if device.gpu != x.device.gpu:
        if is_traced:
            return apply(
                Copy(order="K", reason="arrives from another device", destination=device), x
            )
        moved = copy_to_device(x, device)
        return moved if moved.layout.is_non_overlapping else copy(moved, "K")
    if x._is_traced:
        return x._apply_view(OnStream(device))
    return at_address(x._storage, x._address, x.layout, x._writable, device)

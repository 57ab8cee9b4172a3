"""Prepares a list of kernels as segments: runs that need no GIL, and steps in Python between."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from mgbcore._errors import Site, StaleProgramError
from mgbcore._ext.call.steps import HostStep, KernelRun
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore.backends.backend import backend_between, backend_of
from mgbcore.kernels.descriptions import HostCall, MovingView, Transfer
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel

# A buffer's number -> (the slot that holds its memory in a call, its byte offset there)
SlotOf = Callable[[int], tuple[int, int]]


class KernelOnDevice(NamedTuple):
    kernel: Kernel
    device: Device
    site: Site


def prepare_segments(
    steps: Iterable[KernelOnDevice], slot_of: SlotOf, workspace: tuple[int, int] = (0, 0)
) -> list[KernelRun | HostStep]:
    """`workspace` is the slot and the offset of the memory that bands use."""

    def address_of(region: Region) -> tuple[int, int]:
        slot, start = slot_of(region.buffer)
        return slot, start + region.offset * region.dtype.itemsize

    segments: list[Any] = []
    for kernel, device, site in steps:
        if kernel.is_empty:
            continue
        prepared = _prepare(kernel, device)
        if isinstance(prepared, PreparedKernel):
            if not (segments and isinstance(segments[-1], list)):
                segments.append([])
            addresses = [*map(address_of, kernel.operands), *[workspace] * kernel.has_workspace]
            segments[-1].append((prepared, addresses, site))
            continue
        operands = [(*address_of(x), x.layout) for x in kernel.operands]
        moved_slot = operands.pop(0)[0] if isinstance(kernel, MovingView) else None
        segments.append(derive(HostStep, prepared, operands, moved_slot, site))
    return [derive(KernelRun, x) if isinstance(x, list) else x for x in segments]


def _prepare(kernel: Kernel, device: Device) -> PreparedKernel | Callable[..., object]:
    match kernel:
        case HostCall():
            return kernel.function
        case MovingView():
            return partial(_checked_view, kernel.function, kernel.target.layout)
        case Transfer():
            return backend_between(kernel.origin, device).prepare(kernel, device)
    return backend_of(device).prepare(kernel, device)


def _checked_view(
    view_of: Callable[..., Tensor], planned: TensorLayout, *tensors: Tensor
) -> Tensor:
    view = view_of(*tensors)
    if view.layout != planned:
        raise StaleProgramError(f"a view planned as {planned} is now {view.layout}")
    return view

"""Hands each kernel to its device's back end. CUDA's is imported when a GPU is first asked for."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mgbcore._errors import Site, StaleProgramError
from mgbcore._ext.call import arenas
from mgbcore._ext.call.steps import HostStep, KernelRun
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.backends.cpu import backend as cpu
from mgbcore.backends.cpu.products import is_for_blas
from mgbcore.kernels.descriptions import HostCall, Kernel, LibraryCall, MovingView, Transfer
from mgbcore.kernels.device import CPU, Device, as_device


class PlacedKernel(NamedTuple):
    kernel: Kernel
    device: Device
    site: Site


def require_cupy(device: Device) -> None:
    if not _has_used_cuda() and find_spec("cupy") is None:
        raise RuntimeError(
            f"{device} needs CuPy, which is not installed. It comes with mgbcore's 'cuda' extra"
        )


def available_devices() -> tuple[Device, ...]:
    if find_spec("cupy") is None:
        return (CPU,)
    from mgbcore.backends.cuda.driver import gpu_count

    return (CPU, *(Device(f"cuda:{gpu}") for gpu in range(gpu_count())))


def allocate_on_gpu(layout: TensorLayout, device: Device) -> Tensor:
    require_cupy(device)
    from mgbcore.backends.cuda.memory import allocate

    return allocate(layout, device)


def with_gpu_current(gpu: int) -> AbstractContextManager[None]:
    require_cupy(Device(f"cuda:{gpu}"))
    from mgbcore.backends.cuda.exchange import with_gpu_current

    current: AbstractContextManager[None] = with_gpu_current(gpu)
    return current


def borrow_from_gpu(owner: object, gpu: int) -> tuple[object, Device]:
    """The storage and the device of a tensor over another library's memory."""
    require_cupy(device := Device(f"cuda:{gpu}"))
    from mgbcore.backends.cuda.exchange import borrow

    return borrow(owner, gpu), device


def hand_back(arrays: Iterable[object]) -> None:
    """Ends a call that was given these arrays: their libraries' streams wait for our work."""
    if _has_used_cuda():
        from mgbcore.backends.cuda import exchange

        exchange.hand_back(arrays)


def transferred(x: Tensor, device: Device) -> Tensor:
    """A copy of a dense tensor in another memory."""
    require_cupy(device)
    from mgbcore.backends.cuda.transfer import copied

    return copied(x, device)


def prepare_segments(
    steps: Iterable[PlacedKernel], slot_of: cpu.SlotOf
) -> list[KernelRun | HostStep]:
    """Runs of CPU kernels that need no GIL, with the steps that Python takes between them."""
    segments: list[KernelRun | HostStep] = []
    for is_in_python, run in groupby(steps, _is_in_python):
        if is_in_python:
            segments += [_host_step(step, slot_of) for step in run if not step.kernel.is_empty]
        else:
            segments.append(cpu.prepare_run([(kernel, site) for kernel, _, site in run], slot_of))
    return segments


def _is_in_python(step: PlacedKernel) -> bool:
    if step.device is CPU and isinstance(step.kernel, LibraryCall):
        return not is_for_blas(step.kernel)
    return step.device is not CPU or isinstance(step.kernel, HostCall | MovingView | Transfer)


def _host_step(step: PlacedKernel, slot_of: cpu.SlotOf) -> HostStep:
    kernel, device, site = step
    operands = [(*cpu.address_of(x, slot_of), x.layout) for x in (kernel.target, *kernel.sources)]
    if isinstance(kernel, HostCall):
        return HostStep(kernel.function, operands, None, site)
    if isinstance(kernel, MovingView):
        return _moving_view(kernel, operands, site)
    if isinstance(kernel, LibraryCall) and device is CPU:
        return HostStep(partial(_call_numpy, kernel), operands, None, site)
    require_cupy(device)
    from mgbcore.backends.cuda import backend, transfer

    launch = transfer.transfer if isinstance(kernel, Transfer) else backend.prepare(kernel, device)
    return HostStep(launch, operands, None, site)


def _call_numpy(kernel: LibraryCall, *tensors: Tensor) -> None:
    with np.errstate(all="ignore"):
        kernel.function(np, *[x.numpy() for x in tensors])


def _moving_view(
    kernel: MovingView, operands: list[tuple[int, int, TensorLayout]], site: Site
) -> HostStep:
    (slot, _, planned), *sources = operands

    def checked_view(*tensors: Tensor) -> Tensor:
        view = kernel.function(*tensors)
        if view.layout != planned:
            raise StaleProgramError(f"a view planned as {planned} is now {view.layout}")
        return view

    return HostStep(checked_view, sources, slot, site)


def _has_used_cuda() -> bool:
    return "mgbcore.backends.cuda.memory" in sys.modules


def synchronize(device: Device | str | None = None) -> None:
    """Waits for the work on a device and for its GPU's transfers; by default, for all work."""
    chosen = None if device is None else as_device(device)
    if _has_used_cuda():
        from mgbcore.backends.cuda import memory, streams

        streams.synchronize(chosen)
        memory.collect()


def empty_cache() -> None:
    """Returns the arenas and blocks that are kept for reuse to the system, on every device."""
    arenas.empty_cache()
    if _has_used_cuda():
        from mgbcore.backends.cuda import memory, transfer

        memory.empty_cache()
        transfer.empty_cache()

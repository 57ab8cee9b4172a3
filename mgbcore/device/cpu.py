"""The CPU back end: turns kernel descriptions into prepared stages."""

from collections.abc import Callable, Iterable
from itertools import groupby

from mgbcore._errors import StaleProgramError
from mgbcore._ext.copy import CopyKernel
from mgbcore._ext.executable import HostStep
from mgbcore._ext.kernel import Kernel as PreparedKernel
from mgbcore._ext.map import MapKernel
from mgbcore._ext.steps import KernelRun
from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import Region
from mgbcore.device.instructions import assemble
from mgbcore.device.kernels import HostCall, Kernel, Map, MovingView

# A buffer's number -> (the slot that holds its memory in a call, its byte offset there)
Locate = Callable[[int], tuple[int, int]]


def prepare_stages(kernels: Iterable[Kernel], locate: Locate) -> list[KernelRun | HostStep]:
    """Runs of kernels that need no GIL, with the host steps between them."""
    stages: list[KernelRun | HostStep] = []
    for _, run in groupby(kernels, lambda kernel: isinstance(kernel, HostCall | MovingView)):
        batch = list(run)
        on_host = [kernel for kernel in batch if isinstance(kernel, HostCall | MovingView)]
        stages += [_host_step(kernel, locate) for kernel in on_host] or [prepare_run(batch, locate)]
    return stages


def prepare_run(kernels: Iterable[Kernel], locate: Locate) -> KernelRun:
    return KernelRun([
        (_prepare(kernel), [_place(region, locate) for region in (kernel.target, *kernel.sources)])
        for kernel in kernels
        if kernel.target.layout.size
    ])  # fmt: skip


def _prepare(kernel: Kernel) -> PreparedKernel:
    target, sources = kernel.target.layout, [source.layout for source in kernel.sources]
    match kernel:
        case Map(value=Region()):
            return CopyKernel(target, *sources)
        case Map():
            return MapKernel(target, sources, assemble(kernel))
    raise TypeError(f"a {kernel.name} runs only inside a compiled function")


def _place(region: Region, locate: Locate) -> tuple[int, int]:
    slot, start = locate(region.buffer)
    return slot, start + region.offset * region.dtype.itemsize


def _host_step(kernel: HostCall | MovingView, locate: Locate) -> HostStep:
    target, *sources = [
        (*_place(region, locate), region.layout) for region in (kernel.target, *kernel.sources)
    ]
    if isinstance(kernel, HostCall):
        return HostStep(kernel.function, [target, *sources], None)
    slot, _, planned = target

    def checked_view(*tensors: Tensor) -> Tensor:
        view = kernel.function(*tensors)
        if view.layout != planned:
            raise StaleProgramError(f"a view planned as {planned} is now {view.layout}")
        return view

    return HostStep(checked_view, sources, slot)

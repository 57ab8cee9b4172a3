"""The CPU's `Backend`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mgbcore._ext.call.arenas import empty_cache as empty_cache
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, uninitialized
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore.backends.cpu.preparation import prepare_kernel
from mgbcore.backends.cpu.products import is_for_blas
from mgbcore.kernels.descriptions import Convolve, LibraryCall
from mgbcore.kernels.device import Device
from mgbcore.kernels.kernel import Kernel

if TYPE_CHECKING:
    from mgbcore.schedule.schedule import Schedule


def prepare(kernel: Kernel, device: Device) -> PreparedKernel | Callable[..., object]:
    if isinstance(kernel, LibraryCall) and not is_for_blas(kernel):
        return partial(_call_numpy, kernel.function)
    return prepare_kernel(kernel)


def _call_numpy(function: Callable[..., None], *tensors: Tensor) -> None:
    with np.errstate(all="ignore"):
        function(np, *[x.numpy() for x in tensors])


# Eager calls need neither rewrite, so importing the package does not load them.
def fuse(schedule: "Schedule") -> None:
    from mgbcore.backends.cpu.gather_sum import fuse_gather_sums

    fuse_gather_sums(schedule)


def overlap(schedule: "Schedule") -> None:
    from mgbcore.backends.cpu.parallel_scatters import pair_scatters

    pair_scatters(schedule)


def can_band(kernel: Kernel, *, is_shared: bool) -> bool:
    """A library call may need the GIL. A convolution packs its weights again for each band."""
    return not isinstance(kernel, LibraryCall) and (is_shared or type(kernel) is not Convolve)


def allocate(layout: TensorLayout, device: Device) -> Tensor:
    return uninitialized(layout)


def transfer(x: Tensor, device: Device) -> Tensor:
    return x.copy("K")


def synchronize(device: Device | None) -> None:
    """A kernel has ended by the time its call returns."""

"""The CPU's `Backend`. What eager calls never need is imported at its first use."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from mgbcore._ext.call.arenas import empty_cache as empty_cache
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, uninitialized
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore.backends.cpu.library_calls import prepare_library_call
from mgbcore.backends.cpu.preparation import prepare_kernel
from mgbcore.backends.cpu.products import is_native_product
from mgbcore.kernels.descriptions import LibraryCall
from mgbcore.kernels.device import Device
from mgbcore.kernels.kernel import Kernel

if TYPE_CHECKING:
    from mgbcore.schedule.schedule import Schedule


def prepare(kernel: Kernel, device: Device) -> PreparedKernel | Callable[..., object]:
    if isinstance(kernel, LibraryCall) and not is_native_product(kernel):
        return prepare_library_call(kernel)
    if not kernel.is_made_by_a_pass:
        return prepare_kernel(kernel)
    from mgbcore.backends.cpu.bands import prepare_bands
    from mgbcore.backends.cpu.gather_sum import GatherSum
    from mgbcore.schedule.bands import Bands

    assert isinstance(kernel, Bands | GatherSum)
    return prepare_bands(kernel) if isinstance(kernel, Bands) else kernel.prepared()


def fuse(schedule: "Schedule") -> None:
    from mgbcore.backends.cpu.gather_sum import fuse_gather_sums

    fuse_gather_sums(schedule)


def overlap(schedule: "Schedule") -> None:
    from mgbcore.backends.cpu.parallel_scatters import pair_scatters

    pair_scatters(schedule)


def can_band(kernel: Kernel) -> bool:
    return not kernel.is_made_by_a_pass


def allocate(layout: TensorLayout, device: Device) -> Tensor:
    return uninitialized(layout)


def transfer(x: Tensor, device: Device) -> Tensor:
    return x.copy("K")


def synchronize(device: Device | None) -> None:
    """A kernel has ended by the time its call returns."""

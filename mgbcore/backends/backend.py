"""What a back end offers, and which one a device has. CUDA's is imported when first needed."""

import sys
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore.backends.cpu import backend as cpu
from mgbcore.kernels.device import CPU, Device, as_device
from mgbcore.kernels.kernel import Kernel

if TYPE_CHECKING:
    from mgbcore.schedule.schedule import Schedule


class Backend(Protocol):
    """All that the layers above know of a kind of device. Each back end is a module."""

    def prepare(self, kernel: Kernel, device: Device) -> PreparedKernel | Callable[..., object]:
        """Something that runs the kernel: without the GIL, or as a function of its tensors."""

    def fuse(self, schedule: "Schedule") -> None:
        """Merges its devices' steps into kernels that it alone has. This follows `inline_maps`."""

    def can_band(self, kernel: Kernel) -> bool:
        """Whether it can run slices of the kernel in bands."""

    def overlap(self, schedule: "Schedule") -> None:
        """Joins its devices' steps that should run at once. This follows all other passes."""

    def allocate(self, layout: TensorLayout, device: Device) -> Tensor:
        """A dense tensor whose values are not set."""

    def transfer(self, x: Tensor, device: Device) -> Tensor:
        """A copy of a dense tensor, into or out of the memory of one of its devices."""

    def synchronize(self, device: Device | None) -> None:
        """Waits for the work on one device, or on all."""

    def empty_cache(self) -> None:
        """Gives the memory that it keeps for reuse back to the system."""


def backend_of(device: Device) -> Backend:
    return cpu if device is CPU else cuda_backend(device)


def backend_between(source: Device, target: Device) -> Backend:
    """The back end that moves data from one device to the other."""
    return backend_of(source if target is CPU else target)


def cuda_backend(device: Device | str = "cuda"):  # type: ignore[no-untyped-def] # it gives a module
    if not _has_used_cuda() and find_spec("cupy") is None:
        raise RuntimeError(
            f"{as_device(device)} needs CuPy, which is not installed. "
            "It comes with mgbcore's 'cuda' extra"
        )
    from mgbcore.backends.cuda import backend

    return backend


def _has_used_cuda() -> bool:
    return "mgbcore.backends.cuda.memory" in sys.modules


def _used_backends() -> list[Backend]:
    return [cpu, cuda_backend()] if _has_used_cuda() else [cpu]


def available_devices() -> tuple[Device, ...]:
    count = 0 if find_spec("cupy") is None else cuda_backend().gpu_count()
    return (CPU, *(Device(f"cuda:{gpu}") for gpu in range(count)))


def hand_back(arrays: Iterable[object]) -> None:
    """Ends a call that was given these arrays: their libraries' streams wait for our work."""
    if _has_used_cuda():
        cuda_backend().hand_back(arrays)


def synchronize(device: Device | str | None = None) -> None:
    """Waits for the work on a device and for its GPU's transfers; by default, for all work."""
    chosen = None if device is None else as_device(device)
    for backend in _used_backends():
        backend.synchronize(chosen)


def empty_cache() -> None:
    """Returns the arenas and blocks that are kept for reuse to the system, on every device."""
    for backend in _used_backends():
        backend.empty_cache()

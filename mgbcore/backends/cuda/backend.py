"""CUDA's `Backend`, with the functions that share a GPU's memory with other libraries."""

from functools import cache, partial
from importlib import import_module

from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.symbols import derived
from mgbcore._ext.core.tensor import Tensor
from mgbcore.backends.cuda import driver, memory, streams, windows
from mgbcore.backends.cuda import transfer as transfers
from mgbcore.backends.cuda.driver import gpu_count
from mgbcore.backends.cuda.exchange import as_cupy, borrow, cupy_view, hand_back, with_gpu_current
from mgbcore.backends.cuda.indexing import prepare_check, prepare_gather, prepare_scatter
from mgbcore.backends.cuda.launch import Prepared
from mgbcore.backends.cuda.maps import prepare_map
from mgbcore.backends.cuda.masks import prepare_coordinates, prepare_masked
from mgbcore.backends.cuda.memory import allocate, in_order
from mgbcore.backends.cuda.reductions import prepare_reduce
from mgbcore.backends.cuda.streams import queue_of
from mgbcore.backends.cuda.transfer import copied as transfer
from mgbcore.kernels.descriptions import (
    Boxes,
    CheckIndices,
    Compact,
    Convolve,
    Coordinates,
    Gather,
    LibraryCall,
    Map,
    MaskedScatter,
    Reduce,
    Resample,
    Sample,
    Scatter,
    Transfer,
)
from mgbcore.kernels.device import Device
from mgbcore.kernels.kernel import Kernel
from mgbcore.schedule.schedule import Schedule

__all__ = [
    "allocate",
    "as_cupy",
    "borrow",
    "gpu_count",
    "hand_back",
    "transfer",
    "with_gpu_current",
]


def fuse(schedule: Schedule) -> None:
    """Does nothing: CUDA has no fused kernels beyond the common ones."""


def can_band(kernel: Kernel) -> bool:
    """Never, since a band that fits a cache is too little work for a launch."""
    return False


def overlap(schedule: Schedule) -> None:
    """Does nothing: on a GPU, work overlaps only on streams that the user chooses."""


def synchronize(device: Device | None) -> None:
    streams.synchronize(device)
    memory.collect()


def empty_cache() -> None:
    memory.empty_cache()
    transfers.empty_cache()


@derived
def prepare(kernel: Kernel, device: Device) -> Prepared:
    """Returns a function of the kernel's operands, which compiles on its first call."""
    if isinstance(kernel, Transfer):
        return transfers.transfer
    assert device.gpu is not None
    launch, gpu = _prepare(kernel), device.gpu

    @cache
    def tables() -> list[Tensor]:
        arrays = windows.tables_of(kernel) if isinstance(kernel, Resample) else []
        return [transfer(as_tensor(array), device) for array in arrays]

    def run(*given: Tensor) -> None:
        operands = *given, *tables()
        memories, count = [x._storage for x in operands], len(kernel.targets)
        with in_order(queue_of(gpu, device.stream), memories[:count], memories[count:]):
            launch(*operands)

    return run


def _prepare(kernel: Kernel) -> Prepared:
    match kernel:
        case Map():
            return prepare_map(kernel)
        case Reduce():
            return prepare_reduce(kernel)
        case Gather():
            return prepare_gather(kernel)
        case Scatter():
            return prepare_scatter(kernel)
        case CheckIndices():
            return prepare_check(kernel)
        case Compact() | MaskedScatter():
            return prepare_masked(kernel)
        case Coordinates():
            return prepare_coordinates(kernel)
        case Resample():
            return windows.prepare_resample(kernel)
        case Sample():
            return windows.prepare_sample(kernel)
        case Convolve():
            return windows.prepare_convolve(kernel)
        case Boxes():
            return windows.prepare_boxes(kernel)
        case LibraryCall():
            return partial(_call_cupy, kernel)
    raise TypeError(f"a {kernel.name} runs only on the CPU")


def _call_cupy(kernel: LibraryCall, *tensors: Tensor) -> None:
    """Unless it is asked to raise, CuPy gives NaN for a singular matrix."""
    with import_module("cupyx").errstate(linalg="raise" if kernel.can_fail else "ignore"):
        kernel.function(driver.cupy, *map(cupy_view, tensors))

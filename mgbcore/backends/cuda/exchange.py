"""Shares a GPU's memory with other libraries, and orders their streams' work with ours."""

import sys
from collections.abc import Iterable
from typing import Any

from mgbcore._ext.core.tensor import Tensor
from mgbcore.backends.cuda import driver
from mgbcore.backends.cuda.memory import Memory
from mgbcore.backends.cuda.streams import DEFAULT, queue_of
from mgbcore.kernels.device import Device

# Stream numbers in DLPack and in the CUDA array interface. Larger ones are handles.
NO_STREAM, LEGACY_STREAM, PER_THREAD_STREAM = -1, 1, 2


def with_gpu_current(gpu: int) -> Any:
    """A context that makes a GPU current, so that a producer finds its own current stream there."""
    return driver.cupy.cuda.Device(gpu)


def borrow(owner: object, gpu: int) -> tuple[Memory, Device]:
    """The storage and device of memory that its producer has made ready on the default stream."""
    default = queue_of(gpu, DEFAULT)
    memory = Memory(owner, None, default.mark())
    memory.guest = default
    return memory, Device(f"cuda:{gpu}")


def lend(tensor: Tensor, stream: int | None) -> None:
    """Makes a consumer's stream wait for all of our work on the tensor, since it may write too.

    If `stream` is None the consumer named none, and is told to follow the default stream.
    """
    memory, default = tensor._storage, queue_of(tensor.device.gpu, DEFAULT)
    with default:
        for mark in memory.marks(is_written=True) if stream != NO_STREAM else ():
            if stream in (None, LEGACY_STREAM):
                default.follow(mark)
            else:
                # The event must outlive the call.
                event = mark.recorded().event
                driver.cupy.cuda.runtime.streamWaitEvent(stream, event.ptr)
    memory.guest = default
    if stream != LEGACY_STREAM:
        memory.stranger_on = default.gpu


def hand_back(arrays: Iterable[object]) -> None:
    """Makes the current stream of each CuPy or PyTorch array wait for our work on that array.

    The default stream already follows all work on borrowed memory.
    """
    for gpu, stream in set(filter(None, map(_current_stream, arrays))):
        if stream > PER_THREAD_STREAM:  # CUDA itself orders the default streams
            with (default := queue_of(gpu, DEFAULT)):
                event = default.record().event
                driver.cupy.cuda.runtime.streamWaitEvent(stream, event.ptr)


def _current_stream(array: Any) -> tuple[int, int] | None:
    """The GPU of another library's array, and the stream that the library would use there."""
    if isinstance(array, driver.cupy.ndarray):
        return array.device.id, driver.cupy.cuda.get_current_stream(array.device.id).ptr
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor) and array.is_cuda:
        return array.device.index, torch.cuda.current_stream(array.device).cuda_stream
    return None


def as_cupy(producer: Any) -> Any:
    """Wraps an object that has the CUDA array interface in one that supports DLPack."""
    _, is_read_only = producer.__cuda_array_interface__["data"]
    array = driver.cupy.asarray(producer)
    return _ReadOnly(array) if is_read_only else array


class _ReadOnly:
    """Exports a legacy capsule, which we import as read-only. CuPy has no read-only arrays."""

    def __init__(self, array: Any) -> None:
        self._array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, *, stream: int, max_version: object = None) -> Any:
        return self._array.__dlpack__(stream=stream)


def cupy_view(x: Tensor) -> Any:
    """A CuPy array over a tensor. The caller must order its work and keep the memory alive."""
    cuda = driver.cupy.cuda
    low, high = (end * x.itemsize for end in x.layout.span)
    memory = cuda.UnownedMemory(x._address + low, high - low, None, x.device.gpu)
    # CuPy's matmul refuses a negative stride on a batch axis that it broadcasts.
    strides = [abs(step) if n == 1 else step for n, step in zip(x.shape, x.strides, strict=True)]
    return driver.cupy.ndarray(x.shape, x.dtype, cuda.MemoryPointer(memory, -low), strides)

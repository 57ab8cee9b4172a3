"""Shares a GPU's memory with other libraries, whose streams take the place of ours."""

from typing import Any

from mgbcore._ext.tensor import Tensor
from mgbcore.device.cuda import driver
from mgbcore.device.cuda.memory import Memory
from mgbcore.device.cuda.streams import DEFAULT, queue_of

# Stream numbers in DLPack and in the CUDA array interface. Larger ones are handles.
NO_STREAM, LEGACY_STREAM = -1, 1


def with_gpu_current(gpu: int) -> Any:
    """A producer looks for its current stream on the current GPU. That stream stays as it is."""
    return driver.cupy.cuda.Device(gpu)


def borrow(owner: object, gpu: int) -> Memory:
    """Storage for memory that its producer has made ready on the default stream."""
    default = queue_of(gpu, DEFAULT)
    memory = Memory(owner, None, default.mark())
    memory.guest = default
    return memory


def lend(tensor: Tensor, stream: int | None) -> None:
    """Makes a consumer's stream wait for all of our work on the tensor, since it may write too.

    For None the consumer names no stream, and is told to follow the default one.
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


def as_cupy(producer: object) -> Any:
    """An array that speaks DLPack, over the memory of one that has the CUDA array interface."""
    return driver.cupy.asarray(producer)


def cupy_view(x: Tensor) -> Any:
    """For work that the caller puts in order. It does not keep the memory alive."""
    cuda = driver.cupy.cuda
    low, high = (end * x.itemsize for end in x.layout.span)
    memory = cuda.UnownedMemory(x._address + low, high - low, None, x.device.gpu)
    return driver.cupy.ndarray(x.shape, x.dtype, cuda.MemoryPointer(memory, -low), x.strides)

"""Blocks of a GPU's memory, which remember the streams that use them.

CuPy's pool hands a freed block straight back to the stream that allocated it, its *home*. So a
block that other streams have used is held until their work on it is done.
"""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, at_address
from mgbcore.backends.cuda import driver
from mgbcore.backends.cuda.streams import Mark, Queue, queue_of, used_gpus
from mgbcore.kernels.device import Device

# Past this many held blocks the host waits, so that it cannot run far ahead and fill the GPU.
_MOST_HELD = 32


class _Released(NamedTuple):
    block: object
    marks: list[Mark]
    stranger_on: int | None


_released: deque[_Released] = deque()
_held: deque[_Released] = deque()  # those of them whose events are recorded
_collecting = threading.RLock()


class Memory:
    """The storage of tensors on a GPU. `block` owns the bytes; a borrowed one has no home."""

    __slots__ = ("block", "guest", "home", "reads", "stranger_on", "written")

    def __init__(self, block: object, home: Queue | None, written: Mark) -> None:
        self.block, self.home, self.written = block, home, written
        self.reads: dict[Queue, Mark] = {}
        self.guest: Queue | None = None  # a queue on which another library may use the memory
        self.stranger_on: int | None = None  # the GPU, if that library may use a stream of its own

    def marks(self, *, is_written: bool) -> list[Mark]:
        """The marks that a read of the memory must wait for, or a write if `is_written`."""
        marks = [self.written, *self.reads.copy().values()] if is_written else [self.written]
        return marks if self.guest is None else [*marks, self.guest.mark()]

    def __del__(self, release: Any = _released.append, record: Any = _Released) -> None:
        # The collector may run this anywhere, even in a forked child, so it makes no CUDA call.
        # In a cycle it also destroys the marks' events, so `collect` must record new ones.
        marks = [
            mark._replace(event=None)
            for mark in self.marks(is_written=True)
            if mark.queue is not self.home
        ]
        if marks or self.stranger_on is not None:
            release(record(self.block, marks, self.stranger_on))


@contextmanager
def in_order(
    queue: Queue, written: Sequence[Memory], read: Sequence[Memory], *, is_awaited: bool = False
) -> Iterator[None]:
    """Work that is put on the queue inside the block follows all that it conflicts with.

    Pass `is_awaited` if other queues are sure to wait for the work, to record its event at once.
    """
    with queue:
        for memory in written:
            for mark in memory.marks(is_written=True):
                queue.follow(mark)
        for memory in read:
            for mark in memory.marks(is_written=False):
                queue.follow(mark)
        try:
            yield
        finally:
            mark = queue.record() if is_awaited else queue.mark()
            for memory in read:
                memory.reads[queue] = mark
            for memory in written:
                memory.written, memory.reads = mark, {}
            # Another library may use its memory without notice, so its queue waits now.
            for memory in (*written, *read):
                if memory.guest and memory.guest is not queue:
                    with memory.guest:
                        memory.guest.follow(mark)


def allocate(layout: TensorLayout, device: Device, stream: int | None = None) -> Tensor:
    """A dense tensor from the pool of a stream, by default the device's own."""
    assert device.gpu is not None
    home = queue_of(device.gpu, device.stream if stream is None else stream)
    nbytes = max(layout.size * layout.dtype.itemsize, 1)
    if _released or _held:
        collect()
    with home:
        try:
            block = driver.cupy.cuda.alloc(nbytes)
        except MemoryError:
            collect(0)
            block = driver.cupy.cuda.alloc(nbytes)
    # The block's last owner may still be at work on the home stream.
    return at_address(Memory(block, home, home.mark()), block.ptr, layout, True, device)


def collect(most_held: int = _MOST_HELD) -> None:
    """Lets go of the blocks that no stream uses any more, and waits until few enough are left."""
    with _collecting:
        while _released:
            released = _released.popleft()
            if released.stranger_on is not None:
                driver.cupy.cuda.Device(released.stranger_on).synchronize()
            _held.append(released._replace(marks=[mark.recorded() for mark in released.marks]))
        while _held and (len(_held) > most_held or all(x.event.done for x in _held[0].marks)):
            for mark in _held[0].marks:
                mark.event.synchronize()
            _held.popleft()


def empty_cache() -> None:
    collect(0)
    for gpu in used_gpus():
        with driver.cupy.cuda.Device(gpu):
            driver.cupy.get_default_memory_pool().free_all_blocks()

"""Copies between the host and a GPU, or between two GPUs, on streams of their own.

The host's side goes through *pieces*, which are pinned bounce buffers, so that the CPU fills one
while the GPU empties another. An upload returns once it has filled its last piece.
"""

import threading
from collections import defaultdict, deque
from typing import Any

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, at_address, uninitialized
from mgbcore.backends.cuda import driver
from mgbcore.backends.cuda.memory import allocate, in_order
from mgbcore.backends.cuda.streams import DOWNLOADS, UPLOADS, Queue, queue_of
from mgbcore.kernels.device import CPU, Device

PIECE_BYTES = 8 << 20
_PIECES = 8


class _Piece:
    def __init__(self) -> None:
        self.pinned = driver.cupy.cuda.alloc_pinned_memory(PIECE_BYTES)
        self.event: Any = None  # of the last copy that used it

    @property
    def is_free(self) -> bool:
        return self.event is None or self.event.done

    def when_free(self, nbytes: int) -> Tensor:
        if self.event is not None:
            self.event.synchronize()
        return at_address(self.pinned, self.pinned.ptr, TensorLayout(nbytes, "u1"), True, None)


class _Staging:
    """The bounce buffers of one queue, which are made on demand and then reused in turn."""

    def __init__(self) -> None:
        self.lock, self._pieces = threading.Lock(), deque[_Piece]()

    def take(self, *, in_hand: int = 0) -> _Piece:
        """The oldest piece, or a new one if all are `in_hand` or the oldest is still busy."""
        count = len(self._pieces)
        if count <= in_hand or (count < _PIECES and not self._pieces[0].is_free):
            self._pieces.appendleft(_Piece())
        self._pieces.rotate(-1)
        return self._pieces[-1]

    def clear(self) -> None:
        with self.lock:
            while self._pieces:
                self._pieces.pop().when_free(0)


_stagings: defaultdict[Queue, _Staging] = defaultdict(_Staging)


def empty_cache() -> None:
    for buffers in list(_stagings.values()):
        buffers.clear()
    driver.cupy.get_default_pinned_memory_pool().free_all_blocks()


def transfer(target: Tensor, source: Tensor) -> None:
    """Copies between tensors that have the same dense layout and lie in different memories."""
    if source.device.gpu is None:
        _upload(target, source)
    elif target.device.gpu is None:
        _download(target, source)
    else:
        queue = queue_of(target.device.gpu, UPLOADS)
        with in_order(queue, [target._storage], [source._storage], is_awaited=True):
            _copy(queue, target._address, source._address, source.nbytes)


def _upload(target: Tensor, source: Tensor) -> None:
    queue = queue_of(target.device.gpu, UPLOADS)
    buffers = _stagings[queue]
    with buffers.lock, in_order(queue, [target._storage], [], is_awaited=True):
        for start in range(0, source.nbytes, PIECE_BYTES):
            piece, part = buffers.take(), _bytes_from(source, start)
            piece.when_free(part.size)[...] = part
            _copy(queue, target._address + start, piece.pinned.ptr, part.size)
            piece.event = queue.record().event


def _download(target: Tensor, source: Tensor) -> None:
    queue = queue_of(source.device.gpu, DOWNLOADS)
    buffers = _stagings[queue]
    under_way: deque[tuple[_Piece, Tensor]] = deque()
    with buffers.lock, in_order(queue, [], [source._storage], is_awaited=True):
        for start in range(0, source.nbytes, PIECE_BYTES):
            if len(under_way) == _PIECES:
                _unload(*under_way.popleft())
            piece, part = buffers.take(in_hand=len(under_way)), _bytes_from(target, start)
            _copy(queue, piece.pinned.ptr, source._address + start, part.size)
            piece.event = queue.record().event
            under_way.append((piece, part))
        for piece, part in under_way:
            _unload(piece, part)


def _unload(piece: _Piece, part: Tensor) -> None:
    part[...] = piece.when_free(part.size)


def _bytes_from(x: Tensor, start: int) -> Tensor:
    layout = TensorLayout(min(x.nbytes - start, PIECE_BYTES), "u1")
    return at_address(x._storage, x._address + start, layout, x._writable, None)


def _copy(queue: Queue, target: int, source: int, nbytes: int) -> None:
    runtime = driver.cupy.cuda.runtime
    runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, queue.stream.ptr)


def copied(x: Tensor, device: Device) -> Tensor:
    """A copy of a dense tensor in another memory."""
    # Use the upload stream's pool: a block from the device's stream would wait for its kernels.
    copy = uninitialized(x.layout) if device is CPU else allocate(x.layout, device, UPLOADS)
    if x.size:
        transfer(copy, x)
    return copy

"""Two GPUs in the host's memory, with a record of what is ordered after what.

Work is done at once, but each stream has a vector clock that only events and synchronisation
advance. Two accesses to one block, of which one writes, must be ordered by those clocks; bytes keep
their history when a pool hands them out again. A copy to pinned memory arrives only once the host
has waited for it.
"""

import ctypes
import itertools
import random
import threading
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from operator import attrgetter

import numpy as np
from cupy_backends.cuda.api import runtime

GPUS = 2
LARGEST_BLOCK = 1 << 32
# CUDA's numbers for the attributes and errors that CuPy does not name.
_MAJOR_CAPABILITY, _MINOR_CAPABILITY, _OUT_OF_MEMORY, _NOT_READY = 75, 76, 2, 600
ATTRIBUTES = {
    _MAJOR_CAPABILITY: 9,
    _MINOR_CAPABILITY: 0,
    runtime.cudaDevAttrMultiProcessorCount: 132,
    runtime.cudaDevAttrWarpSize: 32,
}

_lock = threading.RLock()
_current = threading.local()
_coin = random.Random(0)
_handles = itertools.count(100)
_host_clock = Counter()
_arrivals = []  # (stream, time, address, bytes) of the copies that are on their way to the host
_allocations, _streams, _events = {}, {}, {}
_blocks = []  # in the order of their addresses
log = []  # (what, stream)


class HazardError(AssertionError):
    pass


def locked(function):
    @wraps(function)
    def under_lock(*args, **kwargs):
        with _lock:
            return function(*args, **kwargs)

    return under_lock


def current_gpu():
    return getattr(_current, "gpu", 0)


class Stream:
    def __init__(self, gpu):
        self.gpu, self.clock = gpu, Counter()

    @locked
    def synchronize(self):
        _host_reaches(self.clock)
        log.append(("synchronize", self))

    @locked
    def submit(self, what, read, written):
        """Records work that reads and writes the blocks at these addresses."""
        self.clock |= _host_clock
        self.clock[self] += 1
        log.append((what, self))
        for address, writes in [*((x, False) for x in read), *((x, True) for x in written)]:
            if (block := block_at(address)) is None:
                raise HazardError("the GPU is given memory that is neither its own nor pinned")
            if not (block.is_pinned or what == "copy" or block.gpu == self.gpu):
                raise HazardError(f"{what} on GPU {self.gpu} uses memory of GPU {block.gpu}")
            block.access(self, what, writes=writes)


@locked
def stream_at(handle):
    if handle > runtime.streamPerThread:
        return _streams[handle]
    thread = threading.get_ident() if handle == runtime.streamPerThread else None
    return _streams.setdefault((current_gpu(), thread), Stream(current_gpu()))


@locked
def _create_stream(flags, priority):
    _streams[handle := next(_handles)] = Stream(current_gpu())
    return handle


@locked
def _synchronize_gpu(gpu=None):
    for stream in list(_streams.values()):
        if stream.gpu == (current_gpu() if gpu is None else gpu):
            stream.synchronize()


def _host_reaches(clock):
    _host_clock.update(clock - _host_clock)
    for arrival in list(_arrivals):
        stream, time, address, data = arrival
        if _host_clock[stream] >= time:
            ctypes.memmove(address, data, len(data))
            _arrivals.remove(arrival)


@dataclass
class Event:
    gpu: int
    clock: Counter | None = None


def _create_event(flags):
    _events[handle := next(_handles)] = Event(current_gpu())
    return handle


@locked
def _record_event(event, stream):
    event, stream = _events[event], stream_at(stream)
    assert event.gpu == stream.gpu
    stream.clock |= _host_clock
    event.clock = stream.clock.copy()


@locked
def _wait_for_event(stream, event):
    stream = stream_at(stream)
    stream.clock |= _events[event].clock
    log.append(("wait", stream))


@locked
def _query_event(event):
    """The GPU may be at any point that the host has not seen it pass."""
    clock = _events[event].clock
    if clock <= _host_clock or _coin.random() < 0.2:
        _host_reaches(clock)
        return 0
    return _NOT_READY


@dataclass
class Block:
    start: int
    end: int
    gpu: int
    is_pinned: bool = False
    is_free: bool = False
    written: Counter = field(default_factory=Counter)
    read: Counter = field(default_factory=Counter)

    def access(self, stream, what, *, writes):
        if self.is_free:
            raise HazardError(f"{what} uses a block that has been freed")
        # The host fills or empties a pinned block between any two copies.
        is_staging = self.is_pinned and what == "copy"
        before = self.written | self.read if writes or is_staging else self.written
        if not before <= (_host_clock if is_staging else stream.clock):
            raise HazardError(f"{what} is not ordered after the last use of its memory")
        (self.written if writes else self.read)[stream] = stream.clock[stream]


@locked
def block_at(address):
    position = bisect_right(_blocks, address, key=attrgetter("start"))
    return _blocks[position - 1] if position and address < _blocks[position - 1].end else None


def _blocks_within(start, end):
    first = bisect_right(_blocks, start, key=attrgetter("end"))
    return slice(first, bisect_left(_blocks, end, key=attrgetter("start")))


@locked
def claim(start, nbytes):
    """The block that a pool has handed out, with the history of all those that it overlaps."""
    block = Block(start, start + nbytes, current_gpu())
    earlier = _blocks[where := _blocks_within(block.start, block.end)]
    for other in earlier:
        block.written |= other.written
        block.read |= other.read
    pieces = [replace(earlier[0], end=block.start), block, replace(earlier[-1], start=block.end)]
    _blocks[where] = [piece for piece in pieces if piece.start < piece.end]
    return block


@locked
def _allocate(nbytes, flags=0, *, is_pinned=False):
    if nbytes > LARGEST_BLOCK:
        raise runtime.CUDARuntimeError(_OUT_OF_MEMORY)
    memory = np.full(nbytes + 512, 0xA5, np.uint8)
    start = memory.ctypes.data + -memory.ctypes.data % 512
    block = Block(start, start + nbytes, current_gpu(), is_pinned)
    _allocations[start] = memory, block.end, block.gpu
    _blocks[_blocks_within(start, block.end)] = [block]
    return start


@locked
def _free(start):
    _, end, gpu = _allocations[start]
    _synchronize_gpu(gpu)  # as CUDA does
    del _blocks[_blocks_within(start, end)], _allocations[start]


@locked
def _copy(target, source, nbytes, kind, handle=0):
    stream, to, origin = stream_at(handle), block_at(target), block_at(source)
    stream.submit("copy", [source] if origin else [], [target] if to else [])
    for address, block in ((target, to), (source, origin)):
        assert block is None or address + nbytes <= block.end
    if to and to.is_pinned:
        _arrivals.append((stream, stream.clock[stream], target, ctypes.string_at(source, nbytes)))
        return
    if not (to and origin):  # the host waits for a copy of memory that is not pinned
        stream.synchronize()
    ctypes.memmove(target, source, nbytes)


@locked
def _fill(target, byte, nbytes, handle=0):
    stream_at(handle).submit("fill", [], [target])
    ctypes.memset(target, byte, nbytes)


def _attributes_of(address):
    gpu = block_at(address).gpu
    return runtime.PointerAttributes(gpu, address, 0, runtime.memoryTypeDevice)


RUNTIME = {
    "_ensure_context": lambda: None,
    "deviceGetAttribute": lambda attribute, gpu: ATTRIBUTES.get(attribute, 1024),
    "deviceSynchronize": _synchronize_gpu,
    "driverGetVersion": lambda: 13000,
    "eventCreateWithFlags": _create_event,
    "eventDestroy": _events.pop,
    "eventQuery": _query_event,
    "eventRecord": _record_event,
    "eventSynchronize": locked(lambda event: _host_reaches(_events[event].clock)),
    "free": _free,
    "freeHost": _free,
    "getDevice": current_gpu,
    "getDeviceCount": lambda: GPUS,
    "getDeviceProperties": lambda gpu: {"warpSize": ATTRIBUTES[runtime.cudaDevAttrWarpSize]},
    "hostAlloc": partial(_allocate, is_pinned=True),
    "malloc": _allocate,
    "memcpy": _copy,
    "memcpyAsync": _copy,
    "memset": _fill,
    "memsetAsync": _fill,
    "pointerGetAttributes": _attributes_of,
    "pointerGetMemoryType": lambda address: runtime.memoryTypeDevice,
    "runtimeGetVersion": lambda: 13000,
    "setDevice": partial(setattr, _current, "gpu"),
    "streamCreateWithPriority": _create_stream,
    "streamDestroy": lambda stream: None,
    "streamIsCapturing": lambda stream: 0,
    "streamSynchronize": lambda stream: stream_at(stream).synchronize(),
    "streamWaitEvent": _wait_for_event,
}

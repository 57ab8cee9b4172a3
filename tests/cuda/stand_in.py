"""The part of CuPy that mgbcore calls, on the host, with a record of what is ordered after what.

Work is done at once, but each stream has a vector clock that only events and synchronisation
advance. Two accesses to one block, of which one writes, must be ordered by those clocks; a block
keeps its history when the pool hands it out again. The pool follows CuPy's: a free list for each
stream. A copy to the host arrives only once the host has waited for it.
"""

import ctypes
import itertools
import random
import threading
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from types import SimpleNamespace

import cupy
import numpy as np

from tests.cuda.host_kernels import HostCompiler

GPUS = 2
ARCHITECTURES = ("80", "90")
ARRAY_FUNCTIONS = ("argsort", "cumprod", "cumsum", "matmul", "searchsorted", "where")
LARGEST_BLOCK = 1 << 32

_lock = threading.RLock()
_current = threading.local()
_coin = random.Random(0)
_host_clock = Counter()
_arrivals = []  # (stream, time, address, bytes) of the copies that are on their way to the host
_blocks = []
_free_blocks = defaultdict(list)
_streams = {}
log = []  # (what, stream)


class HazardError(AssertionError):
    pass


def locked(function):
    @wraps(function)
    def under_lock(*args, **kwargs):
        with _lock:
            return function(*args, **kwargs)

    return under_lock


class Device:
    compute_capability = ARCHITECTURES[-1]

    def __init__(self, number):
        self.number = number

    def __enter__(self):
        vars(_current).setdefault("gpus", []).append(self.number)

    def __exit__(self, *error):
        _current.gpus.pop()

    @locked
    def synchronize(self):
        for stream in list(_streams.values()):
            if stream.gpu == self.number:
                stream.synchronize()


def current_gpu():
    return (getattr(_current, "gpus", None) or [0])[-1]


class Stream:
    _handles = itertools.count(100)

    def __init__(self, *, non_blocking):
        self.gpu, self.ptr, self.clock = current_gpu(), next(self._handles), Counter()
        _streams[self.ptr] = self

    def use(self):
        assert self.gpu == current_gpu()
        vars(_current).setdefault("streams", {})[self.gpu] = self

    @locked
    def record(self, event):
        assert event.gpu == self.gpu
        self.clock |= _host_clock
        event.clock = self.clock.copy()
        return event

    @locked
    def wait_event(self, event):
        self.clock |= event.clock
        log.append(("wait", self))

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
            block = block_at(address)
            if not (block.is_pinned or what == "copy" or block.gpu == self.gpu):
                raise HazardError(f"{what} on GPU {self.gpu} uses memory of GPU {block.gpu}")
            block.access(self, what, writes=writes)


class DefaultStream:
    """Stands for the default stream of whichever GPU is current."""

    def __getattr__(self, name):
        return getattr(_defaults[current_gpu()], name)


def _default_stream(gpu):
    with Device(gpu):
        return Stream(non_blocking=False)


_defaults = list(map(_default_stream, range(GPUS)))
Stream.null = DefaultStream()


def current_stream():
    return getattr(_current, "streams", {}).get(current_gpu(), _defaults[current_gpu()])


class Event:
    def __init__(self, *, disable_timing):
        self.gpu, self.clock, self.ptr = current_gpu(), None, self

    @property
    @locked
    def done(self):
        """The GPU may be at any point that the host has not seen it pass."""
        if self.clock <= _host_clock or _coin.random() < 0.2:
            _host_reaches(self.clock)
        return self.clock <= _host_clock

    @locked
    def synchronize(self):
        _host_reaches(self.clock)


def _host_reaches(clock):
    _host_clock.update(clock - _host_clock)
    for arrival in list(_arrivals):
        stream, time, address, data = arrival
        if _host_clock[stream] >= time:
            ctypes.memmove(address, data, len(data))
            _arrivals.remove(arrival)


class Block:
    def __init__(self, nbytes, *, is_pinned=False):
        self.bytes = np.full(nbytes + 256, 0xA5, np.uint8)
        self.start = self.bytes.ctypes.data + -self.bytes.ctypes.data % 256
        self.nbytes, self.gpu, self.is_pinned, self.is_free = (
            nbytes,
            current_gpu(),
            is_pinned,
            False,
        )
        self.written, self.read = Counter(), Counter()
        insort(_blocks, self, key=lambda block: block.start)

    def access(self, stream, what, *, writes):
        if self.is_free:
            raise HazardError(f"{what} uses a block that has been freed")
        # The host fills or empties a pinned block between any two copies.
        is_staging = self.is_pinned and what == "copy"
        before = self.written | self.read if writes or is_staging else self.written
        if not before <= (_host_clock if is_staging else stream.clock):
            raise HazardError(f"{what} is not ordered after the last use of its memory")
        (self.written if writes else self.read)[stream] = stream.clock[stream]


def block_at(address):
    block = _blocks[bisect_right(_blocks, address, key=lambda block: block.start) - 1]
    if not block.start <= address <= block.start + block.nbytes:
        raise HazardError("the GPU is given memory that is neither its own nor pinned")
    return block


class Pointer:
    @locked
    def __init__(self, nbytes):
        self.free_list = None
        if nbytes > LARGEST_BLOCK:
            raise MemoryError(f"Out of memory allocating {nbytes:,} bytes")
        nbytes = -(-nbytes // 512) * 512
        self.free_list = _free_blocks[current_stream(), nbytes]
        self.block = self.free_list.pop() if self.free_list else Block(nbytes)
        self.ptr, self.block.is_free = self.block.start, False

    def __del__(self):
        if self.free_list is not None:
            self.block.is_free = True
            self.free_list.append(self.block)


class Pinned(np.ndarray):
    @staticmethod
    @locked
    def allocate(nbytes):
        block = Block(nbytes, is_pinned=True)
        pinned = block.bytes[block.start - block.bytes.ctypes.data :][:nbytes].view(Pinned)
        pinned.ptr = block.start
        return pinned


class Array:
    """A 1-D array, for the sort and the scan."""

    def __init__(self, size, dtype):
        self.data = Pointer(size * np.dtype(dtype).itemsize)
        memory = self.data.block.bytes[self.data.ptr - self.data.block.bytes.ctypes.data :]
        self.values = memory[: size * np.dtype(dtype).itemsize].view(dtype)

    def _derived(self, what, values):
        result = Array(len(values), np.int64)
        current_stream().submit(what, [self.data.ptr], [result.data.ptr])
        result.values[:] = values
        return result

    def argsort(self):
        return self._derived("sort", self.values.argsort(stable=True))

    def cumsum(self):
        return self._derived("scan", self.values.cumsum())


def array_over(shape, dtype, pointer, strides):
    """A NumPy array stands for CuPy's. Whatever it is used for reads it, at the least."""
    start, nbytes, offset = pointer
    current_stream().submit("a function of CuPy's", [start], [])
    return np.ndarray(shape, dtype, (ctypes.c_char * nbytes).from_address(start), offset, strides)


def isin(x, candidates):
    """CuPy searches the candidates after a radix sort, which puts a NaN with a sign first."""
    assert x.dtype == candidates.dtype, "CuPy would promote as C++ does"
    if candidates.dtype.kind == "f":
        assert not np.signbit(candidates[np.isnan(candidates)]).any(), "the search would go astray"
    return np.isin(x, candidates)


@locked
def memcpy_async(target, source, nbytes, kind, handle):
    stream = _streams[handle]
    stream.submit("copy", [source], [target])
    for address in (target, source):
        assert address + nbytes <= block_at(address).start + block_at(address).nbytes
    if block_at(target).is_pinned:
        _arrivals.append((stream, stream.clock[stream], target, ctypes.string_at(source, nbytes)))
    else:
        ctypes.memmove(target, source, nbytes)


class Nvrtc:
    """Compiles with the real one, for each architecture, and hands on the source as the binary."""

    NVRTCError = cupy.cuda.nvrtc.NVRTCError

    def __init__(self, *, compiles):
        self.architectures, self.pool = ARCHITECTURES if compiles else (), ThreadPoolExecutor(2)
        self.compiling = []

    def createProgram(self, *arguments):
        return arguments

    def compileProgram(self, program, options):
        for architecture in self.architectures if program[0] else ():
            own = [*options[:-1], f"--gpu-architecture=sm_{architecture}"]
            self.compiling.append(self.pool.submit(self._compile, program, own))

    def _compile(self, arguments, options):
        real = cupy.cuda.nvrtc
        program = real.createProgram(*arguments)
        try:
            real.compileProgram(program, options)
            assert real.getCUBIN(program)
        finally:
            complaints = real.getProgramLog(program)
            real.destroyProgram(program)
            assert not complaints.strip("\0"), f"{complaints}\n{arguments[0]}"

    def finish(self):
        while self.compiling:
            self.compiling.pop().result()

    def getCUBIN(self, program):
        return program[0].encode()

    getPTX = getCUBIN

    def destroyProgram(self, program):
        pass


def create(folder, *, compiles_for_gpus):
    """What takes the place of the `cupy` module."""
    compiler = HostCompiler(folder)

    class Module:
        def load(self, binary):
            self.source, self.gpu = binary.decode(), current_gpu()

        def get_function(self, name):
            kernel = compiler.build(self.source, name)

            @locked
            def launch(grid, block, arguments):
                assert self.gpu == current_gpu()
                pairs = list(zip(kernel.kinds, arguments, strict=True))
                read, written = ([x for own, x in pairs if own == kind and x] for kind in "rw")
                current_stream().submit(name, read, written)
                kernel.run(*grid, *block, arguments)

            return launch

    runtime = SimpleNamespace(
        CUDARuntimeError=cupy.cuda.runtime.CUDARuntimeError,
        getDevice=current_gpu,
        getDeviceCount=lambda: GPUS,
        memcpyAsync=memcpy_async,
        memcpyDefault=cupy.cuda.runtime.memcpyDefault,
        streamWaitEvent=lambda handle, event: _streams[handle].wait_event(event),
    )
    cuda = SimpleNamespace(
        Device=Device,
        Event=Event,
        MemoryPointer=lambda memory, offset: (*memory, offset),
        Module=Module,
        UnownedMemory=lambda start, nbytes, owner, gpu: (start, nbytes),
        Stream=Stream,
        alloc=Pointer,
        alloc_pinned_memory=Pinned.allocate,
        get_current_stream=current_stream,
        nvrtc=Nvrtc(compiles=compiles_for_gpus),
        runtime=runtime,
    )
    pool = SimpleNamespace(free_all_blocks=_free_blocks.clear)
    return SimpleNamespace(
        cuda=cuda,
        empty=Array,
        isin=isin,
        ndarray=array_over,
        **{name: getattr(np, name) for name in ARRAY_FUNCTIONS},
        get_default_memory_pool=lambda: pool,
        get_default_pinned_memory_pool=lambda: pool,
    )

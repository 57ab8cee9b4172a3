"""Runs the real CuPy without a GPU, over `simulated_cuda`.

Its pools, streams, DLPack, argument checks and marshalling are all at work. mgbcore's kernels are
built for the host. CuPy's own are launched but do nothing, so NumPy fills in what mgbcore asks of
them, and a test gets a CuPy array's values from `cupy.asarray`.
"""

import inspect
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import SimpleNamespace

import numpy as np

from tests.cuda import simulated_cuda
from tests.cuda.rerouting import reroute
from tests.cuda.simulated_cuda import current_gpu, locked, stream_at

ARCHITECTURES = ("80", "90")

_handles = itertools.count(1)
_modules = {}  # (source, GPU) by handle
_kernels = {}  # (name, GPU, host's kernel) by handle
_compilers = []


@cache
def install():
    """Comes before CuPy is imported."""
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB would call the real runtime
    # What the stand-in compiles is no machine code, and NVRTC must see each kernel afresh.
    os.environ["MGBCORE_KERNEL_CACHE"] = ""
    driver = {
        "funcGetAttribute": lambda attribute, function: 1024,
        "launchKernel": _launch,
        "moduleGetFunction": _get_function,
        "moduleLoadData": _load_module,
        "moduleUnload": _modules.pop,
    }
    reroute(simulated_cuda.RUNTIME | driver)


def start(folder, *, compiles_for_gpus):
    """The `cupy` module, ready for use. Kernels that are built for the host go in the folder."""
    install()
    import cupy

    from mgbcore.backends.cuda import driver
    from tests.cuda.host_kernels import HostCompiler

    _compilers.append(HostCompiler(folder))
    cupy.cuda.nvrtc = Nvrtc(cupy.cuda.nvrtc, ARCHITECTURES if compiles_for_gpus else ())
    driver.load_kernel = _with_checked_arguments(driver.load_kernel)
    _track_the_pool(cupy)
    _empty_cupys_kernels(cupy)
    _fill_in_library_calls(cupy)
    for name in ("argsort", "cumsum"):
        _fill_in_method(cupy, name)
    return cupy


def _load_module(binary):
    _modules[handle := next(_handles)] = binary.decode(), current_gpu()
    return handle


def _get_function(module, name):
    source, gpu = _modules[module]
    kernel = _compilers[-1].build(source, name) if source else None
    _kernels[handle := next(_handles)] = name, gpu, kernel
    return handle


@locked
def _launch(function, *configuration):
    blocks, _, _, threads, _, _, _, stream, arguments, _ = configuration
    name, gpu, kernel = _kernels[function]
    assert gpu == current_gpu()
    if kernel is not None:
        stream_at(stream).submit(name, *kernel.pointers_in(arguments))
        kernel.run(blocks, threads, arguments)


def _with_checked_arguments(load_kernel):
    """The driver gets only the arguments' addresses, and would not notice a wrong size."""

    def load(*key):
        function = load_kernel(*key)

        def launch(grid, block, arguments):
            _kernels[function.ptr][2].check(arguments)
            function(grid, block, arguments)

        return launch

    return load


class Lease:
    """Memory from CuPy's pool, which is marked as free just before the pool gets it back."""

    def __init__(self, pointer):
        self.pointer, self.block = pointer, simulated_cuda.claim(pointer.ptr, pointer.mem.size)

    def __del__(self):
        self.block.is_free = True


def _track_the_pool(cupy):
    def allocate(nbytes):
        pointer = cupy.get_default_memory_pool().malloc(nbytes)
        if not nbytes:
            return pointer
        memory = cupy.cuda.UnownedMemory(pointer.ptr, nbytes, Lease(pointer), pointer.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    cupy.cuda.set_allocator(allocate)


def _empty_cupys_kernels(cupy):
    def empty_module(*source, **options):
        module = cupy.cuda.Module()
        module.load(b"")
        return module

    cupy.cuda.compiler._compile_module_with_cache = empty_module
    cupy.cuda.thrust.sort = cupy.cuda.thrust.argsort = lambda *arguments: None


def _on_host(x):
    """A NumPy array over the memory of a CuPy array."""
    interface = {**x.__cuda_array_interface__, "data": (x.data.ptr, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(x.dtype)


def _submit(cupy, what, target, *sources):
    read, written = ([x.data.ptr for x in arrays if x.size] for arrays in (sources, [target]))
    stream_at(cupy.cuda.get_current_stream().ptr).submit(what, read, written)


def isin(x, candidates):
    """CuPy searches the candidates after a radix sort, which puts a NaN with a sign first."""
    assert x.dtype == candidates.dtype, "CuPy would promote as C++ does"
    if candidates.dtype.kind == "f":
        assert not np.signbit(candidates[np.isnan(candidates)]).any(), "the search would go astray"
    return np.isin(x, candidates)


def _as_cupy_takes_it(cupy, extension):
    """NumPy's functions, which first check that CuPy's would accept the same arguments."""

    def checked(name):
        def call(*args, **kwargs):
            inspect.signature(getattr(getattr(cupy, extension), name)).bind(*args, **kwargs)
            return getattr(getattr(np, extension), name)(*args, **kwargs)

        return call

    return SimpleNamespace(**{name: checked(name) for name in getattr(np, extension).__all__})


def _needs_the_real_runtime(function):
    """cuBLAS, cuFFT and cuSOLVER do."""
    from mgbcore.fft.fourier import Fourier
    from mgbcore.fft.several_axes import FourierOverAxes
    from mgbcore.linalg.matrices import OnMatrices
    from mgbcore.ops.products import Matmul

    operator = (
        function.args[0] if isinstance(function, partial) else getattr(function, "__self__", None)
    )
    return isinstance(operator, Fourier | FourierOverAxes | Matmul | OnMatrices)


def _fill_in_library_calls(cupy):
    from mgbcore.backends.cuda import backend
    from mgbcore.kernels.descriptions import LibraryCall

    extensions = {name: _as_cupy_takes_it(cupy, name) for name in ("fft", "linalg")}
    prepare, library = backend._prepare, SimpleNamespace(**vars(np) | extensions | {"isin": isin})

    def prepare_with_values(kernel):
        in_cupy = prepare(kernel)

        def run(*tensors):
            views = list(map(backend.cupy_view, tensors))
            count = len(kernel.targets)
            for target in views[:count]:
                _submit(cupy, "a function of CuPy's", target, *views[count:])
            if not _needs_the_real_runtime(kernel.function):
                in_cupy(*tensors)
            with np.errstate(all="ignore"):
                kernel.function(library, *map(_on_host, views))

        return run if isinstance(kernel, LibraryCall) else in_cupy

    backend._prepare = prepare_with_values


def _fill_in_method(cupy, name):
    """The scatters and the masks call these two, on vectors and without arguments."""
    in_cupy, options = getattr(cupy.ndarray, name), {"stable": True} if name == "argsort" else {}

    def method(x, *args, **kwargs):
        result = in_cupy(x, *args, **kwargs)
        if not (args or kwargs):
            _submit(cupy, name, result, x)
            _on_host(result)[...] = getattr(_on_host(x), name)(**options)
        return result

    setattr(cupy.ndarray, name, method)


class Nvrtc:
    """Compiles with the real one, for each architecture, and hands on the source as the binary."""

    def __init__(self, real, architectures):
        self.real, self.architectures = real, architectures
        real.getVersion()  # which loads the library, as two threads cannot safely do at once
        self.pool, self.compiling = ThreadPoolExecutor(2), []

    def __getattr__(self, name):
        return getattr(self.real, name)

    def createProgram(self, *arguments):
        return arguments

    def compileProgram(self, program, options):
        for architecture in self.architectures if program[0] else ():
            own = [*options[:-1], f"--gpu-architecture=sm_{architecture}"]
            self.compiling.append(self.pool.submit(self._compile, program, own))

    def _compile(self, arguments, options):
        real = self.real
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

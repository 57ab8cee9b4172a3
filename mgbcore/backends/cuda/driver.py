"""Imports CuPy, finds the GPUs, and compiles kernels with NVRTC."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cupy as cupy
from cupy_backends.cuda.stream import get_default_stream_ptr

from mgbcore.backends.cuda import disk_cache

INCLUDE = Path(__file__).with_name("include")
# CuPy's own compiler front end would flush subnormal numbers to zero. Before 13.2, NVRTC takes a
# generic lambda for a host function unless it is told otherwise.
_OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")


def gpu_count() -> int:
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError:
        return 0


def require_gpu(number: int) -> None:
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"cuda:{number} needs an NVIDIA GPU and its driver, and CuPy found none: {error}"
        ) from None
    if number >= count:
        raise RuntimeError(f"cuda:{number} does not exist; the number of GPUs is {count}")


def legacy_stream() -> Any:
    """The default stream that all threads share, even if CuPy is set to give each its own."""
    handle = cupy.cuda.runtime.streamLegacy
    if get_default_stream_ptr() == handle:
        return cupy.cuda.Stream.null  # so that we share pooled blocks with the caller's CuPy code
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def compile_source(source: str, architecture: str) -> bytes:
    """Machine code for an architecture such as "90". This needs no GPU."""
    options = (*_OPTIONS, f"--gpu-architecture=sm_{architecture}")
    key = repr((source, options, _headers_digest(), _nvrtc_version())).encode()
    return disk_cache.kept(key, partial(_run_nvrtc, source, options, cupy.cuda.nvrtc.getCUBIN))


def _run_nvrtc(source: str, options: tuple[str, ...], get_output: Callable[[Any], bytes]) -> bytes:
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, (f"--include-path={INCLUDE}", *options))
        return bytes(get_output(program))
    except nvrtc.NVRTCError:
        log = nvrtc.getProgramLog(program)
        raise RuntimeError(f"NVRTC could not compile a kernel:\n{log}\n{source}") from None
    finally:
        nvrtc.destroyProgram(program)


@cache
def _headers_digest() -> str:
    headers = [(path.name, path.read_bytes()) for path in sorted(INCLUDE.glob("*.cuh"))]
    return hashlib.sha256(repr(headers).encode()).hexdigest()


# The first use loads NVRTC and then its built-ins. A thread that compiled in between would fail.
_loading = threading.Lock()


@cache
def _nvrtc_version() -> bytes:
    """The PTX of an empty program, whose banner has the patch level that `getVersion` omits."""
    with _loading:
        return _run_nvrtc("", (), cupy.cuda.nvrtc.getPTX)


@lru_cache(maxsize=4096)
def load_kernel(source: str, name: str, gpu: int) -> Any:
    """Compiles and loads a kernel. `gpu` must be the current GPU."""
    module = cupy.cuda.Module()
    module.load(compile_source(source, cupy.cuda.Device(gpu).compute_capability))
    return module.get_function(name)

"""What this installation runs on."""

import platform

import numpy as np

from mgbcore._ext.core import pool
from mgbcore._ext.cpu import simd, threads
from mgbcore.backends.threads import get_num_threads


def show_config() -> None:
    """Prints the versions, the threads and the instruction set in use."""
    from importlib.metadata import PackageNotFoundError, version  # slow to import

    try:
        own = version("mgbcore")
    except PackageNotFoundError:
        own = "(not installed)"
    openmp = (
        f"OpenMP {threads.OPENMP_VERSION}" if threads.OPENMP_VERSION else "built without OpenMP"
    )
    supported = ", ".join(simd.supported_levels())
    print(f"mgbcore {own}, NumPy {np.__version__}, Python {platform.python_version()}")
    print(f"threads: {get_num_threads()} ({openmp})")
    print(f"instruction set: {simd.current_level()} ({platform.machine()} with {supported})")
    print(f"pool: keeps up to {pool.pool_limit():,} free bytes")

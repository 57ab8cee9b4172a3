"""How many threads a kernel may use."""

# Importing pathlib would add a fifteenth to the import time.
# ruff: noqa: PTH119, PTH123

import math
import operator
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import threadpoolctl

from mgbcore._ext.cpu import threads

MAX_THREADS = 1024


class _Blocks(threading.local):
    depth = 0  # of this thread's open `num_threads` blocks


_blocks = _Blocks()


def get_num_threads() -> int:
    """The most threads that a kernel started from this thread will use."""
    return threads.get_limit()


def set_num_threads(count: int, /) -> None:
    """Sets the limit for the process or, inside `with num_threads(...)`, for that block."""
    _checked(count)
    if not _blocks.depth:
        threads.swap_thread_limit(0)  # ends any limit that threadpoolctl set on this thread
    threads.set_limit(count, count == _DEFAULT)


@contextmanager
def num_threads(count: int, /) -> Iterator[None]:
    """Sets the limit for the calling thread alone, until the block ends."""
    previous = threads.swap_thread_limit(_checked(count))
    _blocks.depth += 1
    try:
        yield
    finally:
        _blocks.depth -= 1
        threads.swap_thread_limit(previous)


def _checked(count: int) -> int:
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, got {count}")
    return count


def default_threads() -> int:
    """OMP_NUM_THREADS if it is set, else the CPUs that affinity and the container's quota allow."""
    if not threads.OPENMP_VERSION:
        return 1
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested):
        return min(int(requested), MAX_THREADS)
    return min(threads.processor_count(), MAX_THREADS, *cpu_quotas(""))


def cpu_quotas(root: str) -> Iterator[int]:
    """The limits, in whole CPUs, of this process's control groups and of those above them."""
    for membership in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = f"{root}/sys/fs/cgroup/{controllers}"
        if controllers and not os.access(mount, os.F_OK):  # the mount's name may differ in order
            mount = f"{root}/sys/fs/cgroup/cpu"
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for folder in accumulate(group.rstrip("/").split("/"), os.path.join):
            match " ".join(_read(f"{mount}/{folder}/{name}") for name in files).split():
                case [quota, period] if quota.isdecimal():
                    yield math.ceil(int(quota) / int(period))


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Shows threadpoolctl our limit. That is separate from OpenMP's, which PyTorch changes."""

    user_api = "openmp"
    internal_api = "mgbcore"
    filename_prefixes = (os.path.basename(threads.__file__),)
    check_symbols = ("mgbcore_thread_pool",)

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, count: int) -> None:
        """Limits the calling thread, as OpenMP does. The process's own limit lifts that again."""
        count = min(max(count, 1), MAX_THREADS)
        threads.swap_thread_limit(0)
        if _blocks.depth or count != get_num_threads():
            threads.swap_thread_limit(count)

    def get_version(self) -> None:
        return None


_DEFAULT = default_threads()
set_num_threads(_DEFAULT)
threadpoolctl.register(_Controller)

import tracemalloc

import numpy as np

import mgbcore as mg
from tests.support import run_python


def address(tensor):
    return tensor.numpy().ctypes.data


def test_blocks_are_aligned_counted_and_reused():
    for nbytes in (0, 1, 65, 5000, 3 << 20):
        mg.empty_cache()
        before = mg.memory_stats()
        x = mg.empty(nbytes, dtype="u1")
        first, held = address(x), mg.memory_stats().in_use_bytes - before.in_use_bytes
        assert first % 64 == 0
        assert nbytes <= held <= max(nbytes * 1.125, 72)
        del x
        assert mg.memory_stats() == (before.in_use_bytes, held, before.allocations + 1)
        assert address(mg.empty(nbytes, dtype="u1")) == first


def test_the_cache_is_bounded_and_drops_the_oldest():
    printed = run_python(
        """
import mgbcore as mg
for megabytes in (1, 2, 4, 5, 64):
    mg.empty(megabytes << 20, dtype="u1")
    print(mg.memory_stats().cached_bytes >> 20)
""",
        MGBCORE_POOL_BYTES=str(10 << 20),
    )
    assert printed.split() == ["1", "3", "7", "9", "9"]


def test_tracemalloc_sees_the_pool():
    tracemalloc.start()
    try:
        mg.empty(10**7, dtype="u1")
        now, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert now < 10**5 < 10**7 <= peak


def test_the_pool_follows_the_working_set_and_keeps_steady_sizes():
    mg.empty_cache()
    for megabytes in np.random.default_rng(0).integers(1, 33, 100):
        mg.empty(int(megabytes) << 20, dtype=np.uint8)
    assert mg.memory_stats().cached_bytes <= 3 * 32 << 20

    mg.empty_cache()
    for _ in range(3):
        for megabytes in (16, 4, 8, 1):
            mg.empty(megabytes << 20, dtype=np.uint8)
    assert mg.memory_stats().cached_bytes == 29 << 20


def test_the_pool_keeps_a_cycle_of_modest_sizes():
    mg.empty_cache()
    sizes = range(9 << 18, 16 << 18, 1 << 18)
    for nbytes in [*sizes] * 10:
        mg.empty(nbytes, dtype=np.uint8)
    assert mg.memory_stats().cached_bytes == sum(sizes)

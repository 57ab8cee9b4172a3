"""The memory pool. A freed block is kept for reuse, because fresh pages cost as much as a copy.

The GIL guards the pool: kernels never allocate, so `fork` cannot find it locked.
"""

import os
from collections import namedtuple

cimport cython
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap
from posix.stdlib cimport posix_memalign

cdef extern from *:
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
    #define advise_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define advise_huge_pages(start, size)
    #endif
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(start, size)
    #define ASAN_UNPOISON_MEMORY_REGION(start, size)
    #endif
    """
    void forbid "ASAN_POISON_MEMORY_REGION"(void* start, size_t size)
    void allow "ASAN_UNPOISON_MEMORY_REGION"(void* start, size_t size)
    void advise_huge_pages(void* start, size_t size)
    int leading_zeros "__builtin_clzll"(unsigned long long value)
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t address, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t address)

cdef enum:
    STEPS_PER_DOUBLING = 8
    SIZE_CLASSES = 64 * STEPS_PER_DOUBLING
    PAGE = 4 << 10
    HUGE_PAGE = 2 << 20
    MAPPED_FROM = 1 << 20  # smaller blocks come from malloc
    KEPT_WORKING_SETS = 2
    ALWAYS_KEPT_BYTES = 32 << 20  # so that a cycle of several modest sizes never misses
    MISSES_REMEMBERED = 16
    TRACEMALLOC_DOMAIN = 0x6d6762

# A cached block's first bytes link it into two rings: its size class, and all blocks by age.
cdef struct Link:
    Link* newer
    Link* older

cdef struct CachedBlock:
    Link in_class
    Link by_age
    int size_class

cdef Link classes[SIZE_CLASSES]
cdef Link ages
cdef size_t in_use_bytes = 0, cached_bytes = 0, allocations = 0
# The most and the fewest bytes that have been in use lately. They differ by the working set.
cdef size_t peak_bytes = 0, trough_bytes = 0
cdef size_t cache_limit = int(os.environ.get("MGBCORE_POOL_BYTES", 1 << 30))

ages.newer = ages.older = &ages
cdef int ring
for ring in range(SIZE_CLASSES):
    classes[ring].newer = classes[ring].older = &classes[ring]

MemoryStats = namedtuple("MemoryStats", ["in_use_bytes", "cached_bytes", "allocations"])


@cython.final
@cython.freelist(64)
cdef class Block:
    """Aligned memory that returns to the pool with its last reference."""

    def __dealloc__(self):
        global in_use_bytes, trough_bytes
        if self.data:
            PyTraceMalloc_Untrack(TRACEMALLOC_DOMAIN, <uintptr_t>self.data)
            in_use_bytes -= class_bytes(self.size_class)
            trough_bytes = min(trough_bytes, in_use_bytes)
            give_back(self.data, self.size_class)


cdef Block allocate(Py_ssize_t nbytes):
    global in_use_bytes, peak_bytes, allocations
    cdef Block block = Block.__new__(Block)
    block.size_class, block.nbytes = class_of(nbytes), nbytes
    cdef size_t size = class_bytes(block.size_class)
    cdef Link* newest = classes[block.size_class].older
    if newest != &classes[block.size_class]:
        block.data = take_from_cache(<CachedBlock*>newest)
    else:
        if size >= MAPPED_FROM:
            follow_working_set(size)
        block.data = acquire(size)
    if not block.data:
        shrink_cache(0)
        block.data = acquire(size)
    if not block.data:
        raise MemoryError(f"unable to allocate {nbytes:,} bytes")
    forbid(block.data + nbytes, size - nbytes)
    in_use_bytes += size
    peak_bytes = max(peak_bytes, in_use_bytes)
    allocations += 1
    PyTraceMalloc_Track(TRACEMALLOC_DOMAIN, <uintptr_t>block.data, nbytes)
    return block


cdef void follow_working_set(size_t missing) noexcept:
    """Before a new block is mapped, trims the cache to a multiple of the recent working set."""
    global peak_bytes, trough_bytes
    peak_bytes -= (peak_bytes - in_use_bytes) // MISSES_REMEMBERED
    trough_bytes += (in_use_bytes - trough_bytes) // MISSES_REMEMBERED
    cdef size_t working_set = max(peak_bytes, in_use_bytes + missing) - trough_bytes
    shrink_cache(max(KEPT_WORKING_SETS * working_set, <size_t>ALWAYS_KEPT_BYTES))


cdef inline int class_of(size_t nbytes) noexcept:
    """Rounds up to four significant bits, so a block wastes at most an eighth."""
    cdef size_t last = max(nbytes, <size_t>ALIGNMENT) - 1
    cdef int shift = 60 - leading_zeros(last)
    return shift * STEPS_PER_DOUBLING + <int>(last >> shift) - STEPS_PER_DOUBLING


cdef inline size_t class_bytes(int size_class) noexcept:
    cdef size_t leading = size_class % STEPS_PER_DOUBLING + STEPS_PER_DOUBLING + 1
    return leading << (size_class // STEPS_PER_DOUBLING)


cdef void give_back(char* data, int size_class) noexcept:
    global cached_bytes
    cdef CachedBlock* cached = <CachedBlock*>data
    cdef size_t size = class_bytes(size_class)
    allow(data, size)
    if size > cache_limit:
        release(data, size)
        return
    shrink_cache(cache_limit - size)
    cached.size_class = size_class
    join(&classes[size_class], &cached.in_class)
    join(&ages, &cached.by_age)
    cached_bytes += size


cdef char* take_from_cache(CachedBlock* cached) noexcept:
    global cached_bytes
    leave(&cached.in_class)
    leave(&cached.by_age)
    cached_bytes -= class_bytes(cached.size_class)
    return <char*>cached


cdef void shrink_cache(size_t limit) noexcept:
    cdef CachedBlock* oldest
    while cached_bytes > limit:
        oldest = <CachedBlock*>(ages.newer - 1)
        release(take_from_cache(oldest), class_bytes(oldest.size_class))


cdef inline void join(Link* head, Link* link) noexcept:
    link.newer, link.older = head, head.older
    head.older.newer = link
    head.older = link


cdef inline void leave(Link* link) noexcept:
    link.newer.older = link.older
    link.older.newer = link.newer


cdef char* acquire(size_t size) noexcept:
    cdef void* small = NULL
    cdef size_t alignment
    if size < MAPPED_FROM:
        # A loop stalls where its target starts just past its source within a page, and NumPy's
        # larger arrays start 16 bytes into one.
        alignment = PAGE if size >= 16 * PAGE else ALIGNMENT
        return NULL if posix_memalign(&small, alignment, size) else <char*>small
    # Huge pages need an aligned start: map more than enough and return both ends.
    cdef char* start = <char*>mmap(
        NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0
    )
    if start == MAP_FAILED:
        return NULL
    cdef size_t head = -<size_t>start % HUGE_PAGE
    if head:
        munmap(start, head)
    munmap(start + head + size, HUGE_PAGE - head)
    advise_huge_pages(start + head, size)
    return start + head


cdef void release(char* data, size_t size) noexcept:
    if size < MAPPED_FROM:
        free(data)
    else:
        munmap(data, size)


def memory_stats():
    """Bytes held by live tensors, bytes kept for reuse, and the blocks handed out so far."""
    return MemoryStats(in_use_bytes, cached_bytes, allocations)


def empty_cache():
    """Returns the blocks that are kept for reuse to the system."""
    global peak_bytes, trough_bytes
    peak_bytes = trough_bytes = in_use_bytes
    shrink_cache(0)


def pool_limit():
    return cache_limit

"""Packs buffers greedily, largest first, each at the lowest offset where it fits."""

from libc.stdint cimport int64_t
from libc.string cimport memmove

from mgbcore._ext.placement.lifetimes cimport Buffer, Keyed, Lifetimes, Tables, sort_keyed

cdef enum:
    MAX_BUFFERS = 4096  # each buffer is compared with those before it, which takes quadratic time

cdef struct Placed:
    int64_t offset, top
    Py_ssize_t first, end
    Py_ssize_t index  # among the buffers


def pack_first_fit(Lifetimes lifetimes not None):
    """Keeps its packing only if that is lower than the best so far. Skips a large input."""
    if lifetimes.size == lifetimes.lower_bound or lifetimes.count > MAX_BUFFERS:
        return
    cdef Tables tables = Tables.__new__(Tables)
    cdef Keyed* ranked = <Keyed*>tables.zeroed(lifetimes.count, sizeof(Keyed))
    cdef Placed* placed = <Placed*>tables.zeroed(lifetimes.count, sizeof(Placed))
    with nogil:
        pack(lifetimes, ranked, placed)


cdef void pack(Lifetimes lifetimes, Keyed* ranked, Placed* placed) noexcept nogil:
    cdef const Buffer* buffer
    cdef Py_ssize_t index, rank
    cdef int64_t offset, size = 0
    for index in range(lifetimes.count):
        ranked[index] = Keyed(-lifetimes.buffers[index].size, 0, index)
    sort_keyed(ranked, lifetimes.count)
    for rank in range(lifetimes.count):
        index = ranked[rank].index
        buffer = &lifetimes.buffers[index]
        offset = lowest_fit(buffer, placed, rank)
        size = max(size, offset + buffer.size)
        if size >= lifetimes.size:
            return
        insert(Placed(offset, offset + buffer.size, buffer.first, buffer.end, index), placed, rank)
    lifetimes.size = size
    for rank in range(lifetimes.count):
        lifetimes.offsets[placed[rank].index] = placed[rank].offset


cdef int64_t lowest_fit(
    const Buffer* buffer, const Placed* placed, Py_ssize_t count
) noexcept nogil:
    """The lowest offset at which the buffer meets none of the placed ones, which are sorted."""
    cdef int64_t offset = 0
    cdef Py_ssize_t position
    for position in range(count):
        if placed[position].offset >= offset + buffer.size:
            break
        if placed[position].first < buffer.end and buffer.first < placed[position].end:
            offset = max(offset, placed[position].top)
    return offset


cdef void insert(Placed newest, Placed* placed, Py_ssize_t count) noexcept nogil:
    """Keeps the placed buffers sorted by offset."""
    cdef Py_ssize_t position = count
    while position and placed[position - 1].offset > newest.offset:
        position -= 1
    memmove(placed + position + 1, placed + position, (count - position) * sizeof(Placed))
    placed[position] = newest

from libc.stdint cimport intptr_t

from mgbcore._ext.cpu.simd cimport Batch, RowLoop, Rows

cdef enum:
    # A list of offsets is padded with this many entries, so that prefetching can read ahead.
    MAX_DISTANCE = 64

# Where the rows of a batch lie.
cdef enum Reach:
    NEAR  # in the cache, or in order
    WINDOW  # at random within a small window, which the previous batch prefetches
    FAR


cdef class RowMover:
    cdef Rows rows
    cdef RowLoop loop
    cdef bint stores
    cdef size_t scratch_bytes

    cdef bint has_dense_rows(self) noexcept
    cdef void fit(self, intptr_t dense_row, intptr_t batch_rows, Reach reach) noexcept
    cdef void move(self, const Batch* batch, char* scratch) noexcept nogil
    cdef void move_packed(self, char* dense, const char* rows, intptr_t count) noexcept nogil
    cdef void finish(self) noexcept nogil

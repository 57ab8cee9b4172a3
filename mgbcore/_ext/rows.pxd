from libc.stdint cimport intptr_t

from mgbcore._ext.simd cimport RowLoop, Rows

cdef enum:
    # A list of offsets is followed by this many more, which are only prefetched.
    MAX_DISTANCE = 64

# Some rows of a table, and their partners on the dense side.
cdef struct Batch:
    char* table
    const intptr_t* offsets
    char* dense
    const intptr_t* places  # of the partners; null if they are evenly spaced
    intptr_t count
    const char* upcoming  # table memory that the next batch will read all over, or null
    intptr_t upcoming_bytes
    char* scratch


cdef class RowMover:
    cdef Rows rows
    cdef RowLoop loop
    cdef bint stores
    cdef size_t scratch_bytes

    cdef int fit(self, intptr_t dense_row, intptr_t batch_rows, bint prefetches) except -1
    cdef void move(self, const Batch* batch) noexcept nogil
    cdef void move_some(self, const Batch* batch, intptr_t first, intptr_t count) noexcept nogil
    cdef void finish(self) noexcept nogil

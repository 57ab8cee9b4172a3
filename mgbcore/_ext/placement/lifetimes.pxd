cimport cython
from libc.stdint cimport int64_t

cdef struct Buffer:
    Py_ssize_t first, end  # slices; the end is exclusive
    int64_t size
    double duration  # in the caller's units
    Py_ssize_t position  # in the caller's list

cdef struct Keyed:
    int64_t key, tiebreak
    Py_ssize_t index


@cython.final
cdef class Tables:
    cdef void** last

    cdef void* zeroed(self, size_t count, size_t size) except NULL


@cython.final
cdef class Lifetimes:
    cdef Tables tables
    cdef Py_ssize_t given, count, slices
    cdef Buffer* buffers  # those that take space, by first slice
    cdef int64_t* load  # the bytes alive in each slice
    cdef int64_t* peak  # the highest load in each buffer's lifetime
    cdef int64_t* offsets  # the best placement so far
    cdef readonly int64_t size, lower_bound

    cdef void cut_into_slices(self, Keyed* starts, Keyed* ends, Buffer* unsorted) noexcept nogil
    cdef void measure_loads(self) noexcept nogil


cdef void sort_keyed(Keyed* items, Py_ssize_t count) noexcept nogil

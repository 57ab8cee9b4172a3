cimport cython

from mgbcore._ext.simd cimport Loop


@cython.final
cdef class InnerLoop:
    cdef Loop function
    cdef void* data
    cdef readonly int arity
    cdef Py_ssize_t itemsize  # of the result
    cdef bint spreads

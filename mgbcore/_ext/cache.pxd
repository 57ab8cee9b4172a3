cimport cython


@cython.final
cdef class BoundedCache:
    cdef dict entries
    cdef readonly Py_ssize_t maxsize, hits, misses

    cdef object get(self, key)
    cdef put(self, key, value)

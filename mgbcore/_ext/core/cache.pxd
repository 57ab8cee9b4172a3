cimport cython


@cython.final
cdef class BoundedCache:
    cdef dict entries
    cdef object generation  # replaced by `clear`, so that holders of entries can tell
    cdef readonly Py_ssize_t maxsize, hits, misses

    cpdef object get(self, key)
    cpdef put(self, key, value)

cimport cython


@cython.final
cdef class BoundedCache:
    cdef dict entries
    cdef object on_trial  # the keys of the latest entries on trial
    cdef set dropped  # the hashes of keys whose entries were dropped unused, after their trial
    cdef object generation  # replaced by `clear`, so that holders of entries can tell
    cdef readonly Py_ssize_t maxsize, hits, misses

    cpdef object get(self, key)
    cpdef put(self, key, value)
    cpdef put_on_trial(self, key, value)

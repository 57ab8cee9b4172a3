cimport cython

cdef enum:
    FEW_WORDS = 64


@cython.final
cdef class Words:
    cdef size_t few[FEW_WORDS]
    cdef size_t* items
    cdef Py_ssize_t count, capacity

    cdef int add(self, size_t word) except -1
    cdef bytes joined(self)

cimport cython

cdef enum:
    ALIGNMENT = 64


@cython.final
cdef class Block:
    cdef char* data
    cdef int size_class
    cdef Py_ssize_t nbytes
    cdef object __weakref__


cdef Block allocate(Py_ssize_t nbytes)

cimport cython

from mgbcore._ext.core.tensor cimport Tensor


@cython.final
cdef class Arenas:
    cdef readonly dict idle
    cdef object __weakref__

    cdef Tensor take(self, Py_ssize_t nbytes, device)
    cdef give_back(self, Tensor arena)

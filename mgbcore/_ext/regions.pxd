cimport cython

from mgbcore._ext.core.layout cimport TensorLayout


@cython.final
cdef class Region:
    cdef readonly Py_ssize_t buffer, offset
    cdef readonly TensorLayout layout
    cdef readonly object dtype

    cpdef Region viewed(self, TensorLayout layout, Py_ssize_t offset=*)
    cpdef Region aligned(self, TensorLayout loop)

cimport cython
from cpython.ref cimport PyObject

# An operand is an offset from its slot's base address, since the addresses change with each run.
cdef struct Operand:
    Py_ssize_t slot
    Py_ssize_t offset

cdef struct Step:
    PyObject* kernel
    Operand* operands


@cython.final
cdef class KernelRun:
    cdef list kernels, sites
    cdef Step* steps
    cdef Operand* operands
    cdef Py_ssize_t count
    cdef bint releases_gil
    cdef object reports_errors

    cdef Py_ssize_t workspace_bytes(self, int threads) noexcept
    cdef Py_ssize_t first_using(self, Py_ssize_t low, Py_ssize_t high) noexcept
    cdef int run(self, char** slots, Py_ssize_t last_stop=*) except -1


@cython.final
cdef class HostStep:
    cdef object function, binds, site
    cdef list operands

    cdef run(self, list owners, char** slots)

cimport cython

from mgbcore._ext.call.arenas cimport Arenas
from mgbcore._ext.core.tensor cimport Tensor


@cython.final
cdef class Executable:
    cdef list constants, inputs, results, arena_sizes, segments
    cdef Py_ssize_t slot_count
    cdef Arenas arenas

    cpdef list run(self, list inputs, list outs)
    cdef bint suits(self, list targets) except -1
    cpdef list run_into(self, list inputs, list targets, list hazards)
    cdef list execute(self, list inputs, list outs, bint are_checked)
    cdef Tensor arena_with_workspace(self, Py_ssize_t nbytes, device)

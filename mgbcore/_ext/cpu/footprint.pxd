cimport cython

from mgbcore._ext.cpu.simd cimport Line, Lookahead
from mgbcore._ext.cpu.tiling cimport Tiling


@cython.final
cdef class Footprint:
    cdef Line* lines
    cdef Py_ssize_t count, capacity
    cdef Py_ssize_t whole_lines  # `lines` past this count are the ends of the target's runs
    cdef bint runs_are_aligned

    cdef int add(self, int operand, Py_ssize_t offset) except -1
    cdef Lookahead lookahead(self, char** corners) noexcept nogil


cdef dict large_operands(Tiling tiling, int first)

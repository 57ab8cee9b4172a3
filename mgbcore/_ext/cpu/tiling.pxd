cimport cython
from libc.stdint cimport intptr_t

from mgbcore._ext.core.layout cimport MAX_AXES
from mgbcore._ext.cpu.move cimport Box

cdef enum:
    MAX_OPERANDS = MAX_AXES + 2  # a table, its dense side and an index for each axis
    MAX_CUT_AXES = 3
    MAX_VARIANTS = 8  # each cut axis may be ragged
    TARGET = 0
    # These stand in for an operand: a dense tile in scratch space, and one repeated item there.
    PACKED = -1
    REPEATED = -2

cdef struct Axis:
    Py_ssize_t length
    Py_ssize_t extent  # of a full tile
    Py_ssize_t tiles
    int ragged_bit  # its bit in a tile's variant, or 0 if all tiles are alike along it
    Py_ssize_t strides[MAX_OPERANDS]  # in bytes


@cython.final
cdef class Tiling:
    cdef int operand_count, ndim
    cdef Axis* axes  # from the target's outermost to its innermost
    cdef Py_ssize_t itemsizes[MAX_OPERANDS]
    cdef Py_ssize_t starts[MAX_OPERANDS]
    cdef int visits[MAX_AXES]  # the axes along which tiles follow one another, fastest first
    cdef int visit_count
    cdef Py_ssize_t tiles
    cdef int variants

    cdef bint crosses(self, int operand) noexcept
    cdef bint transposes(self) noexcept
    cdef bint is_cached(self, int operand) noexcept
    cdef void cut(self, Py_ssize_t elements) noexcept
    cdef void cut_in_order(self, Py_ssize_t elements, int axes) noexcept
    cdef Py_ssize_t visit_repeats_first(self) noexcept
    cdef void list_offsets(self, int operand, intptr_t* offsets) noexcept nogil
    cdef int next_moving_axis(self, int first_axis) noexcept
    cdef Py_ssize_t volume(self, int variant, int first_axis=*) noexcept
    cdef bint is_dense(self, int operand, int variant) noexcept
    cdef bint has_dense_rows(self, int operand, int first_axis) noexcept
    cdef bint is_uniform(self, int operand, int first_axis=*) noexcept
    cdef Box box(self, int target, int source, int variant) noexcept
    cdef int find_tile(self, Py_ssize_t tile, char** operands, char** corners) noexcept nogil

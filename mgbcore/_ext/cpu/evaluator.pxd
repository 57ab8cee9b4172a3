cimport cython
from libc.stdint cimport intptr_t

from mgbcore._ext.cpu.move cimport Move
from mgbcore._ext.cpu.simd cimport ChainLoop, Link, Loop
from mgbcore._ext.cpu.tiled cimport Visit
from mgbcore._ext.cpu.tiling cimport MAX_OPERANDS, MAX_VARIANTS, Tiling

cdef enum:
    MAX_REGISTERS = 128

# A register holds one value for a whole tile. Register 0 is the result, the next ones belong to
# the sources, and the rest to the instructions. A value that is the same all over the tile is one
# item, which loops read with step 0.
cdef struct Instruction:
    Loop function
    void* data
    ChainLoop chain_function  # with neither function, the instruction is a check for any true
    Link* links
    int arity, operand_count
    bint reports  # its library may set a Python error, if the calling thread has asked for that
    bint may_raise  # or on any thread
    bint uniform
    bint by_rows  # it is a chain with a source that is read a row at a time
    intptr_t* registers  # the arguments, then the results
    intptr_t* steps

# A tile, as chains see it when they go through it a row at a time.
cdef struct Grid:
    intptr_t planes, rows, columns

# How a chain reaches the rows of a source, or of the target, where they lie. Steps are in bytes.
cdef struct Reach:
    bint is_in_place
    bint is_constant  # along each row
    intptr_t plane_step, row_step


@cython.final
cdef class Evaluator:
    cdef Instruction* instructions
    cdef intptr_t* operand_entries  # the memory of the instructions' registers and steps
    cdef Link* links  # and of their links
    cdef int count, operand_count, register_count
    cdef size_t register_bytes, scratch_bytes
    # By variant, then operand: what fills a source's register, or NULL if it is read where it lies.
    cdef Move** loads
    cdef int load_count
    cdef list actions
    cdef object reports_errors
    cdef Grid grids[MAX_VARIANTS]
    cdef Reach reaches[MAX_OPERANDS]

    cdef void load(self, Visit* visit, char** registers) noexcept nogil
    cdef int run(self, Visit* visit, char** registers, int count, intptr_t volume) noexcept nogil
    cdef void run_chain(
        self, const Instruction* instruction, Visit* visit, char** registers, intptr_t volume,
        bint writes_target,
    ) noexcept nogil
    cdef object error(self, int status)


cdef list item_sizes(list sources, list instructions)
cdef double work_of_an_item(list sizes, list instructions) except -1

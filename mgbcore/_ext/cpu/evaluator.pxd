cimport cython
from libc.stdint cimport intptr_t

from mgbcore._ext.cpu.move cimport Move
from mgbcore._ext.cpu.simd cimport MAX_LINKS, Chain, ChainLoop, Lookahead, Loop
from mgbcore._ext.cpu.tiled cimport Visit
from mgbcore._ext.cpu.tiling cimport MAX_VARIANTS, Tiling

cdef enum:
    MAX_ARITY = MAX_LINKS
    MAX_RESULTS = 4
    MAX_REGISTERS = 128

# A register holds one value for a whole tile. Register 0 is the result, the next ones belong to
# the sources, and the rest to the instructions. A value that is the same all over the tile is one
# item, which loops read with step 0.
cdef struct Instruction:
    Loop function
    void* data
    ChainLoop chain_function  # with neither function, the instruction is a check for any true
    Chain chain
    int arity, operand_count
    bint reports  # its library may set a Python error, if the calling thread has asked for that
    bint may_raise  # or on any thread
    bint uniform
    bint by_rows  # it is a chain with a source that is read a row at a time
    int registers[MAX_ARITY + MAX_RESULTS]  # the arguments, then the results
    intptr_t steps[MAX_ARITY + MAX_RESULTS]


@cython.final
cdef class Evaluator:
    cdef Instruction* instructions
    cdef int count, operand_count, register_count
    cdef size_t register_bytes, scratch_bytes
    # By variant, then operand: what fills a source's register, or NULL if it is read where it lies.
    cdef Move** loads
    cdef int load_count
    cdef list actions
    cdef object reports_errors
    cdef intptr_t row_lengths[MAX_VARIANTS]  # by variant, if any source is read by rows
    cdef intptr_t row_steps[MAX_REGISTERS]  # not 0 for such a source
    cdef intptr_t item_steps[MAX_REGISTERS]  # not 0 if its rows are dense

    cdef void load(self, Visit* visit, char** registers) noexcept nogil
    cdef int run(self, Visit* visit, char** registers, int count, intptr_t volume) noexcept nogil
    cdef void run_chain(
        self, const Instruction* instruction, Visit* visit, char** registers, char* target,
        intptr_t first, intptr_t count, bint streams,
    ) noexcept nogil
    cdef object error(self, int status)


cdef list item_sizes(list sources, list instructions)
cdef double work_of_an_item(list sizes, list instructions) except -1

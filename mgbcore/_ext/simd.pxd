from libc.stdint cimport intptr_t, uint8_t

from mgbcore._ext.dtypes cimport MGB_DTYPES

cdef extern from "simd/routines.h" nogil:
    enum:
        LANE "MGB_LANE"
        LINE "MGB_LINE"
        MAX_WINDOWS "MGB_MAX_WINDOWS"
        MAX_LINKS "MGB_MAX_LINKS"

    ctypedef struct Line "mgb_line":
        intptr_t operand, offset

    ctypedef struct Lookahead "mgb_lookahead":
        char** corners
        const Line* next
        const Line* end
        intptr_t rate, credit

    void pace "mgb_pace"(Lookahead* ahead, intptr_t parts, intptr_t nbytes)
    void advance "mgb_advance"(Lookahead* ahead, intptr_t nbytes)

    ctypedef struct Pattern "mgb_pattern":
        intptr_t period, lanes, windows
        intptr_t offset[MAX_WINDOWS]
        uint8_t mask[MAX_WINDOWS][LANE]

    ctypedef struct Rectangle "mgb_rectangle":
        intptr_t rows, columns, item
        intptr_t target_row, target_column, source_row, source_column
        Pattern pattern

    ctypedef void (*Mover "mgb_mover")(char*, const char*, const Rectangle*, Lookahead*) noexcept
    ctypedef void (*Fence "mgb_fence")() noexcept
    ctypedef void (*Loop "mgb_loop")(char**, const intptr_t*, const intptr_t*, void*) noexcept

    ctypedef struct Chain "mgb_chain":
        int links
        uint8_t operations[MAX_LINKS]
        const intptr_t* steps

    ctypedef void (*ChainLoop "mgb_chain_loop")(
        char*, char**, const Chain*, intptr_t, intptr_t, int, Lookahead*
    ) noexcept

    ctypedef struct Routines "mgb_routines":
        const char* name
        intptr_t vector_bytes
        Mover strided, stream, fill, transpose, shuffle
        Fence fence
        Loop spread
        Loop select[LANE + 1]
        ChainLoop chain[MGB_DTYPES]
        Loop cast[MGB_DTYPES][MGB_DTYPES]

cdef const Routines* routines() noexcept
cdef const Routines* baseline_routines() noexcept

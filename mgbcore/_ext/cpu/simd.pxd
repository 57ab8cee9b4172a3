from libc.stdint cimport int64_t, intptr_t, uint8_t, uint16_t

from mgbcore._ext.core.dtypes cimport MGB_DTYPES

cdef extern from "cpu/simd/routines.h" nogil:
    enum:
        LANE "MGB_LANE"
        LINE "MGB_LINE"
        MAX_WINDOWS "MGB_MAX_WINDOWS"
        END "MGB_END"
        ITEM "MGB_ITEM"
        RUN "MGB_RUN"
        SLOT "MGB_SLOT"
        SLOT_BYTES "MGB_SLOT_BYTES"
        SUM "MGB_SUM"
        COMBINATIONS "MGB_COMBINATIONS"

    ctypedef struct Line "mgb_line":
        intptr_t operand, offset

    ctypedef struct Lookahead "mgb_lookahead":
        char** corners
        const Line* next
        const Line* end
        intptr_t rate, credit

    void prefetch "mgb_prefetch"(const char* base, intptr_t offset)
    void pace "mgb_pace"(Lookahead* ahead, intptr_t parts, intptr_t nbytes)
    void advance "mgb_advance"(Lookahead* ahead, intptr_t nbytes)

    ctypedef struct Pattern "mgb_pattern":
        intptr_t period, lanes, windows
        intptr_t offset[MAX_WINDOWS]
        uint8_t mask[MAX_WINDOWS][LANE]

    ctypedef struct Permutation "mgb_permutation":
        intptr_t period, start, reach
        uint8_t index[LINE]

    ctypedef struct Rectangle "mgb_rectangle":
        intptr_t rows, columns, item
        intptr_t target_row, target_column, source_row, source_column
        Pattern pattern
        Permutation permutation

    ctypedef void (*Mover "mgb_mover")(char*, const char*, const Rectangle*, Lookahead*) noexcept
    ctypedef void (*Fence "mgb_fence")() noexcept
    ctypedef void (*Loop "mgb_loop")(char**, const intptr_t*, const intptr_t*, void*) noexcept

    ctypedef struct Link "mgb_link":
        uint16_t code
        uint8_t operands[2]

    uint16_t link_code "MGB_LINK_CODE"(int operation, int kind, int other_kind)

    ctypedef struct Chain "mgb_chain":
        const Link* links
        int arity
        intptr_t rows, columns
        const intptr_t* row_steps
        char* slots

    ctypedef void (*ChainLoop "mgb_chain_loop")(char**, const Chain*, int, Lookahead*) noexcept

    ctypedef int (*LookupLoop "mgb_lookup")(
        intptr_t*, const intptr_t*, const char*, intptr_t, intptr_t, intptr_t
    ) noexcept

    ctypedef struct Rows "mgb_rows":
        intptr_t length, item, table_step, dense_step, dense_row, distance, prefetched

    ctypedef struct Batch "mgb_batch":
        char* table
        char* dense
        const intptr_t* offsets
        const intptr_t* partners
        intptr_t count
        const char* upcoming
        intptr_t upcoming_bytes
        Lookahead* ahead
        intptr_t spacing

    ctypedef void (*RowLoop "mgb_row_loop")(const Batch*, const Rows*) noexcept

    ctypedef intptr_t (*Keeper "mgb_keeper")(char*, const char*, const char*, intptr_t) noexcept

    ctypedef struct WeightedRows "mgb_weighted_rows":
        char* target
        const char* table
        const char* weights
        const intptr_t* to
        const intptr_t* origin
        const intptr_t* points
        intptr_t count, length, distance, prefetched, group

    ctypedef void (*GatherSumLoop "mgb_gather_sum_loop")(const WeightedRows*) noexcept

    ctypedef struct Fold "mgb_fold":
        intptr_t outer, count, inner

    ctypedef void (*Folder "mgb_folder")(char*, const char*, const Fold*, char*) noexcept
    ctypedef void (*Merger "mgb_merger")(char*, const char*, const char*, intptr_t) noexcept
    ctypedef void (*Searcher "mgb_searcher")(
        char*, int64_t*, const char*, const Fold*, int64_t, int
    ) noexcept

    ctypedef struct Routines "mgb_routines":
        const char* name
        intptr_t vector_bytes
        Mover strided, stream, fill, transpose, shuffle, permute
        Fence fence
        Loop spread
        Loop imag[2]
        Loop select[LANE + 1]
        ChainLoop chain[MGB_DTYPES]
        Loop cast[MGB_DTYPES][MGB_DTYPES]
        LookupLoop lookup[MGB_DTYPES]
        intptr_t (*spacing_of)(const intptr_t*, intptr_t) noexcept nogil
        intptr_t (*count_true)(const char*, intptr_t) noexcept nogil
        intptr_t (*keep_true)(intptr_t*, const intptr_t*, const char*, intptr_t) noexcept nogil
        Keeper keep_items[LANE + 1]
        void (*mark_owned)(
            char*, const char*, const intptr_t*, intptr_t, intptr_t, intptr_t
        ) noexcept nogil
        GatherSumLoop gather_sum[MGB_DTYPES]
        RowLoop load_rows, stream_rows, store_rows, add_doubles_to_floats
        RowLoop update_rows[COMBINATIONS][MGB_DTYPES]
        Folder fold[COMBINATIONS][MGB_DTYPES]
        Merger merge[COMBINATIONS][MGB_DTYPES]
        Searcher search[COMBINATIONS][MGB_DTYPES]

cdef const Routines* routines() noexcept
cdef const Routines* baseline_routines() noexcept
cdef int level_index() noexcept

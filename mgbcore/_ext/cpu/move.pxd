from mgbcore._ext.core.layout cimport MAX_AXES
from mgbcore._ext.cpu.simd cimport Lookahead, Mover, Rectangle

# Strides are in bytes.
cdef struct MoveAxis:
    Py_ssize_t length
    Py_ssize_t target
    Py_ssize_t source

# Axes run from the target's outermost to its innermost.
cdef struct Box:
    Py_ssize_t item
    int ndim
    MoveAxis axes[MAX_AXES]

# A prepared move: `mover` copies one rectangle for each position of the `outer` box.
cdef struct Move:
    Mover mover
    Py_ssize_t target_start
    Py_ssize_t source_start
    Box outer
    Rectangle rectangle

cdef void prepare_move(Move* move, const Box* box, bint streamed) noexcept
cdef Move* new_move(const Box* box, bint streamed) except NULL
cdef void run_move(
    const Move* move, char* target, const char* source, Lookahead* ahead
) noexcept nogil


cdef inline MoveAxis offsets_at(const Box* box, Py_ssize_t item) noexcept nogil:
    """The byte offsets in the target and the source of an item, counted in row-major order."""
    cdef MoveAxis offsets = MoveAxis(1, 0, 0)
    cdef int position
    for position in reversed(range(box.ndim)):
        offsets.target += item % box.axes[position].length * box.axes[position].target
        offsets.source += item % box.axes[position].length * box.axes[position].source
        item //= box.axes[position].length
    return offsets


cdef inline void move_runs(
    Mover mover, char* target, Py_ssize_t target_step, const char* source, Py_ssize_t source_step,
    Py_ssize_t runs, Py_ssize_t run,
) noexcept nogil:
    """Moves evenly spaced runs of bytes, with nothing to prepare."""
    cdef Lookahead nothing = Lookahead(NULL, NULL, NULL, 0, 0)
    cdef Rectangle block
    block.rows, block.columns, block.item = 1, runs, run
    block.target_row = block.source_row = 0
    block.target_column, block.source_column = target_step, source_step
    mover(target, source, &block, &nothing)

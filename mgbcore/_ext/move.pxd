from mgbcore._ext.layout cimport MAX_AXES
from mgbcore._ext.simd cimport Lookahead, Mover, Rectangle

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

# One rectangle for each position of `outer`.
cdef struct Move:
    Mover mover
    Py_ssize_t target_start
    Py_ssize_t source_start
    Box outer
    Rectangle rectangle

cdef void simplify(const Box* box, Box* simple) noexcept
cdef void prepare_move(Move* move, const Box* box, bint streamed) noexcept
cdef void run_move(
    const Move* move, char* target, const char* source, Lookahead* ahead
) noexcept nogil

"""Prepares and runs a *move*: the copy of one cache-sized box, by the routine for its strides."""

from libc.string cimport memset

from mgbcore._ext.cpu.kernel cimport zeroed
from mgbcore._ext.cpu.simd cimport (
    LANE, LINE, MAX_WINDOWS, Pattern, Permutation, Routines, baseline_routines, routines,
)

cdef enum:
    SHORTEST_STREAMED_RUN = 2 * LINE
    SHORTEST_FILLED_RUN = 32
    MAX_LANES = 16
    MAX_PERIOD_BYTES = MAX_LANES * LANE
    MAX_WINDOWS_PER_LANE = 8
    MAX_PERMUTED_BYTES = 4 * LINE
    NOTHING = 0x80


cdef Move* new_move(const Box* box, bint streamed) except NULL:
    """A move is large, so kernels allocate just those that they need, and free them."""
    cdef Move* move = <Move*>zeroed(1, sizeof(Move))
    prepare_move(move, box, streamed)
    return move


cdef void prepare_move(Move* move, const Box* box, bint streamed) noexcept:
    move.target_start = move.source_start = 0
    simplify(box, &move.outer)
    move.rectangle.item = move.outer.item
    if streamed and routines().stream and move.outer.item >= SHORTEST_STREAMED_RUN:
        choose_strided(move)
        move.mover = routines().stream
    elif not (choose_fill(move) or choose_transpose(move) or choose_shuffle(move)):
        choose_strided(move)


cdef void run_move(
    const Move* move, char* target, const char* source, Lookahead* ahead
) noexcept nogil:
    run_from(move, 0, target + move.target_start, source + move.source_start, ahead)


cdef void run_from(
    const Move* move, int depth, char* target, const char* source, Lookahead* ahead
) noexcept nogil:
    cdef const MoveAxis* axis = &move.outer.axes[depth]
    cdef Py_ssize_t index
    if depth == move.outer.ndim:
        move.mover(target, source, &move.rectangle, ahead)
        return
    for index in range(axis.length):
        run_from(move, depth + 1, target + index * axis.target, source + index * axis.source, ahead)


cdef void simplify(const Box* box, Box* simple) noexcept:
    """Merges axes, and takes a run that is dense on both sides as one wide item."""
    cdef MoveAxis axis
    cdef MoveAxis* last = NULL
    cdef int position
    simple.item, simple.ndim = box.item, 0
    for position in range(box.ndim):
        axis = box.axes[position]
        if axis.length == 1:
            continue
        if (
            last
            and last.target == axis.target * axis.length
            and last.source == axis.source * axis.length
        ):
            axis.length *= last.length
        else:
            last = &simple.axes[simple.ndim]
            simple.ndim += 1
        last[0] = axis
    if last and last.target == last.source == box.item:
        simple.item *= last.length
        simple.ndim -= 1


cdef MoveAxis take(Box* box, int position) noexcept:
    """Removes an axis. Position -1 stands for a box that has none left."""
    if position < 0:
        return MoveAxis(1, 0, 0)
    cdef MoveAxis axis = box.axes[position]
    box.ndim -= 1
    for position in range(position, box.ndim):
        box.axes[position] = box.axes[position + 1]
    return axis


cdef void set_rectangle(Move* move, Mover mover, MoveAxis rows, MoveAxis columns) noexcept:
    cdef Rectangle* rectangle = &move.rectangle
    move.mover = mover
    rectangle.rows, rectangle.columns = rows.length, columns.length
    rectangle.target_row, rectangle.target_column = rows.target, columns.target
    rectangle.source_row, rectangle.source_column = rows.source, columns.source


cdef void choose_strided(Move* move) noexcept:
    cdef MoveAxis columns = take(&move.outer, move.outer.ndim - 1)
    cdef MoveAxis rows = take(&move.outer, move.outer.ndim - 1)
    if columns.length < min(rows.length, 8):
        rows, columns = columns, rows
    set_rectangle(move, routines().strided, rows, columns)


cdef bint choose_fill(Move* move) noexcept:
    cdef Box* box = &move.outer
    if not has_dense_rows(box) or box.axes[box.ndim - 1].source:
        return False
    if box.axes[box.ndim - 1].length * box.item < SHORTEST_FILLED_RUN:
        return False
    cdef MoveAxis columns = take(box, box.ndim - 1)
    set_rectangle(move, routines().fill, take(box, box.ndim - 1), columns)
    return True


cdef bint choose_transpose(Move* move) noexcept:
    cdef Box* box = &move.outer
    cdef const Routines* level = routines()
    cdef int position
    if not level.transpose or box.item not in (1, 2, 4, 8) or not has_dense_rows(box):
        return False
    if box.axes[box.ndim - 1].length * box.item < LANE:
        return False
    for position in reversed(range(box.ndim - 1)):
        if abs(box.axes[position].source) == box.item:
            if box.axes[position].length * box.item >= LANE:
                break
    else:
        return False
    cdef MoveAxis columns = take(box, box.ndim - 1), rows = take(box, position)
    if rows.source < 0:
        move.target_start = (rows.length - 1) * rows.target
        move.source_start = (rows.length - 1) * rows.source
        rows = MoveAxis(rows.length, -rows.target, -rows.source)
    if rows.length * box.item < level.vector_bytes:
        level = baseline_routines()
    set_rectangle(move, level.transpose, rows, columns)
    return True


cdef inline bint has_dense_rows(const Box* box) noexcept:
    return box.ndim and box.axes[box.ndim - 1].target == box.item


cdef bint choose_shuffle(Move* move) noexcept:
    """Looks for a byte pattern that repeats along one axis and takes in the short ones inside it.

    This covers channels in either direction, reversed and stepped axes, and pixels of any width.
    """
    cdef Box* box = &move.outer
    cdef Py_ssize_t step_bytes = box.item
    cdef int position, innermost = box.ndim - 1, outermost = box.ndim
    if not routines().shuffle or box.item >= LANE:
        return False
    while outermost and box.axes[outermost - 1].target == step_bytes <= MAX_PERIOD_BYTES // 4:
        outermost -= 1
        step_bytes *= box.axes[outermost].length
    for position in range(outermost, innermost + 1):
        if routines().permute and find_permutation(box, position, &move.rectangle.permutation):
            mover = routines().permute
        elif find_pattern(box, position, &move.rectangle.pattern):
            mover = routines().shuffle
        else:
            continue
        box.ndim = position + 1
        columns = take(box, position)
        set_rectangle(move, mover, take(box, position - 1), columns)
        return True
    return False


cdef bint find_permutation(const Box* box, int position, Permutation* permutation) noexcept:
    """Plans one permutation for a cache line of columns, if their source bytes lie close enough."""
    cdef MoveAxis columns = box.axes[position]
    cdef Py_ssize_t sources[LINE]
    cdef Py_ssize_t period = LINE // columns.target, low = 0, high = 0, byte
    if not 0 < period <= columns.length:
        return False
    for byte in range(period * columns.target):
        sources[byte] = source_of_byte(box, position, byte)
        low, high = min(low, sources[byte]), max(high, sources[byte])
        if high - low >= MAX_PERMUTED_BYTES:
            return False
    permutation.period, permutation.start, permutation.reach = period, low, high - low + 1
    memset(permutation.index, 0, LINE)
    for byte in range(period * columns.target):
        permutation.index[byte] = sources[byte] - low
    return True


cdef bint find_pattern(const Box* box, int position, Pattern* pattern) noexcept:
    """Plans a shuffle with the shortest period of whole lanes that a few loads each can fill."""
    cdef MoveAxis columns = box.axes[position]
    cdef Py_ssize_t sources[MAX_PERIOD_BYTES]
    cdef Py_ssize_t period = 1, byte
    while period <= columns.length and period * columns.target <= MAX_PERIOD_BYTES:
        if period * columns.target % LANE == 0:
            pattern.period, pattern.lanes = period, period * columns.target // LANE
            for byte in range(pattern.lanes * LANE):
                sources[byte] = source_of_byte(box, position, byte)
            if cover_with_windows(sources, pattern, box.item):
                return True
        period *= 2
    return False


cdef Py_ssize_t source_of_byte(const Box* box, int outermost, Py_ssize_t byte) noexcept:
    cdef Py_ssize_t source = 0
    cdef int position
    for position in range(outermost, box.ndim):
        source += byte // box.axes[position].target * box.axes[position].source
        byte %= box.axes[position].target
    return source + byte


cdef bint cover_with_windows(const Py_ssize_t* sources, Pattern* pattern, Py_ssize_t item) noexcept:
    """Covers each lane with the fewest *windows* (16-byte loads). Fails if it takes too many."""
    cdef Py_ssize_t lane, windows
    for windows in (1, 2, 3, 4, 6, MAX_WINDOWS_PER_LANE):
        if windows * pattern.lanes > MAX_WINDOWS or (windows > 4 and windows * item >= LANE):
            return False
        pattern.windows = windows
        for lane in range(pattern.lanes):
            if not cover_lane(sources, lane, pattern):
                break
        else:
            return True
    return False


cdef bint cover_lane(const Py_ssize_t* sources, Py_ssize_t lane, Pattern* pattern) noexcept:
    cdef const Py_ssize_t* wanted = sources + lane * LANE
    cdef unsigned int missing = (1 << LANE) - 1
    cdef Py_ssize_t window, start = 0, byte
    for window in range(lane * pattern.windows, (lane + 1) * pattern.windows):
        if missing:
            start = lowest_missing(wanted, missing)
            if not pull_inside(sources, pattern.lanes * LANE, &start):
                return False
        pattern.offset[window] = start
        memset(pattern.mask[window], NOTHING, LANE)
        for byte in range(LANE):
            if missing >> byte & 1 and 0 <= wanted[byte] - start < LANE:
                pattern.mask[window][byte] = wanted[byte] - start
                missing &= ~(1U << byte)
    return not missing


cdef Py_ssize_t lowest_missing(const Py_ssize_t* wanted, unsigned int missing) noexcept:
    cdef int byte, lowest = -1
    for byte in range(LANE):
        if missing >> byte & 1 and (lowest < 0 or wanted[byte] < wanted[lowest]):
            lowest = byte
    return wanted[lowest]


cdef bint pull_inside(const Py_ssize_t* sources, Py_ssize_t count, Py_ssize_t* start) noexcept:
    """Shifts a window to lie between bytes that the period reads, so that its load cannot fault."""
    cdef Py_ssize_t low = start[0], high = start[0], byte
    for byte in range(count):
        if abs(sources[byte] - start[0]) <= LINE:
            low, high = min(low, sources[byte]), max(high, sources[byte])
    start[0] = min(start[0], high + 1 - LANE)
    return start[0] >= low

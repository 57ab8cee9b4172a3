"""The eager concat and stack of pieces that are plain rectangles, in one pass over the result.

Thousands of pieces whose lengths change with every call are common, and would never hit a cache of
prepared kernels. This path needs no preparation beyond a look at each layout.
"""

from mgbcore._ext.core import axes

from cpython.mem cimport PyMem_Free
from libc.stdint cimport intptr_t

from mgbcore._ext.core.axes cimport is_channels_last
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout, add_overflows
from mgbcore._ext.core.tensor cimport Tensor, may_overlap, uninitialized
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, STREAMED_BYTES, WORK_WITHOUT_GIL, zeroed
from mgbcore._ext.cpu.move cimport move_runs
from mgbcore._ext.cpu.simd cimport LINE, Routines, routines
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch

cdef enum:
    STAGED_BYTES = 16 << 10
    STRIP_BYTES = 64 << 10
    SHORTEST_STREAMED_RUN = 16 * LINE

# The result is rows of bytes. A piece fills the columns from its `start` to the next one's.
cdef struct Piece:
    const char* data
    intptr_t row_stride
    intptr_t start

# A tile is a band of rows by a strip of columns.
cdef struct Join:
    const Routines* level
    char* target
    Piece* pieces
    intptr_t count, rows, width
    intptr_t band, strip, strips
    bint streams, stages


def join(list tensors not None, Py_ssize_t axis, bint stacks, Tensor out):
    """The tensors joined along an axis, which is new if it `stacks`. None if this path cannot."""
    cdef TensorLayout layout = joined_layout(tensors, axis, stacks)
    if layout is None or layout.size == 0:
        return None
    axis += layout.ndim if axis < 0 else 0
    if stacks or not 4 <= layout.ndim <= 5:
        return join_rows(tensors, axis, layout, out)
    if not has_channels_last(tensors if out is None else [out], layout.ndim):
        return join_rows(tensors, axis, layout, out)
    order = axes.CHANNELS_LAST[layout.ndim]
    tensors, axis = [stored(x, order) for x in tensors], order.index(axis)
    layout = joined_layout(tensors, axis, False)
    joined = join_rows(tensors, axis, layout, None if out is None else stored(out, order))
    if joined is None:
        return None
    return stored(joined, [order.index(own) for own in range(len(order))]) if out is None else out


cdef bint has_channels_last(list tensors, int ndim) except -1:
    cdef Tensor tensor
    for tensor in tensors:
        if tensor.is_on_host() and tensor.layout.ndim == ndim and is_channels_last(tensor.layout):
            return True
    return False


cdef Tensor stored(Tensor tensor, order):
    return tensor.view(tensor.layout.dimshuffle(order), 0)


cdef Tensor join_rows(list tensors, int axis, TensorLayout layout, Tensor out):
    if out is not None and not can_take(out, layout, tensors):
        return None
    cdef Join work
    work.pieces = <Piece*>zeroed(len(tensors) + 1, sizeof(Piece))
    try:
        if not find_pieces(&work, tensors, axis):
            return None
        if out is None:
            out = uninitialized(layout)
        run(&work, out.data)
    finally:
        PyMem_Free(work.pieces)
    return out


cdef TensorLayout joined_layout(list tensors, Py_ssize_t axis, bint stacks):
    cdef TensorLayout first = (<Tensor?>tensors[0]).layout, layout, joined = first.blank()
    cdef Py_ssize_t total = 0
    cdef int ndim = first.ndim + stacks, other
    cdef Tensor tensor
    if not -ndim <= axis < ndim <= MAX_AXES:
        return None
    axis += ndim if axis < 0 else 0
    for tensor in tensors:
        layout = tensor.layout
        if not tensor.is_on_host() or layout.code != first.code or layout.ndim != first.ndim:
            return None
        for other in range(first.ndim):
            if layout.lengths[other] != first.lengths[other] and (stacks or other != axis):
                return None
        if add_overflows(total, 1 if stacks else layout.lengths[axis], &total):
            return None
    for other in range(ndim):
        joined.append(total if other == axis else first.lengths[other - stacks * (other > axis)], 0)
    joined.make_row_major()
    return joined.sealed()


cdef bint can_take(Tensor out, TensorLayout layout, list tensors) except -1:
    if not out.is_on_host() or out.layout.code != layout.code or not out.layout.contiguous():
        return False
    return out.layout.dims() == layout.dims() and not any([may_overlap(out, x) for x in tensors])


cdef bint find_pieces(Join* work, list tensors, int axis) except -1:
    """False unless each tensor is dense from `axis` on, and evenly spaced before it."""
    cdef TensorLayout layout
    cdef Tensor tensor
    cdef intptr_t run, rows, row_stride
    cdef int other
    work.count = work.width = 0
    for tensor in tensors:
        layout, run, rows, row_stride = tensor.layout, 1, 1, 0
        if layout.size == 0:
            continue
        for other in reversed(range(layout.ndim)):
            if layout.lengths[other] == 1:
                continue
            if other < axis and rows == 1:
                row_stride = layout.strides[other]
            if layout.strides[other] != (rows * row_stride if other < axis else run):
                return False
            if other < axis:
                rows *= layout.lengths[other]
            else:
                run *= layout.lengths[other]
        work.pieces[work.count] = Piece(tensor.data, row_stride * layout.itemsize, work.width)
        work.count, work.rows, work.width = work.count + 1, rows, work.width + run * layout.itemsize
    work.pieces[work.count].start = work.width
    return True


cdef int run(Join* work, char* target) except -1:
    cdef intptr_t nbytes = work.rows * work.width
    cdef int status
    work.level, work.target = routines(), target
    work.streams = work.level.stream and nbytes >= STREAMED_BYTES
    work.stages = work.streams and work.width <= STAGED_BYTES // 4
    # Each call of a mover should have a few lines to move.
    work.band = max(STAGED_BYTES // work.width, min(4 * LINE * work.count // work.width, 64), 1)
    work.stages &= work.band * work.width <= 4 * STAGED_BYTES
    work.strip = work.width if work.stages else max(STRIP_BYTES // work.band, 4 * LINE)
    work.strips = (work.width - 1) // work.strip + 1
    cdef intptr_t tiles = ((work.rows - 1) // work.band + 1) * work.strips
    if nbytes < WORK_WITHOUT_GIL:
        status = run_tiles(work, 0, tiles)
    else:
        with nogil:
            status = run_parts(run_tiles, work, tiles, team_size(nbytes))
    if status != DONE:
        raise MemoryError("unable to allocate a thread's scratch space")
    return 0


cdef int run_tiles(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef const Join* work = <Join*>context
    cdef char* stage = thread_scratch(work.band * work.width if work.stages else 0)
    cdef char* target
    cdef intptr_t tile, row, rows, column
    if not stage:
        return OUT_OF_MEMORY
    for tile in range(first, last):
        row = tile // work.strips * work.band
        rows, target = min(work.band, work.rows - row), work.target + row * work.width
        column = tile % work.strips * work.strip
        fill_tile(work, stage if work.stages else target, row, rows, column)
        if work.stages:
            move_runs(work.level.stream, target, 0, stage, 0, 1, rows * work.width)
    if work.streams:
        work.level.fence()
    return DONE


cdef void fill_tile(
    const Join* work, char* target, intptr_t row, intptr_t rows, intptr_t column
) noexcept nogil:
    cdef const Piece* piece = piece_at(work, column)
    cdef intptr_t end = min(column + work.strip, work.width), run
    cdef bint streams
    while column < end:
        run = min((piece + 1).start, end) - column
        streams = work.streams and not work.stages and run >= SHORTEST_STREAMED_RUN
        move_runs(
            work.level.stream if streams else work.level.strided, target + column, work.width,
            piece.data + row * piece.row_stride + column - piece.start, piece.row_stride, rows, run,
        )
        column += run
        piece += 1


cdef const Piece* piece_at(const Join* work, intptr_t column) noexcept nogil:
    cdef intptr_t low = 0, high = work.count, middle
    while high - low > 1:
        middle = (low + high) // 2
        if work.pieces[middle].start <= column:
            low = middle
        else:
            high = middle
    return &work.pieces[low]

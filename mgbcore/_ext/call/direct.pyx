"""Eager calls that prepare no kernel: `concat` and `stack`, `x[mask]`, and the reading of a key.

The lengths of joined pieces and of a mask's result change with every call, so they would seldom hit
a cache of prepared kernels. Each function here gives None for a case that it does not handle.
"""

from mgbcore._ext.core import axes

cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from libc.stdint cimport intptr_t
from libc.string cimport memcpy

from mgbcore._ext.core.axes cimport runs_channels_last
from mgbcore._ext.core.convert cimport as_tensor
from mgbcore._ext.core.dtypes cimport MGB_BOOL, MGB_INT8, MGB_UINT64
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout, add_overflows
from mgbcore._ext.core.tensor cimport Tensor, is_plain_entry, may_overlap, uninitialized
from mgbcore._ext.cpu.kernel cimport (
    DONE, OUT_OF_MEMORY, SHARED_BYTES, STREAMED_BYTES, WORK_WITHOUT_GIL, zeroed,
)
from mgbcore._ext.cpu.move cimport move_runs
from mgbcore._ext.cpu.simd cimport LANE, LINE, Batch, Keeper, Routines, Rows, routines
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch

cdef slice WHOLE = slice(None)

cdef enum:
    BUFFER_BYTES = 16 << 10
    STRIP_BYTES = 64 << 10
    SHORTEST_STREAMED_RUN = 16 * LINE
    TILE_ROWS = 512

# The result is rows of bytes. A piece fills the columns from its `start` to the next one's.
cdef struct Piece:
    const char* data
    intptr_t row_stride
    intptr_t start

# A tile is `height` rows by a `strip` of columns.
cdef struct Join:
    const Routines* level
    char* target
    Piece* pieces
    intptr_t count, rows, width
    intptr_t height, strip, strips
    bint streams, is_buffered


def concat(list tensors not None, Py_ssize_t axis, bint stacks, Tensor out):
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
    tensors, axis = [reorder(x, order) for x in tensors], order.index(axis)
    layout = joined_layout(tensors, axis, False)
    joined = join_rows(tensors, axis, layout, None if out is None else reorder(out, order))
    if joined is None:
        return None
    return reorder(joined, [order.index(own) for own in range(len(order))]) if out is None else out


cdef bint has_channels_last(list tensors, int ndim) except -1:
    cdef Tensor tensor
    for tensor in tensors:
        if tensor.is_on_host() and tensor.layout.ndim == ndim and runs_channels_last(tensor.layout):
            return True
    return False


cdef Tensor reorder(Tensor tensor, order):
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
    work.is_buffered = work.streams and work.width <= BUFFER_BYTES // 4
    # A tile is tall enough that each call of a mover has a few cache lines to move.
    work.height = max(BUFFER_BYTES // work.width, min(4 * LINE * work.count // work.width, 64), 1)
    work.is_buffered &= work.height * work.width <= 4 * BUFFER_BYTES
    work.strip = work.width if work.is_buffered else max(STRIP_BYTES // work.height, 4 * LINE)
    work.strips = (work.width - 1) // work.strip + 1
    cdef intptr_t tiles = ((work.rows - 1) // work.height + 1) * work.strips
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
    cdef char* scratch = thread_scratch(work.height * work.width if work.is_buffered else 0)
    cdef char* target
    cdef intptr_t tile, row, rows, column
    if not scratch:
        return OUT_OF_MEMORY
    for tile in range(first, last):
        row = tile // work.strips * work.height
        rows, target = min(work.height, work.rows - row), work.target + row * work.width
        column = tile % work.strips * work.strip
        fill_tile(work, scratch if work.is_buffered else target, row, rows, column)
        if work.is_buffered:
            move_runs(work.level.stream, target, 0, scratch, 0, 1, rows * work.width)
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
        streams = work.streams and not work.is_buffered and run >= SHORTEST_STREAMED_RUN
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


def select_by_mask(Tensor x not None, Tensor mask not None):
    """The rows that a mask over the leading axes keeps. None if this path cannot."""
    if not is_small_and_dense(x, mask):
        return None
    cdef const Routines* level = routines()
    cdef intptr_t rows = mask.layout.size, count = level.count_true(mask.data, rows), moved
    cdef intptr_t row_bytes = x.layout.size // rows * x.layout.itemsize
    cdef Tensor kept = uninitialized(
        TensorLayout((count,) + x.layout.dims()[mask.layout.ndim:], x.layout.dtype)
    )
    if count * row_bytes < WORK_WITHOUT_GIL:
        moved = move_rows(level, kept.data, count, x.data, mask.data, rows, row_bytes)
    else:
        with nogil:
            moved = move_rows(level, kept.data, count, x.data, mask.data, rows, row_bytes)
    # Another thread may have changed the mask since it was counted.
    return kept if moved == count else None


cdef bint is_small_and_dense(Tensor x, Tensor mask) noexcept:
    cdef TensorLayout table = x.layout, chooser = mask.layout
    cdef int axis
    if not (x.is_on_host() and mask.is_on_host() and chooser.code == MGB_BOOL):
        return False
    if not (0 < chooser.ndim <= table.ndim and 0 < table.size <= SHARED_BYTES // table.itemsize):
        return False
    for axis in range(chooser.ndim):
        if chooser.lengths[axis] != table.lengths[axis]:
            return False
    return table.contiguous() and chooser.contiguous()


cdef intptr_t move_rows(
    const Routines* level, char* target, intptr_t room, char* table, const char* mask,
    intptr_t rows, intptr_t row_bytes,
) noexcept nogil:
    """Copies the rows that the mask keeps and returns their number, or -1 if over `room`."""
    cdef intptr_t lists[2 * TILE_ROWS]  # all offsets and the kept ones, or else the kept rows
    cdef Keeper keep_items = level.keep_items[row_bytes] if row_bytes <= LANE else NULL
    cdef Rows shape = Rows(row_bytes, 1, 1, 1, row_bytes, 0, 0)
    cdef Batch batch = Batch(table, target, &lists[TILE_ROWS], NULL, 0, NULL, 0, NULL, 0)
    cdef intptr_t first = 0, moved = 0, volume, row
    for row in range(0 if keep_items else min(rows, TILE_ROWS)):
        lists[row] = row * row_bytes
    while first < rows:
        volume, batch.table = min(rows - first, TILE_ROWS), table + first * row_bytes
        if keep_items:
            batch.count = keep_items(<char*>lists, batch.table, mask + first, volume)
        else:
            batch.count = level.keep_true(&lists[TILE_ROWS], lists, mask + first, volume)
        if moved + batch.count > room:
            return -1
        batch.dense = target + moved * row_bytes
        if keep_items:
            memcpy(batch.dense, lists, batch.count * row_bytes)
        else:
            level.load_rows(&batch, &shape)
        first, moved = first + volume, moved + batch.count
    return moved


def split_key(Tensor x not None, key):
    """(pattern, the view that the basic entries make, the arrays), or None for any other key.

    Any arrays hold integers and have axes, and nothing is traced. The pattern is the rank of `x`,
    then for each entry the rank of an array, 0 for an integer, -1 for a slice, None or Ellipsis.
    """
    cdef list pattern = [x.layout.ndim], basic = [], arrays = []
    cdef Tensor array
    cdef bint is_whole = True
    if x.storage is None:
        return None
    for entry in <tuple>key if type(key) is tuple else (key,):
        if type(entry) is cnp.ndarray or isinstance(entry, Tensor):
            if type(entry) is cnp.ndarray and not cnp.PyArray_ISINTEGER(entry):
                return None
            array = as_tensor(entry)
            if array.storage is None or not array.layout.ndim:
                return None
            if not MGB_INT8 <= array.layout.code <= MGB_UINT64:
                return None
            pattern.append(array.layout.ndim)
            arrays.append(array)
            basic.append(WHOLE)
        elif is_plain_entry(entry):
            is_marker = entry is None or entry is Ellipsis
            pattern.append(entry if is_marker else -1 if type(entry) is slice else 0)
            basic.append(entry)
            is_whole = False
        else:
            return None
    if is_whole and 0 < len(arrays) <= x.layout.ndim:
        return tuple(pattern), x, arrays
    cdef Py_ssize_t offset = 0
    cdef TensorLayout layout = x.layout.select(tuple(basic), &offset)
    return tuple(pattern), x.view(layout, offset), arrays

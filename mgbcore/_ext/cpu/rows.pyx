"""The *row movers*, which copy or update rows for gathers and scatters, given their offsets."""

cimport cython
from cpython.ref cimport PyObject
from libc.string cimport memcpy, memmove

from mgbcore._ext.core.dtypes cimport MGB_FLOAT32, MGB_FLOAT64, dtype_code
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.kernel cimport STREAMED_BYTES
from mgbcore._ext.cpu.loops cimport InnerLoop, combination_code
from mgbcore._ext.cpu.move cimport Box, Move, MoveAxis, move_runs, prepare_move, run_move
from mgbcore._ext.cpu.simd cimport LANE, LINE, SUM, Lookahead, Routines, prefetch, routines

cdef enum:
    # Loads, prefetches and streamed stores take turns this often, so that they overlap.
    STRETCH_BYTES = 8 * LINE
    PREFETCHED_ROW_BYTES = 8 * LINE  # the CPU follows a longer row by itself
    BYTES_IN_FLIGHT = 64 * LINE
    SHORTEST_STREAMED_BATCH = 2 << 10
    LONGEST_STREAMED_ROW = 16 << 10
    SHORTEST_RUN = 32  # in rows
    BUFFER_ITEMS = 512
    BUFFER_BYTES = 16 * BUFFER_ITEMS + LINE

cdef extern from "Python.h" nogil:
    Py_ssize_t PyTuple_GET_SIZE(PyObject* items)
    PyObject* PyTuple_GET_ITEM(PyObject* items, Py_ssize_t index)


cdef class RowMover:
    """`table` and `dense` are the 1-D layouts of a row in the table and on the dense side."""

    def __init__(self, TensorLayout table not None, TensorLayout dense not None):
        self.rows.length, self.rows.item = table.size, table.itemsize
        self.rows.table_step = table.strides[0] * table.itemsize
        self.rows.dense_step = dense.strides[0] * dense.itemsize

    cdef bint has_dense_rows(self) noexcept:
        cdef const Rows* rows = &self.rows
        return rows.length == 1 or rows.table_step == rows.dense_step == rows.item

    cdef void fit(self, intptr_t dense_row, intptr_t batch_rows, Reach reach) noexcept:
        """Adapts to the kernel's dense row stride, batch size and pattern of access."""
        self.rows.dense_row = dense_row
        if reach == FAR:
            self.rows.prefetched = min(
                max(self.rows.length * self.rows.table_step, 1), PREFETCHED_ROW_BYTES
            )
            self.rows.distance = min(BYTES_IN_FLIGHT // (self.rows.prefetched + LINE), MAX_DISTANCE)

    cdef void move(self, const Batch* batch, char* scratch) noexcept nogil:
        self.loop(batch, &self.rows)

    cdef void move_packed(self, char* dense, const char* rows, intptr_t count) noexcept nogil:
        """Writes out rows that the kernel has already packed."""
        memcpy(dense, rows, count * self.rows.dense_row)

    cdef void finish(self) noexcept nogil:
        """Called by each thread after its last batch."""


@cython.final
cdef class RowReader(RowMover):
    """RowReader(table, dense, bytes of the result): gathers rows, streaming a large result."""

    cdef const Routines* level
    cdef bint streams, has_whole_lines
    cdef intptr_t run_rows  # in a batch that may be copied as one run, else 0
    cdef Move backwards

    def __init__(self, TensorLayout table not None, TensorLayout dense not None, intptr_t nbytes):
        RowMover.__init__(self, table, dense)
        self.level = routines()
        self.loop = self.level.load_rows
        self.streams = nbytes >= STREAMED_BYTES and self.level.stream and dense.contiguous()

    cdef void fit(self, intptr_t dense_row, intptr_t batch_rows, Reach reach) noexcept:
        RowMover.fit(self, dense_row, batch_rows, reach)
        self.streams &= dense_row == self.rows.length * self.rows.item <= LONGEST_STREAMED_ROW
        # Buffering rows to stream them costs more than it saves if the loads all hit the cache.
        self.streams &= reach != WINDOW and dense_row * batch_rows >= SHORTEST_STREAMED_BATCH
        if self.streams:
            self.scratch_bytes = max(dense_row, STRETCH_BYTES) + 2 * LINE
        self.has_whole_lines = self.has_dense_rows() and dense_row % LINE == 0
        cdef Box box
        is_short = dense_row == self.rows.length * self.rows.item < LANE
        if self.has_dense_rows() and is_short and batch_rows >= SHORTEST_RUN:
            box.item, box.ndim = dense_row, 1
            box.axes[0], self.run_rows = MoveAxis(batch_rows, dense_row, -dense_row), batch_rows
            prepare_move(&self.backwards, &box, False)

    cdef void move(self, const Batch* batch, char* scratch) noexcept nogil:
        cdef intptr_t spacing = max(batch.spacing, -batch.spacing)
        if 0 < batch.count == self.run_rows and spacing == self.rows.dense_row:
            self.move_run(batch)
        elif not self.streams:
            self.loop(batch, &self.rows)
        elif self.has_whole_lines and <size_t>batch.dense % LINE == 0:
            self.level.stream_rows(batch, &self.rows)
        else:
            self.move_streamed(batch, scratch)

    cdef inline void move_run(self, const Batch* batch) noexcept nogil:
        """Copies short rows that are adjacent, forwards or backwards, as in a crop or a flip."""
        cdef Lookahead nothing = Lookahead(NULL, NULL, NULL, 0, 0)
        cdef intptr_t nbytes = batch.count * self.rows.dense_row, line
        for line in range(min(batch.upcoming_bytes, 2 * nbytes) // LINE):
            prefetch(batch.upcoming, line * LINE)
        if batch.spacing > 0:
            memcpy(batch.dense, batch.table + batch.offsets[0], nbytes)
        else:
            run_move(&self.backwards, batch.dense, batch.table + batch.offsets[0], &nothing)

    cdef inline void move_streamed(self, const Batch* batch, char* scratch) noexcept nogil:
        cdef Batch stretch = batch[0]
        cdef intptr_t left = batch.count, most = max(STRETCH_BYTES // self.rows.dense_row, 1)
        cdef intptr_t held = 0, nbytes
        cdef char* target = batch.dense
        stretch.upcoming_bytes = 0
        while left:
            stretch.dense, stretch.count = scratch + held, min(most, left)
            self.loop(&stretch, &self.rows)
            stretch.offsets += stretch.count
            left -= stretch.count
            nbytes = held + stretch.count * self.rows.dense_row
            # The start of an unfinished line waits for the next stretch.
            held = <size_t>(target + nbytes) % LINE if left else 0
            move_runs(self.level.stream, target, 0, scratch, 0, 1, nbytes - held)
            target += nbytes - held
            if held:
                memmove(scratch, scratch + nbytes - held, LINE)

    cdef void move_packed(self, char* dense, const char* rows, intptr_t count) noexcept nogil:
        if self.streams:
            move_runs(self.level.stream, dense, 0, rows, 0, 1, count * self.rows.dense_row)
        else:
            RowMover.move_packed(self, dense, rows, count)

    cdef void finish(self) noexcept nogil:
        if self.streams:
            self.level.fence()


@cython.final
cdef class RowWriter(RowMover):
    """RowWriter(table, dense, casts, ufunc, fallback)

    Passes values through `casts`, then stores them or combines them with the table's by `ufunc`.
    Where no routine does that, the `fallback` loops run: the casts from the table's dtype, the
    ufunc's loop and the casts back.
    """

    cdef tuple casts, fallback
    cdef intptr_t given_item, value_item  # the values' size before the casts, and after
    cdef RowLoop load, store

    def __init__(
        self, TensorLayout table not None, TensorLayout dense not None, casts, ufunc, fallback
    ):
        cdef const Routines* level = routines()
        RowMover.__init__(self, table, dense)
        self.casts = tuple([<InnerLoop?>cast for cast in casts])
        self.load, self.store, self.stores = level.load_rows, level.store_rows, True
        dtype = (<InnerLoop>self.casts[-1]).dtype if casts else dense.dtype
        self.given_item, self.value_item = dense.itemsize, dtype.itemsize
        cdef int code = dtype_code(dtype)
        if ufunc is None:
            self.loop = level.store_rows
        elif code == table.code:
            self.loop = level.update_rows[combination_code(ufunc)][code]
        elif (table.code, code, combination_code(ufunc)) == (MGB_FLOAT32, MGB_FLOAT64, SUM):
            self.loop = level.add_doubles_to_floats
        self.fallback = () if self.loop else tuple([<InnerLoop?>loop for loop in fallback])
        if self.casts or self.fallback:
            self.scratch_bytes = 4 * BUFFER_BYTES

    cdef void move(self, const Batch* batch, char* scratch) noexcept nogil:
        cdef intptr_t column = 0, row, columns, count
        if not self.scratch_bytes:
            self.loop(batch, &self.rows)
            return
        # Columns never meet, so wide rows may be taken in strips.
        while column < self.rows.length:
            row, columns = 0, min(self.rows.length - column, BUFFER_ITEMS)
            while row < batch.count:
                count = min(BUFFER_ITEMS // columns, batch.count - row)
                self.move_buffered(batch, scratch, row, count, column, columns)
                row += count
            column += columns

    cdef void move_buffered(
        self, const Batch* batch, char* scratch, intptr_t first, intptr_t count, intptr_t column,
        intptr_t columns,
    ) noexcept nogil:
        cdef intptr_t starts[BUFFER_ITEMS]
        cdef char* table = batch.table + column * self.rows.table_step
        cdef char* values = batch.dense + column * self.rows.dense_step
        cdef Rows rows = packing(columns, self.given_item, self.rows.dense_step)
        cdef intptr_t row
        for row in range(first, first + count):
            starts[row - first] = (
                batch.partners[row] if batch.partners else row * self.rows.dense_row
            )
        run_rows(self.load, values, scratch, starts, count, &rows)
        values = run_loops(self.casts, scratch, count * columns, NULL, 0)
        if self.loop:
            rows = self.rows
            rows.length = columns
            rows.dense_step, rows.dense_row = self.value_item, columns * self.value_item
            run_rows(self.loop, table, values, batch.offsets + first, count, &rows)
            return
        rows = packing(columns, self.rows.item, self.rows.table_step)
        scratch += 2 * BUFFER_BYTES
        for row in range(first, first + count):
            run_rows(self.load, table, scratch, batch.offsets + row, 1, &rows)
            updated = run_loops(self.fallback, scratch, columns, values, self.value_item)
            run_rows(self.store, table, updated, batch.offsets + row, 1, &rows)
            values += columns * self.value_item


cdef inline void run_rows(
    RowLoop loop, char* table, char* dense, const intptr_t* offsets, intptr_t count,
    const Rows* rows,
) noexcept nogil:
    cdef Batch batch = Batch(table, dense, offsets, NULL, count, NULL, 0, NULL, 0)
    loop(&batch, rows)


cdef inline Rows packing(intptr_t length, intptr_t item, intptr_t step) noexcept nogil:
    """Describes moves between packed rows and rows whose items are `step` bytes apart."""
    return Rows(length, item, step, item, length * item, 0, 0)


cdef char* run_loops(
    tuple loops, char* scratch, intptr_t count, char* second, intptr_t second_item
) noexcept nogil:
    """Feeds each loop from the one before, through two buffers in turn. Returns the result."""
    cdef char* buffers[2]
    cdef char* operands[3]
    cdef intptr_t steps[3]
    cdef Py_ssize_t index, total = PyTuple_GET_SIZE(<PyObject*>loops)
    cdef PyObject* loop
    buffers[0], buffers[1] = scratch, scratch + BUFFER_BYTES
    steps[0] = steps[1] = steps[2] = second_item  # a cast does not read them
    for index in range(total):
        loop = PyTuple_GET_ITEM(<PyObject*>loops, index)
        operands[0], operands[1] = buffers[index % 2], second
        operands[(<InnerLoop>loop).arity] = buffers[1 - index % 2]
        (<InnerLoop>loop).function(operands, &count, steps, (<InnerLoop>loop).data)
    return buffers[total % 2]

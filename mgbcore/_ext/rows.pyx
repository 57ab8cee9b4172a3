"""What gathers and scatters do with a table's rows, once they know the offsets."""

cimport cython
from cpython.ref cimport PyObject
from libc.string cimport memmove

from mgbcore._ext.dtypes cimport MGB_FLOAT32, MGB_FLOAT64, dtype_code
from mgbcore._ext.kernel cimport STREAMED_BYTES
from mgbcore._ext.layout cimport TensorLayout
from mgbcore._ext.loops cimport InnerLoop, combination_code
from mgbcore._ext.simd cimport (
    LINE,
    SUM,
    Lookahead,
    Rectangle,
    Routines,
    prefetch,
    routines,
)

cdef enum:
    # Loads, prefetches and streamed stores take turns this often, so that they overlap.
    STRETCH_BYTES = 8 * LINE
    PREFETCHED_ROW_BYTES = 8 * LINE  # the CPU follows a longer row by itself
    BYTES_IN_FLIGHT = 64 * LINE
    SHORTEST_STREAMED_BATCH = 2 << 10
    LONGEST_STREAMED_ROW = 16 << 10
    STAGED_ITEMS = 512
    STAGE_BYTES = 16 * STAGED_ITEMS + LINE

cdef extern from "Python.h" nogil:
    Py_ssize_t PyTuple_GET_SIZE(PyObject* items)
    PyObject* PyTuple_GET_ITEM(PyObject* items, Py_ssize_t index)


cdef class RowMover:
    """A row has the 1-D layout `table` in the table, and `dense` on the other side."""

    def __init__(self, TensorLayout table not None, TensorLayout dense not None):
        self.rows.length, self.rows.item = table.size, table.itemsize
        self.rows.table_step = table.strides[0] * table.itemsize
        self.rows.dense_step = dense.strides[0] * dense.itemsize

    cdef int fit(self, intptr_t dense_row, intptr_t batch_rows, bint prefetches) except -1:
        """Learns from the kernel how the rows will come."""
        self.rows.dense_row = dense_row
        if prefetches:
            self.rows.prefetched = min(
                max(self.rows.length * self.rows.table_step, 1), PREFETCHED_ROW_BYTES
            )
            self.rows.distance = min(BYTES_IN_FLIGHT // (self.rows.prefetched + LINE), MAX_DISTANCE)
        return 0

    cdef void move(self, const Batch* batch) noexcept nogil:
        cdef intptr_t stretch = rows_in_stretch(&self.rows) if batch.upcoming else batch.count
        cdef intptr_t first = 0, count
        while first < batch.count:
            count = min(stretch, batch.count - first)
            prefetch_share(batch, first, count)
            self.move_some(batch, first, count)
            first += count

    cdef void move_some(self, const Batch* batch, intptr_t first, intptr_t count) noexcept nogil:
        if batch.places:
            self.loop(
                batch.table, batch.offsets + first, batch.dense, batch.places + first, count,
                &self.rows,
            )
        else:
            self.loop(
                batch.table, batch.offsets + first, batch.dense + first * self.rows.dense_row, NULL,
                count, &self.rows,
            )

    cdef void finish(self) noexcept nogil:
        """Called by each thread after its last batch."""


@cython.final
cdef class RowReader(RowMover):
    """RowReader(table, dense, bytes of the result): copies rows out, past the caches if many."""

    cdef const Routines* level
    cdef bint streams

    def __init__(self, TensorLayout table not None, TensorLayout dense not None, intptr_t nbytes):
        RowMover.__init__(self, table, dense)
        self.level = routines()
        self.loop = self.level.load_rows
        self.streams = nbytes >= STREAMED_BYTES and self.level.stream and dense.contiguous()

    cdef int fit(self, intptr_t dense_row, intptr_t batch_rows, bint prefetches) except -1:
        self.streams &= dense_row == self.rows.length * self.rows.item <= LONGEST_STREAMED_ROW
        self.streams &= dense_row * batch_rows >= SHORTEST_STREAMED_BATCH
        if self.streams:
            self.scratch_bytes = max(dense_row, STRETCH_BYTES) + 2 * LINE
        return RowMover.fit(self, dense_row, batch_rows, prefetches)

    cdef void move(self, const Batch* batch) noexcept nogil:
        if not self.streams:
            RowMover.move(self, batch)
            return
        cdef intptr_t stretch = rows_in_stretch(&self.rows), first = 0, held = 0, count
        cdef char* target = batch.dense
        cdef Lookahead nothing = Lookahead(NULL, NULL, NULL, 0, 0)
        cdef Rectangle lines
        lines.rows = lines.columns = 1
        lines.target_row = lines.target_column = lines.source_row = lines.source_column = 0
        while first < batch.count:
            count = min(stretch, batch.count - first)
            prefetch_share(batch, first, count)
            self.loop(
                batch.table, batch.offsets + first, batch.scratch + held, NULL, count, &self.rows
            )
            first += count
            lines.item = held + count * self.rows.dense_row
            # The start of an unfinished line waits for the next stretch.
            held = <size_t>(target + lines.item) % LINE if first < batch.count else 0
            lines.item -= held
            self.level.stream(target, batch.scratch, &lines, &nothing)
            target += lines.item
            if held:
                memmove(batch.scratch, batch.scratch + lines.item, LINE)

    cdef void finish(self) noexcept nogil:
        if self.streams:
            self.level.fence()


@cython.final
cdef class RowWriter(RowMover):
    """RowWriter(table, dense, casts, ufunc, fallback)

    Takes the values through `casts`. Then it stores them or, with a ufunc, combines each with the
    table's. `fallback` does that where no routine can: it is the casts from the table's dtype, the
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
            self.scratch_bytes = 4 * STAGE_BYTES

    cdef void move_some(self, const Batch* batch, intptr_t first, intptr_t count) noexcept nogil:
        cdef intptr_t column = 0, row, columns, together
        if not self.scratch_bytes:
            RowMover.move_some(self, batch, first, count)
            return
        # Columns never meet, so wide rows may be taken in strips.
        while column < self.rows.length:
            columns = min(self.rows.length - column, STAGED_ITEMS)
            row, together = first, STAGED_ITEMS // columns
            while row < first + count:
                self.move_staged(batch, row, min(together, first + count - row), column, columns)
                row += together
            column += columns

    cdef void move_staged(
        self, const Batch* batch, intptr_t first, intptr_t count, intptr_t column, intptr_t columns
    ) noexcept nogil:
        cdef intptr_t places[STAGED_ITEMS]
        cdef Rows rows = packing(columns, self.given_item, self.rows.dense_step)
        cdef char* table = batch.table + column * self.rows.table_step
        cdef char* values = batch.scratch
        cdef intptr_t row
        for row in range(first, first + count):
            places[row - first] = batch.places[row] if batch.places else row * self.rows.dense_row
        self.load(batch.dense + column * self.rows.dense_step, places, values, NULL, count, &rows)
        values = run_loops(self.casts, values, count * columns, NULL, 0)
        if self.loop:
            rows = self.rows
            rows.length = columns
            rows.dense_step, rows.dense_row = self.value_item, columns * self.value_item
            self.loop(table, batch.offsets + first, values, NULL, count, &rows)
            return
        rows = packing(columns, self.rows.item, self.rows.table_step)
        cdef char* old = batch.scratch + 2 * STAGE_BYTES
        cdef char* new
        for row in range(first, first + count):
            self.load(table, batch.offsets + row, old, NULL, 1, &rows)
            new = run_loops(self.fallback, old, columns, values, self.value_item)
            self.store(table, batch.offsets + row, new, NULL, 1, &rows)
            values += columns * self.value_item


cdef inline Rows packing(intptr_t length, intptr_t item, intptr_t step) noexcept nogil:
    """Between rows with this step and packed ones."""
    return Rows(length, item, step, item, length * item, 0, 0)


cdef char* run_loops(
    tuple loops, char* stage, intptr_t count, char* second, intptr_t second_item
) noexcept nogil:
    """Feeds each loop from the one before, in two stages by turns. Returns the last result."""
    cdef char* stages[2]
    cdef char* operands[3]
    cdef intptr_t steps[3]
    cdef Py_ssize_t index, total = PyTuple_GET_SIZE(<PyObject*>loops)
    cdef PyObject* loop
    stages[0], stages[1] = stage, stage + STAGE_BYTES
    steps[0] = steps[1] = steps[2] = second_item  # a cast does not read them
    for index in range(total):
        loop = PyTuple_GET_ITEM(<PyObject*>loops, index)
        operands[0], operands[1] = stages[index % 2], second
        operands[(<InnerLoop>loop).arity] = stages[1 - index % 2]
        (<InnerLoop>loop).function(operands, &count, steps, (<InnerLoop>loop).data)
    return stages[total % 2]


cdef inline intptr_t rows_in_stretch(const Rows* rows) noexcept nogil:
    return max(STRETCH_BYTES // (rows.length * rows.item), 1)


cdef inline void prefetch_share(const Batch* batch, intptr_t first, intptr_t count) noexcept nogil:
    cdef intptr_t line, lines = batch.upcoming_bytes // LINE + 1
    if batch.upcoming:
        for line in range(lines * first // batch.count, lines * (first + count) // batch.count):
            prefetch(batch.upcoming, line * LINE)

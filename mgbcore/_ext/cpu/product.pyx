"""Our own product of float matrices, for where BLAS's threads would spin against ours."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport intptr_t

from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout
from mgbcore._ext.cpu.image_simd cimport (
    BY_COLUMN, FEW_ROWS, NARROW, NARROW_DEPTH, PACKED_PRODUCT, PANELS_BYTES, PRODUCT_DEPTH,
    PRODUCT_ROWS, ROWS_BY, Matrix, Multiplier, Product, ProductForm, window_routines,
)
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, PreparedKernel
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch

cdef enum:
    STRIP_BYTES = PRODUCT_DEPTH * 64
    WIDEST_PANEL_BYTES = 256
    MOST_COLUMNS = 1024
    SUMS_BYTES = 16 << 10  # a product of few rows keeps this many bytes of sums in L1
    SHORTEST_RUN_BYTES = 4 << 10  # but it reads this much of each right row at a time
    MOST_ROWS = 1536
    FEWEST_ROWS = 48  # below this, packing the panels costs a block too much

cdef struct Run:
    PyObject* kernel
    char** operands
    intptr_t rows, columns  # of a block
    intptr_t blocks_down, blocks_across


@cython.final
cdef class ProductKernel(PreparedKernel):
    """ProductKernel(target, left, right, adds): stacks of matrices, with the same batch axes.

    Any strides will do. If it `adds`, the product is added to what the target holds.
    """

    cdef Product job
    cdef Multiplier multiply
    cdef intptr_t rows, columns, batches, item
    cdef int batch_axes
    cdef bint is_transposed  # then it computes target.T = right.T @ left.T
    cdef intptr_t lengths[MAX_AXES]
    cdef intptr_t strides[3][MAX_AXES]  # in bytes

    def __init__(self, TensorLayout target, TensorLayout left, TensorLayout right, bint adds):
        if target.dtype.char not in "fd" or not (target.size and left.size):
            raise ValueError(f"no routine multiplies {left} by {right} into {target}")
        cdef TensorLayout layout
        cdef int operand, axis = target.ndim - 2
        self.batch_axes, self.operand_count, self.item = axis, 3, target.itemsize
        self.rows, self.columns = target.lengths[axis], target.lengths[axis + 1]
        self.batches = target.size // self.rows // self.columns
        self.job.target, self.job.left = matrix_of(target), matrix_of(left)
        self.job.right, self.job.adds = matrix_of(right), adds
        self.job.depth = left.lengths[axis + 1]
        self.job.part = parts_of(self.job.depth, parts_of(self.job.depth, PRODUCT_DEPTH))
        self.is_transposed = self.is_better_transposed()
        if self.is_transposed:
            self.rows, self.columns = self.columns, self.rows
            self.job.left, self.job.right = transposed(self.job.right), transposed(self.job.left)
            self.job.target = transposed(self.job.target)
        self.job.form = self.best_form()
        for operand, layout in enumerate((target, left, right)):
            for axis in range(self.batch_axes):
                self.lengths[axis] = layout.lengths[axis]
                self.strides[operand][axis] = layout.strides[axis] * self.item
        self.multiply = window_routines().multiply[self.item == 8]
        self.work = <double>target.size * self.item * (self.job.depth + 16) / 16
        if self.job.form != PACKED_PRODUCT:
            self.work += <double>target.size * self.item * self.job.depth / 2

    cdef bint is_better_transposed(self) noexcept:
        """The routines want dense rows: of the one matrix beside a vector, or of the target."""
        if self.columns == 1 and self.rows > 1:
            return self.job.left.down == 1 != self.job.left.across
        if self.rows == 1:
            return self.job.right.down == 1 != self.job.right.across
        return self.job.target.down == 1 != self.job.target.across

    cdef ProductForm best_form(self) noexcept:
        if self.columns <= 4 and self.job.depth <= NARROW_DEPTH:
            return NARROW
        if self.columns == 1 and self.job.left.across == 1 == self.job.right.down:
            return BY_COLUMN
        cdef bint is_wide = self.columns * self.item >= WIDEST_PANEL_BYTES
        cdef bint has_few_rows = self.rows == 1 or (self.rows <= FEW_ROWS and is_wide)
        return ROWS_BY if has_few_rows and self.job.right.across == 1 else PACKED_PRODUCT

    cdef int run(self, char** operands) noexcept nogil:
        cdef int threads = team_size(self.work)
        cdef intptr_t panel = WIDEST_PANEL_BYTES // self.item
        cdef intptr_t widest = min(PANELS_BYTES // self.item // self.job.part, MOST_COLUMNS)
        if self.job.form == ROWS_BY:
            widest = max(SUMS_BYTES // self.rows, SHORTEST_RUN_BYTES) // self.item
        cdef intptr_t across = parts_of(self.columns, widest // panel * panel)
        cdef intptr_t down = parts_of(self.rows, MOST_ROWS), blocks = self.batches * down * across
        # When there are few blocks, cut more, so that each thread gets the same number.
        while blocks % threads and blocks < 8 * threads:
            if self.rows > FEWEST_ROWS * down and self.rows * across > self.columns * down:
                down += 1
            elif self.columns > panel * across:
                across += 1
            else:
                break
            blocks = self.batches * down * across
        cdef intptr_t rows = parts_of(self.rows, down * PRODUCT_ROWS) * PRODUCT_ROWS
        cdef intptr_t columns = parts_of(self.columns, across * panel) * panel
        down, across = parts_of(self.rows, rows), parts_of(self.columns, columns)
        cdef Run run = Run(<PyObject*>self, operands, rows, columns, down, across)
        return run_parts(run_chunk, &run, self.batches * down * across, threads)

    cdef void run_block(self, const Run* run, intptr_t number, char* scratch) noexcept nogil:
        cdef char* corners[3]
        cdef intptr_t column = number % run.blocks_across * run.columns
        cdef intptr_t row = number // run.blocks_across % run.blocks_down * run.rows, batch
        cdef int operand, axis
        for operand in range(3):
            corners[operand] = run.operands[operand]
            batch = number // run.blocks_across // run.blocks_down
            for axis in reversed(range(self.batch_axes)):
                corners[operand] += batch % self.lengths[axis] * self.strides[operand][axis]
                batch //= self.lengths[axis]
        if self.is_transposed:
            corners[1], corners[2] = corners[2], corners[1]
        corners[0] += (row * self.job.target.down + column * self.job.target.across) * self.item
        corners[1] += row * self.job.left.down * self.item
        corners[2] += column * self.job.right.across * self.item
        self.multiply(
            corners, &self.job, min(run.rows, self.rows - row),
            min(run.columns, self.columns - column), scratch,
        )


cdef Matrix matrix_of(TensorLayout layout) noexcept:
    return Matrix(layout.strides[layout.ndim - 2], layout.strides[layout.ndim - 1])


cdef inline Matrix transposed(Matrix matrix) noexcept:
    return Matrix(matrix.across, matrix.down)


cdef inline intptr_t parts_of(intptr_t length, intptr_t part) noexcept nogil:
    return (length - 1) // part + 1


cdef int run_chunk(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef const Run* run = <Run*>context
    cdef char* scratch = thread_scratch(PANELS_BYTES + STRIP_BYTES)
    if not scratch:
        return OUT_OF_MEMORY
    for number in range(first, last):
        (<ProductKernel>run.kernel).run_block(run, number, scratch)
    return DONE

"""Cuts a convolution into tiles of pixels by outputs, and deals them out to threads."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport intptr_t

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.image_simd cimport (
    ALONG_GROUPS, ALONG_OUTPUTS, ALONG_PIXELS, ALONG_ROWS, PRODUCT_ROWS, SHIFTED_ROWS, TILE_DEPTH,
    TILE_LANES, TILE_ROWS, Convolution, Convolver, Tile, Window, images_of, window_routines,
)
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, PreparedKernel
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch

cdef enum:
    SCRATCH_ITEMS = (TILE_DEPTH + TILE_ROWS) * TILE_LANES + PRODUCT_ROWS * TILE_DEPTH
    WIDEST_VECTOR = 16
    FEWEST_ROWS = 48  # below this, packing the panels costs a tile too much

cdef struct Run:
    PyObject* kernel
    char** operands
    intptr_t row_tiles, tile_rows


@cython.final
cdef class ConvolveKernel(PreparedKernel):
    """ConvolveKernel(target, image, weight, down, across, adds)

    The layouts have the axes (batch or output, group, channel, row, column). A window is
    (stride, origin, dilation). If it `adds`, the sums are added to what the target holds.
    """

    cdef Convolution job
    cdef Convolver convolve
    cdef intptr_t groups, rows, lanes, lane_tiles, item

    def __init__(
        self, TensorLayout target, TensorLayout image, TensorLayout weight, down, across, bint adds
    ):
        if target.dtype.char not in "fd" or not (target.size and image.size and weight.size):
            raise ValueError(f"no routine convolves {image} with {weight} into {target}")
        self.job = Convolution(
            images_of(target), images_of(image), images_of(weight),
            Window(down[0], down[1], down[2]), Window(across[0], across[1], across[2]), 0, adds,
        )
        self.job.direction = direction_of(&self.job)
        self.groups, outputs = target.lengths[1], target.lengths[2]
        pixels = target.size // self.groups // outputs
        if self.job.direction == ALONG_GROUPS:
            self.groups, outputs = 1, self.groups
        elif self.job.direction == ALONG_ROWS:
            pixels = target.lengths[0]
        is_along_pixels = self.job.direction == ALONG_PIXELS
        self.rows, self.lanes = (outputs, pixels) if is_along_pixels else (pixels, outputs)
        self.lane_tiles, self.item = parts_of(self.lanes, TILE_LANES), target.itemsize
        self.convolve, self.operand_count = window_routines().convolve[self.item == 8], 3
        depth = weight.lengths[2] * weight.lengths[3] * weight.lengths[4]
        self.work = <double>target.size * (depth + 16) / 4

    cdef int run(self, char** operands) noexcept nogil:
        cdef int threads = team_size(self.work)
        cdef intptr_t columns = self.groups * self.lane_tiles
        cdef intptr_t row_tiles = parts_of(self.rows, TILE_ROWS)
        # When there are few tiles, cut more, so that each thread gets the same number.
        while (
            columns * row_tiles % threads
            and columns * row_tiles < 8 * threads
            and self.rows > FEWEST_ROWS * row_tiles
        ):
            row_tiles += 1
        cdef intptr_t tile_rows = parts_of(self.rows, row_tiles * PRODUCT_ROWS) * PRODUCT_ROWS
        cdef Run run = Run(<PyObject*>self, operands, parts_of(self.rows, tile_rows), tile_rows)
        return run_parts(run_chunk, &run, columns * run.row_tiles, threads)

    cdef void run_tile(self, const Run* run, intptr_t number, char* scratch) noexcept nogil:
        cdef intptr_t lane = number % self.lane_tiles * TILE_LANES
        cdef intptr_t row = number // self.lane_tiles % run.row_tiles * run.tile_rows
        cdef intptr_t group = number // self.lane_tiles // run.row_tiles
        cdef intptr_t rows = min(run.tile_rows, self.rows - row)
        cdef intptr_t lanes = min(TILE_LANES, self.lanes - lane)
        cdef Tile tile = Tile(group, row, rows, lane, lanes)
        if self.job.direction == ALONG_GROUPS:
            # Each tile needs a whole vector, which the last may borrow from the one before.
            if lanes < WIDEST_VECTOR:
                tile = Tile(group, row, rows, lane - WIDEST_VECTOR, lanes + WIDEST_VECTOR)
            elif 0 < self.lanes - lane - lanes < WIDEST_VECTOR:
                tile.outputs -= WIDEST_VECTOR
        if self.job.direction == ALONG_PIXELS:
            tile = Tile(group, lane, lanes, row, rows)
        self.convolve(run.operands, &self.job, &tile, scratch)


cdef int direction_of(const Convolution* job) noexcept:
    cdef intptr_t groups = job.image.length.group
    if job.image.length.channel > 1 or job.adds:
        is_interleaved = abs(job.image.step.channel) < abs(job.image.step.column)
        return ALONG_OUTPUTS if is_interleaved or job.image.length.column == 1 else ALONG_PIXELS
    if (
        job.target.length.channel == job.image.step.group == 1
        and groups >= WIDEST_VECTOR
        and job.weight.length.row * job.weight.length.column <= TILE_DEPTH
    ):
        return ALONG_GROUPS
    cdef intptr_t reach = (job.weight.length.row - 1) * job.down.dilation + 1
    if (
        job.target.length.channel == 1 < groups
        and reach <= SHIFTED_ROWS // job.weight.length.column
    ):
        return ALONG_ROWS
    is_interleaved = job.target.step.channel == 1 < job.target.length.channel
    return ALONG_OUTPUTS if is_interleaved else ALONG_PIXELS


cdef inline intptr_t parts_of(intptr_t length, intptr_t part) noexcept nogil:
    return (length - 1) // part + 1


cdef int run_chunk(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef const Run* run = <Run*>context
    cdef char* scratch = thread_scratch(SCRATCH_ITEMS * (<ConvolveKernel>run.kernel).item)
    if not scratch:
        return OUT_OF_MEMORY
    for number in range(first, last):
        (<ConvolveKernel>run.kernel).run_tile(run, number, scratch)
    return DONE

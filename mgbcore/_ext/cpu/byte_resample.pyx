"""The kernel that resamples bytes in fixed point, in two passes."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport INT16_MAX, UINT8_MAX, int16_t, int32_t, intptr_t
from libc.stdlib cimport labs

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.image_simd cimport Images, images_of
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, PreparedKernel
from mgbcore._ext.cpu.simd cimport LINE, level_index
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch

cdef extern from "cpu/byte_resample/routines.h" nogil:
    enum:
        ONE_HALF "MGB_ONE_HALF"
        MOST_BLOCK "MGB_MOST_BLOCK"
        TILE_PIXELS "MGB_TILE_PIXELS"
        LOADED_BYTES "MGB_LOADED_BYTES"

    ctypedef struct Margin "mgb_margin":
        int32_t most, range

    ctypedef struct PairedTaps "mgb_paired_taps":
        const intptr_t* first
        const intptr_t* counts
        const int16_t* weights
        const Margin* margins
        intptr_t pairs
        int32_t unit

    ctypedef struct ByteResampling "mgb_byte_resampling":
        Images target, image
        PairedTaps rows, columns
        intptr_t together, block, held_pairs, held_lines, line_bytes
        int is_down_first, keeps_columns

    ctypedef struct Patch "mgb_patch":
        intptr_t top, bottom, left, right

    ctypedef void (*ByteResampler "mgb_byte_resampler")(
        char*, const char*, const ByteResampling*, const Patch*, char*
    ) noexcept

    ByteResampler mgb_byte_level(int index)

cdef enum:
    # The pairs of a block fit the first-level cache, and the rows between the passes the second.
    PAIRS_BYTES = 12 << 10
    LINES_BYTES = 256 << 10
    # Neighbouring patches both filter the rows or columns that they share, so there are few.
    PATCHES_PER_THREAD = 4
    LEAST_PATCH_ROWS = 8

cdef struct Run:
    PyObject* kernel
    char** operands
    intptr_t first_row
    intptr_t pieces  # that the rows of each strip are cut into


cdef int32_t unit_for(const int32_t* weights, intptr_t count) noexcept:
    """A unit in which the weights fit 16 bits, and leave small low parts.

    That is the least one, unless a power of two divides most of them, as in a shrink by a half.
    """
    cdef int32_t largest = 0, power = 1
    cdef intptr_t index, divided = 0, nonzero = 0
    for index in range(count):
        largest = max(largest, labs(weights[index]))
    cdef int32_t least = largest // INT16_MAX + 1
    while power < least:
        power *= 2
    for index in range(count):
        nonzero += weights[index] != 0
        divided += (weights[index] != 0) & (weights[index] & (power - 1) == 0)
    return power if 2 * divided > nonzero else least


@cython.final
cdef class ByteResampleKernel(PreparedKernel):
    """ByteResampleKernel(target, image, rows, columns, is_down_first, first_row, rows_per_band)

    Each plane is cut into *strips* of columns. Threads share *patches*: some rows of one strip.
    """

    cdef ByteResampling job
    cdef ByteResampler resample
    cdef list tables
    cdef intptr_t first_row, rows_per_band, planes, strip, strips, most_pieces
    cdef size_t scratch_bytes

    def __init__(
        self, TensorLayout target not None, TensorLayout image not None, rows, columns,
        bint is_down_first, first_row, rows_per_band,
    ):
        if target.ndim != 4 or image.ndim != 4 or not target.dtype == image.dtype == np.uint8:
            raise ValueError(f"no routine resamples {image} into {target}")
        cdef ByteResampling* job = &self.job
        self.tables, self.first_row, self.rows_per_band = [], first_row, rows_per_band
        self.resample, self.operand_count = mgb_byte_level(level_index()), 2
        job.target, job.image = images_of(target), images_of(image)
        job.rows, job.columns = self.paired(rows, False), self.paired(columns, True)
        job.is_down_first = is_down_first
        job.keeps_columns = target.lengths[3] == image.lengths[3] and columns.most == 1
        cdef bint is_interleaved = labs(job.image.step.channel) < labs(job.image.step.column)
        job.together = job.image.length.channel if is_interleaved else 1
        job.block = MOST_BLOCK if job.together == 1 else MOST_BLOCK // 2
        self.planes = job.image.length.channel // job.together
        self.size_scratch()
        self.count_work()

    cdef void* kept(self, table) except NULL:
        self.tables.append(table)
        return cnp.PyArray_DATA(table)

    cdef PairedTaps paired(self, taps, bint starts_even) except *:
        cdef intptr_t count = len(taps.first), most = taps.most, position, tap, slot
        cdef intptr_t* first = <intptr_t*>self.kept(np.ascontiguousarray(taps.first, np.intp))
        cdef intptr_t* counts = <intptr_t*>self.kept(np.ascontiguousarray(taps.counts, np.intp))
        cdef intptr_t pairs = 1
        for position in range(count):
            pairs = max(pairs, (counts[position] + (first[position] & starts_even) + 1) // 2)
        cdef int16_t* parts = <int16_t*>self.kept(np.zeros((count, pairs, 4), np.int16))
        whole_weights = np.ascontiguousarray(taps.whole_weights(), np.int32)
        cdef const int32_t* weights = <int32_t*>cnp.PyArray_DATA(whole_weights)
        cdef Margin* margins = <Margin*>self.kept(np.empty((count, 2), np.int32))
        cdef int32_t unit = unit_for(weights, count * most), weight, high, low, total, spread
        cdef double inverse = 1.0 / unit
        for position in range(count):
            slot, total, spread = 2 * position * pairs + (first[position] & starts_even), 0, 0
            for tap in range(counts[position]):
                weight = weights[position * most + tap]
                high = <int32_t>(weight * inverse + (INT16_MAX + 0.5)) - INT16_MAX  # the nearest
                low = weight - high * unit
                parts[2 * slot - (slot & 1)], parts[2 * slot - (slot & 1) + 2] = high, low
                slot, total, spread = slot + 1, total + low, spread + labs(low)
            margins[position].most = ONE_HALF + UINT8_MAX * ((total + spread) // 2)
            margins[position].range = UINT8_MAX * spread
        return PairedTaps(first, counts, parts, margins, pairs, unit)

    cdef size_scratch(self):
        cdef ByteResampling* job = &self.job
        cdef intptr_t width = job.target.length.column, pixel_bytes = job.together, left, last
        cdef double line_pixels_per_column = 1
        job.held_lines = 4 * job.rows.pairs + 2 * job.block
        if job.is_down_first:
            # A line has room for the gaps between pixels, if those are short.
            job.held_lines = 2 * job.block
            pixel_bytes = max(pixel_bytes, min(labs(job.image.step.column), LOADED_BYTES // 2))
            line_pixels_per_column = max(<double>job.image.length.column / width, 1.0)
        cdef double fitting = LINES_BYTES / (line_pixels_per_column * pixel_bytes * job.held_lines)
        self.strips = min(<intptr_t>(width / fitting) + 1, (width - 1) // TILE_PIXELS + 1)
        self.strip = (width - 1) // self.strips + 1
        self.strips = (width - 1) // self.strip + 1
        cdef intptr_t pixels = self.strip
        if job.is_down_first:
            for left in range(0, width, self.strip):
                last = min(left + self.strip, width) - 1
                last = job.columns.first[last] + job.columns.counts[last]
                pixels = max(pixels, last - job.columns.first[left])
        # Lines that are an odd number of cache lines apart do not crowd into one set.
        job.line_bytes = ((pixels * pixel_bytes + LOADED_BYTES) // LINE + 1 | 1) * LINE
        cdef intptr_t pair_bytes = 4 * job.block * job.together
        job.held_pairs = max(PAIRS_BYTES // pair_bytes, 3 * job.columns.pairs)
        job.held_pairs = min(job.held_pairs, job.image.length.column // 2 + 1)
        self.scratch_bytes = (job.held_lines + 1) * job.line_bytes
        cdef intptr_t overrun = max(job.columns.pairs, LOADED_BYTES)  # of a window, or of a load
        self.scratch_bytes += (TILE_PIXELS + job.held_pairs + overrun) * pair_bytes

    cdef count_work(self):
        cdef ByteResampling* job = &self.job
        cdef intptr_t rows = job.target.length.row, last = self.first_row + rows - 1
        cdef double columns = job.target.length.column
        cdef intptr_t read_rows = job.rows.first[last] + job.rows.counts[last]
        read_rows -= job.rows.first[self.first_row]
        cdef double across = (rows if job.is_down_first else read_rows) * columns
        cdef double down = rows * (job.image.length.column if job.is_down_first else columns)
        self.work = 2.0 * job.target.length.batch * job.target.length.channel * (
            across * (job.columns.pairs + 1) + down * (job.rows.pairs + 1)
        )
        self.most_pieces = max(rows // LEAST_PATCH_ROWS, 1)

    cdef int run(self, char** operands) noexcept nogil:
        return self.run_in_band(operands, 0)

    cdef int run_in_band(self, char** operands, Py_ssize_t band) noexcept nogil:
        cdef int threads = team_size(self.work)
        cdef intptr_t strips = self.job.target.length.batch * self.planes * self.strips
        cdef intptr_t wanted = PATCHES_PER_THREAD * threads if threads > 1 else 1
        cdef intptr_t pieces = (wanted - 1) // strips + 1
        while strips < 2 * wanted and strips * pieces % threads:
            pieces += 1
        pieces = min(pieces, self.most_pieces)
        cdef Run run = Run(
            <PyObject*>self, operands, self.first_row + band * self.rows_per_band, pieces
        )
        return run_parts(run_chunk, &run, strips * pieces, threads)

    cdef void run_patch(self, const Run* run, intptr_t number, char* scratch) noexcept nogil:
        cdef const ByteResampling* job = &self.job
        cdef intptr_t piece = number % run.pieces, strip = number // run.pieces
        cdef intptr_t left = strip % self.strips * self.strip
        cdef intptr_t plane = strip // self.strips % self.planes
        cdef intptr_t n = strip // self.strips // self.planes
        cdef intptr_t top = job.target.length.row * piece // run.pieces
        cdef Patch patch = Patch(
            run.first_row + top,
            run.first_row + job.target.length.row * (piece + 1) // run.pieces,
            left,
            min(left + self.strip, job.target.length.column),
        )
        self.resample(
            run.operands[0] + n * job.target.step.batch + plane * job.target.step.channel
            + top * job.target.step.row + left * job.target.step.column,
            run.operands[1] + n * job.image.step.batch + plane * job.image.step.channel,
            job, &patch, scratch,
        )


cdef int run_chunk(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef const Run* run = <Run*>context
    cdef char* scratch = thread_scratch((<ByteResampleKernel>run.kernel).scratch_bytes)
    cdef Py_ssize_t number
    if not scratch:
        return OUT_OF_MEMORY
    for number in range(first, last):
        (<ByteResampleKernel>run.kernel).run_patch(run, number, scratch)
    return DONE

"""Kernels that make images a row at a time: from tables of taps, or from real coordinates."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport INT32_MAX, int32_t, int64_t, intptr_t

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.image_simd cimport (
    CHUNK, COLUMNS_AT_ONCE, MAP, MOST_LOADS, PERSPECTIVE, SLACK, SWEPT_TAPS, Images, Picks,
    Resampler, Resampling, Sampler, Sampling, Taps, images_of, window_routines,
)
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, STREAMED_BYTES, PreparedKernel
from mgbcore._ext.cpu.simd cimport Fence, routines
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch

cdef enum:
    MOST_PICKED_TAPS = 16
    LEAST_WIDE_TAPS = 5
    # The operands. The numbers that give a pixel's coordinates may be followed by an image index,
    # and then by the border's colour.
    TARGET = 0
    IMAGE = 1
    PLACEMENT = 2

cdef str COMPUTED = "BbHhfd"  # the dtypes that the routines compute with; they copy any other

cdef struct Run:
    PyObject* kernel
    char** operands
    Py_ssize_t first_row


cdef class RowKernel(PreparedKernel):
    """Shares the target's rows among threads. `nbytes` is the size of the whole result."""

    cdef public intptr_t first_row  # of the target, in the whole result
    cdef public intptr_t rows_per_band
    cdef Images target, image
    cdef intptr_t planes, item
    cdef size_t scratch_bytes
    cdef Fence fence
    cdef bint is_double
    cdef object number  # the dtype of the arithmetic

    def __init__(self, TensorLayout target not None, TensorLayout image not None, nbytes):
        if target.ndim != 4 or image.ndim != 4 or target.dtype != image.dtype:
            raise ValueError(f"no routine samples {image} into {target}")
        self.target, self.image = images_of(target), images_of(image)
        self.fence = routines().fence
        self.target.streams = self.fence != NULL and nbytes >= STREAMED_BYTES
        self.item, self.planes = target.itemsize, 1
        self.is_double = target.dtype.char == "d"
        self.number = np.dtype("d" if self.is_double else "f")

    cdef int run(self, char** operands) noexcept nogil:
        return self.run_in_band(operands, 0)

    cdef int run_in_band(self, char** operands, Py_ssize_t band) noexcept nogil:
        cdef Run run = Run(<PyObject*>self, operands, self.first_row + band * self.rows_per_band)
        cdef intptr_t rows = self.target.length.batch * self.planes * self.target.length.row
        return run_parts(run_chunk, &run, rows, team_size(self.work))

    cdef int run_rows(self, const Run* run, intptr_t first, intptr_t last) noexcept nogil:
        cdef char* scratch = thread_scratch(self.scratch_bytes)
        cdef intptr_t height = self.target.length.row, row = first % height, offset
        cdef intptr_t plane = first // height % self.planes, n = first // height // self.planes
        if not scratch:
            return OUT_OF_MEMORY
        for _ in range(first, last):
            offset = n * self.target.step.batch + plane * self.target.step.channel
            offset += row * self.target.step.row
            self.run_row(run, run.operands[TARGET] + offset * self.item, n, plane, row, scratch)
            row += 1
            if row == height:
                row, plane = 0, plane + 1
            if plane == self.planes:
                plane, n = 0, n + 1
        if self.target.streams:
            self.fence()
        return DONE

    cdef void run_row(
        self, const Run* run, char* target, intptr_t n, intptr_t plane, intptr_t row, char* scratch
    ) noexcept nogil:
        """Writes one row of one plane of image `n`. Subclasses define it."""


cdef int run_chunk(void* run, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    return (<RowKernel>(<Run*>run).kernel).run_rows(<Run*>run, first, last)


@cython.final
cdef class ResampleKernel(RowKernel):
    """ResampleKernel(target, image, nbytes, taps of the rows, taps of the columns, takes_max)"""

    cdef Resampling job
    cdef Resampler resample
    cdef list tables

    def __init__(
        self, TensorLayout target, TensorLayout image, nbytes, rows, columns, bint takes_max
    ):
        RowKernel.__init__(self, target, image, nbytes)
        if target.dtype.char not in COMPUTED:
            raise ValueError(f"no routine resamples {image}")
        cdef bint is_interleaved = abs(self.image.step.channel) < abs(self.image.step.column)
        cdef intptr_t together = self.image.length.channel if is_interleaved else 1
        cdef intptr_t lanes = window_routines().picked_lanes
        self.tables, self.planes = [], self.image.length.channel // together
        self.job = Resampling(
            self.target, self.image, self.taps_of(rows), self.taps_of(columns),
            Picks(NULL, NULL, NULL, 0), NULL, 0, together, 0, target.code, takes_max,
        )
        # The hardware prefetcher falls behind when reading pauses to combine each row's columns.
        # With tall windows such pauses are rare.
        cdef bint is_tall = self.job.rows.most > SWEPT_TAPS
        if together < lanes and image.size * self.item >= STREAMED_BYTES and not is_tall:
            self.job.rows_ahead = 2 * self.image.length.row // len(rows.first) + 1
        if together <= 4 and self.job.columns.weights and self.job.columns.most >= LEAST_WIDE_TAPS:
            self.pad_weights(columns)
        elif self.item < 8 and together < lanes and self.job.columns.most <= MOST_PICKED_TAPS:
            self.prepare_picks(columns, together, lanes)
        self.resample, self.operand_count = window_routines().resample[self.is_double], 2
        cdef intptr_t widths = self.target.length.column + self.image.length.column
        widths += self.job.padded_taps
        self.scratch_bytes = (widths * together + 2 * SLACK) * self.number.itemsize
        self.work = 2.0 * target.size / self.target.length.column * (
            self.image.length.column * self.job.rows.most
            + self.target.length.column * self.job.columns.most
        )

    cdef char* kept(self, table, dtype) except? NULL:
        if table is None:
            return NULL
        self.tables.append(np.ascontiguousarray(table, dtype))
        return <char*>cnp.PyArray_DATA(self.tables[-1])

    cdef Taps taps_of(self, taps) except *:
        return Taps(
            <intptr_t*>self.kept(taps.first, np.intp),
            <intptr_t*>self.kept(taps.counts, np.intp),
            self.kept(taps.weights, self.number),
            self.kept(taps.divisors, self.number),
            taps.most,
        )

    cdef pad_weights(self, columns):
        cdef intptr_t count = len(columns.first), most = self.job.columns.most
        cdef intptr_t groups = (count - 1) // COLUMNS_AT_ONCE + 1
        self.job.padded_taps = (most + 3) // 4 * 4
        padded = np.zeros((groups * COLUMNS_AT_ONCE, self.job.padded_taps), self.number)
        padded[:count, :most] = columns.weights * (np.arange(most) < columns.counts[:, None])
        by_tap = padded.reshape(groups, COLUMNS_AT_ONCE, -1).transpose(0, 2, 1)
        self.job.padded_weights = self.kept(by_tap, self.number)

    cdef prepare_picks(self, columns, intptr_t together, intptr_t lanes):
        """Builds `Picks` tables of (vector, tap, lane). The last result repeats as padding."""
        cdef intptr_t count = self.target.length.column * together
        results = np.minimum(np.arange(count + (lanes - count % lanes) % lanes), count - 1)
        pixels, channels = np.divmod(results.reshape(-1, 1, lanes), together)
        taps = np.arange(self.job.columns.most)[:, None]
        indices = (columns.first[pixels] + taps) * together + channels
        starts = indices.min(axis=(1, 2), keepdims=True)
        weights = taps < columns.counts[pixels]
        if columns.weights is not None:
            weights = np.where(weights, columns.weights[pixels, taps], 0).astype(np.float32)
        indices = np.where(weights != 0, indices - starts, -1)
        cdef intptr_t loads = int(indices.max(initial=0)) // (2 * lanes) + 1
        if loads <= MOST_LOADS:
            self.job.picks = Picks(
                <intptr_t*>self.kept(starts, np.intp),
                <int32_t*>self.kept(indices, np.int32),
                <float*>self.kept(weights, np.float32),
                loads,
            )

    cdef void run_row(
        self, const Run* run, char* target, intptr_t n, intptr_t plane, intptr_t row, char* scratch
    ) noexcept nogil:
        cdef intptr_t offset = n * self.image.step.batch + plane * self.image.step.channel
        self.resample(
            target, run.operands[IMAGE] + offset * self.item, &self.job, run.first_row + row,
            scratch,
        )


@cython.final
cdef class SampleKernel(RowKernel):
    """SampleKernel(target, image, nbytes, placement, index, colour, border, fill, side)

    The placement is a list of layouts of the target's shape. The index and the colour are such a
    layout, or None.
    """

    cdef Sampling job
    cdef Sampler sample
    cdef Images placement[PERSPECTIVE]
    cdef intptr_t index_step, number_bytes
    cdef bint has_index, has_colour

    def __init__(
        self, TensorLayout target, TensorLayout image, nbytes, list placement, TensorLayout index,
        TensorLayout colour, int border, double fill, int side,
    ):
        RowKernel.__init__(self, target, image, nbytes)
        cdef int number
        if len(placement) > PERSPECTIVE or any([x.dtype != self.number for x in placement]):
            raise ValueError(f"no routine samples {image} at {placement}")
        self.job.is_computed = target.dtype.char in COMPUTED
        if side != 1 and not (self.job.is_computed and side in (2, 4)):
            raise ValueError(f"no routine samples {image} with {side} taps a side")
        for number in range(len(placement)):
            self.placement[number] = images_of(placement[number])
        for number in range(MAP):
            self.job.map_steps[number] = self.placement[number].step.column
        self.has_index, self.number_bytes = index is not None, self.number.itemsize
        self.index_step = index.strides[0] if self.has_index else 0
        self.has_colour = colour is not None
        self.job.colour_step = colour.strides[1] if self.has_colour else 0
        self.operand_count = PLACEMENT + len(placement) + self.has_index + self.has_colour
        self.sample = window_routines().sample[self.is_double]
        cdef intptr_t channels = self.target.length.channel
        self.job.target, self.job.image, self.job.dtype = self.target, self.image, target.code
        self.job.placement, self.job.border, self.job.fill = len(placement), border, fill
        self.job.together = channels if self.image.step.channel == 1 else 1
        if side == 1 and self.target.step.channel != 1:
            self.job.together = 1
        self.job.side, self.job.item = side, self.item
        self.job.is_narrow = INT32_MAX > self.item * (
            <double>abs(self.image.step.row) * self.image.length.row
            + <double>abs(self.image.step.column) * self.image.length.column
        )
        # It has room for the colour twice, for a cubic's columns, and for the row in whole chunks.
        cdef intptr_t values = (self.target.length.column + 5 * CHUNK + 5) * channels + 4 * CHUNK
        self.scratch_bytes = values * self.number_bytes
        self.work = 8.0 * max(side, 2) * target.size

    cdef void run_row(
        self, const Run* run, char* target, intptr_t n, intptr_t plane, intptr_t row, char* scratch
    ) noexcept nogil:
        cdef char* placement[PERSPECTIVE]
        cdef int number
        for number in range(self.job.placement):
            placement[number] = run.operands[PLACEMENT + number] + self.number_bytes * (
                n * self.placement[number].step.batch + row * self.placement[number].step.row
            )
        if self.has_index:
            n = (<int64_t*>run.operands[PLACEMENT + self.job.placement])[n * self.index_step]
            n = min(max(n, 0), self.image.length.batch - 1)
        self.sample(
            target, run.operands[IMAGE] + n * self.image.step.batch * self.item, placement,
            run.operands[self.operand_count - 1] if self.has_colour else NULL, &self.job,
            run.first_row + row, scratch,
        )

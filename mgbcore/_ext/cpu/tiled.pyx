"""What the copy and map kernels share: tiles, dealt out to threads."""

from cpython.ref cimport PyObject

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.footprint cimport large_operands
from mgbcore._ext.cpu.kernel cimport (
    DONE, INTERRUPTED, OUT_OF_MEMORY, SHARED_BYTES, STREAMED_BYTES, PreparedKernel,
)
from mgbcore._ext.cpu.signals cimport is_interrupted
from mgbcore._ext.cpu.simd cimport Fence, baseline_routines, routines
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch
from mgbcore._ext.cpu.tiling cimport MAX_OPERANDS, TARGET, Tiling

cdef enum:
    WORK_OF_A_SLICE = 256 << 20

cdef Fence fence = baseline_routines().fence

cdef struct Run:
    PyObject* kernel
    char** operands
    bint streams
    Py_ssize_t start  # the first tile of the slice


cdef class TiledKernel(PreparedKernel):
    def __init__(self, TensorLayout target not None, list sources not None, Py_ssize_t nbytes):
        """Broadcasts sources to the non-empty target. `nbytes` is the whole result's size."""
        cdef TensorLayout source
        if target.size == 0:
            raise ValueError("an empty target needs no kernel")
        self.tiling = Tiling([target] + sources)
        self.operand_count = self.tiling.operand_count
        self.nbytes = target.size * target.itemsize
        self.streams = routines().stream and nbytes >= STREAMED_BYTES
        for source in sources:
            self.reads_far |= (source.high - source.low) * source.itemsize >= STREAMED_BYTES

    cdef int cut(self, Py_ssize_t elements) except -1:
        self.tiling.cut(elements)
        if self.streams or self.reads_far:
            self.footprint = Footprint(self.tiling, large_operands(self.tiling, 1), self.streams)
        elif self.tiling.transposes() and self.nbytes >= SHARED_BYTES:
            # The hardware prefetcher cannot predict the short runs of a transpose.
            self.footprint = Footprint(self.tiling, large_operands(self.tiling, TARGET))
        return 0

    def prefetch_at(self, dict distances):
        """Prefetches for the next band: `distances` maps operands to bytes past each tile."""
        self.footprint, self.looks_past_run = Footprint(self.tiling, distances, self.streams), True

    cdef int run(self, char** operands) noexcept nogil:
        """Long work is done in slices, between which a signal may end it."""
        cdef Py_ssize_t tiles = self.tiling.tiles, first = 0
        cdef Py_ssize_t length = tiles // (1 + <Py_ssize_t>(self.work / WORK_OF_A_SLICE)) + 1
        cdef int status = DONE
        while status == DONE and first < tiles:
            if length < tiles and is_interrupted():
                return INTERRUPTED
            status = run_slice(self, operands, first, min(length, tiles - first))
            first += length
        return status

    cdef int run_tile(self, Visit* visit) noexcept nogil:
        """Computes one tile and returns a status. Subclasses define it."""

    cdef int run_tiles(
        self, char** operands, bint streams, Py_ssize_t first, Py_ssize_t last
    ) noexcept nogil:
        cdef char* corners[3][MAX_OPERANDS]  # of the last tile, this one and the next, in turns
        cdef Visit visit
        cdef Py_ssize_t tile
        cdef int next_variant = self.tiling.find_tile(first, operands, corners[first % 3])
        cdef int status = DONE
        visit.streams, visit.variant = streams, -1
        visit.scratch = thread_scratch(self.scratch_bytes)
        if not visit.scratch:
            return OUT_OF_MEMORY
        for tile in range(first, last):
            visit.previous_corners, visit.previous_variant = corners[(tile + 2) % 3], visit.variant
            visit.corners, visit.variant = corners[tile % 3], next_variant
            visit.ahead = Lookahead(NULL, NULL, NULL, 0, 0)
            if tile + 1 < last:
                next_variant = self.tiling.find_tile(tile + 1, operands, corners[(tile + 1) % 3])
            if self.looks_past_run:
                visit.ahead = self.footprint.lookahead(visit.corners)
            elif self.footprint is not None and tile + 1 < last:
                visit.ahead = self.footprint.lookahead(corners[(tile + 1) % 3])
            status = self.run_tile(&visit)
            if status != DONE:
                break
        if streams:
            fence()
        return status


cdef int run_slice(
    TiledKernel kernel, char** operands, Py_ssize_t start, Py_ssize_t tiles
) noexcept nogil:
    cdef Run run = Run(<PyObject*>kernel, operands, kernel.streams, start)
    cdef int operand
    # Streaming gains nothing for an update in place, which has just loaded the target's lines.
    for operand in range(1, kernel.operand_count):
        run.streams &= operands[operand] != operands[TARGET]
    return run_parts(run_chunk, &run, tiles, team_size(kernel.work))


cdef int run_chunk(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef Run* run = <Run*>context
    first, last = run.start + first, run.start + last
    return (<TiledKernel>run.kernel).run_tiles(run.operands, run.streams, first, last)

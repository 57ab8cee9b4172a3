from mgbcore._ext.cpu.footprint cimport Footprint
from mgbcore._ext.cpu.kernel cimport PreparedKernel
from mgbcore._ext.cpu.simd cimport Lookahead
from mgbcore._ext.cpu.tiling cimport Tiling

cdef enum:
    LONE_AXIS_BYTES = 128 << 10  # nothing is read twice, so tiles only share out the work

# What a thread knows as it comes to a tile.
cdef struct Visit:
    char** corners
    int variant
    char** previous_corners
    int previous_variant  # -1 at the thread's first tile
    char* scratch  # as the previous tile left it
    bint streams
    Lookahead ahead


cdef class TiledKernel(PreparedKernel):
    cdef Tiling tiling
    cdef Footprint footprint
    cdef bint streams, reads_far, looks_past_run
    cdef size_t nbytes, scratch_bytes

    cdef int cut(self, Py_ssize_t elements) except -1
    cdef int run_tile(self, Visit* visit) noexcept nogil
    cdef int run_tiles(
        self, char** operands, bint streams, Py_ssize_t first, Py_ssize_t last
    ) noexcept nogil

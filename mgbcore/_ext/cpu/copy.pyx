"""The strided copy: any rank, strides and item size."""

cimport cython
from cpython.mem cimport PyMem_Free

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.kernel cimport DONE, zeroed
from mgbcore._ext.cpu.move cimport Box, Move, prepare_move, run_move
from mgbcore._ext.cpu.simd cimport pace
from mgbcore._ext.cpu.tiled cimport LONE_AXIS_BYTES, TiledKernel, Visit
from mgbcore._ext.cpu.tiling cimport PACKED, TARGET

cdef enum:
    SOURCE = 1
    TILE_BYTES = 16 << 10
    # A transpose that comes from memory wants runs of about four lines on both sides.
    TRANSPOSED_BYTES = 32 << 10
    CONFLICTING_STRIDE = 256  # in items

# How a tile is copied. A buffered one is first packed in scratch space, to be written in lines.
cdef struct Route:
    bint buffered
    Py_ssize_t nbytes
    Move load
    Move store


@cython.final
cdef class CopyKernel(TiledKernel):
    """CopyKernel(target, source, nbytes): layouts of one dtype, whose elements do not overlap."""

    cdef Route* routes  # by variant

    def __init__(self, TensorLayout target not None, TensorLayout source not None, nbytes):
        cdef Route* route
        cdef Box box
        cdef int variant
        TiledKernel.__init__(self, target, [source], nbytes)
        cdef bint transposes = self.tiling.transposes()
        cdef Py_ssize_t tile_bytes = TILE_BYTES
        if transposes and self.streams:
            tile_bytes = TRANSPOSED_BYTES * (2 if target.itemsize == 1 else 1)
        elif not (self.streams or self.reads_far) and self.tiling.ndim == 1:
            tile_bytes = LONE_AXIS_BYTES
        self.cut(tile_bytes // target.itemsize)
        cdef bint is_buffered = self.streams or (transposes and self.has_set_conflicts())
        self.work = <double>target.size * target.itemsize * (1 if source.contiguous() else 2)
        self.scratch_bytes = self.tiling.volume(0) * target.itemsize
        self.routes = <Route*>zeroed(self.tiling.variants, sizeof(Route))
        for variant in range(self.tiling.variants):
            route = &self.routes[variant]
            route.nbytes = self.tiling.volume(variant) * target.itemsize
            route.buffered = is_buffered and not self.tiling.is_dense(SOURCE, variant)
            if route.buffered:
                box = self.tiling.box(PACKED, SOURCE, variant)
                prepare_move(&route.load, &box, False)
            box = self.tiling.box(TARGET, PACKED if route.buffered else SOURCE, variant)
            prepare_move(&route.store, &box, self.streams)

    cdef bint has_set_conflicts(self) noexcept:
        """Whether a tile's target rows map to the same few cache sets, and so evict each other."""
        cdef Box box = self.tiling.box(TARGET, SOURCE, 0)
        cdef int position
        for position in range(box.ndim):
            if box.axes[position].target % (CONFLICTING_STRIDE * box.item) == 0:
                return True
        return False

    def __dealloc__(self):
        PyMem_Free(self.routes)

    cdef int run(self, char** operands) noexcept nogil:
        # The only overlap that callers let through is a tensor copied onto itself.
        return DONE if operands[TARGET] == operands[SOURCE] else TiledKernel.run(self, operands)

    cdef int run_tile(self, Visit* visit) noexcept nogil:
        cdef const Route* route = &self.routes[visit.variant]
        cdef char* source = visit.corners[SOURCE]
        if route.buffered:
            pace(&visit.ahead, 1 + visit.streams, route.nbytes)
            run_move(&route.load, visit.scratch, source, &visit.ahead)
            source = visit.scratch
        pace(&visit.ahead, 1, route.nbytes)
        run_move(&route.store, visit.corners[TARGET], source, &visit.ahead)
        return DONE

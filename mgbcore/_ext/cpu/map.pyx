"""The map: a fused elementwise expression, evaluated over tiles in L1 and stored."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport intptr_t

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.evaluator cimport (
    MAX_REGISTERS, Evaluator, Instruction, item_sizes, work_of_an_item,
)
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, zeroed
from mgbcore._ext.cpu.loops cimport InnerLoop
from mgbcore._ext.cpu.move cimport Box, Move, new_move, run_move
from mgbcore._ext.cpu.simd cimport LINE, pace
from mgbcore._ext.cpu.tiled cimport LONE_AXIS_BYTES, TiledKernel, Visit
from mgbcore._ext.cpu.tiling cimport PACKED, REPEATED, TARGET, Tiling

cdef enum:
    REGISTER_BYTES = 8 << 10
    ROOMY_REGISTER_BYTES = 32 << 10
    BYTES_READ_IN_TURN = 4 << 10
    SHORTEST_STREAMED_ROW = 8 * LINE
    SHORTEST_STREAMED_RAGGED_ROW = 32 * LINE
    MOST_LIGHT_LINKS = 8

# How a tile of the result reaches the target.
cdef struct Store:
    intptr_t volume
    bint needed  # else the last instruction may write the target
    Move* cached  # each is NULL if it can never be used
    Move* streamed
    bint is_chained  # the last instruction is a chain, which writes and streams the target itself


@cython.final
cdef class MapKernel(TiledKernel):
    """MapKernel(target, sources, instructions, nbytes). A source may be the target."""

    cdef Evaluator evaluator
    cdef const Instruction* last
    cdef Store* stores  # by variant
    cdef int store_count

    def __init__(self, TensorLayout target not None, list sources, list instructions, nbytes):
        cdef list sizes = item_sizes(sources, instructions)
        cdef int variant
        TiledKernel.__init__(self, target, sources, nbytes)
        # A single instruction has no intermediate values to keep in L1, so its tiles can be larger.
        # Those of a special function are not, since a few would be too much to share out evenly.
        cdef InnerLoop only = instructions[0][0] if len(instructions) == 1 else None
        cdef bint is_light = only is not None and only.reports_errors is None
        if is_light and self.tiling.ndim == 1 and len(only.links or ()) <= MOST_LIGHT_LINKS:
            self.cut_run(max(sizes), only)
        elif (is_light and scattered_sources(self.tiling) <= 2) or self.tiling.transposes():
            self.cut(ROOMY_REGISTER_BYTES // max(sizes))
        else:
            self.cut(REGISTER_BYTES // max(sizes))
        self.work = target.size * work_of_an_item(sizes, instructions)
        self.evaluator = Evaluator(self.tiling, instructions, max(sizes), True)
        self.scratch_bytes = self.evaluator.scratch_bytes
        self.last = &self.evaluator.instructions[self.evaluator.count - 1]
        self.stores = <Store*>zeroed(self.tiling.variants, sizeof(Store))
        self.store_count = self.tiling.variants
        for variant in range(self.store_count):
            self.prepare_store(variant)

    @property
    def reports_errors(self):
        return self.evaluator.reports_errors

    def __dealloc__(self):
        for variant in range(self.store_count):
            PyMem_Free(self.stores[variant].cached)
            PyMem_Free(self.stores[variant].streamed)
        PyMem_Free(self.stores)

    cdef int cut_run(self, Py_ssize_t widest, InnerLoop loop) except -1:
        """Cuts the tiles for one instruction over one axis. If the result streams, short tiles let
        the loop overlap with stores and prefetches. Otherwise the CPU prefetches best by itself.
        """
        cdef Py_ssize_t read = 0
        cdef int operand
        if not self.streams:
            self.tiling.cut(LONE_AXIS_BYTES // widest)
            return 0
        if loop.chain_function:  # a chain interleaves its own stores and prefetches
            return self.cut(ROOMY_REGISTER_BYTES // widest)
        for operand in range(1, self.operand_count):
            read += self.tiling.itemsizes[operand] * (self.tiling.axes[0].strides[operand] != 0)
        return self.cut(min(BYTES_READ_IN_TURN // max(read, 1), ROOMY_REGISTER_BYTES // widest))

    cdef int prepare_store(self, int variant) except -1:
        cdef Store* store = &self.stores[variant]
        cdef Box box = self.tiling.box(TARGET, REPEATED if self.last.uniform else PACKED, variant)
        store.volume = self.tiling.volume(variant)
        store.needed = self.last.uniform or not self.tiling.is_dense(TARGET, variant)
        store.is_chained = self.is_chained(variant)
        if not store.is_chained:
            store.cached = new_move(&box, False) if store.needed else NULL
            store.streamed = new_move(&box, True) if self.streams else NULL
        return 0

    cdef bint is_chained(self, int variant) noexcept:
        cdef bint has_rows = self.evaluator.reaches[TARGET].is_in_place
        cdef intptr_t columns = self.stores[variant].volume
        if not self.last.chain_function or (self.stores[variant].needed and not has_rows):
            return False
        if has_rows or self.last.by_rows:
            columns = self.evaluator.grids[variant].columns
        cdef intptr_t row_bytes = columns * self.tiling.itemsizes[TARGET]
        # A chain cannot stream the lines that rows share, while a store of a dense tile can.
        cdef bint shares_lines = row_bytes % LINE and columns < self.stores[variant].volume
        if shares_lines and not self.stores[variant].needed:
            return not self.streams or row_bytes >= SHORTEST_STREAMED_RAGGED_ROW
        return not self.streams or row_bytes >= SHORTEST_STREAMED_ROW

    cdef int run_tile(self, Visit* visit) noexcept nogil:
        cdef char* registers[MAX_REGISTERS]
        cdef const Store* store = &self.stores[visit.variant]
        cdef bint is_buffered = visit.streams or store.needed
        self.evaluator.load(visit, registers)
        if not is_buffered:
            registers[TARGET] = visit.corners[TARGET]
        cdef int status = self.evaluator.run(
            visit, registers, self.evaluator.count - store.is_chained, store.volume
        )
        if status == DONE and store.is_chained:
            pace(&visit.ahead, 1, store.volume)
            self.evaluator.run_chain(self.last, visit, registers, store.volume, True)
        elif status == DONE and is_buffered:
            pace(&visit.ahead, 1, store.volume * self.tiling.itemsizes[TARGET])
            run_move(
                store.streamed if visit.streams else store.cached,
                visit.corners[TARGET], registers[TARGET], &visit.ahead,
            )
        return status

    cdef object error(self, int status, char** operands):
        if status == OUT_OF_MEMORY:
            return TiledKernel.error(self, status, operands)
        return self.evaluator.error(status)


cdef int scattered_sources(Tiling tiling) noexcept:
    """Roughly, how many sources need a register because they have no long rows to read in place."""
    cdef int innermost = max(tiling.ndim - 1, 0), count = 0, operand
    cdef bint is_short = tiling.axes[innermost].length * tiling.itemsizes[TARGET] < LINE
    for operand in range(1, tiling.operand_count):
        step = tiling.axes[innermost].strides[operand]
        count += step != 0 and (is_short or step != tiling.itemsizes[operand])
    return count

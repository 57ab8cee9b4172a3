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
from mgbcore._ext.cpu.move cimport Box, Move, offsets_at, new_move, run_move, simplify
from mgbcore._ext.cpu.simd cimport LINE, pace
from mgbcore._ext.cpu.tiled cimport LONE_AXIS_BYTES, TiledKernel, Visit
from mgbcore._ext.cpu.tiling cimport PACKED, REPEATED, TARGET

cdef enum:
    REGISTER_BYTES = 8 << 10
    ROOMY_REGISTER_BYTES = 32 << 10
    BYTES_READ_IN_TURN = 4 << 10
    SHORTEST_CHAINED_RUN = 8 * LINE

# How a tile of the result reaches the target.
cdef struct Store:
    intptr_t volume
    bint needed  # else the last instruction may write the target
    Move* cached  # each is NULL if it can never be used
    Move* streamed
    # A final chain writes long runs of the target directly, with no register in between.
    intptr_t run_length  # in items, else 0
    Box runs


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
        cdef bint is_light = len(instructions) == 1
        is_light = is_light and (<InnerLoop?>instructions[0][0]).reports_errors is None
        if is_light and self.tiling.ndim == 1:
            self.cut_run(max(sizes), instructions[0][0])
        elif is_light or self.tiling.transposes():
            self.cut(ROOMY_REGISTER_BYTES // max(sizes))
        else:
            self.cut(REGISTER_BYTES // max(sizes))
        self.work = target.size * work_of_an_item(sizes, instructions)
        self.evaluator = Evaluator(self.tiling, instructions, max(sizes))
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
        simplify(&box, &store.runs)
        if self.last.chain_function and store.runs.item >= SHORTEST_CHAINED_RUN:
            store.run_length = store.runs.item // box.item
        else:
            store.cached = new_move(&box, False) if store.needed else NULL
            store.streamed = new_move(&box, True) if self.streams else NULL
        return 0

    cdef int run_tile(self, Visit* visit) noexcept nogil:
        cdef char* registers[MAX_REGISTERS]
        cdef const Store* store = &self.stores[visit.variant]
        cdef bint is_buffered = visit.streams or store.needed
        self.evaluator.load(visit, registers)
        if not is_buffered:
            registers[TARGET] = visit.corners[TARGET]
        cdef int status = self.evaluator.run(
            visit, registers, self.evaluator.count - (store.run_length > 0), store.volume
        )
        if status == DONE and store.run_length:
            self.chain_into_target(visit, registers, store)
        elif status == DONE and is_buffered:
            pace(&visit.ahead, 1, store.volume * self.tiling.itemsizes[TARGET])
            run_move(
                store.streamed if visit.streams else store.cached,
                visit.corners[TARGET], registers[TARGET], &visit.ahead,
            )
        return status

    cdef inline void chain_into_target(
        self, Visit* visit, char** registers, const Store* store
    ) noexcept nogil:
        cdef intptr_t run
        pace(&visit.ahead, 1, store.volume)
        for run in range(store.volume // store.run_length):
            self.evaluator.run_chain(
                self.last, visit, registers,
                visit.corners[TARGET] + offsets_at(&store.runs, run).target,
                run * store.run_length, store.run_length, visit.streams,
            )

    cdef object error(self, int status, char** operands):
        if status == OUT_OF_MEMORY:
            return TiledKernel.error(self, status, operands)
        return self.evaluator.error(status)

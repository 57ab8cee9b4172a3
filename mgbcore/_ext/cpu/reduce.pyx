"""Reductions of an elementwise expression, over any axes.

Tiles follow the sources' memory. Each is folded down to its *cell*, the box of the target that it
belongs to, and the tiles of one cell are then combined pairwise. Where there are too few cells to
share out, their tiles are split into *sections*. None of this depends on the number of threads.
"""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, intptr_t
from libc.string cimport memcpy

from mgbcore._ext.core.dtypes cimport dtype_code
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout
from mgbcore._ext.cpu.evaluator cimport MAX_REGISTERS, Evaluator, item_sizes, work_of_an_item
from mgbcore._ext.cpu.footprint cimport Footprint, large_operands
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, STREAMED_BYTES, PreparedKernel, zeroed
from mgbcore._ext.cpu.loops cimport combination_code
from mgbcore._ext.cpu.move cimport Box, Move, MoveAxis, prepare_move, run_move
from mgbcore._ext.cpu.simd cimport (
    LINE, Fold, Folder, Lookahead, Merger, Searcher, advance, pace, routines,
)
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch
from mgbcore._ext.cpu.tiled cimport Visit
from mgbcore._ext.cpu.tiling cimport MAX_OPERANDS, PACKED, TARGET, Tiling

cdef enum:
    TILE_BYTES = 8 << 10
    TILES_IN_A_ROW = 16  # this many are added one by one, like a leaf of NumPy's pairwise sum
    ENOUGH_PARTS = 64
    SECTION_TILES = 16  # the fewest in a section
    # The buffers in scratch space, after the evaluator's. A stack of cells follows them.
    SPARE = 2
    STACK = 3

cdef struct Variant:
    intptr_t volume
    intptr_t cell_volume
    int fold_count
    Fold folds[MAX_AXES]
    Move store

cdef struct Run:
    PyObject* kernel
    char** operands
    char* partials  # for each cell, its sections' values and then their positions


@cython.final
cdef class ReduceKernel(PreparedKernel):
    """ReduceKernel(target, sources, instructions, ufunc, dtype of the values, finds_position)

    All layouts have one shape, and the target's strides are 0 along the reduced axes. With no
    instructions the values are the one source's. A position is found along a single axis.
    """

    cdef Tiling tiling
    cdef Evaluator evaluator
    cdef Footprint footprint
    cdef bint looks_past_run
    cdef Variant* variants
    cdef char* zeros  # one cell of zeros for a sum of floats, and otherwise NULL
    cdef Folder fold
    cdef Merger merge
    cdef Searcher search
    cdef intptr_t item, cells, repeats, sections
    cdef size_t buffer_bytes, cell_bytes, scratch_bytes

    def __init__(
        self, TensorLayout target not None, list sources, list instructions, ufunc, dtype,
        bint finds_position,
    ):
        cdef list sizes = item_sizes(sources, instructions)
        cdef int combination = combination_code(ufunc), code = dtype_code(dtype), variant
        self.fold = routines().fold[combination][code]
        self.merge = routines().merge[combination][code]
        self.search = routines().search[combination][code] if finds_position else NULL
        if not self.fold:
            raise TypeError(f"no routine reduces {dtype} with {ufunc.__name__}")
        self.tiling = Tiling([target] + sources, in_order=True)
        cdef Py_ssize_t elements = TILE_BYTES // max(sizes)
        # Doubling a tile of whole rows lengthens no sum, so it costs no accuracy.
        if len(instructions) <= 1 and has_short_rows(self.tiling, elements):
            elements *= 2
        self.tiling.cut_in_order(elements, self.tiling.ndim)
        self.evaluator = Evaluator(self.tiling, instructions, max(sizes), False)
        self.operand_count, self.item = self.tiling.operand_count, dtype.itemsize
        self.work = target.size * work_of_an_item(sizes, instructions)
        self.repeats = self.tiling.visit_repeats_first()
        if any([(x.span[1] - x.span[0]) * x.dtype.itemsize >= STREAMED_BYTES for x in sources]):
            self.footprint = Footprint(self.tiling, large_operands(self.tiling, 1))
        self.cells = self.tiling.tiles // self.repeats
        self.sections = max(min(ENOUGH_PARTS // self.cells, self.repeats // SECTION_TILES), 1)
        self.variants = <Variant*>zeroed(self.tiling.variants, sizeof(Variant))
        for variant in range(self.tiling.variants):
            prepare_variant(&self.variants[variant], self.tiling, variant)
        self.buffer_bytes = in_lines(self.variants[0].volume * self.item)
        self.cell_bytes = in_lines(self.variants[0].cell_volume * max(self.item, target.itemsize))
        if ufunc is np.add and dtype.kind in "fc":
            self.zeros = <char*>zeroed(1, self.cell_bytes)
        self.scratch_bytes = self.evaluator.scratch_bytes + STACK * self.buffer_bytes
        self.scratch_bytes += (int(self.repeats).bit_length() + 1) * self.cell_bytes

    @property
    def reports_errors(self):
        return self.evaluator.reports_errors

    def __dealloc__(self):
        PyMem_Free(self.variants)
        PyMem_Free(self.zeros)

    def prefetch_at(self, dict distances):
        """Prefetches for the next band: `distances` maps operands to bytes past each tile."""
        self.footprint, self.looks_past_run = Footprint(self.tiling, distances), True

    cdef int run(self, char** operands) noexcept nogil:
        cdef intptr_t parts = self.cells * self.sections, cell
        cdef size_t partial_bytes = 2 * parts * self.cell_bytes if self.sections > 1 else 0
        # The partial results lie in the calling thread's scratch space, after its own share.
        cdef char* scratch = thread_scratch(self.scratch_bytes + partial_bytes)
        if not scratch:
            return OUT_OF_MEMORY
        cdef Run run = Run(<PyObject*>self, operands, scratch + self.scratch_bytes)
        cdef int status = run_parts(run_chunk, &run, parts, team_size(self.work))
        if status == DONE and self.sections > 1:
            for cell in range(self.cells):
                self.join_sections(&run, cell, scratch)
        return status

    cdef int run_part(self, const Run* run, intptr_t part, char* scratch) noexcept nogil:
        cdef char* corners[2][MAX_OPERANDS]  # of this tile and the last, in turns
        cdef char* upcoming[MAX_OPERANDS]
        cdef char* registers[MAX_REGISTERS]
        cdef char* buffers = scratch + self.evaluator.scratch_bytes
        cdef char* stack = buffers + STACK * self.buffer_bytes
        cdef int64_t* positions = <int64_t*>(stack + self.cell_bytes)
        cdef intptr_t cell = part // self.sections, section = part % self.sections, tile
        cdef intptr_t first = self.repeats * section // self.sections
        cdef intptr_t last = self.repeats * (section + 1) // self.sections
        cdef const Variant* variant = NULL
        cdef Lookahead nothing = Lookahead(NULL, NULL, NULL, 0, 0)
        cdef Visit visit = Visit(NULL, -1, NULL, -1, scratch, False, nothing)
        cdef int depth = 0, status
        for tile in range(first, last):
            visit.previous_corners, visit.previous_variant = visit.corners, visit.variant
            visit.corners = corners[tile % 2]
            visit.variant = self.tiling.find_tile(
                cell * self.repeats + tile, run.operands, visit.corners
            )
            variant = &self.variants[visit.variant]
            if self.looks_past_run:
                visit.ahead = self.footprint.lookahead(visit.corners)
            elif self.footprint is not None:
                self.tiling.find_tile(cell * self.repeats + tile + 1, run.operands, upcoming)
                visit.ahead = self.footprint.lookahead(upcoming)
            self.evaluator.load(&visit, registers)
            status = self.evaluator.run(&visit, registers, self.evaluator.count, variant.volume)
            if status != DONE:
                return status
            # Folds do not prefetch and are quick, so issue all the remaining prefetches now.
            pace(&visit.ahead, 1, 1)
            advance(&visit.ahead, 1)
            values = registers[0 if self.evaluator.count else 1]
            if self.search:
                self.search(
                    stack, positions, values, variant.folds,
                    tile * self.variants[0].folds[0].count, tile == first,
                )
            else:
                values = self.fold_tile(variant, values, buffers)
                depth = self.pile(stack, depth, values, variant, tile - first, tile + 1 == last)
        if self.zeros:  # NumPy's sums start from 0.0, so none is -0.0
            self.merge(stack, stack, self.zeros, variant.cell_volume)
        if self.sections == 1:
            store(variant, visit.corners[TARGET], <char*>positions if self.search else stack)
            return DONE
        cdef intptr_t volume = variant.cell_volume
        memcpy(self.partial(run, cell, 0) + section * volume * self.item, stack, volume * self.item)
        if self.search:
            memcpy(self.partial(run, cell, 1) + section * volume * 8, positions, volume * 8)
        return DONE

    cdef inline char* fold_tile(
        self, const Variant* variant, char* values, char* buffers
    ) noexcept nogil:
        cdef int index
        for index in range(variant.fold_count):
            folded = buffers + index % 2 * self.buffer_bytes
            self.fold(folded, values, &variant.folds[index], buffers + SPARE * self.buffer_bytes)
            values = folded
        return values

    cdef inline int pile(
        self, char* stack, int depth, const char* values, const Variant* variant, intptr_t tile,
        bint is_last,
    ) noexcept nogil:
        """Adds a tile to the stack, whose cells merge as the digits of a binary counter carry."""
        cdef char* top = stack + depth * self.cell_bytes
        cdef intptr_t rows = (tile + 1) // TILES_IN_A_ROW
        if tile % TILES_IN_A_ROW:
            self.merge(top, top, values, variant.cell_volume)
        else:
            memcpy(top, values, variant.cell_volume * self.item)
        if (tile + 1) % TILES_IN_A_ROW and not is_last:
            return depth
        while depth and (is_last or rows % 2 == 0):
            top -= self.cell_bytes
            self.merge(top, top, top + self.cell_bytes, variant.cell_volume)
            depth, rows = depth - 1, rows // 2
        return depth + 1

    cdef inline char* partial(self, const Run* run, intptr_t cell, int half) noexcept nogil:
        return run.partials + (2 * cell + half) * self.sections * self.cell_bytes

    cdef void join_sections(self, const Run* run, intptr_t cell, char* scratch) noexcept nogil:
        cdef char* corners[MAX_OPERANDS]
        cdef const Variant* variant = &self.variants[
            self.tiling.find_tile(cell * self.repeats, run.operands, corners)
        ]
        cdef Fold sections = Fold(1, self.sections, variant.cell_volume)
        cdef char* values = self.partial(run, cell, 0)
        cdef const int64_t* positions = <int64_t*>self.partial(run, cell, 1)
        cdef int64_t* winners = <int64_t*>(scratch + self.cell_bytes)
        cdef intptr_t index
        if not self.search:
            self.fold(scratch, values, &sections, values)
            store(variant, corners[TARGET], scratch)
            return
        self.search(scratch, winners, values, &sections, 0, True)
        for index in range(variant.cell_volume):
            winners[index] = positions[winners[index] * variant.cell_volume + index]
        store(variant, corners[TARGET], <char*>winners)

    cdef object error(self, int status, char** operands):
        if status == OUT_OF_MEMORY:
            return PreparedKernel.error(self, status, operands)
        return self.evaluator.error(status)


cdef int run_chunk(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef const Run* run = <Run*>context
    cdef char* scratch = thread_scratch((<ReduceKernel>run.kernel).scratch_bytes)
    cdef int status = DONE if scratch else OUT_OF_MEMORY
    while status == DONE and first < last:
        status = (<ReduceKernel>run.kernel).run_part(run, first, scratch)
        first += 1
    return status


cdef bint has_short_rows(Tiling tiling, Py_ssize_t longest) noexcept:
    """Whether the innermost axis is short, and the only one that is reduced."""
    cdef int position
    for position in range(tiling.ndim - 1):
        if not tiling.axes[position].strides[TARGET]:
            return False
    return tiling.axes[max(tiling.ndim - 1, 0)].length <= longest


cdef void prepare_variant(Variant* variant, Tiling tiling, int number) noexcept:
    """Folds the outermost reduced axes first, as those have the longest rows."""
    cdef Box tile = tiling.box(TARGET, PACKED, number), cell
    cdef MoveAxis axis
    cdef intptr_t kept = 1, inside = tiling.volume(number), packed = tile.item
    cdef int position
    variant.volume, variant.folds[0] = inside, Fold(1, 1, inside)
    cell.item, cell.ndim = tile.item, 0
    for position in range(tile.ndim):
        axis = tile.axes[position]
        inside //= axis.length
        if axis.target:
            kept *= axis.length
            cell.axes[cell.ndim] = axis
            cell.ndim += 1
        elif position and not tile.axes[position - 1].target:
            variant.folds[variant.fold_count - 1].count *= axis.length
            variant.folds[variant.fold_count - 1].inner = inside
        else:
            variant.folds[variant.fold_count] = Fold(kept, axis.length, inside)
            variant.fold_count += 1
    for position in reversed(range(cell.ndim)):
        cell.axes[position].source = packed
        packed *= cell.axes[position].length
    variant.cell_volume = kept
    prepare_move(&variant.store, &cell, False)


cdef inline void store(const Variant* variant, char* target, const char* cell) noexcept nogil:
    cdef Lookahead nothing = Lookahead(NULL, NULL, NULL, 0, 0)
    run_move(&variant.store, target, cell, &nothing)


cdef inline size_t in_lines(size_t nbytes) noexcept:
    return (nbytes // LINE + 1) * LINE

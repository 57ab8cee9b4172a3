"""Gather and scatter by index arrays.

The loop runs over *points*, each of which moves one row between the *table* (the indexed array) and
the *dense side*. A tile of points is turned into offsets first. An index that is constant over a
tile only moves the table's base, and offsets are reused while the other indices stay the same.
"""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport intptr_t
from libc.string cimport memcpy, memset

from mgbcore._ext.core.layout cimport TensorLayout, out_of_bounds
from mgbcore._ext.core.tensor cimport new_tensor
from mgbcore._ext.cpu.footprint cimport Footprint, large_operands
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, SHARED_BYTES, PreparedKernel, zeroed
from mgbcore._ext.cpu.move cimport Box, Move, prepare_move, run_move
from mgbcore._ext.cpu.rows cimport FAR, MAX_DISTANCE, NEAR, WINDOW, RowMover
from mgbcore._ext.cpu.simd cimport (
    LANE, LINE, Batch, Lookahead, LookupLoop, Routines, pace, routines,
)
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch
from mgbcore._ext.cpu.tiling cimport MAX_OPERANDS, PACKED, Axis, Tiling

cdef enum:
    BAD_INDEX = 1
    FIRST_INDEX = 2  # among the operands
    TILE_POINTS = 1024
    LONGEST_WHOLE_AXIS = 4096  # stays in one tile, so that its offsets can be kept
    SHORTEST_LONE_AXIS = 128
    TILE_BYTES = 256 << 10
    CACHED_BYTES = 512 << 10
    # The lists of offsets in scratch space. A row's partner is its copy on the dense side.
    FIXED = 0
    OFFSETS = 1
    PARTNERS = 2
    KEPT = 3
    ALL_PARTNERS = 4
    OWNED = 5
    LISTS = 6

cdef struct Lookup:
    LookupLoop loop
    intptr_t length
    intptr_t stride  # in bytes
    bint uniform
    bint is_loaded  # into scratch space, because its part of a tile is not dense
    Move loads[2]  # by variant

cdef struct Cursor:
    char* corners[MAX_OPERANDS]
    char* base
    int variant

cdef struct Run:
    PyObject* kernel
    char** operands
    bint moves  # else it only checks
    intptr_t part_tiles
    intptr_t owners


@cython.final
cdef class GatherScatterKernel(PreparedKernel):
    """GatherScatterKernel(layouts, lookups, mover, checks_first)

    The layouts are over the points: the target's, the source's, then each index's. A lookup is
    (axis, length, stride) in the table. With no mover the indices are only checked. A scatter
    that `checks_first` writes nothing if an index is bad.
    """

    cdef Tiling tiling
    cdef RowMover mover
    cdef Footprint footprint  # of the indices
    cdef Lookup* lookups
    cdef int lookup_count, table, dense
    cdef const Routines* level
    cdef bint scatters, checks_first
    cdef intptr_t volumes[2]
    cdef intptr_t window_start, window_bytes  # the part of the table that a tile reads at random
    cdef intptr_t list_length, most_owners
    cdef size_t scratch_bytes
    cdef list indices

    def __init__(self, list layouts not None, list lookups not None, RowMover mover, checks_first):
        self.level, self.checks_first = routines(), checks_first
        self.tiling, self.mover = Tiling(layouts, in_order=True), mover
        self.operand_count, self.lookup_count = len(layouts), len(lookups)
        self.indices = list(zip(layouts[FIRST_INDEX:], lookups, strict=True))
        self.scatters = mover is not None and mover.stores
        self.table, self.dense = (0, 1) if self.scatters else (1, 0)
        cdef intptr_t row_bytes = 1 if mover is None else mover.rows.length * mover.rows.item
        self.cut(row_bytes)
        self.prepare_lookups(lookups)
        self.work = <double>layouts[0].size * (row_bytes + 4 * len(lookups))
        self.list_length = self.volumes[0] + MAX_DISTANCE
        self.scratch_bytes = (LISTS * self.list_length * sizeof(intptr_t) // LINE + 1) * LINE
        if mover is not None:
            self.fit_mover(layouts[self.table], row_bytes)

    def __dealloc__(self):
        PyMem_Free(self.lookups)

    cdef void cut(self, intptr_t row_bytes) noexcept:
        """Cuts tiles of points. Short axes share a tile while the dense side is evenly spaced."""
        cdef const Axis* innermost = &self.tiling.axes[max(self.tiling.ndim - 1, 0)]
        cdef intptr_t volume = innermost.length, points = TILE_POINTS
        cdef int axes = min(self.tiling.ndim, 1)
        while axes < self.tiling.ndim and volume < SHORTEST_LONE_AXIS:
            if (innermost - axes).strides[self.dense] != volume * innermost.strides[self.dense]:
                break
            volume *= (innermost - axes).length
            axes += 1
        if axes == 1 and volume <= LONGEST_WHOLE_AXIS:
            points = volume
        self.tiling.cut_in_order(min(points, TILE_BYTES // row_bytes), axes)
        self.volumes[0], self.volumes[1] = self.tiling.volume(0), self.tiling.volume(1)

    cdef prepare_lookups(self, list lookups):
        cdef Lookup* lookup
        cdef TensorLayout layout
        cdef Box box
        cdef int index, operand, variant
        self.lookups = <Lookup*>zeroed(len(lookups), sizeof(Lookup))
        for index, (layout, (_, length, stride)) in enumerate(self.indices):
            lookup, operand = &self.lookups[index], FIRST_INDEX + index
            lookup.loop = routines().lookup[layout.code]
            if not lookup.loop:
                raise TypeError(f"an index must hold integers, got {layout.dtype}")
            lookup.length, lookup.stride = length, stride * self.tiling.itemsizes[self.table]
            lookup.uniform = self.tiling.is_uniform(operand)
            lookup.is_loaded = not (lookup.uniform or self.tiling.is_dense(operand, 0))
            for variant in range(self.tiling.variants if lookup.is_loaded else 0):
                box = self.tiling.box(PACKED, operand, variant)
                prepare_move(&lookup.loads[variant], &box, False)

    cdef fit_mover(self, TensorLayout table, intptr_t row_bytes):
        """Chooses how to prefetch: the next tile's whole window if it is small, else row by row."""
        cdef Box box = self.tiling.box(PACKED, self.table, 0)
        cdef const Axis* innermost = &self.tiling.axes[max(self.tiling.ndim - 1, 0)]
        cdef int index
        reaches = [(self.mover.rows.length - 1) * self.mover.rows.table_step]
        for index in range(box.ndim):
            reaches.append((box.axes[index].length - 1) * box.axes[index].source)
        whole = (table.high - table.low) * table.itemsize + abs(reaches[0])
        for index in range(self.lookup_count):
            reach = max(self.lookups[index].length - 1, 0) * self.lookups[index].stride
            whole += abs(reach)
            if not self.lookups[index].uniform:
                reaches.append(reach)
        window = sum(map(abs, reaches))
        is_short = row_bytes <= LANE
        is_window = is_short and window <= min(CACHED_BYTES // 2, 2 * self.volumes[0] * LINE)
        if is_window and whole > CACHED_BYTES:
            self.window_start, self.window_bytes = sum([min(reach, 0) for reach in reaches]), window
        # The CPU overlaps the loads of short rows by itself, while they come from some cache.
        is_far = whole > (2 * SHARED_BYTES if is_short and not self.scatters else CACHED_BYTES)
        self.mover.fit(
            innermost.strides[self.dense], self.volumes[0],
            WINDOW if is_window else FAR if is_far else NEAR,
        )
        if self.mover.rows.distance and is_short:
            self.footprint = Footprint(self.tiling, large_operands(self.tiling, FIRST_INDEX))
        # Every owning thread reads all the indices, which pays only if rows are slow to update.
        self.most_owners = 4 + row_bytes // 16 if whole > SHARED_BYTES or row_bytes >= LINE else 1

    cdef int run(self, char** operands) noexcept nogil:
        cdef Run run = Run(<PyObject*>self, operands, self.mover is not None, 1, 1)
        cdef int threads = team_size(self.work), status
        if not self.scatters or self.tiling.tiles == 1:
            return run_parts(run_chunk, &run, self.tiling.tiles, threads)
        if self.checks_first:
            run.moves, checkers = False, team_size(4.0 * self.tiling.tiles * self.volumes[0])
            status = run_parts(run_chunk, &run, self.tiling.tiles, checkers)
            if status != DONE:
                return status
        # Updates of one row stay on one thread, in order: either tiles along the outermost axis
        # never meet, or each thread goes through all the points and takes the rows that it owns.
        run.moves = True
        cdef const Axis* outermost = self.tiling.axes
        if outermost.strides[self.table] and outermost.tiles >= threads:
            run.part_tiles = self.tiling.tiles // outermost.tiles
            return run_parts(run_chunk, &run, outermost.tiles, threads)
        run.owners = min(threads, self.most_owners)
        return run_parts(run_owner, &run, run.owners, run.owners)

    cdef int run_tiles(
        self, const Run* run, intptr_t first, intptr_t last, intptr_t owner
    ) noexcept nogil:
        cdef Cursor cursors[3]  # of the last tile, this one and the next, in turns
        cdef Cursor* cursor
        cdef Cursor* following
        cdef size_t mover_bytes = self.mover.scratch_bytes if run.moves else 0
        cdef intptr_t* lists = <intptr_t*>thread_scratch(self.scratch_bytes + mover_bytes)
        cdef intptr_t tile
        cdef Batch batch
        cdef Lookahead ahead
        if not lists:
            return OUT_OF_MEMORY
        self.tiling.list_offsets(self.table, lists + FIXED * self.list_length)
        if run.owners > 1:
            self.tiling.list_offsets(self.dense, lists + ALL_PARTNERS * self.list_length)
        cdef bint is_valid = self.find_rows(first, run.operands, &cursors[first % 3])
        for tile in range(first, last):
            cursor, following = &cursors[tile % 3], &cursors[(tile + 1) % 3]
            batch.upcoming, batch.upcoming_bytes, batch.ahead = NULL, 0, NULL
            if tile == first or not self.has_same_offsets(cursor, &cursors[(tile + 2) % 3]):
                is_valid &= self.list_offsets(cursor, lists)
                batch.spacing = 0 if self.scatters or not is_valid else self.level.spacing_of(
                    lists + OFFSETS * self.list_length, self.volumes[cursor.variant]
                )
            if not is_valid:
                break
            if tile + 1 < last:
                is_valid = self.find_rows(tile + 1, run.operands, following)
                if is_valid and self.window_bytes and following.base != cursor.base:
                    batch.upcoming = following.base + self.window_start
                    batch.upcoming_bytes = self.window_bytes
                if self.footprint is not None:
                    ahead, batch.ahead = self.footprint.lookahead(following.corners), &ahead
            if run.moves:
                batch.table, batch.dense = cursor.base, cursor.corners[self.dense]
                batch.offsets, batch.partners = lists + OFFSETS * self.list_length, NULL
                batch.count = self.volumes[cursor.variant]
                if run.owners > 1:
                    self.keep_owned(&batch, lists, owner, run.owners)
                if batch.ahead:
                    pace(batch.ahead, 1, batch.count + 1)
                self.mover.move(&batch, <char*>lists + self.scratch_bytes)
        if run.moves:
            self.mover.finish()
        return DONE if is_valid else BAD_INDEX

    cdef inline bint find_rows(self, intptr_t tile, char** operands, Cursor* cursor) noexcept nogil:
        cdef const Lookup* lookup
        cdef intptr_t offset = 0
        cdef int index
        cursor.variant = self.tiling.find_tile(tile, operands, cursor.corners)
        for index in range(self.lookup_count):
            lookup = &self.lookups[index]
            if lookup.uniform and not lookup.loop(
                &offset, &offset, cursor.corners[FIRST_INDEX + index], 1, lookup.length,
                lookup.stride,
            ):
                return False
        cursor.base = cursor.corners[self.table] + offset
        return True

    cdef inline bint has_same_offsets(self, const Cursor* one, const Cursor* other) noexcept nogil:
        cdef int index
        for index in range(self.lookup_count):
            if not self.lookups[index].uniform:
                if one.corners[FIRST_INDEX + index] != other.corners[FIRST_INDEX + index]:
                    return False
        return one.variant == other.variant

    cdef inline bint list_offsets(self, const Cursor* cursor, intptr_t* lists) noexcept nogil:
        cdef intptr_t* offsets = lists + OFFSETS * self.list_length
        cdef const intptr_t* before = lists + FIXED * self.list_length
        cdef intptr_t count = self.volumes[cursor.variant]
        cdef Lookahead nothing = Lookahead(NULL, NULL, NULL, 0, 0)
        cdef const Lookup* lookup
        cdef char* indices
        cdef int index
        for index in range(self.lookup_count):
            lookup, indices = &self.lookups[index], cursor.corners[FIRST_INDEX + index]
            if lookup.uniform:
                continue
            if lookup.is_loaded:
                indices = <char*>(lists + KEPT * self.list_length)
                run_move(
                    &lookup.loads[cursor.variant], indices, cursor.corners[FIRST_INDEX + index],
                    &nothing,
                )
            if not lookup.loop(offsets, before, indices, count, lookup.length, lookup.stride):
                return False
            before = offsets
        if before != offsets:
            memcpy(offsets, before, count * sizeof(intptr_t))
        memset(offsets + count, 0, MAX_DISTANCE * sizeof(intptr_t))
        return True

    cdef inline void keep_owned(
        self, Batch* batch, intptr_t* lists, size_t owner, size_t owners
    ) noexcept nogil:
        cdef intptr_t* kept = lists + KEPT * self.list_length
        cdef intptr_t* partners = lists + PARTNERS * self.list_length
        cdef intptr_t* all_partners = lists + ALL_PARTNERS * self.list_length
        cdef char* is_owned = <char*>(lists + OWNED * self.list_length)
        self.level.mark_owned(is_owned, batch.table, batch.offsets, batch.count, owner, owners)
        self.level.keep_true(partners, all_partners, is_owned, batch.count)
        cdef intptr_t count = self.level.keep_true(kept, batch.offsets, is_owned, batch.count)
        memset(kept + count, 0, MAX_DISTANCE * sizeof(intptr_t))
        memset(partners + count, 0, MAX_DISTANCE * sizeof(intptr_t))
        batch.offsets, batch.partners, batch.count = kept, partners, count

    cdef object error(self, int status, char** operands):
        if status == OUT_OF_MEMORY:
            return PreparedKernel.error(self, status, operands)
        return bad_index_error(self.indices, operands + FIRST_INDEX)


cdef object bad_index_error(list indices, char** operands):
    """The IndexError for a failed run. `indices` has a (layout, lookup) pair for each operand."""
    cdef int index
    return first_bad_index(
        [new_tensor(indices, operands[index], indices[index][0], False)
         for index in range(len(indices))],
        [lookup for _, lookup in indices],
    )


def first_bad_index(list indices, list lookups):
    """The error for the first value of these tensors that is out of its lookup's range."""
    for index, (axis, length, _) in zip(indices, lookups, strict=True):
        distinct = [slice(None if step else 1) for step in index.layout.stride]
        values = index.numpy()[(*distinct, ...)]
        is_bad = (values < -length) | (values >= length)
        if is_bad.any():
            return out_of_bounds(values.flat[np.argmax(is_bad)], axis, length)
    return IndexError("an index was out of bounds, and then changed while it was in use")


cdef int run_chunk(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef const Run* run = <Run*>context
    return (<GatherScatterKernel>run.kernel).run_tiles(
        run, first * run.part_tiles, last * run.part_tiles, 0
    )


cdef int run_owner(void* run, Py_ssize_t owner, Py_ssize_t _) noexcept nogil:
    cdef intptr_t tiles = (<GatherScatterKernel>(<Run*>run).kernel).tiling.tiles
    return (<GatherScatterKernel>(<Run*>run).kernel).run_tiles(<Run*>run, 0, tiles, owner)

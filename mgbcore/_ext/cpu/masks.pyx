"""Gather and scatter by a mask, and the coordinates of its true entries, with no index arrays.

The mask is cut into chunks and counted, which tells each chunk where its rows lie on the dense
side. Then each tile of the mask is turned into the offsets of the rows that it keeps.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, intptr_t
from libc.string cimport memset

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, PreparedKernel
from mgbcore._ext.cpu.move cimport Box, Move, MoveAxis, offsets_at, prepare_move, run_move
from mgbcore._ext.cpu.rows cimport FAR, MAX_DISTANCE, NEAR, RowMover
from mgbcore._ext.cpu.simd cimport LANE, LINE, Batch, Keeper, Lookahead, Routines, routines
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch
from mgbcore._ext.cpu.tiling cimport PACKED, Tiling

cdef enum:
    WRONG_COUNT = 1
    MAX_CHUNKS = 256
    TILE_POINTS = 1024
    TILE_BYTES = 256 << 10
    PACKED_TILE_BYTES = 16 << 10
    # The tiling's operands.
    TABLE = 0
    MASK = 1

cdef struct Run:
    PyObject* kernel
    char* table
    char* dense
    char* mask
    intptr_t starts[MAX_CHUNKS + 1]  # the true entries before each chunk


@cython.final
cdef class MaskKernel(PreparedKernel):
    """MaskKernel(table, mask, kept, table_rest, dense_rest, mover)

    `table` (the masked array) and `mask` are layouts over the mask's axes. `kept` is the dense
    side's 1-D layout along the true entries; a scatter repeats a single value for all of them. The
    work is repeated along the axes of the `rest` layouts. The operands are the target, the source
    and the mask. With no mover there is no source, and the table's offsets are stored as int64.
    """

    cdef Tiling tiling
    cdef RowMover mover
    cdef const Routines* level
    cdef Keeper keep_items  # where short rows are dense on both sides, and need no offsets
    cdef Move loads[2]  # of the mask, by variant
    cdef bint mask_is_dense, scatters, is_counted
    cdef Box rest  # its target is the dense side
    cdef intptr_t volumes[2]
    cdef intptr_t count, dense_row, chunks, repeats
    cdef size_t scratch_bytes

    def __init__(
        self, TensorLayout table not None, TensorLayout mask not None, TensorLayout kept not None,
        TensorLayout table_rest not None, TensorLayout dense_rest not None, RowMover mover,
    ):
        cdef intptr_t row_bytes = 8 if mover is None else mover.rows.length * mover.rows.item
        cdef Box box
        cdef int variant, axis
        self.mover, self.level = mover, routines()
        self.tiling = Tiling([table, mask], in_order=True)
        cdef bint packs = self.can_pack(row_bytes, kept)
        points = PACKED_TILE_BYTES // row_bytes if packs else TILE_POINTS
        self.tiling.cut_in_order(min(points, TILE_BYTES // row_bytes), self.tiling.ndim)
        self.operand_count = 2 if mover is None else 3
        self.scatters = mover is not None and mover.stores
        self.count, self.is_counted = kept.size, not self.scatters or kept.size != 1
        self.dense_row = kept.strides[0] * kept.itemsize * self.is_counted
        self.chunks, self.repeats = min(self.tiling.tiles, MAX_CHUNKS), table_rest.size
        self.work = <double>self.repeats * (4.0 * mask.size + <double>kept.size * row_bytes)
        self.mask_is_dense = self.tiling.is_dense(MASK, 0)
        for variant in range(self.tiling.variants):
            self.volumes[variant] = self.tiling.volume(variant)
            box = self.tiling.box(PACKED, MASK, variant)
            prepare_move(&self.loads[variant], &box, False)
        self.rest.ndim = table_rest.ndim
        for axis in range(table_rest.ndim):
            self.rest.axes[axis] = MoveAxis(
                table_rest.lengths[axis],
                dense_rest.strides[axis] * dense_rest.itemsize,
                table_rest.strides[axis] * table_rest.itemsize,
            )
        self.scratch_bytes = ((4 * self.volumes[0] + MAX_DISTANCE) * 8 // LINE + 1) * LINE
        if mover is not None:
            batch_rows = self.volumes[0] * kept.size // mask.size
            mover.fit(self.dense_row, batch_rows, FAR if row_bytes >= LINE else NEAR)
        if packs:
            self.keep_items = self.level.keep_items[row_bytes]

    cdef bint can_pack(self, intptr_t row_bytes, TensorLayout kept) noexcept:
        if self.mover is None or self.mover.stores or row_bytes > LANE or self.tiling.ndim != 1:
            return False
        return (
            self.level.keep_items[row_bytes] != NULL
            and self.mover.has_dense_rows()
            and self.tiling.axes[0].strides[TABLE] == kept.strides[0] * kept.itemsize == row_bytes
        )

    cdef int run(self, char** operands) noexcept nogil:
        cdef Run run
        cdef intptr_t chunk
        cdef int status
        run.kernel, run.mask = <PyObject*>self, operands[self.operand_count - 1]
        run.table, run.dense = operands[not self.scatters], operands[self.scatters]
        run.starts[0] = 0
        if self.is_counted:
            threads = team_size(self.tiling.tiles * self.volumes[0] / 2.0)
            status = run_parts(count_chunks, &run, self.chunks, threads)
            if status != DONE:
                return status
            for chunk in range(self.chunks):
                run.starts[chunk + 1] += run.starts[chunk]
            if run.starts[self.chunks] != self.count:
                return WRONG_COUNT
        return run_parts(move_chunks, &run, self.repeats * self.chunks, team_size(self.work))

    cdef inline intptr_t first_tile(self, intptr_t chunk) noexcept nogil:
        return self.tiling.tiles * chunk // self.chunks

    cdef inline intptr_t load(
        self, const Run* run, intptr_t tile, char** corners, char* scratch
    ) noexcept nogil:
        """Points `corners` at a tile, packing its mask if that is strided. Returns its volume."""
        cdef Lookahead nothing = Lookahead(NULL, NULL, NULL, 0, 0)
        cdef char* operands[2]
        operands[TABLE], operands[MASK] = run.table, run.mask
        cdef int variant = self.tiling.find_tile(tile, operands, corners)
        if not self.mask_is_dense:
            run_move(&self.loads[variant], scratch, corners[MASK], &nothing)
            corners[MASK] = scratch
        return self.volumes[variant]

    cdef int count_chunks(self, Run* run, intptr_t first, intptr_t last) noexcept nogil:
        cdef char* scratch = thread_scratch(self.scratch_bytes)
        cdef char* corners[2]
        cdef intptr_t chunk, tile, count, volume
        if not scratch:
            return OUT_OF_MEMORY
        for chunk in range(first, last):
            count = 0
            for tile in range(self.first_tile(chunk), self.first_tile(chunk + 1)):
                volume = self.load(run, tile, corners, scratch)
                count += self.level.count_true(corners[MASK], volume)
            run.starts[chunk + 1] = count
        return DONE

    cdef int move_chunks(self, const Run* run, intptr_t first, intptr_t last) noexcept nogil:
        cdef size_t mover_bytes = self.mover.scratch_bytes if self.mover is not None else 0
        cdef intptr_t* lists = <intptr_t*>thread_scratch(self.scratch_bytes + mover_bytes)
        cdef int status = DONE
        if not lists:
            return OUT_OF_MEMORY
        if not self.keep_items:
            self.tiling.list_offsets(TABLE, lists)
        while status == DONE and first < last:
            status = self.move_chunk(
                run, first % self.chunks, offsets_at(&self.rest, first // self.chunks), lists
            )
            first += 1
        if self.mover is not None:
            self.mover.finish()
        return status

    cdef int move_chunk(
        self, const Run* run, intptr_t chunk, MoveAxis shift, intptr_t* offsets
    ) noexcept nogil:
        cdef char* packed_mask = <char*>(offsets + self.volumes[0])
        cdef intptr_t* kept = offsets + 2 * self.volumes[0]
        cdef char* corners[2]
        cdef intptr_t tile, volume, point, done = run.starts[chunk] if self.is_counted else 0
        cdef Batch batch = Batch(NULL, NULL, kept, NULL, 0, NULL, 0, NULL, 0)
        for tile in range(self.first_tile(chunk), self.first_tile(chunk + 1)):
            volume = self.load(run, tile, corners, packed_mask)
            batch.table = corners[TABLE] + shift.source
            if self.keep_items:
                batch.count = self.keep_items(<char*>kept, batch.table, corners[MASK], volume)
            else:
                batch.count = self.level.keep_true(kept, offsets, corners[MASK], volume)
            # Another thread may have changed the mask since it was counted.
            if self.is_counted and done + batch.count > run.starts[chunk + 1]:
                return WRONG_COUNT
            batch.dense = run.dense + shift.target + done * self.dense_row
            done += batch.count
            if self.mover is None:
                for point in range(batch.count):
                    (<int64_t*>(batch.dense + point * self.dense_row))[0] = (
                        kept[point] + (batch.table - run.table)
                    )
            elif self.keep_items:
                self.mover.move_packed(batch.dense, <char*>kept, batch.count)
            else:
                memset(kept + batch.count, 0, MAX_DISTANCE * sizeof(intptr_t))
                self.mover.move(&batch, <char*>offsets + self.scratch_bytes)
        return DONE

    cdef object error(self, int status, char** operands):
        if status == OUT_OF_MEMORY:
            return PreparedKernel.error(self, status, operands)
        return ValueError(f"indexing: a mask must have one true entry for each of the "
                          f"{self.count} values along its axes")


cdef int count_chunks(void* run, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    return (<MaskKernel>(<Run*>run).kernel).count_chunks(<Run*>run, first, last)


cdef int move_chunks(void* run, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    return (<MaskKernel>(<Run*>run).kernel).move_chunks(<Run*>run, first, last)

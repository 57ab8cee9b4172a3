"""Adds weighted rows of one table into rows of another, with no copy in between."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport intptr_t
from libc.string cimport memset

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.gather cimport bad_index_error
from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, PreparedKernel
from mgbcore._ext.cpu.rows cimport MAX_DISTANCE
from mgbcore._ext.cpu.simd cimport LINE, LookupLoop, Routines, GatherSumLoop, WeightedRows, routines
from mgbcore._ext.cpu.threads cimport run_parts, team_size, thread_scratch

cdef enum:
    BAD_INDEX = 1
    TILE_POINTS = 1024
    LIST_LENGTH = TILE_POINTS + MAX_DISTANCE
    PREFETCHED_BYTES = 8 * LINE
    BYTES_IN_FLIGHT = 64 * LINE
    # The operands. Weights come last, if there are any.
    TARGET = 0
    TABLE = 1
    FIRST_INDEX = 2

cdef struct Lookup:
    LookupLoop loop
    intptr_t item, length, stride

cdef struct Lists:
    intptr_t zeros[TILE_POINTS]
    intptr_t counting[TILE_POINTS]
    intptr_t rows[2][LIST_LENGTH]  # in the table, and in the target
    intptr_t kept[3][LIST_LENGTH]  # both lists for one thread's points, then those points' numbers
    char is_owned[TILE_POINTS]

cdef struct Run:
    PyObject* kernel
    char** operands
    intptr_t owners


@cython.final
cdef class GatherSumKernel(PreparedKernel):
    """GatherSumKernel(row, indices, lookups, is_weighted, group)

    Rows, indices and weights are dense. The first index chooses rows of the table. A second one
    chooses rows of the target; without it, each `group` of points is summed into the next row.
    """

    cdef const Routines* level
    cdef GatherSumLoop loop
    cdef Lookup lookups[2]
    cdef intptr_t points, group, tile_points, row_length, row_bytes, item
    cdef bint is_weighted, scatters
    cdef list indices

    def __init__(
        self, TensorLayout row not None, list indices, list lookups, bint is_weighted, group
    ):
        cdef TensorLayout layout
        cdef int index
        self.level, self.indices = routines(), list(zip(indices, lookups, strict=True))
        self.loop, self.is_weighted = self.level.gather_sum[row.code], is_weighted
        if self.loop == NULL or row.size * row.itemsize < 32:
            raise ValueError(f"no routine adds rows of {row}")
        if not (1 <= len(indices) <= 2 and 1 <= group <= TILE_POINTS):
            raise ValueError(f"no routine adds rows by {len(indices)} indices, {group} at a time")
        self.operand_count, self.scatters = 2 + len(indices) + is_weighted, len(indices) == 2
        self.row_length, self.item, self.row_bytes = row.size, row.itemsize, row.size * row.itemsize
        self.points, self.group = indices[0].size, group
        self.tile_points = TILE_POINTS // group * group
        self.work = 2.0 * self.points * self.row_bytes
        for index, (layout, (_, length, stride)) in enumerate(self.indices):
            self.lookups[index] = Lookup(
                self.level.lookup[layout.code], layout.itemsize, length, stride * row.itemsize
            )

    cdef int run(self, char** operands) noexcept nogil:
        cdef Run run = Run(<PyObject*>self, operands, 1)
        cdef int threads = team_size(self.work)
        if not self.scatters:
            return run_parts(run_chunk, &run, self.tiles(), threads)
        # As in a scatter, each thread goes through all the points and takes the rows that it owns.
        run.owners = min(threads, 4 + self.row_bytes // 16)
        return run_parts(run_owner, &run, run.owners, run.owners)

    cdef inline intptr_t tiles(self) noexcept nogil:
        return (self.points - 1) // self.tile_points + 1

    cdef int run_tiles(
        self, const Run* run, intptr_t first, intptr_t last, intptr_t owner
    ) noexcept nogil:
        cdef Lists* lists = <Lists*>thread_scratch(sizeof(Lists))
        cdef intptr_t tile, point
        if not lists:
            return OUT_OF_MEMORY
        memset(lists, 0, sizeof(Lists))
        for point in range(self.tile_points):
            lists.counting[point] = point
        for tile in range(first, last):
            if not self.run_tile(run, tile * self.tile_points, lists, owner):
                return BAD_INDEX
        return DONE

    cdef bint run_tile(
        self, const Run* run, intptr_t start, Lists* lists, intptr_t owner
    ) noexcept nogil:
        cdef intptr_t count = min(self.tile_points, self.points - start)
        cdef intptr_t prefetched = min(self.row_bytes, PREFETCHED_BYTES)
        cdef WeightedRows rows = WeightedRows(
            run.operands[TARGET], run.operands[TABLE], NULL,
            &lists.rows[1][0], &lists.rows[0][0], &lists.counting[0], count, self.row_length,
            BYTES_IN_FLIGHT // (prefetched + LINE), prefetched, self.group,
        )
        cdef const Lookup* lookup
        cdef int index
        for index in range(1 + self.scatters):
            lookup = &self.lookups[index]
            indices = run.operands[FIRST_INDEX + index] + start * lookup.item
            if not lookup.loop(
                lists.rows[index], lists.zeros, indices, count, lookup.length, lookup.stride
            ):
                return False
        if self.is_weighted:
            rows.weights = run.operands[self.operand_count - 1] + start * self.item
        if not self.scatters:
            rows.target += start // self.group * self.row_bytes
            rows.to = NULL
        elif run.owners > 1:
            self.level.mark_owned(lists.is_owned, rows.target, rows.to, count, owner, run.owners)
            self.level.keep_true(lists.kept[0], rows.origin, lists.is_owned, count)
            self.level.keep_true(lists.kept[1], rows.to, lists.is_owned, count)
            rows.count = self.level.keep_true(lists.kept[2], rows.points, lists.is_owned, count)
            rows.origin, rows.to, rows.points = lists.kept[0], lists.kept[1], lists.kept[2]
        self.loop(&rows)
        return True

    cdef object error(self, int status, char** operands):
        if status == OUT_OF_MEMORY:
            return PreparedKernel.error(self, status, operands)
        return bad_index_error(self.indices, operands + FIRST_INDEX)


cdef int run_chunk(void* run, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    return (<GatherSumKernel>(<Run*>run).kernel).run_tiles(<Run*>run, first, last, 0)


cdef int run_owner(void* run, Py_ssize_t owner, Py_ssize_t _) noexcept nogil:
    cdef intptr_t tiles = (<GatherSumKernel>(<Run*>run).kernel).tiles()
    return (<GatherSumKernel>(<Run*>run).kernel).run_tiles(<Run*>run, 0, tiles, owner)

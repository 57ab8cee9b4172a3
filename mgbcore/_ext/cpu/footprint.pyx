"""Lists a tile's *footprint*, the cache lines that it needs from memory, for prefetching."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc

from mgbcore._ext.cpu.move cimport Box, MoveAxis
from mgbcore._ext.cpu.simd cimport LINE
from mgbcore._ext.cpu.tiling cimport PACKED, TARGET, Tiling

cdef enum:
    # More would push one another out of the cache before they are used.
    MAX_LINES = 2048


@cython.final
cdef class Footprint:
    """Footprint(tiling, distances, streams=False)

    `distances` maps each operand to prefetch to a byte offset that is added to all of its lines. If
    the target `streams`, the ends of its runs are listed too: partial lines go through the cache.
    """

    def __cinit__(self, Tiling tiling not None, dict distances not None, bint streams=False):
        cdef Box box
        cdef int operand, position
        cdef Py_ssize_t distance, first
        for operand, distance in distances.items():
            box, first = tiling.box(PACKED, operand, 0), self.count
            add_runs(self, operand, &box, LINE)
            for position in range(first, self.count):
                self.lines[position].offset += distance
        self.whole_lines = self.count
        if streams:
            box = tiling.box(PACKED, TARGET, 0)
            self.runs_are_aligned = add_runs(self, TARGET, &box, 0) % LINE == 0
            for position in range(box.ndim):
                self.runs_are_aligned &= box.axes[position].source % LINE == 0

    def __dealloc__(self):
        PyMem_Free(self.lines)

    cdef int add(self, int operand, Py_ssize_t offset) except -1:
        if self.count == self.capacity:
            grown = <Line*>PyMem_Realloc(self.lines, (2 * self.count + 16) * sizeof(Line))
            if not grown:
                raise MemoryError()
            self.lines, self.capacity = grown, 2 * self.count + 16
        self.lines[self.count] = Line(operand, offset)
        self.count += 1
        return 0

    cdef Lookahead lookahead(self, char** corners) noexcept nogil:
        """The lines of the tile that has these corners."""
        cdef bint aligned = self.runs_are_aligned and <size_t>corners[TARGET] % LINE == 0
        cdef Py_ssize_t count = self.whole_lines if aligned else self.count
        return Lookahead(corners, self.lines, self.lines + count, 0, 0)


cdef dict large_operands(Tiling tiling, int first):
    """Gives a distance of 0 to each operand from `first` on that is too large to stay cached."""
    return {x: 0 for x in range(first, tiling.operand_count) if not tiling.is_cached(x)}


cdef Py_ssize_t add_runs(Footprint footprint, int operand, Box* box, Py_ssize_t step) except -1:
    """Adds each run's ends, and every `step`-th byte between unless that is 0.

    Leaves in the box the axes along which runs follow one another. Returns the bytes of a run.
    """
    cdef Py_ssize_t low = 0, high = box.item, reach
    cdef MoveAxis axis
    cdef int position = 0
    while position < box.ndim:
        axis = box.axes[position]
        position += 1
        if abs(axis.source) <= max(high - low, LINE):
            reach = (axis.length - 1) * axis.source
            low, high = low + min(reach, 0), high + max(reach, 0)
            box.ndim -= 1
            for position in range(position - 1, box.ndim):
                box.axes[position] = box.axes[position + 1]
            position = 0
    add_box(footprint, operand, box, 0, low, high - low, step or high - low)
    return high - low


cdef int add_box(
    Footprint footprint, int operand, const Box* box, int depth,
    Py_ssize_t start, Py_ssize_t run, Py_ssize_t step,
) except -1:
    cdef Py_ssize_t index, corner
    if depth < box.ndim:
        for index in range(box.axes[depth].length):
            corner = start + index * box.axes[depth].source
            add_box(footprint, operand, box, depth + 1, corner, run, step)
    elif footprint.count + run // step < MAX_LINES:
        for index in range((run - 1) // step + 1):
            footprint.add(operand, start + index * step)
        footprint.add(operand, start + run - 1)
    return 0

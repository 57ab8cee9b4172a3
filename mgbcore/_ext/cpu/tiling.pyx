"""Cuts the loop nest of several strided operands into boxes that fit the cache.

Tiles depend on the layouts alone, never on the number of threads. A tile at a ragged edge is
smaller; its shape is one of a few *variants*, so that kernels can prepare each in advance.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from mgbcore._ext.core.layout cimport TensorLayout, sort_by_stride
from mgbcore._ext.cpu.move cimport MoveAxis
from mgbcore._ext.cpu.simd cimport LINE

cdef enum:
    CACHED_BYTES = 16 << 10


@cython.final
cdef class Tiling:
    """Tiling(layouts, in_order=False)

    `layouts` has the target's, which is not empty, and then each source's, which broadcast to it.
    Axes are sorted and reversed to follow the target's memory, unless they are walked `in_order`.
    """

    def __cinit__(self, list layouts, bint in_order=False):
        cdef TensorLayout target = layouts[0], layout
        cdef int order[MAX_AXES]
        cdef int operand, position, own
        cdef bint is_moving
        cdef Axis axis
        if len(layouts) > MAX_OPERANDS:
            raise ValueError(f"a kernel takes at most {MAX_OPERANDS} operands, got {len(layouts)}")
        self.operand_count = len(layouts)
        self.axes = <Axis*>PyMem_Calloc(target.ndim + 1, sizeof(Axis))
        if not self.axes:
            raise MemoryError()
        sort_by_stride(target, order)
        for operand, layout in enumerate(layouts):
            self.itemsizes[operand] = layout.itemsize
            if not broadcasts(layout, target):
                layout.broadcast(target.dims())  # which raises
        for position in range(target.ndim):
            if in_order:
                order[position] = position
            axis.length, axis.extent, axis.ragged_bit = target.lengths[order[position]], 1, 0
            for operand, layout in enumerate(layouts):
                own = order[position] + layout.ndim - target.ndim
                is_moving = own >= 0 and layout.lengths[own] > 1
                axis.strides[operand] = layout.strides[own] * layout.itemsize if is_moving else 0
            if axis.length > 1:
                add_axis(self, &axis, not in_order and axis.strides[TARGET] < 0)

    def __dealloc__(self):
        PyMem_Free(self.axes)

    cdef bint crosses(self, int operand) noexcept:
        """Whether a source's cache lines run across the target's, as in a transpose."""
        cdef Axis* innermost = &self.axes[self.ndim - 1]
        cdef int position
        for position in range(self.ndim - 1):
            if 0 < abs(self.axes[position].strides[operand]) < abs(innermost.strides[operand]):
                return True
        return False

    cdef bint transposes(self) noexcept:
        """Whether some source crosses the target on axes too long for a byte shuffle."""
        cdef Axis* innermost = &self.axes[self.ndim - 1]
        cdef int operand
        for operand in range(1, self.operand_count):
            if self.crosses(operand) and abs(innermost.strides[operand]) >= LINE:
                return innermost.length * self.itemsizes[operand] >= LINE
        return False

    cdef bint is_cached(self, int operand) noexcept:
        """Whether an operand is so small that it stays in the cache however it is walked."""
        cdef Py_ssize_t nbytes = self.itemsizes[operand]
        cdef int position
        for position in range(self.ndim):
            if self.axes[position].strides[operand]:
                nbytes *= self.axes[position].length
        return nbytes <= CACHED_BYTES

    cdef void cut(self, Py_ssize_t elements) noexcept:
        """Grows a tile to at most this size, always for the operand with the shortest runs."""
        cdef Py_ssize_t volume = 1, room, extent
        cdef unsigned long long deciding = 1 << TARGET
        cdef int operand
        for operand in range(1, self.operand_count):
            deciding |= <unsigned long long>shapes_tiles(self, operand) << operand
        cdef Axis* axis = axis_to_grow(self, deciding)
        while axis:
            room = elements // (volume // axis.extent)
            extent = axis.length if axis.length <= min(room, 3 * axis.extent) else 2 * axis.extent
            if extent > room:
                break
            volume = volume // axis.extent * extent
            axis.extent = extent
            axis = axis_to_grow(self, deciding)
        plan_visits(self, leading_axis(self))

    cdef void cut_in_order(self, Py_ssize_t elements, int axes) noexcept:
        """Cuts tiles that follow one another in row-major order, within the innermost `axes`."""
        cdef int position
        for position in reversed(range(self.ndim - axes, self.ndim)):
            self.axes[position].extent = min(self.axes[position].length, max(elements, 1))
            elements //= self.axes[position].length
        plan_visits(self, NULL)

    cdef Py_ssize_t visit_repeats_first(self) noexcept:
        """Makes tiles that share their part of the target consecutive. Returns how many do."""
        cdef Py_ssize_t repeats = 1
        cdef int visit, position, moved = 0, earlier
        for visit in range(self.visit_count):
            position = self.visits[visit]
            if not self.axes[position].strides[TARGET]:
                repeats *= self.axes[position].tiles
                for earlier in reversed(range(moved, visit)):
                    self.visits[earlier + 1] = self.visits[earlier]
                self.visits[moved] = position
                moved += 1
        return repeats

    cdef void list_offsets(self, int operand, intptr_t* offsets) noexcept nogil:
        """The operand's byte offset from the corner, for each element of a full tile."""
        cdef const Axis* axis
        cdef Py_ssize_t listed = 1, index
        cdef int position
        offsets[0] = 0
        for position in reversed(range(self.ndim)):
            axis = &self.axes[position]
            if listed == 1:
                for index in range(axis.extent):
                    offsets[index] = index * axis.strides[operand]
            else:
                for index in range(listed, listed * axis.extent):
                    offsets[index] = offsets[index - listed] + axis.strides[operand]
            listed *= axis.extent

    cdef int next_moving_axis(self, int first_axis) noexcept:
        """The first axis, from this one on, along which a tile has several items; or `ndim`."""
        while first_axis < self.ndim and self.axes[first_axis].extent == 1:
            first_axis += 1
        return min(first_axis, self.ndim)

    cdef Py_ssize_t volume(self, int variant, int first_axis=0) noexcept:
        cdef Py_ssize_t volume = 1
        cdef int position
        for position in range(first_axis, self.ndim):
            volume *= extent_in(&self.axes[position], variant)
        return volume

    cdef bint is_dense(self, int operand, int variant) noexcept:
        """Whether the operand's part of a tile already lies in memory as a packed one would."""
        cdef Box box = self.box(PACKED, operand, variant)
        cdef int position
        for position in range(box.ndim):
            if box.axes[position].target != box.axes[position].source:
                return False
        return True

    cdef bint has_dense_rows(self, int operand, int first_axis) noexcept:
        """Whether any tile's items, along the axes from this one on, are one run of the operand."""
        cdef Py_ssize_t run = self.itemsizes[operand]
        cdef int position
        cdef bint is_cut = False  # a ragged tile may then have a shorter run
        for position in reversed(range(first_axis, self.ndim)):
            if self.axes[position].extent > 1:
                if is_cut or self.axes[position].strides[operand] != run:
                    return False
                run *= self.axes[position].extent
                is_cut = self.axes[position].extent < self.axes[position].length
        return True

    cdef bint is_uniform(self, int operand, int first_axis=0) noexcept:
        """Whether each tile sees just one item of the operand, along the axes from this one on."""
        cdef int position
        for position in range(first_axis, self.ndim):
            if self.axes[position].extent > 1 and self.axes[position].strides[operand]:
                return False
        return True

    cdef Box box(self, int target, int source, int variant) noexcept:
        """The move of a tile between two operands, of which one may be PACKED or REPEATED."""
        cdef Box box
        cdef Axis* axis
        cdef Py_ssize_t extent
        cdef int position
        box.item, box.ndim = self.itemsizes[max(target, source)], 0
        cdef Py_ssize_t packed = box.item * self.volume(variant)
        for position in range(self.ndim):
            axis = &self.axes[position]
            extent = extent_in(axis, variant)
            if extent > 1:
                packed //= extent
                box.axes[box.ndim] = MoveAxis(
                    extent, stride_of(axis, target, packed), stride_of(axis, source, packed)
                )
                box.ndim += 1
        return box

    cdef int find_tile(self, Py_ssize_t tile, char** operands, char** corners) noexcept nogil:
        """Points `corners` at the tile's first item in each operand. Returns its variant."""
        cdef const Axis* axis
        cdef Py_ssize_t rounds, first
        cdef int variant = 0, operand, visit
        for operand in range(self.operand_count):
            corners[operand] = operands[operand] + self.starts[operand]
        for visit in range(self.visit_count):
            axis = &self.axes[self.visits[visit]]
            rounds = 0 if tile < axis.tiles else tile // axis.tiles
            first, tile = (tile - rounds * axis.tiles) * axis.extent, rounds
            if first + axis.extent > axis.length:
                variant |= axis.ragged_bit
            for operand in range(self.operand_count):
                corners[operand] += first * axis.strides[operand]
        return variant


cdef bint broadcasts(TensorLayout source, TensorLayout target) noexcept:
    cdef int axis, surplus = target.ndim - source.ndim
    for axis in range(source.ndim if surplus >= 0 else 0):
        if source.lengths[axis] != 1 and source.lengths[axis] != target.lengths[surplus + axis]:
            return False
    return surplus >= 0


cdef void add_axis(Tiling tiling, Axis* axis, bint backwards) noexcept:
    """Appends an axis, merged with the last if all operands allow."""
    cdef Axis* last = &tiling.axes[max(tiling.ndim - 1, 0)]
    cdef bint merges = tiling.ndim > 0
    cdef int operand
    for operand in range(tiling.operand_count):
        if backwards:
            tiling.starts[operand] += (axis.length - 1) * axis.strides[operand]
            axis.strides[operand] = -axis.strides[operand]
        merges &= last.strides[operand] == axis.strides[operand] * axis.length
    if merges:
        axis.length *= last.length
    else:
        tiling.ndim += 1
    tiling.axes[tiling.ndim - 1] = axis[0]


cdef Axis* axis_to_grow(Tiling tiling, unsigned long long deciding) noexcept:
    """`deciding` has a bit for each operand that has a say in the tile's shape."""
    cdef Axis* chosen = NULL
    cdef Axis* axis
    cdef Py_ssize_t shortest = 0, run = 0
    cdef int operand, position, cut_axes = 0
    for position in range(tiling.ndim):
        cut_axes += 1 < tiling.axes[position].extent < tiling.axes[position].length
    for operand in range(tiling.operand_count):
        if not deciding >> operand & 1:
            continue
        axis = end_of_run(tiling, operand, &run)
        if axis and (axis.extent > 1 or cut_axes < MAX_CUT_AXES) and (not chosen or run < shortest):
            chosen, shortest = axis, run
    return chosen


cdef bint shapes_tiles(Tiling tiling, int operand) noexcept:
    """Whether a source has a say in the tile's shape, because the order of its reads matters."""
    cdef int position
    for position in range(tiling.ndim):
        if tiling.axes[position].strides[operand] != tiling.axes[position].strides[TARGET]:
            break
    else:
        if tiling.itemsizes[operand] == tiling.itemsizes[TARGET]:
            return False  # it would ask for just what the target does
    if tiling.crosses(operand):
        return True
    return not tiling.is_cached(operand) and tiling.axes[tiling.ndim - 1].strides[operand] != 0


cdef Axis* end_of_run(Tiling tiling, int operand, Py_ssize_t* run) noexcept:
    """The operand's fastest axis that tiles cut short, and the bytes that they take up to there."""
    cdef Axis* end = NULL
    cdef Axis* axis
    cdef int position
    for position in range(tiling.ndim):
        axis = &tiling.axes[position]
        if axis.extent < axis.length and axis.strides[operand]:
            if not end or abs(axis.strides[operand]) <= abs(end.strides[operand]):
                end = axis
    run[0] = tiling.itemsizes[operand]
    for position in range(tiling.ndim if end else 0):
        axis = &tiling.axes[position]
        if 0 < abs(axis.strides[operand]) <= abs(end.strides[operand]):
            run[0] *= axis.extent
    return end


cdef void plan_visits(Tiling tiling, const Axis* leading) noexcept:
    cdef Axis* axis
    cdef int position
    tiling.tiles = tiling.variants = 1
    tiling.visit_count = leading != NULL
    for position in reversed(range(tiling.ndim)):
        axis = &tiling.axes[position]
        if axis == leading:
            tiling.visits[0] = position
        elif axis.extent < axis.length:
            tiling.visits[tiling.visit_count] = position
            tiling.visit_count += 1
        axis.tiles = (axis.length - 1) // axis.extent + 1
        tiling.tiles *= axis.tiles
        if axis.length % axis.extent:
            axis.ragged_bit = tiling.variants
            tiling.variants *= 2


cdef Axis* leading_axis(Tiling tiling) noexcept:
    """If most sources cross the target, the axis that continues their runs: only loads stall."""
    cdef int operand, crossing = TARGET, majority = 0
    cdef Py_ssize_t run
    for operand in range(1, tiling.operand_count):
        if tiling.crosses(operand):
            crossing, majority = operand, majority + 1
        elif not tiling.is_cached(operand):
            majority -= 1
    return end_of_run(tiling, crossing, &run) if majority > 0 else NULL


cdef inline Py_ssize_t extent_in(const Axis* axis, int variant) noexcept:
    return axis.length % axis.extent if variant & axis.ragged_bit else axis.extent


cdef inline Py_ssize_t stride_of(const Axis* axis, int operand, Py_ssize_t packed) noexcept:
    return axis.strides[operand] if operand >= 0 else packed if operand == PACKED else 0

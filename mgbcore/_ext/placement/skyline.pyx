"""Packs buffers greedily from the bottom up, always into a valley of the outline so far."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy

from mgbcore._ext.placement.lifetimes cimport Buffer, Keyed, Lifetimes, Tables, sort_keyed

cdef enum Order:
    BY_PEAK_LOAD
    BY_START  # optimal if each buffer overlaps only the next, since every other one lies at 0
    BY_LIFETIME
    BY_AREA

# The unplaced buffers below one node of a binary tree.
cdef struct Group:
    Py_ssize_t best_rank, latest_first, earliest_end


def pack_skyline(Lifetimes lifetimes not None):
    """Packs in each of four orders and keeps the lowest result. Stops early at the lower bound."""
    if lifetimes.size == lifetimes.lower_bound:
        return
    cdef Skyline skyline = Skyline.__new__(Skyline, lifetimes)
    cdef int order
    cdef int64_t size
    with nogil:
        skyline.assign_leaves()
        for order in range(BY_AREA + 1):
            skyline.rank_buffers(<Order>order)
            size = skyline.pack()
            if size < lifetimes.size:
                lifetimes.size = size
                memcpy(lifetimes.offsets, skyline.offsets, lifetimes.count * sizeof(int64_t))
            if size == lifetimes.lower_bound:
                break


@cython.final
@cython.internal
cdef class Skyline:
    cdef Tables tables
    cdef Py_ssize_t count, slices
    cdef const Buffer* buffers
    cdef const int64_t* peak
    cdef int64_t* offsets
    cdef Keyed* ranked
    cdef Group* tree
    cdef Py_ssize_t leaves
    cdef Py_ssize_t* leaf_of
    # The outline is a row of flat stretches. Only the entries at their edges are current.
    cdef int64_t* height_from
    cdef Py_ssize_t* end_from
    cdef Py_ssize_t* first_until

    def __cinit__(self, Lifetimes lifetimes not None):
        self.count, self.slices = lifetimes.count, lifetimes.slices
        self.buffers, self.peak = lifetimes.buffers, lifetimes.peak
        self.leaves = 1
        while self.leaves < self.count:
            self.leaves *= 2
        self.tables = Tables.__new__(Tables)
        self.offsets = <int64_t*>self.tables.zeroed(self.count, sizeof(int64_t))
        self.ranked = <Keyed*>self.tables.zeroed(self.count, sizeof(Keyed))
        self.tree = <Group*>self.tables.zeroed(2 * self.leaves, sizeof(Group))
        self.leaf_of = <Py_ssize_t*>self.tables.zeroed(self.count, sizeof(Py_ssize_t))
        self.height_from = <int64_t*>self.tables.zeroed(self.slices, sizeof(int64_t))
        self.end_from = <Py_ssize_t*>self.tables.zeroed(self.slices, sizeof(Py_ssize_t))
        self.first_until = <Py_ssize_t*>self.tables.zeroed(self.slices + 1, sizeof(Py_ssize_t))

    cdef void assign_leaves(self) noexcept nogil:
        """Orders the tree's leaves along a Z-curve, so that a group's lifetimes are similar."""
        cdef Py_ssize_t index
        for index in range(self.count):
            self.ranked[index] = Keyed(
                interleave_bits(self.buffers[index].first, self.buffers[index].end), 0, index
            )
        sort_keyed(self.ranked, self.count)
        for index in range(self.count):
            self.leaf_of[self.ranked[index].index] = self.leaves + index

    cdef void rank_buffers(self, Order order) noexcept nogil:
        cdef Py_ssize_t index, rank, node
        cdef const Buffer* buffer
        cdef int64_t area
        for index in range(self.count):
            buffer = &self.buffers[index]
            area = sort_key(buffer.duration * buffer.size)
            if order == BY_PEAK_LOAD:
                self.ranked[index] = Keyed(-self.peak[index], -sort_key(buffer.duration), index)
            elif order == BY_START:
                self.ranked[index] = Keyed(buffer.first, -buffer.end, index)
            elif order == BY_LIFETIME:
                self.ranked[index] = Keyed(-sort_key(buffer.duration), -buffer.size, index)
            else:
                self.ranked[index] = Keyed(-area, -buffer.size, index)
        sort_keyed(self.ranked, self.count)
        for node in range(self.leaves + self.count, 2 * self.leaves):
            self.clear(node)
        for rank in range(self.count):
            index = self.ranked[rank].index
            buffer = &self.buffers[index]
            self.tree[self.leaf_of[index]] = Group(rank, buffer.first, buffer.end)
        for node in range(self.leaves - 1, 0, -1):
            self.summarize(node)

    cdef int64_t pack(self) noexcept nogil:
        """Fills valleys, leftmost first since they are independent. Returns the height reached."""
        cdef Py_ssize_t first = 0, end, rank, index
        cdef int64_t height, left, right, size = 0
        cdef const Buffer* buffer
        self.set_stretch(0, self.slices, 0)
        while self.tree[1].best_rank < self.count:
            end, height = self.end_from[first], self.height_from[first]
            left = self.height_from[self.first_until[first]] if first else INT64_MAX
            right = self.height_from[end] if end < self.slices else INT64_MAX
            if left <= height:
                first = self.first_until[first]
            elif right < height:
                first = end
            elif right == height:
                self.set_stretch(first, self.end_from[end], height)
            else:
                rank = self.best_inside(1, first, end, self.count)
                if rank == self.count:
                    self.height_from[first] = min(left, right)
                    continue
                index = self.ranked[rank].index
                buffer = &self.buffers[index]
                self.offsets[index], size = height, max(size, height + buffer.size)
                self.remove(index)
                self.set_stretch(first, buffer.first, height)
                self.set_stretch(buffer.first, buffer.end, height + buffer.size)
                self.set_stretch(buffer.end, end, height)
        return size

    cdef void set_stretch(self, Py_ssize_t first, Py_ssize_t end, int64_t height) noexcept nogil:
        if first < end:
            self.height_from[first] = height
            self.end_from[first], self.first_until[end] = end, first

    cdef Py_ssize_t best_inside(
        self, Py_ssize_t node, Py_ssize_t first, Py_ssize_t end, Py_ssize_t to_beat
    ) noexcept nogil:
        """The best rank among buffers that lie within [first, end). Recurses log2(count) deep."""
        cdef const Group* group = &self.tree[node]
        if group.best_rank >= to_beat or group.latest_first < first or group.earliest_end > end:
            return to_beat
        cdef const Buffer* best = &self.buffers[self.ranked[group.best_rank].index]
        if first <= best.first and best.end <= end:
            return group.best_rank
        cdef Py_ssize_t child = 2 * node + (self.tree[2 * node].best_rank != group.best_rank)
        return self.best_inside(child ^ 1, first, end, self.best_inside(child, first, end, to_beat))

    cdef void remove(self, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t node = self.leaf_of[index]
        self.clear(node)
        while node > 1:
            node //= 2
            self.summarize(node)

    cdef void clear(self, Py_ssize_t leaf) noexcept nogil:
        self.tree[leaf] = Group(self.count, 0, self.slices)

    cdef void summarize(self, Py_ssize_t node) noexcept nogil:
        cdef const Group* children = &self.tree[2 * node]
        self.tree[node] = Group(
            min(children[0].best_rank, children[1].best_rank),
            max(children[0].latest_first, children[1].latest_first),
            min(children[0].earliest_end, children[1].earliest_end),
        )


cdef int64_t interleave_bits(int64_t odd, int64_t even) noexcept nogil:
    cdef int64_t code = 0
    cdef int bit
    for bit in range(31):
        code |= (2 * (odd >> bit & 1) + (even >> bit & 1)) << 2 * bit
    return code


cdef int64_t sort_key(double positive) noexcept nogil:
    """Positive doubles sort as their bits do."""
    cdef int64_t bits = 0
    memcpy(&bits, &positive, sizeof(bits))
    return bits

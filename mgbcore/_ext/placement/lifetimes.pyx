"""The buffers to place, with time cut into *slices*: maximal sets of buffers alive together."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyNumber_Index
from libc.stdint cimport INT64_MAX, uint64_t
from libc.stdlib cimport qsort


@cython.final
cdef class Tables:
    """Memory that lasts as long as this object. Each table links to the one before it."""

    def __dealloc__(self):
        cdef void** table
        while self.last:
            table, self.last = self.last, <void**>self.last[0]
            PyMem_Free(table)

    cdef void* zeroed(self, size_t count, size_t size) except NULL:
        cdef void** table = <void**>PyMem_Calloc(count * size + sizeof(void*), 1)
        if not table:
            raise MemoryError(f"place: unable to allocate a table of {count * size:,} bytes")
        table[0], self.last = self.last, table
        return table + 1


@cython.final
cdef class Lifetimes:
    """Holds the best placement so far. At first buffers are stacked, and each placer improves that.

    The sizes sum to less than 2**63, so no height of a packing without holes overflows.
    """

    def __cinit__(
        self, tuple starts not None, tuple ends not None, tuple sizes not None, alignment
    ):
        self.given, self.tables = len(sizes), Tables.__new__(Tables)
        if not len(starts) == len(ends) == self.given:
            raise ValueError(
                "place: starts, ends and sizes must have equal lengths; "
                f"got {len(starts)}, {len(ends)} and {self.given}"
            )
        cdef Keyed* opening = <Keyed*>self.tables.zeroed(self.given, sizeof(Keyed))
        cdef Keyed* closing = <Keyed*>self.tables.zeroed(self.given, sizeof(Keyed))
        cdef Buffer* unsorted = <Buffer*>self.tables.zeroed(self.given, sizeof(Buffer))
        cdef Py_ssize_t position
        cdef int64_t start, end
        total = 0
        for position in range(self.given):
            start = time_at(starts, position, "starts")
            end = time_at(ends, position, "ends")
            size = integer_at(sizes, position, "sizes")
            if end < start:
                raise ValueError(
                    "place: a buffer must not end before it starts; "
                    f"got starts[{position}] = {start} and ends[{position}] = {end}"
                )
            if size < 0:
                raise ValueError(
                    f"place: sizes must not be negative; got sizes[{position}] = {size}"
                )
            size += -size % alignment
            total += size
            if size and start < end and total <= INT64_MAX:
                opening[self.count] = Keyed(start, end, self.count)
                closing[self.count] = Keyed(end, 0, self.count)
                unsorted[self.count] = Buffer(0, 0, size, <uint64_t>end - <uint64_t>start, position)
                self.count += 1
        if total > INT64_MAX:
            raise MemoryError(f"unable to plan {total:,} bytes of temporaries")

        self.buffers = <Buffer*>self.tables.zeroed(self.count, sizeof(Buffer))
        self.load = <int64_t*>self.tables.zeroed(2 * self.count + 1, sizeof(int64_t))
        self.peak = <int64_t*>self.tables.zeroed(self.count, sizeof(int64_t))
        self.offsets = <int64_t*>self.tables.zeroed(self.count, sizeof(int64_t))
        with nogil:
            self.cut_into_slices(opening, closing, unsorted)
            self.measure_loads()
            for position in range(self.count):
                self.offsets[position] = self.size
                self.size += self.buffers[position].size

    def placed_offsets(self):
        """The offsets in the caller's order. A buffer that takes no space or no time lies at 0."""
        cdef list offsets = [0] * self.given
        cdef Py_ssize_t index
        for index in range(self.count):
            offsets[self.buffers[index].position] = self.offsets[index]
        return offsets

    cdef void cut_into_slices(self, Keyed* starts, Keyed* ends, Buffer* unsorted) noexcept nogil:
        """A slice closes at each end that comes straight after a start."""
        cdef Py_ssize_t index, started = 0
        sort_keyed(starts, self.count)
        sort_keyed(ends, self.count)
        for index in range(self.count):
            if started < self.count and starts[started].key < ends[index].key:
                while started < self.count and starts[started].key < ends[index].key:
                    unsorted[starts[started].index].first = self.slices
                    started += 1
                self.slices += 1
            unsorted[ends[index].index].end = self.slices
        for index in range(self.count):
            self.buffers[index] = unsorted[starts[index].index]

    cdef void measure_loads(self) noexcept nogil:
        """Computes each slice's load, then each buffer's peak from a tree of maxima over them."""
        cdef int64_t* tree = self.load
        cdef Py_ssize_t index, left, right
        self.load += self.slices
        for index in range(self.count):
            self.load[self.buffers[index].first] += self.buffers[index].size
            self.load[self.buffers[index].end] -= self.buffers[index].size
        for index in range(self.slices):
            self.load[index + 1] += self.load[index]
            self.lower_bound = max(self.lower_bound, self.load[index])
        for index in range(self.slices - 1, 0, -1):
            tree[index] = max(tree[2 * index], tree[2 * index + 1])
        for index in range(self.count):
            left = self.slices + self.buffers[index].first
            right = self.slices + self.buffers[index].end
            while left < right:
                self.peak[index] = max(self.peak[index], tree[left], tree[right - 1])
                left, right = (left + 1) // 2, right // 2


cdef object integer_at(tuple values, Py_ssize_t position, str name):
    try:
        return PyNumber_Index(values[position])
    except TypeError:
        raise TypeError(
            f"place: {name} must be integers; got {name}[{position}] = {values[position]!r}"
        ) from None


cdef int64_t time_at(tuple times, Py_ssize_t position, str name) except? -1:
    try:
        return integer_at(times, position, name)
    except OverflowError:
        raise ValueError(
            f"place: {name} must fit in int64; got {name}[{position}] = {times[position]}"
        ) from None


cdef void sort_keyed(Keyed* items, Py_ssize_t count) noexcept nogil:
    qsort(items, count, sizeof(Keyed), compare_keyed)


cdef int compare_keyed(const void* left, const void* right) noexcept nogil:
    """A total order, so that every C library sorts alike."""
    cdef const Keyed* a = <const Keyed*>left
    cdef const Keyed* b = <const Keyed*>right
    if a.key != b.key:
        return -1 if a.key < b.key else 1
    if a.tiebreak != b.tiebreak:
        return -1 if a.tiebreak < b.tiebreak else 1
    return (a.index > b.index) - (a.index < b.index)

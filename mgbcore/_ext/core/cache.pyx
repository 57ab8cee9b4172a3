"""The bounded cache behind eager and compiled calls."""

cimport cython


@cython.final
@cython.internal
cdef class Entry:
    cdef object value
    cdef bint was_used


@cython.final
cdef class BoundedCache:
    """Drops the oldest entry, but one that has been used since its last turn goes to the back."""

    def __cinit__(self, Py_ssize_t maxsize):
        self.maxsize, self.entries = maxsize, {}

    def __len__(self):
        return len(self.entries)

    def clear(self):
        self.entries, self.hits, self.misses, self.generation = {}, 0, 0, object()

    cpdef object get(self, key):
        cdef Entry entry = self.entries.get(key)
        if entry is None:
            self.misses += 1
            return None
        self.hits += 1
        entry.was_used = True
        return entry.value

    cpdef put(self, key, value):
        cdef Entry entry
        cdef dict entries = self.entries
        while len(entries) >= self.maxsize and key not in entries:
            oldest = next(iter(entries))
            entry = entries.pop(oldest, None)
            if entry is not None and entry.was_used:
                entry.was_used = False
                entries[oldest] = entry
        entry = Entry.__new__(Entry)
        entry.value = value
        entries[key] = entry

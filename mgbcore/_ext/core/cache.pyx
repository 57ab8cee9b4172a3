"""The bounded cache behind eager and compiled calls."""

cimport cython


@cython.final
@cython.internal
cdef class Entry:
    cdef object value
    cdef Py_ssize_t last_used


@cython.final
cdef class BoundedCache:
    """Drops the entry that was used least recently. A hit costs one dict lookup and no more."""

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
        entry.last_used = self.hits + self.misses
        return entry.value

    cpdef put(self, key, value):
        cdef Entry entry = Entry.__new__(Entry), oldest = entry
        entry.value, entry.last_used = value, self.hits + self.misses
        self.entries[key] = entry
        if len(self.entries) > self.maxsize:
            for candidate, entry in self.entries.items():
                if entry.last_used < oldest.last_used:
                    key, oldest = candidate, entry
            self.entries.pop(key, None)

"""The bounded cache behind eager and compiled calls."""

from collections import deque

cimport cython

cdef enum:
    ON_TRIAL = 8


@cython.final
@cython.internal
cdef class Entry:
    cdef object value
    cdef bint was_used  # `get` has found it since this flag was last cleared
    cdef bint is_cheap  # it came through `put_on_trial`, so dropping it costs little


@cython.final
cdef class BoundedCache:
    """Drops the oldest entry, but one that has been used since its last turn goes to the back."""

    def __cinit__(self, Py_ssize_t maxsize):
        self.maxsize, self.entries, self.on_trial, self.dropped = maxsize, {}, deque(), set()

    def __len__(self):
        return len(self.entries)

    def clear(self):
        self.entries, self.hits, self.misses, self.generation = {}, 0, 0, object()
        self.on_trial, self.dropped = deque(), set()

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

    cpdef put_on_trial(self, key, value):
        """For a value that is cheap to make again. It is dropped soon, unless its key comes again.

        So keys that never repeat take little memory, and push no others out. `dropped` remembers
        the keys that have failed a trial. If one of them is put again, it does repeat, only more
        slowly, so this time it is kept without a trial.
        """
        cdef Entry entry
        self.put(key, value)
        if (entry := self.entries.get(key)) is not None:
            entry.is_cheap = True
        if hash(key) in self.dropped:
            return
        self.on_trial.append(key)
        if len(self.on_trial) > ON_TRIAL:
            entry = self.entries.get(oldest := self.on_trial.popleft())
            if entry is not None and not entry.was_used:
                self.entries.pop(oldest, None)
                if len(self.dropped) >= self.maxsize * 2:
                    forget_idle_entries(self)
                self.dropped.add(hash(oldest))


cdef int forget_idle_entries(BoundedCache cache) except -1:
    """Drops each cheap entry that has not been used since the last sweep, and empties `dropped`.

    Among keys that seldom repeat, some come twice by chance and so escape their trial. Without
    this sweep they would fill the cache. It marks the other entries as unused for the next one.
    """
    cdef Entry entry
    cache.dropped = set()
    for key, entry in list(cache.entries.items()):
        if entry.is_cheap and not entry.was_used:
            cache.entries.pop(key, None)
        entry.was_used = False
    return 0

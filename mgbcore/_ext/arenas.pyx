"""The arenas that a compiled function keeps between calls."""

from weakref import WeakSet

from mgbcore._ext import pool

cimport cython

from mgbcore._ext.layout cimport TensorLayout
from mgbcore._ext.tensor cimport Tensor, uninitialized

cdef object everyones = WeakSet()


@cython.final
cdef class Arenas:
    """One for each call that has run at once, shared by all the plans of a function."""

    def __cinit__(self):
        self.idle = []
        everyones.add(self)

    cdef Tensor take(self, Py_ssize_t nbytes):
        """The caller puts it back in `idle`. One that is too small makes way for a new one."""
        cdef Tensor arena = self.idle.pop() if self.idle else None
        if arena is None or arena.layout.size < nbytes:
            arena = None
            arena = uninitialized(TensorLayout(nbytes, "u1"))
        return arena


def empty_cache():
    """Returns the arenas and blocks that are kept for reuse to the system."""
    for arenas in list(everyones):
        arenas.idle.clear()
    pool.empty_cache()

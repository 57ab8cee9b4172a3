"""The arenas that a compiled function keeps between calls."""

from weakref import WeakSet

from mgbcore._ext.core import pool

cimport cython

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor, uninitialized

cdef object everyones = WeakSet()


@cython.final
cdef class Arenas:
    """On each device, one for each call that has run at once. A function's plans share them."""

    def __cinit__(self):
        self.idle = {}
        everyones.add(self)

    cdef Tensor take(self, Py_ssize_t nbytes, device):
        """One that is too small makes way for a new one."""
        cdef list idle = self.idle.get(device)
        cdef Tensor arena = idle.pop() if idle else None
        if arena is None or arena.layout.size < nbytes:
            arena = None
            arena = uninitialized(TensorLayout(nbytes, "u1"), device)
        return arena

    cdef give_back(self, Tensor arena):
        self.idle.setdefault(arena.device, []).append(arena)


def empty_cache():
    for arenas in list(everyones):
        arenas.idle.clear()
    pool.empty_cache()

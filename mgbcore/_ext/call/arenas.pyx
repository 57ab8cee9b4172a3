"""Keeps a compiled function's arenas, the blocks that hold its temporaries, between calls."""

from weakref import WeakSet

from mgbcore._ext.core import pool

cimport cython

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor, uninitialized

cdef object all_arenas = WeakSet()


@cython.final
cdef class Arenas:
    """The idle arenas of one function's plans, by device. Concurrent calls take one each."""

    def __cinit__(self):
        self.idle = {}
        all_arenas.add(self)

    cdef Tensor take(self, Py_ssize_t nbytes, device):
        """An idle arena of at least `nbytes`. One that is too small is freed and replaced."""
        cdef list idle = self.idle.get(device)
        cdef Tensor arena = idle.pop() if idle else None
        if arena is None or arena.layout.size < nbytes:
            arena = None  # frees the old one first, so that the two never exist together
            arena = uninitialized(TensorLayout(nbytes, "u1"), device)
        return arena

    def clear(self):
        self.idle.clear()

    cdef give_back(self, Tensor arena):
        self.idle.setdefault(arena.device, []).append(arena)


def empty_cache():
    for arenas in list(all_arenas):
        arenas.clear()
    pool.empty_cache()

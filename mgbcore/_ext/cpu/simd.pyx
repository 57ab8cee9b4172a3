"""Chooses the *level* (the instruction set) whose routines newly prepared kernels use."""

import os

from mgbcore._ext.core.dtypes cimport dtype_code

cdef extern from "cpu/simd/routines.h":
    const Routines* mgb_level(int index)

ALL_LEVELS = ("baseline", "avx2", "avx512")

cdef const Routines* current


cdef const Routines* routines() noexcept:
    return current


cdef const Routines* baseline_routines() noexcept:
    return mgb_level(0)


cdef int level_index() noexcept:
    return (current != mgb_level(0)) + (current == mgb_level(2))


def supported_levels():
    """The names of the levels that this CPU runs, lowest first."""
    return tuple([name for index, name in enumerate(ALL_LEVELS) if mgb_level(index)])


def current_level():
    return current.name.decode()


def limit_level(name):
    """Uses the highest level that this CPU runs, up to the named one."""
    global current
    if name not in ALL_LEVELS:
        raise ValueError(f"MGBCORE_SIMD must be one of {', '.join(ALL_LEVELS)}; got {name!r}")
    current = mgb_level(min(ALL_LEVELS.index(name), len(supported_levels()) - 1))


def has_cast(source, target):
    """Whether one loop casts between these dtypes."""
    return current.cast[dtype_code(source)][dtype_code(target)] != NULL


limit_level(os.environ.get("MGBCORE_SIMD") or ALL_LEVELS[-1])

"""The vector loops that a map's instructions call: NumPy's for arithmetic, ours for the rest."""

import numpy as np

cimport cython
cimport numpy as cnp

from mgbcore._ext.dtypes cimport dtype_code
from mgbcore._ext.simd cimport Loop, routines

cnp.import_array()


@cython.final
cdef class InnerLoop:
    """A loop over dense runs, where an argument may instead repeat one item."""


cdef InnerLoop new_loop(Loop function, void* data, int arity, cnp.dtype result):
    cdef InnerLoop loop = InnerLoop.__new__(InnerLoop)
    loop.function, loop.data, loop.arity, loop.itemsize = function, data, arity, result.itemsize
    return loop


def ufunc_loop(cnp.ufunc ufunc not None, tuple dtypes not None):
    """NumPy's own loop for these argument and result dtypes, which gives NumPy's bits."""
    cdef int index
    for index, signature in enumerate((<object>ufunc).types):
        if tuple(map(np.dtype, signature.replace("->", ""))) == dtypes:
            function = <Loop><void*>ufunc.functions[index]
            return new_loop(function, ufunc.data[index], ufunc.nin, dtypes[-1])
    raise TypeError(f"{ufunc.__name__}: NumPy has no loop for {', '.join(map(str, dtypes))}")


def cast_loop(source, target):
    cdef Loop function = routines().cast[dtype_code(source)][dtype_code(target)]
    if not function:
        raise TypeError(f"no single loop casts {source} to {target}")
    return new_loop(function, NULL, 1, target)


def select_loop(cnp.dtype dtype not None):
    return new_loop(routines().select[dtype.itemsize], NULL, 3, dtype)


def spread_loop(cnp.dtype dtype not None):
    """A loop whose result is a dense run even if its argument repeats one item."""
    cdef InnerLoop loop = new_loop(routines().spread, NULL, 1, dtype)
    loop.spreads = True
    return loop

"""The vector loops that a map's instructions call: ours for the hottest, else NumPy's."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport intptr_t
from libc.string cimport memcpy

from mgbcore._ext.core.dtypes cimport dtype_code
from mgbcore._ext.cpu.simd cimport MAX_LINKS, Loop, routines

cnp.import_array()

MAX_CHAIN_LINKS = MAX_LINKS
# A link is one operation of a chain. These follow the order of the enum in simd/routines.h. In
# "subtract from" and "divide into", the running value is the right operand.
LINKS = (
    "start", "start from bytes",
    "add", "subtract", "multiply", "divide", "subtract from", "divide into", "square",
)


@cython.final
cdef class InnerLoop:
    """A loop over dense runs, where an argument may instead repeat one item."""


cdef InnerLoop new_loop(Loop function, void* data, int arity, cnp.dtype result):
    cdef InnerLoop loop = InnerLoop.__new__(InnerLoop)
    loop.function, loop.data, loop.arity, loop.dtype = function, data, arity, result
    return loop


def ufunc_loop(cnp.ufunc ufunc not None, tuple dtypes not None):
    """NumPy's own loop for these argument and result dtypes, which gives NumPy's bits."""
    cdef int index
    for index, signature in enumerate((<object>ufunc).types):
        if tuple(map(np.dtype, signature.replace("->", ""))) == dtypes:
            function = <Loop><void*>ufunc.functions[index]
            return new_loop(function, ufunc.data[index], ufunc.nin, dtypes[-1])
    raise TypeError(f"{ufunc.__name__}: NumPy has no loop for {', '.join(map(str, dtypes))}")


def chain_loop(cnp.dtype dtype not None, list links not None):
    """A chain's loop: it starts from the first argument, and each link combines one more."""
    cdef InnerLoop loop = new_loop(NULL, NULL, len(links), dtype)
    loop.chain_function, loop.chain.links = routines().chain[dtype_code(dtype)], len(links)
    if not loop.chain_function or len(links) > MAX_LINKS:
        raise ValueError(f"a chain has up to {MAX_LINKS} links of floats, got {links} of {dtype}")
    for index, link in enumerate(links):
        loop.chain.operations[index] = LINKS.index(link)
    return loop


def cast_loop(source, target):
    cdef Loop function = routines().cast[dtype_code(source)][dtype_code(target)]
    if not function:
        raise TypeError(f"no single loop casts {source} to {target}")
    return new_loop(function, NULL, 1, target)


def constant_loop(bytes value not None, cnp.dtype dtype not None):
    """A loop of no arguments whose result is the one item with these bytes."""
    if len(value) != dtype.itemsize:
        raise ValueError(f"a {dtype} has {dtype.itemsize} bytes, got {value!r}")
    cdef InnerLoop loop = new_loop(<Loop>store_constant, <char*>value, 0, dtype)
    loop.constant = value
    return loop


cdef void store_constant(
    char** operands, const intptr_t* count, const intptr_t* steps, void* data
) noexcept nogil:
    memcpy(operands[0], data, steps[0])


def complex_loop(cnp.dtype dtype not None):
    """A loop that makes complex numbers of `dtype` from their real and their imaginary parts."""
    return new_loop(<Loop>join_parts, NULL, 2, dtype)


cdef void join_parts(
    char** operands, const intptr_t* count, const intptr_t* steps, void* data
) noexcept nogil:
    if steps[2] == 2 * sizeof(float):
        interleave(<float*>operands[2], operands, count[0], steps[0] != 0, steps[1] != 0)
    else:
        interleave(<double*>operands[2], operands, count[0], steps[0] != 0, steps[1] != 0)


cdef inline void interleave(
    cython.floating* pairs, char** parts, intptr_t count, intptr_t real_step, intptr_t imag_step
) noexcept nogil:
    cdef cython.floating* real = <cython.floating*>parts[0]
    cdef cython.floating* imag = <cython.floating*>parts[1]
    cdef intptr_t index
    for index in range(count):
        pairs[2 * index], pairs[2 * index + 1] = real[index * real_step], imag[index * imag_step]


def imag_loop(cnp.dtype dtype not None):
    """A loop that takes the imaginary parts of complex numbers. `dtype` is the parts' dtype."""
    return new_loop(<Loop>copy_imag, NULL, 1, dtype)


cdef void copy_imag(
    char** operands, const intptr_t* count, const intptr_t* steps, void* data
) noexcept nogil:
    cdef intptr_t index
    if steps[1] == sizeof(float):
        for index in range(count[0]):
            (<float*>operands[1])[index] = (<float*>operands[0])[2 * index + 1]
    else:
        for index in range(count[0]):
            (<double*>operands[1])[index] = (<double*>operands[0])[2 * index + 1]


def select_loop(cnp.dtype dtype not None):
    return new_loop(routines().select[dtype.itemsize], NULL, 3, dtype)


def spread_loop(cnp.dtype dtype not None):
    """A loop whose result is a dense run even if its argument repeats one item."""
    cdef InnerLoop loop = new_loop(routines().spread, NULL, 1, dtype)
    loop.spreads = True
    return loop


cdef int combination_code(ufunc) except -1:
    """The enum value in simd/routines.h for the ufunc of a scatter or a reduction."""
    return (np.add, np.multiply, np.maximum, np.minimum).index(ufunc)

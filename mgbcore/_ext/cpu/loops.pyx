"""The vector loops that a map's instructions call: ours for the hottest, else a ufunc's."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport intptr_t
from libc.string cimport memcpy

from mgbcore._ext.core.dtypes cimport dtype_code
from mgbcore._ext.cpu.simd cimport END, ITEM, RUN, SLOT, Link, Loop, link_code, routines

cnp.import_array()

# The operations of a chain's links, in the order of the enum in simd/routines.h.
LINKS = (
    "end", "save", "start", "start from bytes", "start from truths",
    "add", "subtract", "subtract from", "multiply", "divide", "divide into",
    "maximum", "maximum reflected", "minimum", "minimum reflected",
    "less", "less equal", "greater", "greater equal", "equal", "not equal",
    "and", "or", "not", "as number",
    "negate", "absolute", "square", "square root", "reciprocal",
    "add product", "subtract product", "select",
)


@cython.final
cdef class InnerLoop:
    """A loop over dense runs, where an argument may instead repeat one item."""

    cdef int write_links(self, Link* links, const intptr_t* steps) except -1:
        """Encodes a chain's links, and then its end, for arguments with these steps."""
        cdef int kinds[2]
        cdef int operation, position, number
        cdef tuple operands
        for operation, operands in self.links:
            kinds[0] = kinds[1] = ITEM
            for position, number in enumerate(operands):
                kinds[position] = SLOT if number < 0 else RUN if steps[number] else ITEM
                links.operands[position] = ~number if number < 0 else number
            links.code = link_code(operation, kinds[0], kinds[1])
            links += 1
        links.code = link_code(END, ITEM, ITEM)
        return 0


cdef InnerLoop new_loop(Loop function, void* data, int arity, cnp.dtype result):
    cdef InnerLoop loop = InnerLoop.__new__(InnerLoop)
    loop.function, loop.data, loop.arity, loop.dtype = function, data, arity, result
    loop.results = (result,)
    return loop


def ufunc_loop(
    cnp.ufunc ufunc not None, tuple dtypes not None, reports_errors=None, bint may_raise=False
):
    """The ufunc's own loop for these argument and result dtypes, which gives its bits.

    The ufunc must outlive the loop, as those of extension modules do.
    """
    cdef InnerLoop loop
    cdef int index
    for index, signature in enumerate((<object>ufunc).types):
        if tuple(map(np.dtype, signature.replace("->", ""))) == dtypes:
            function = <Loop><void*>ufunc.functions[index]
            loop = new_loop(function, ufunc.data[index], ufunc.nin, dtypes[ufunc.nin])
            loop.results = dtypes[ufunc.nin:]
            loop.reports_errors, loop.may_raise = reports_errors, may_raise
            return loop
    raise TypeError(f"{ufunc.__name__}: there is no loop for {', '.join(map(str, dtypes))}")


def chain_loop(cnp.dtype dtype not None, list links not None):
    """A chain's loop. A link is (its name in `LINKS`, its operands).

    An operand is the number of an argument or, if it is negative, `~number` of a slot.
    """
    cdef list numbers = [number for _, operands in links for number in operands]
    cdef InnerLoop loop = new_loop(NULL, NULL, max(numbers) + 1, dtype)
    loop.chain_function, loop.slot_count = routines().chain[dtype_code(dtype)], -min(numbers)
    if not loop.chain_function:
        raise TypeError(f"a chain computes in float32, float64, int32 or int64, got {dtype}")
    loop.links = [(LINKS.index(name), operands) for name, operands in links]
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
    return new_loop(routines().imag[dtype.itemsize == 8], NULL, 1, dtype)


def pack_loop(list parts not None, cnp.dtype dtype not None):
    """A loop that puts items of these dtypes side by side in one of `dtype`."""
    cdef bytes sizes = bytes([len(parts), *[part.itemsize for part in parts]])
    if sum(sizes[1:]) > dtype.itemsize:
        raise ValueError(f"a {dtype} has {dtype.itemsize} bytes, too few for {parts}")
    cdef InnerLoop loop = new_loop(<Loop>pack, <char*>sizes, len(parts), dtype)
    loop.constant = sizes
    return loop


cdef void pack(
    char** operands, const intptr_t* count, const intptr_t* steps, void* data
) noexcept nogil:
    cdef int parts = (<char*>data)[0], part, size
    cdef char* target = operands[parts]
    for part in range(parts):
        size = (<char*>data)[part + 1]
        copy_items(target, steps[parts], operands[part], steps[part], count[0], size)
        target += size


def part_loop(intptr_t offset, cnp.dtype dtype not None):
    """A loop that takes the item at this byte offset out of each wider one."""
    return new_loop(<Loop>take_part, <void*>offset, 1, dtype)


cdef void take_part(
    char** operands, const intptr_t* count, const intptr_t* steps, void* data
) noexcept nogil:
    copy_items(operands[1], steps[1], operands[0] + <intptr_t>data, steps[0], count[0], steps[1])


cdef inline void copy_items(
    char* target, intptr_t target_step, const char* source, intptr_t source_step, intptr_t count,
    intptr_t size,
) noexcept nogil:
    """A copy of a constant size compiles to one load and one store."""
    cdef intptr_t index
    if size == 8:
        for index in range(count):
            memcpy(target + index * target_step, source + index * source_step, 8)
    elif size == 4:
        for index in range(count):
            memcpy(target + index * target_step, source + index * source_step, 4)
    else:
        for index in range(count):
            memcpy(target + index * target_step, source + index * source_step, size)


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

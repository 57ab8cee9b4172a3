cimport cython
from libc.stdint cimport intptr_t

from mgbcore._ext.cpu.simd cimport ChainLoop, Link, Loop


@cython.final
cdef class InnerLoop:
    cdef Loop function
    cdef void* data
    cdef ChainLoop chain_function  # in place of `function`
    cdef list links  # of a chain: (the operation's number, its operands)
    cdef int slot_count
    cdef readonly int arity
    cdef readonly object dtype  # of the first result
    cdef tuple results  # the dtypes of all
    cdef object reports_errors  # these two are as in `kernels.expression.Call`
    cdef bint may_raise
    cdef bytes constant
    cdef bint spreads

    cdef int write_links(self, Link* links, const intptr_t* steps) except -1


cdef int combination_code(ufunc) except -1

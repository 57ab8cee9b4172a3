cimport cython

from mgbcore._ext.simd cimport Chain, ChainLoop, Loop


@cython.final
cdef class InnerLoop:
    cdef Loop function
    cdef void* data
    cdef ChainLoop chain_function  # in place of `function`
    cdef Chain chain
    cdef readonly int arity
    cdef Py_ssize_t itemsize  # of the result
    cdef bint spreads

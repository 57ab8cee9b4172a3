cimport cython

from mgbcore._ext.cpu.simd cimport Chain, ChainLoop, Loop


@cython.final
cdef class InnerLoop:
    cdef Loop function
    cdef void* data
    cdef ChainLoop chain_function  # in place of `function`
    cdef Chain chain
    cdef readonly int arity
    cdef readonly object dtype  # of the first result
    cdef tuple results  # the dtypes of all
    cdef object reports_errors  # these two are as in `kernels.expression.Call`
    cdef bint may_raise
    cdef bytes constant
    cdef bint spreads


cdef int combination_code(ufunc) except -1

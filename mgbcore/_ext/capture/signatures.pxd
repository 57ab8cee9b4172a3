cimport cython

from mgbcore._ext.capture.pending cimport Description
from mgbcore._ext.capture.words cimport Words

# How to tell cheaply that a call is large, though no operand may be.
cpdef enum Growth:
    BY_BROADCASTING
    BY_PRODUCT  # of its operands' sizes
    BY_SHAPE  # that is its first argument
    ALWAYS
    NEVER  # it gives a view or a fact, so only a stand-in needs our help


@cython.final
cdef class Rule:
    cdef readonly str name
    cdef readonly object plain, traced, handler, number_dtypes, result_kind
    cdef readonly Growth growth
    cdef readonly Py_ssize_t first_written, last_written
    cdef readonly bint is_elementwise, follows_first, is_ours, must_plan


@cython.final
cdef class Slot:
    cdef readonly Py_ssize_t position
    cdef readonly bint is_generator


@cython.final
cdef class Signature:
    cdef readonly Rule rule
    cdef readonly tuple kinds
    cdef readonly Py_ssize_t generator_count
    cdef readonly bint is_differentiated
    cdef tuple args
    cdef dict kwargs
    cdef list kept
    cdef tuple number_dtypes
    cdef dict descriptions
    cdef Description latest, model
    cdef public object probed
    cdef bint is_inexact


@cython.final
cdef class Arguments:
    cdef Words words
    cdef list operands, originals, generators, kept
    cdef bint has_scalars, takes_numbers, takes_lists

    cdef object take(self, value, bint is_template, int depth)
    cdef object take_array(self, value, bint is_template)


cdef Arguments take_apart(Rule rule, tuple args, dict kwargs)
cdef Signature new_signature(Rule rule, tuple args, dict kwargs, list kept, bint is_differentiated)

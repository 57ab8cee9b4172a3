cimport cython

from mgbcore._ext.capture.pending cimport Description
from mgbcore._ext.capture.words cimport Words
from mgbcore._ext.shapes.classes cimport ShapeClasses

# How to estimate a call's size cheaply, since it may be large though no operand is.
cpdef enum Growth:
    BY_BROADCASTING
    BY_PRODUCT  # of its operands' sizes
    BY_MATRICES  # as by broadcasting, but a product with a vector needs a stand-in to gain
    BY_SHAPE  # its first argument is the shape of its result
    ALWAYS
    NEVER  # it gives a view or metadata, so it is deferred only if an operand is a stand-in


@cython.final
cdef class Rule:
    cdef readonly str name
    cdef readonly object plain, traced, handler, number_dtypes, result_kind, miniature
    cdef readonly Growth growth
    cdef readonly Py_ssize_t first_written, last_written
    cdef readonly Py_ssize_t sizes_position
    cdef readonly str sizes_keyword
    cdef readonly bint is_elementwise, follows_first, is_ours, must_plan, rounds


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
    cdef readonly dict forms
    cdef readonly ShapeClasses classes
    cdef Description latest, model
    cdef public object probed
    cdef bint is_inexact


@cython.final
cdef class Arguments:
    cdef Words words
    cdef list operands, originals, generators, kept
    cdef object sizes
    cdef bint has_scalars, takes_numbers, takes_lists

    cdef object take(self, value, bint is_template, int depth)
    cdef object take_all(self, Rule rule, tuple args, dict kwargs, bint is_template)
    cdef bint take_sizes(self, value) except -1
    cdef object take_array(self, value, bint is_template)


cdef Arguments take_apart(Rule rule, tuple args, dict kwargs)
cdef Signature new_signature(Rule rule, tuple args, dict kwargs, list kept, bint is_differentiated)

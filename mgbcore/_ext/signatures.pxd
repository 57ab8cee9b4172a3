cimport cython

from mgbcore._ext.cache cimport BoundedCache
from mgbcore._ext.layout cimport MAX_AXES
from mgbcore._ext.pending cimport Description, Operand
from mgbcore._ext.words cimport Words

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
    cdef readonly bint is_elementwise, is_ours, must_plan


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


cdef struct Survey:
    bint has_arrays, has_stand_ins, has_strangers, has_gpu
    Py_ssize_t largest
    double product
    int ndim
    Py_ssize_t lengths[MAX_AXES]  # of the shape that they broadcast to, from the last axis back


@cython.final
cdef class Arguments:
    cdef Words words
    cdef list operands, originals, generators, kept
    cdef bint has_scalars, takes_numbers, takes_lists

    cdef object take(self, value, bint is_template, int depth)
    cdef object take_array(self, value, bint is_template)


@cython.final
cdef class Tables:
    cdef dict signatures, interned
    cdef list recent
    cdef Py_ssize_t description_count
    cdef readonly Py_ssize_t descriptions_made
    cdef readonly BoundedCache programs, recordings
    cdef readonly object arenas, describe

    cpdef count(self, recording)
    cdef Signature signature(self, Rule rule, Arguments given, tuple args, dict kwargs, bint is_differentiated)
    cdef Description recall(self, Rule rule, tuple args, bint is_differentiated, list operands)
    cdef int remember(self, Description description, tuple args, list operands) except -1
    cdef void forget_descriptions(self) noexcept
    cdef Description description(self, Signature signature, Arguments given, lengths)


cdef void start_survey(Survey* survey) noexcept
cdef int survey_one(Survey* survey, value, int depth) except -1
cdef double broadcast_size(Survey* survey) noexcept
cdef Arguments take_apart(Rule rule, tuple args, dict kwargs)
cdef Operand real_operand(array, bint may_copy)

cimport cython

from mgbcore._ext.capture.pending cimport Description
from mgbcore._ext.capture.signatures cimport Arguments, Rule, Signature
from mgbcore._ext.core.cache cimport BoundedCache


@cython.final
cdef class Tables:
    cdef dict signatures, interned
    cdef list recent
    cdef Py_ssize_t description_count
    cdef readonly Py_ssize_t descriptions_made, descriptions_traced
    cdef readonly BoundedCache programs, forms, recordings
    cdef readonly object arenas, describe

    cpdef count(self, recording)
    cdef Signature signature(
        self, Rule rule, Arguments given, tuple args, dict kwargs, bint is_differentiated
    )
    cdef Description recall(self, Rule rule, tuple args, bint is_differentiated, list operands)
    cdef int remember(self, Description description, tuple args, list operands) except -1
    cdef void forget_descriptions(self) noexcept
    cdef Description description(self, Signature signature, Arguments given, lengths)

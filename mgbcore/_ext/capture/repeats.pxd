from mgbcore._ext.call.executable cimport Executable
from mgbcore._ext.capture.pending cimport Walk


cdef class Repeatable:
    cdef readonly double saving
    cdef double first_loss, further_loss
    cdef readonly object recording
    cdef readonly bint is_inexact
    cdef Executable executable
    cdef list hazards
    cdef Py_ssize_t target_count, result_count

    cdef list repeat(self, Walk walk, list targets)

from mgbcore._ext.capture.ledger cimport Ledger
from mgbcore._ext.capture.pending cimport Description
from mgbcore._ext.capture.signatures cimport Rule
from mgbcore._ext.core.tensor cimport Tensor


cdef class Recorder(Ledger):
    cdef public Py_ssize_t smallest  # the fewest elements of a call that is deferred
    cdef public bint records_all  # defer calls however small they are
    cdef public bint insists  # defer calls even where that could differ visibly from NumPy
    cdef public bint may_round  # sums and products may round differently from NumPy's
    cdef bint has_large_arguments
    cdef readonly Py_ssize_t calls_recorded
    cdef public object refusal  # why the latest call was not deferred
    cdef readonly bint writes_to_out
    cdef list held_writes

    cdef object record(self, Rule rule, tuple args, dict kwargs, lengths, temporary)
    cdef object admit(
        self, Description description, list operands, tuple originals, generators, temporary
    )
    cdef object add(
        self, Description description, list operands, tuple originals, bint is_varying, temporary
    )
    cdef list writes_to_real_memory(self, Description description, tuple originals, list values)
    cdef int write(self, list writes, list spared, list values, temporary) except -1


cdef bint is_mapped(Tensor tensor) except -1

from mgbcore._ext.capture.pending cimport Walk
from mgbcore._ext.capture.stand_ins cimport Keeper, StandIn
from mgbcore._ext.capture.tables cimport Tables
from mgbcore._ext.core.tensor cimport Tensor

cdef enum:
    MAX_SPANS = 32

cdef struct Span:
    char* low
    char* high


cdef class Ledger(Keeper):
    cdef readonly Tables tables
    cdef list unchecked  # (a call that may raise or has an effect, a value of it or None)
    cdef Span spans[MAX_SPANS]  # the real memory that pending calls read
    cdef int span_count
    cdef Py_ssize_t call_count, small_call_count
    cdef readonly unsigned long long tapes  # a bit for each gradient being taken
    cdef public object failure
    cdef public Py_ssize_t program_count
    cdef public Py_ssize_t memory_limit  # or 0
    cdef public bint may_repeat  # a program that has run before may do so without `execute`
    cdef public bint has_rounded  # a program has rounded a sum or a product as NumPy would not
    cdef readonly double saved_by_repeats  # roughly, in nanoseconds
    cdef readonly Py_ssize_t repeat_count
    cdef set programs_met  # their keys
    cdef double lost  # roughly, the nanoseconds that they lose if no earlier call has met them
    cdef unsigned long holder
    cdef Py_ssize_t lock_depth

    cdef inline bint is_idle(self) noexcept:
        return self.newest == NULL and not self.unchecked

    cdef int lock(self) except -1
    cdef void unlock(self) noexcept
    cdef bint guard(self, Tensor tensor) noexcept
    cdef bint is_guarded(self, Tensor tensor) noexcept
    cdef list named_values(self, StandIn skipped)
    cdef Walk walk_everything(self)
    cdef int snapshot(self) except -1
    cdef bint holds_orphans(self) except -1
    cpdef release(self, reason)
    cdef int run(self, list wanted, list writes, list spared, reason) except -1
    cdef int settle(self, list only) except -1
    cpdef tuple realized(self, tuple values, reason)

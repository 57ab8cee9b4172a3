cimport cython
from cpython.object cimport PyObject

from mgbcore._ext.capture.pending cimport Kind, Operand, Value
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.twins.watcher cimport Watched, Watcher

cdef enum:
    ROOM = 160  # bytes, for the fields of the object that a stand-in becomes


cdef class Keeper(Watcher):
    cdef PyObject* newest  # the head of a linked list of its stand-ins, which unlink themselves

    cdef object read(self, StandIn stand_in, reason, bint is_number)
    cdef object expose(self, StandIn stand_in, reason)
    cdef list stand_ins(self)


@cython.final
cdef class Variable:
    cdef Keeper keeper
    cdef Value value
    cdef Kind kind  # of the array that owns the memory
    cdef Py_ssize_t stand_in_count, partial_writes
    cdef object failure  # the error that kept it from getting a value, or None

    cdef void assign(self, Value value) noexcept


cdef class StandIn(Watched):
    cdef char room[ROOM]
    cdef Variable variable
    cdef TensorLayout view_layout
    cdef Py_ssize_t offset
    cdef Kind kind
    cdef bint is_writable, is_owner
    cdef object placeholder  # what the locals that have let go of it hold instead, or None
    cdef PyObject* older
    cdef PyObject* newer


cdef class TensorStandIn(StandIn):
    cdef object nothing


cdef StandIn new_stand_in(Keeper keeper, Value value, Kind kind, bint writable)
cdef StandIn new_view(
    StandIn viewed, TensorLayout layout, Py_ssize_t offset, Kind kind, bint writable
)
cdef Kind view_kind(StandIn viewed) noexcept
cdef bint has_dead_local(StandIn stand_in) noexcept
cdef Operand operand_of(StandIn stand_in)
cdef object peeked(StandIn stand_in)
cdef object real_type(StandIn stand_in)
cdef object own_attribute(StandIn stand_in, str name)
cdef int make_real(list stand_ins) except -1

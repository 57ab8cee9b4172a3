from mgbcore._ext.capture.pending cimport Kind, Operand
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout
from mgbcore._ext.core.tensor cimport Tensor

cdef enum:
    MAX_NESTING = 40  # of the lists among a call's arguments

cdef struct Survey:
    bint has_arrays, has_vectors, has_stand_ins, has_strangers, has_gpu
    bint is_too_deep  # as with a list that holds itself
    double product  # of the arrays' sizes
    int ndim
    Py_ssize_t lengths[MAX_AXES]  # of the broadcast shape, from the last axis back


cdef void start_survey(Survey* survey) noexcept
cdef int survey_one(Survey* survey, value, int depth) except -1
cdef void add_shape(Survey* survey, int ndim, Py_ssize_t* lengths) noexcept
cdef double broadcast_size(Survey* survey) noexcept
cdef bint is_inert(value) except -1
cdef bint is_integer(value) noexcept
cpdef bint is_basic(key) noexcept
cpdef TensorLayout layout_of(array)
cdef Operand real_operand(array, bint may_copy)
cdef Operand operand_over(Tensor tensor, Kind kind, bint may_copy)
cdef bint is_view_of_array(array) noexcept

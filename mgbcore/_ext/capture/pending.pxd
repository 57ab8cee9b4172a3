cimport cython

from mgbcore._ext.capture.words cimport Words
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor

# The type that Python sees for an operand or a result.
cpdef enum Kind:
    ARRAY
    MEMMAP
    SCALAR  # a NumPy scalar
    NUMBER  # a Python number
    TENSOR
    TENSOR_SCALAR  # a 0-d tensor that `+=` replaces instead of changing


@cython.final
cdef class Value:
    cdef TensorLayout layout
    cdef object device  # None for the CPU
    cdef DeferredCall call  # what computes it
    cdef Py_ssize_t position  # among the values of that call
    cdef Tensor tensor  # its elements, once they exist
    cdef char* copied_from  # the address of a small operand, which is copied and needs no guard
    cdef bint is_exposed  # Python has an array over its memory, and may write to that
    cdef bint is_named  # a stand-in stands for it, or for a view of it
    cdef Py_ssize_t readers  # how many deferred calls take it as an operand
    cdef unsigned long long tapes  # a bit for each gradient being taken that flows through it
    cdef unsigned long long started_tape  # the bit of the tape, if any, that has it as a source
    cdef size_t walk  # the last walk that reached it
    cdef Py_ssize_t readers_in_walk


@cython.final
cdef class Operand:
    cdef Value value
    cdef readonly TensorLayout layout
    cdef Py_ssize_t offset  # in items of its own layout
    cdef readonly Kind kind
    cdef readonly bint is_writable
    cdef char* address  # once it is an input of a walk; equal inputs have equal addresses

    cdef Tensor view(self)
    cdef bint is_small_copy(self) noexcept
    cdef bint is_whole(self) noexcept


@cython.final
cdef class Result:
    cdef readonly Kind kind
    cdef readonly TensorLayout layout
    cdef readonly object device
    cdef readonly Py_ssize_t viewed  # the operand whose memory it shares, or -1
    cdef readonly Py_ssize_t offset  # from that operand's first element
    cdef readonly bint is_writable
    cdef readonly bint is_operand  # the call returns that operand itself


@cython.final
cdef class Description:
    cdef readonly object signature
    cdef readonly tuple layouts  # of the operands
    cdef readonly object lengths  # result lengths that depend on the operands' values, or None
    cdef readonly object sizes  # the argument that its rule takes for sizes, or None
    cdef bint has_been_used
    cdef size_t form  # equal for descriptions that differ only in their shapes
    cdef size_t number
    cdef public object refusal  # an error, if the call cannot be deferred
    cdef public object doubt  # why deferring could differ visibly from NumPy, or None
    cdef public tuple structure  # of its results
    cdef readonly tuple results
    cdef public tuple written  # the positions of the operands that it writes to
    cdef public bint writes_all  # it overwrites every element of those operands
    cdef public tuple flows  # for each value that it gives: the operands that gradients reach
    cdef public tuple draws  # for each random key that it takes: a Generator's position, or None
    cdef readonly Py_ssize_t size  # the elements of its largest operand or result
    cdef public Py_ssize_t operator_count
    cdef readonly double saving  # roughly, the nanoseconds that a planned program saves on it
    cdef public bint may_fail  # it may raise for some values, or has an effect
    cdef public bint has_effect  # so it is never computed again
    cdef public bint is_inexact  # it may round differently from NumPy
    cdef public bint calls_numpy  # NumPy's routine runs it, or one that is no faster
    cdef public bint is_product, is_by_vector  # of matrices; of a matrix and a vector
    cdef public bint would_wake_blas  # NumPy would start BLAS's threads for it, and we would not
    cdef public bint suits_bands  # bands would not slow it much
    cdef public bint outgrows_operands  # its result or its work is large, even if they are not
    cdef public bint is_costly, is_blank  # it is more than a map; it only allocates or fills

    cpdef Description for_shapes(
        self, tuple layouts, lengths, sizes, tuple results, Py_ssize_t size, double saving
    )
    cdef tuple shapes(self)


@cython.final
cdef class DeferredCall:
    cdef Description description
    cdef list operands  # followed by its random keys
    cdef object code  # with `instruction`, the call's site
    cdef int instruction
    cdef size_t number  # calls are numbered in the order that they were made
    cdef size_t walk
    cdef Py_ssize_t line  # its position among the calls of the last walk, and so in the script
    cdef bint has_run
    cdef object failure  # what ended its program, if it has an effect
    # Whether it, or a pending call that it depends on, is costly or is on its second run.
    cdef bint repeats_costly, repeats_rerun


@cython.final
cdef class Walk:
    cdef size_t number
    cdef unsigned long long tape
    cdef bint passes_stored
    cdef list calls, values
    cdef readonly list inputs
    cdef list offsets
    cdef bytes whole_key
    cdef Py_ssize_t form_bytes
    cdef list references
    cdef list outputs

    cdef bint goes_through(self, Value value) noexcept
    cdef int reach(self, Value value) except -1
    cdef int add(self, DeferredCall call) except -1
    cdef int complete(self) except -1
    cdef bytes key(self, list outputs)
    cpdef list tensors(self)
    cdef int refer(self, Words words, Operand operand, bint is_written, dict known) except -1


cdef Operand new_operand(
    Value value, TensorLayout layout, Py_ssize_t offset, Kind kind, bint writable
)
cdef Value existing_value(Tensor tensor, bint is_exposed)
cdef DeferredCall new_call(Description description, list operands)
cdef Tensor with_same_layout(Tensor tensor)
cdef Walk new_walk(unsigned long long tape, bint passes_stored)

cimport cython

# `result`, `left` and `right` are registers: of integers, or else of objects where that is noted.
cdef enum Opcode:
    # result = left op right
    ADD
    SUBTRACT
    MULTIPLY
    FLOOR_DIVIDE
    REMAINDER
    SMALLER
    LARGER
    # Conditions on left and right
    IS_LESS
    IS_AT_MOST
    IS_EQUAL
    IS_UNEQUAL
    # result = something of the object in left
    UNBOX
    COUNT  # of a tuple's or a list's items
    FORM  # a layout's rank and dtype, as one number
    LENGTH  # along the axis that right is the number of
    STRIDE
    SIZE
    LOW
    HIGH
    # The object in result
    BOX
    ITEM  # of the object in left, at the position that right is the number of
    TUPLE  # of the objects that are listed from left to right among the template's arguments
    LIST
    CALL  # of the first of those objects, with the others
    # Conditions on the objects in left and right
    IS_SAME
    HAS_TYPE

# The first two object registers.
cdef enum:
    INPUTS
    TEMPLATE

cdef struct Instruction:
    Opcode opcode
    int result, left, right


@cython.final
cdef class Template:
    cdef Instruction* instructions
    cdef int* arguments
    cdef Py_ssize_t* integers
    cdef Py_ssize_t instruction_count, integer_count
    cdef list objects
    cdef int result

    cdef object bind(self, tuple inputs)
    cdef tuple registers(self, tuple inputs, Py_ssize_t count)
    cdef bint replay(self, Py_ssize_t* integers, list objects, Py_ssize_t count) except -1


cdef bint calculate(Opcode opcode, Py_ssize_t left, Py_ssize_t right, Py_ssize_t* result) noexcept
cdef Py_ssize_t read_field(Opcode opcode, object value, int axis) noexcept

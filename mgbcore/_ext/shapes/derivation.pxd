cimport cython

from mgbcore._ext.core.symbols cimport Deriver, Symbol
from mgbcore._ext.shapes.template cimport Opcode, Template


cdef class Noted(Symbol):
    cdef Derivation derivation
    cdef int register


@cython.final
cdef class Derivation(Deriver):
    cdef list instructions, arguments
    cdef list integers, objects
    cdef set constants, noted_conditions
    cdef set pinned  # the integer registers that have the same value in every binding
    cdef dict known, walked, layouts
    cdef Py_ssize_t symbols_met
    cdef bint is_open, is_spoiled

    cdef object inputs_as_symbols(self, tuple inputs)
    cdef object with_template(self, function)
    cdef Template finish(self, result)
    cdef void close(self) noexcept

    cdef object combine(self, Opcode opcode, left, right)
    cdef object compare(self, Opcode opcode, left, right)
    cdef object in_python(self, Opcode opcode, left, right)
    cdef object pin(self, number)
    cdef int integer_register(self, number) except -1
    cdef object integer(self, Opcode opcode, int left, int right, Py_ssize_t example)
    cdef object field(self, Opcode opcode, int register, int axis)
    cdef int require_field(self, Opcode opcode, int register) except -1
    cdef int require(self, Opcode opcode, int left, int right) except -1

    cdef int constant(self, value) except -1
    cdef int object_register(self, value) except -1
    cdef int assemble(self, Opcode opcode, list registers, example) except -1
    cdef int add_object(self, Opcode opcode, int left, int right, example) except -1
    cdef int register_of(self, value) except -1
    cdef int built_register(self, value) except -1
    cdef object run(self, list registers)
    cdef object as_symbols(self, int register, bint pins_others)
    cdef object note_call(self, function, tuple args, bint decides, bint pins_others)

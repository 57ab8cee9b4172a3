# cython: boundscheck=False, wraparound=False
"""Replays what planning did with lengths and layouts, for new ones."""

cimport cython
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free
from cpython.object cimport Py_SIZE, PyObject
from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memcpy

from mgbcore._ext.core.layout cimport TensorLayout, add_overflows, product_overflows
from mgbcore._ext.cpu.kernel cimport zeroed

cdef extern from "Python.h":
    object PyObject_Vectorcall(PyObject* function, PyObject** args, size_t count, PyObject* names)

cdef extern from *:
    bint difference_overflows "__builtin_sub_overflow"(Py_ssize_t, Py_ssize_t, Py_ssize_t*)

cdef enum:
    MAX_ARGUMENTS = 32


@cython.final
cdef class Template:
    """Template(instructions, arguments, integers, objects, result)

    The integers and objects are the registers, with the constants in them. A binding ends with the
    object in the register `result`.
    """

    def __cinit__(self, list instructions, list arguments, list integers, list objects, int result):
        cdef Py_ssize_t index
        self.instructions = <Instruction*>zeroed(len(instructions), sizeof(Instruction))
        self.arguments = <int*>zeroed(len(arguments), sizeof(int))
        self.integers = <Py_ssize_t*>zeroed(len(integers), sizeof(Py_ssize_t))
        for index, (opcode, target, left, right) in enumerate(instructions):
            if opcode == CALL and right - left > MAX_ARGUMENTS:
                raise ValueError(f"a derived call has at most {MAX_ARGUMENTS} arguments")
            self.instructions[index] = Instruction(opcode, target, left, right)
        for index in range(len(arguments)):
            self.arguments[index] = arguments[index]
        for index in range(len(integers)):
            self.integers[index] = integers[index]
        self.instruction_count, self.integer_count = len(instructions), len(integers)
        self.objects, self.result = objects, result

    def __dealloc__(self):
        PyMem_Free(self.instructions)
        PyMem_Free(self.arguments)
        PyMem_Free(self.integers)

    def __len__(self):
        return self.instruction_count

    cdef object bind(self, tuple inputs):
        """The result for these inputs, or None if a condition fails."""
        cdef list objects = self.objects[:]
        cdef Py_ssize_t* integers = <Py_ssize_t*>zeroed(self.integer_count, sizeof(Py_ssize_t))
        objects[INPUTS], objects[TEMPLATE] = inputs, self
        try:
            return objects[self.result] if self.replay(integers, objects, len(self)) else None
        except (ValueError, IndexError, TypeError, ArithmeticError):
            return None  # the planning code will raise it again, with its own context
        finally:
            PyMem_Free(integers)

    cdef tuple registers(self, tuple inputs, Py_ssize_t count):
        """The integers and the objects after so many instructions, for inputs that fit."""
        cdef list objects = [inputs, self] + self.objects[2:]
        cdef Py_ssize_t* integers = <Py_ssize_t*>zeroed(self.integer_count, sizeof(Py_ssize_t))
        try:
            if not self.replay(integers, objects, count):
                raise ValueError(f"a condition of the template fails for {inputs}")
            return [integers[index] for index in range(self.integer_count)], objects
        finally:
            PyMem_Free(integers)

    cdef bint replay(self, Py_ssize_t* integers, list objects, Py_ssize_t count) except -1:
        cdef Instruction step
        cdef Py_ssize_t index
        cdef int overflows = 0
        memcpy(integers, self.integers, self.integer_count * sizeof(Py_ssize_t))
        for index in range(count):
            step = self.instructions[index]
            if step.opcode <= IS_UNEQUAL:
                if not calculate(
                    step.opcode, integers[step.left], integers[step.right], &integers[step.result]
                ):
                    return False
            elif step.opcode == UNBOX:
                if type(objects[step.left]) is not int:
                    return False
                integers[step.result] = PyLong_AsLongLongAndOverflow(objects[step.left], &overflows)
                if overflows:
                    return False
            elif step.opcode <= HIGH:
                integers[step.result] = read_field(step.opcode, objects[step.left], step.right)
            elif step.opcode == BOX:
                objects[step.result] = integers[step.left]
            elif step.opcode == ITEM:
                objects[step.result] = <object>PySequence_Fast_ITEMS(objects[step.left])[step.right]
            elif step.opcode <= CALL:
                objects[step.result] = assembled(
                    step.opcode, objects, &self.arguments[step.left], step.right - step.left
                )
            elif step.opcode == HAS_TYPE:
                if type(objects[step.left]) is not objects[step.right]:
                    return False
            elif not are_same(objects[step.left], objects[step.right]):
                return False
        return True


cdef bint calculate(Opcode opcode, Py_ssize_t left, Py_ssize_t right, Py_ssize_t* result) noexcept:
    """Does Python's arithmetic, or tests a condition. False if that overflows or fails."""
    cdef Py_ssize_t quotient, remainder
    cdef bint rounds_up
    if opcode == ADD:
        return not add_overflows(left, right, result)
    if opcode == SUBTRACT:
        return not difference_overflows(left, right, result)
    if opcode == MULTIPLY:
        return not product_overflows(left, right, result)
    if opcode == FLOOR_DIVIDE or opcode == REMAINDER:
        if right == 0 or (right == -1 and difference_overflows(0, left, &remainder)):
            return False
        # C rounds a quotient towards zero, and Python rounds it down.
        remainder = left % right
        rounds_up = remainder != 0 and (remainder < 0) != (right < 0)
        quotient, remainder = left // right - rounds_up, remainder + rounds_up * right
        result[0] = remainder if opcode == REMAINDER else quotient
        return True
    if opcode == SMALLER or opcode == LARGER:
        result[0] = min(left, right) if opcode == SMALLER else max(left, right)
        return True
    if opcode == IS_LESS or opcode == IS_AT_MOST:
        return left < right if opcode == IS_LESS else left <= right
    return (left == right) == (opcode == IS_EQUAL)


cdef Py_ssize_t read_field(Opcode opcode, object value, int axis) noexcept:
    """Earlier conditions have made sure of the value's type, and of a layout's rank."""
    if opcode == COUNT:
        return Py_SIZE(value)
    if opcode == FORM:
        is_layout = type(value) is TensorLayout
        return (<TensorLayout>value).ndim << 8 | (<TensorLayout>value).code if is_layout else -1
    if opcode == LENGTH:
        return (<TensorLayout>value).lengths[axis]
    if opcode == STRIDE:
        return (<TensorLayout>value).strides[axis]
    if opcode == SIZE:
        return (<TensorLayout>value).size
    return (<TensorLayout>value).low if opcode == LOW else (<TensorLayout>value).high


cdef object assembled(Opcode opcode, list objects, const int* registers, int count):
    """A tuple or a list of the objects in these registers, or the first's result for the rest."""
    cdef PyObject** items = PySequence_Fast_ITEMS(objects)
    cdef PyObject* arguments[MAX_ARGUMENTS]
    cdef int index
    if opcode == CALL:
        for index in range(count):
            arguments[index] = items[registers[index]]
        return PyObject_Vectorcall(arguments[0], &arguments[1], count - 1, NULL)
    sequence = PyTuple_New(count) if opcode == TUPLE else PyList_New(count)
    for index in range(count):
        Py_INCREF(<object>items[registers[index]])
        if opcode == TUPLE:
            PyTuple_SET_ITEM(sequence, index, <object>items[registers[index]])
        else:
            PyList_SET_ITEM(sequence, index, <object>items[registers[index]])
    return sequence


cdef inline bint are_same(one, other) except -1:
    if one is other or type(one) is not type(other):
        return one is other
    return (<TensorLayout>one).equals(other) if type(one) is TensorLayout else one == other

"""Symbolic lengths, layouts and objects, and the derivation that notes what is done to them.

Whatever code learns of a symbol is noted as a condition, so a template can never be bound for a
shape that would have taken another path. A use that cannot be noted raises TypeError, and the
caller then plans for the exact shape. For that reason symbols are not hashable.

To *pin* a symbol is to make its value a condition, so the template fits only shapes that give it
that same value.
"""

import math
import operator
from functools import partial

import numpy as np

from mgbcore._ext.core.symbols import decide, derive
from mgbcore._ext.shapes.parts import parts_of

cimport cython

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.symbols cimport Deriver, Symbol, run_with
from mgbcore._ext.core.tensor cimport Tensor
from mgbcore._ext.shapes.template cimport (
    ADD, BOX, CALL, COUNT, FLOOR_DIVIDE, FORM, HAS_TYPE, HIGH, INPUTS, IS_AT_MOST, IS_EQUAL,
    IS_LESS, IS_SAME, IS_UNEQUAL, ITEM, LARGER, LENGTH, LIST, LOW, MULTIPLY, REMAINDER, SIZE,
    SMALLER, STRIDE, SUBTRACT, TEMPLATE, TUPLE, UNBOX, Opcode, Template, calculate, read_field,
)

cdef dict IN_PYTHON = {
    ADD: operator.add, SUBTRACT: operator.sub, MULTIPLY: operator.mul,
    FLOOR_DIVIDE: operator.floordiv, REMAINDER: operator.mod, SMALLER: min, LARGER: max,
    IS_LESS: operator.lt, IS_AT_MOST: operator.le, IS_EQUAL: operator.eq, IS_UNEQUAL: operator.ne,
}
cdef tuple COMPARED_BY_VALUE = (int, bool, str, type(None))


cdef class Noted(Symbol):
    """A symbol whose value a binding will have in a register."""

    __array_ufunc__ = None  # NumPy's operators then leave the work to ours

    @property
    def __class__(self):
        """Lets `isinstance` in Python see the example's class. Cython's checks are not misled."""
        return type(self.example)


cdef Noted new_symbol(type kind, Derivation derivation, int register):
    cdef Noted symbol = kind()
    symbol.derivation, symbol.register = derivation, register
    symbol.example = (derivation.integers if kind is SymbolicInt else derivation.objects)[register]
    return symbol


@cython.final
@cython.internal
cdef class SymbolicInt(Noted):
    """A length, a stride, an offset or a size. Its register is its identity."""

    def __add__(self, other):
        return self.derivation.combine(ADD, self, other)

    def __radd__(self, other):
        return self.derivation.combine(ADD, other, self)

    def __sub__(self, other):
        return self.derivation.combine(SUBTRACT, self, other)

    def __rsub__(self, other):
        return self.derivation.combine(SUBTRACT, other, self)

    def __mul__(self, other):
        return self.derivation.combine(MULTIPLY, self, other)

    def __rmul__(self, other):
        return self.derivation.combine(MULTIPLY, other, self)

    def __floordiv__(self, other):
        return self.derivation.combine(FLOOR_DIVIDE, self, other)

    def __rfloordiv__(self, other):
        return self.derivation.combine(FLOOR_DIVIDE, other, self)

    def __mod__(self, other):
        return self.derivation.combine(REMAINDER, self, other)

    def __rmod__(self, other):
        return self.derivation.combine(REMAINDER, other, self)

    def __divmod__(self, other):
        return self // other, self % other

    def __neg__(self):
        return 0 - self

    def __abs__(self):
        return -self if self < 0 else self

    def __bool__(self):
        return self != 0

    def __eq__(self, other):
        return self.derivation.compare(IS_EQUAL, self, other)

    def __ne__(self, other):
        return self.derivation.compare(IS_UNEQUAL, self, other)

    def __lt__(self, other):
        return self.derivation.compare(IS_LESS, self, other)

    def __le__(self, other):
        return self.derivation.compare(IS_AT_MOST, self, other)

    def __gt__(self, other):
        return self.derivation.compare(IS_LESS, other, self)

    def __ge__(self, other):
        return self.derivation.compare(IS_AT_MOST, other, self)

    # These hand the plain value to code that notes nothing, so they pin the symbol.

    def __index__(self):
        return self.derivation.pin(self)

    def __truediv__(self, other):
        return operator.index(self) / other

    def __rtruediv__(self, other):
        return other / operator.index(self)

    def __array__(self, dtype=None, copy=None):
        return np.array(operator.index(self), dtype)

    def __repr__(self):
        return repr(operator.index(self))

    def __format__(self, specification):
        return format(operator.index(self), specification)


def smaller(one, other):
    """`min`, but with no condition on which of two symbolic integers it is."""
    return extreme(SMALLER, one, other)


def larger(one, other):
    """`max`, but with no condition on which of two symbolic integers it is."""
    return extreme(LARGER, one, other)


cdef object extreme(Opcode opcode, one, other):
    symbol = one if type(one) is SymbolicInt else other
    if type(symbol) is SymbolicInt:
        return (<SymbolicInt>symbol).derivation.combine(opcode, one, other)
    return min(one, other) if opcode == SMALLER else max(one, other)


@cython.internal
cdef class SymbolicObject(Noted):
    """Any other object that a binding makes, such as a prepared kernel or a small tensor."""

    def __getattr__(self, name):
        member = getattr(type(self.example), name, None)
        if name.startswith("__"):
            raise AttributeError(name)
        if callable(member):
            return partial(derive, member, self)
        return self.derivation.note_call(getattr, (self, name), False, True)

    def __bool__(self):
        return decide(bool, self)

    def __int__(self):
        return decide(int, self)

    def __eq__(self, other):
        return self is other or (other is not None and decide(operator.eq, self, other))

    def __repr__(self):
        return decide(repr, self)


@cython.final
@cython.internal
cdef class SymbolicLayout(SymbolicObject):
    """Its dtype and rank are those of its example. Equal layouts are one symbol."""

    cdef tuple lengths, strides

    @property
    def dtype(self):
        return (<TensorLayout>self.example).dtype

    @property
    def ndim(self):
        return (<TensorLayout>self.example).ndim

    @property
    def shape(self):
        if self.lengths is None:
            self.lengths = self.by_axis(LENGTH)
        return self.lengths

    @property
    def stride(self):
        if self.strides is None:
            self.strides = self.by_axis(STRIDE)
        return self.strides

    @property
    def size(self):
        return self.derivation.field(SIZE, self.register, 0)

    @property
    def span(self):
        return tuple([self.derivation.field(end, self.register, 0) for end in (LOW, HIGH)])

    cdef tuple by_axis(self, Opcode opcode):
        return tuple([self.derivation.field(opcode, self.register, x) for x in range(self.ndim)])

    def __bool__(self):
        return True

    def __eq__(self, other):
        if getattr(other, "ndim", None) != self.ndim or other.dtype != self.dtype:
            return False
        return self is other or decide(operator.eq, self, other)


@cython.final
cdef class Derivation(Deriver):
    """The instructions so far, and the example's value in each register.

    An instruction that has been noted already is not noted again, so equal work gives one symbol.
    """

    def __cinit__(self):
        self.instructions, self.arguments, self.integers, self.objects = [], [], [0], []
        self.constants, self.pinned, self.noted_conditions = set(), set(), set()
        self.known, self.walked, self.layouts, self.is_open = {}, {}, {}, True

    cdef object inputs_as_symbols(self, tuple inputs):
        self.objects += [inputs, None]
        return self.as_symbols(INPUTS, False)

    cdef object with_template(self, function):
        """The symbol for `function(template, inputs, instructions so far)`. Its example is None."""
        count = self.constant(len(self.instructions))
        registers = [self.constant(function), TEMPLATE, INPUTS, count]
        return new_symbol(SymbolicObject, self, self.assemble(CALL, registers, None))

    cdef Template finish(self, result):
        cdef int register = self.register_of(result)
        if self.is_spoiled:
            raise TypeError(
                "the planning code caught an error from a derived call, "
                "and a template cannot replay that"
            )
        used = {register, *self.arguments, *[x[3] for x in self.instructions if x[0] >= IS_SAME]}
        kept = used & self.constants
        objects = [value if number in kept else None for number, value in enumerate(self.objects)]
        return Template(self.instructions, self.arguments, self.integers, objects, register)

    cdef void close(self) noexcept:
        self.is_open = False
        self.instructions = self.arguments = self.integers = self.objects = None
        self.constants = self.pinned = self.noted_conditions = None
        self.known = self.walked = self.layouts = None

    # Integers

    cdef object combine(self, Opcode opcode, left, right):
        cdef Py_ssize_t result = 0
        first, second = example_of(left), example_of(right)
        if not (is_small(first) and is_small(second) and calculate(opcode, first, second, &result)):
            return self.in_python(opcode, left, right)
        cdef int one = self.integer_register(left), other = self.integer_register(right)
        is_pinned = one in self.pinned, other in self.pinned
        if all(is_pinned):
            return result
        if any(is_pinned):
            number, symbol = (first, right) if is_pinned[0] else (second, left)
            if opcode == MULTIPLY and number in (0, 1):
                return symbol if number else 0
            if number == 0 and (opcode == ADD or (opcode == SUBTRACT and is_pinned[1])):
                return symbol
        return self.integer(opcode, one, other, result)

    cdef object compare(self, Opcode opcode, left, right):
        first, second = example_of(left), example_of(right)
        if not (is_small(first) and is_small(second)):
            other = second if is_small(first) else first
            if other is None or other is ... or (type(other) is float and math.isinf(other)):
                return IN_PYTHON[opcode](first, second)
            return self.in_python(opcode, left, right)
        cdef int one = self.integer_register(left), two = self.integer_register(right)
        cdef bint holds = IN_PYTHON[opcode](first, second)
        if one == two or (one in self.pinned and two in self.pinned):
            return holds
        if opcode == IS_LESS or opcode == IS_AT_MOST:
            if holds:
                self.require(opcode, one, two)
            else:
                self.require(IS_AT_MOST if opcode == IS_LESS else IS_LESS, two, one)
        elif first != second:
            self.require(IS_UNEQUAL, one, two)
        else:
            self.require(IS_EQUAL, one, two)
            if one in self.pinned or two in self.pinned:
                self.pinned.update((one, two))
        return holds

    cdef object in_python(self, Opcode opcode, left, right):
        """For an operand that is no integer. A tensor can take a symbol, and others cannot."""
        if isinstance(left, Tensor) or isinstance(right, Tensor):
            return NotImplemented
        return IN_PYTHON[opcode](self.pin(left), self.pin(right))

    cdef object pin(self, number):
        """The number's plain value. If it is a symbol, having that value becomes a condition."""
        if type(number) is not SymbolicInt:
            return number
        self.compare(IS_EQUAL, number, (<SymbolicInt>number).example)
        return (<SymbolicInt>number).example

    cdef int integer_register(self, number) except -1:
        if type(number) is SymbolicInt:
            check_owner(number, self)
            return (<SymbolicInt>number).register
        key = "integer", int(number)
        if key not in self.known:
            self.known[key] = len(self.integers)
            self.pinned.add(len(self.integers))
            self.integers.append(key[1])
        return self.known[key]

    cdef object integer(self, Opcode opcode, int left, int right, Py_ssize_t example):
        key = opcode, left, right
        if key not in self.known:
            self.instructions.append((opcode, len(self.integers), left, right))
            self.integers.append(example)
            self.known[key] = new_symbol(SymbolicInt, self, len(self.integers) - 1)
        return self.known[key]

    cdef object field(self, Opcode opcode, int register, int axis):
        check_open(self)
        example = read_field(opcode, self.objects[register], axis)
        return self.integer(opcode, register, axis, example)

    cdef int require_field(self, Opcode opcode, int register) except -1:
        cdef SymbolicInt number = self.field(opcode, register, 0)
        return self.require(IS_EQUAL, number.register, self.integer_register(number.example))

    cdef int require(self, Opcode opcode, int left, int right) except -1:
        if (opcode, left, right) not in self.noted_conditions:
            self.noted_conditions.add((opcode, left, right))
            self.instructions.append((opcode, 0, left, right))
        return 0

    # Objects

    cdef int constant(self, value) except -1:
        key = (type(value), value) if type(value) in COMPARED_BY_VALUE else id(value)
        if key not in self.known:
            self.known[key] = self.object_register(value)
            self.constants.add(self.known[key])
        return self.known[key]

    cdef int object_register(self, value) except -1:
        self.objects.append(value)
        return len(self.objects) - 1

    cdef int add_object(self, Opcode opcode, int left, int right, example) except -1:
        self.instructions.append((opcode, len(self.objects), left, right))
        return self.object_register(example)

    cdef int assemble(self, Opcode opcode, list registers, example) except -1:
        """The register of a tuple, a list or a call's result, made of the objects in others."""
        if self.constants.issuperset(registers):
            self.constants.add(len(self.objects))
            return self.object_register(example)
        self.arguments += registers
        cdef int end = len(self.arguments)
        return self.add_object(opcode, end - len(registers), end, example)

    cdef int register_of(self, value) except -1:
        """The register in which a binding will have the value, with its symbols replaced."""
        cdef list registers
        kind = type(value)
        self.symbols_met += isinstance(value, Noted)
        if kind is SymbolicInt:
            number = self.integer_register(value)
            if number in self.pinned:
                return self.constant(example_of(value))
            key = BOX, number
            if key not in self.known:
                self.known[key] = self.add_object(BOX, number, 0, example_of(value))
        elif isinstance(value, Noted):
            check_owner(value, self)
            return (<Noted>value).register
        elif kind is tuple or kind is list:
            registers = [self.register_of(item) for item in value]
            key = (TUPLE if kind is tuple else LIST, *registers)
            if key not in self.known:
                example = kind([self.objects[register] for register in registers])
                self.known[key] = self.assemble(key[0], registers, example)
        else:
            return self.constant(value) if kind in COMPARED_BY_VALUE else self.built_register(value)
        return self.known[key]

    cdef int built_register(self, value) except -1:
        """The register of an object that a binding builds from its parts, if any is a symbol."""
        cdef Py_ssize_t met = self.symbols_met
        cdef list registers
        if id(value) not in self.walked:
            # The value is kept, so that its id stays its own. This entry also ends a cycle.
            self.walked[id(value)] = self.constant(value), False, value
            if (parts := parts_of(value)) is not None:
                registers = [self.constant(parts[0])] + [self.register_of(x) for x in parts[1]]
                key = (CALL, *registers)
                # Equal slices share a register, so that calls with them are seen to be equal.
                if self.symbols_met > met or type(value) is slice:
                    if key not in self.known:
                        self.known[key] = self.assemble(CALL, registers, self.run(registers))
                    self.walked[id(value)] = self.known[key], self.symbols_met > met, value
        register, has_symbols, _ = self.walked[id(value)]
        self.symbols_met += has_symbols
        return register

    cdef object run(self, list registers):
        """Calls the example in the first register with those in the others."""
        function, *examples = [self.objects[register] for register in registers]
        return run_with(None, function, tuple(examples))

    cdef object as_symbols(self, int register, bint pins_others):
        """The object in a register, with a symbol for each of its integers and layouts.

        Any other object becomes a symbol too. With `pins_others` it is pinned instead.
        """
        value = self.objects[register]
        kind = type(value)
        if kind is int:
            return self.integer(UNBOX, register, 0, value)
        if kind is TensorLayout and value.ndim:
            if value in self.layouts:
                self.require(IS_SAME, register, (<Noted>self.layouts[value]).register)
            else:
                self.require_field(FORM, register)
                self.layouts[value] = new_symbol(SymbolicLayout, self, register)
            return self.layouts[value]
        if isinstance(value, (tuple, list)):
            self.require(HAS_TYPE, register, self.constant(kind))
            self.require_field(COUNT, register)
            items = [
                self.as_symbols(self.add_object(ITEM, register, position, item), pins_others)
                for position, item in enumerate(value)
            ]
            return items if kind is list else tuple.__new__(kind, items)
        if pins_others or kind is TensorLayout or kind in COMPARED_BY_VALUE:
            self.require(IS_SAME, register, self.constant(value))
            return value
        self.require(HAS_TYPE, register, self.constant(kind))
        return new_symbol(SymbolicObject, self, register)

    cdef object call(self, function, tuple args, bint decides):
        return self.note_call(function, args, decides, False)

    cdef object note_call(self, function, tuple args, bint decides, bint pins_others):
        check_open(self)
        cdef list registers = [self.register_of(x) for x in (function, *args)]
        if self.constants.issuperset(registers):
            return self.run(registers)
        key = ("result", decides, *registers)
        if key in self.known:
            return self.known[key]
        try:
            result = self.run(registers)
        except BaseException:
            self.is_spoiled = True
            raise
        cdef int register = self.assemble(CALL, registers, result)
        if decides:
            self.require(IS_SAME, register, self.constant(result))
        else:
            result = self.as_symbols(register, pins_others)
        # A list or an opaque object may be changed by its user, and so is never shared.
        if type(result) is not list and type(result) is not SymbolicObject:
            self.known[key] = result
        return result


cdef inline object example_of(value):
    return (<Symbol>value).example if type(value) is SymbolicInt else value


cdef inline bint is_small(value) noexcept:
    """Whether it is a Python integer that a register can hold."""
    return isinstance(value, int) and -(1 << 63) <= value < (<object>1) << 63


cdef int check_open(Derivation derivation) except -1:
    if not derivation.is_open:
        raise TypeError("a symbol was used after its derivation had ended")
    return 0


cdef int check_owner(Noted symbol, Derivation derivation) except -1:
    if symbol.derivation is not derivation:
        raise TypeError("a symbol was used in another derivation than its own")
    return check_open(derivation)

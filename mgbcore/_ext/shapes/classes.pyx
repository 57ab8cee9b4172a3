"""Decides when work for one shape becomes a template, and finds the template that fits a shape."""

from functools import partial

from mgbcore._ext.shapes.parts import resolved

cimport cython

from mgbcore._ext.core.symbols cimport current_deriver, run_with
from mgbcore._ext.shapes.derivation cimport Derivation, Noted
from mgbcore._ext.shapes.template cimport Template

cdef enum:
    MAX_TEMPLATES = 32
    FREE_DERIVATIONS = 8
    # The first shape may well be the only one, and planning is quicker without symbols.
    SHAPES_BEFORE_DERIVING = 1


@cython.final
cdef class ShapeClasses:
    """The templates of one function, each for the class of inputs that meets its conditions.

    The inputs are layouts, integers and small tensors, in tuples and lists.
    """

    def __cinit__(self):
        self.templates = []

    def __len__(self):
        return len(self.templates)

    @property
    def are_worth_deriving(self):
        """False once many templates have been tried, and have served few other shapes."""
        return self.derived < FREE_DERIVATIONS + self.bound

    cpdef object find(self, tuple inputs):
        """What the function gives for the inputs, or None unless a template fits them."""
        cdef list templates = self.templates
        cdef Template template
        for template in templates:
            result = template.bind(inputs)
            if result is not None:
                self.bound += 1
                if template is not templates[0]:
                    self.templates = [template] + [x for x in templates if x is not template]
                return result
        return None

    cpdef object make(self, function, tuple inputs):
        """`function(*inputs)`, for inputs that `find` has failed for. It may leave a template."""
        cdef Template template
        if current_deriver() is not None:
            return run_with(None, self.make, (function, inputs))
        self.missed += 1
        # Where templates seldom serve a second shape, they are tried ever more rarely.
        is_due = self.are_worth_deriving or not self.missed & (self.missed - 1)
        if is_due and self.missed > SHAPES_BEFORE_DERIVING:
            self.derived += 1
            if (template := template_of(function, inputs)) is not None:
                result = template.registers(inputs, len(template))[1][template.result]
                self.templates = [template] + self.templates[:MAX_TEMPLATES - 1]
                return result
        return function(*inputs)


cdef Template template_of(function, tuple inputs):
    """Runs the function on symbols to make a template. None if that raises any error.

    The caller then runs the function again on plain values. So an error that the inputs cause is
    raised there, and one that only the symbols cause costs no more than the template.
    """
    cdef Derivation derivation = Derivation()
    try:
        symbols = derivation.inputs_as_symbols(inputs)
        return derivation.finish(run_with(derivation, function, symbols))
    except Exception:
        return None
    finally:
        derivation.close()


@cython.final
@cython.internal
cdef class Postponed:
    """A value that is seldom needed, and so is no part of a binding. Calling this gives it."""

    cdef object value
    cdef Template template
    cdef tuple inputs
    cdef Py_ssize_t count  # of the instructions that come before it

    def __cinit__(self, value, Template template=None, tuple inputs=None, count=0):
        self.value, self.template, self.inputs, self.count = value, template, inputs, count

    def __call__(self):
        if self.template is None:
            return self.value
        integers, objects = self.template.registers(self.inputs, self.count)
        return resolved(self.value, partial(_value_in_registers, integers, objects))

    def _bound(self, Template template, tuple inputs, count):
        return Postponed(self.value, template, inputs, count)


def postponed(value):
    cdef Derivation derivation = current_deriver()
    later = Postponed(value)
    return later if derivation is None else derivation.with_template(later._bound)


def _value_in_registers(list integers, list objects, Noted symbol):
    return (integers if type(symbol.example) is int else objects)[symbol.register]

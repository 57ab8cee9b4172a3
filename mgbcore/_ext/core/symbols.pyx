"""What code needs in order to run on the symbols of `mgbcore._ext.shapes`, as well as on numbers.

Python's arithmetic and comparisons, and the methods of layouts, work on symbols as they are. Any
other use of a symbolic length *pins* it: its value becomes a condition of the template. That is
right, but makes the class of shapes narrow. To avoid it, compute through `derive`.
"""

from contextvars import ContextVar
from functools import partial, update_wrapper

from cpython.contextvars cimport get_value

cdef object active = ContextVar("mgbcore.deriver", default=None)
cdef Py_ssize_t active_count = 0  # over all threads; while it is 0, nobody need look at `active`


cdef class Symbol:
    """A value that differs from shape to shape. `example` is its value in the shape at hand."""


cdef class Deriver:
    cdef object call(self, function, tuple args, bint decides):
        raise NotImplementedError


cdef Deriver current_deriver():
    return get_value(active) if active_count else None


cdef object run_with(Deriver deriver, function, tuple args):
    """Calls the function while this deriver, or None, is the current one."""
    global active_count
    token = active.set(deriver)
    active_count += 1
    try:
        return function(*args)
    finally:
        active_count -= 1
        active.reset(token)


def is_deriving():
    return current_deriver() is not None


def is_symbol(value):
    return isinstance(value, Symbol)


def derive(function, /, *args):
    """`function(*args)`. If symbols are among the arguments, each binding makes the call again.

    The function sees no symbols, and its result is made symbolic. It must have no side effect.
    """
    cdef Deriver deriver = current_deriver()
    return function(*args) if deriver is None else deriver.call(function, args, False)


def decide(function, /, *args):
    """As `derive`, but the result is plain, and a binding must give an equal one."""
    cdef Deriver deriver = current_deriver()
    return function(*args) if deriver is None else deriver.call(function, args, True)


def derived(function):
    """Makes each call of a function go through `derive`."""
    return update_wrapper(partial(derive, function), function)


def decided(function):
    """Makes each call of a function go through `decide`."""
    return update_wrapper(partial(decide, function), function)

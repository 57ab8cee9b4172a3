# cython: binding=False, boundscheck=False, wraparound=False
"""What a twin calls in place of its own calls, operators, subscripts and attribute lookups.

A hook hands whatever involves an array to this thread's `Watcher`. It makes the Python code behind
anything else run as a twin too, or else warns the watcher that code is about to run unwatched.
With no watcher, a hook does just what the instruction did. Hooks get their operands in the order
that is cheapest for the twin: the deepest on the stack comes last.
"""

import types

import numpy as np

from mgbcore._ext.twins import watcher as watching

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT

from mgbcore._ext.core.tensor cimport Tensor
from mgbcore._ext.twins.watcher cimport (
    COLLECTIONS, PLAIN_ITERABLES, PyFunction_Check, PyMethod_New, PythonOperator, Watched, Watcher,
    current_watcher, invoke, is_array, is_foreign_array, is_heap_type, is_watched_iterable, lookup,
    may_iterate, method_named, resolve_method, special_method,
)

cdef extern from "twins/untraced.h":
    object PyObject_GenericGetAttr(value, name)

cdef type UnionType = type(int | str)
cdef type NumpyScalar = np.generic, Record = np.void  # a record is a view of its array


cdef inline bint is_builtin(value) noexcept:
    """Whether the value's operators run only Python's and NumPy's own code, and touch no array."""
    kind = type(value)
    return (
        kind is int or kind is float or kind is tuple or kind is list or kind is str
        or kind is dict or kind is bool or kind is set or kind is complex or value is None
        or (not is_heap_type(kind) and isinstance(value, NumpyScalar) and kind is not Record)
    )


def callee(function, /):
    cdef Watcher watcher = current_watcher()
    if watcher is None:
        return function
    watcher.hooks_passed += 4  # resolving a callee costs about as much as four other hooks
    return watcher.resolve(function)


# Operators and subscripts


def _references_of(value, other, last, /):
    return _Py_REFCNT(<PyObject*>value)


# The reference count that a hook sees for an operand which only the twin's stack holds.
cdef Py_ssize_t TEMPORARY = globals()["_references_of"](object(), None, None)


def binary(right, left, PythonOperator operator, /):
    return with_reuse(operator, left, right, is_only_on_stack(left), is_only_on_stack(right))


def binary_of_local(right, left, PythonOperator operator, /):
    """As `binary`, where the left operand may come from a local that has since let go of it.

    A stand-in knows whether it does. One that became real while the right operand was being
    computed no longer knows, so a real array is taken to have a name.
    """
    cdef bint is_left_alone = isinstance(left, Watched) and is_only_on_stack(left)
    return with_reuse(operator, left, right, is_left_alone, is_only_on_stack(right))


cdef inline bint is_only_on_stack(operand) noexcept:
    return _Py_REFCNT(<PyObject*>operand) == TEMPORARY


cdef inline object with_reuse(
    PythonOperator operator, left, right, bint is_left_alone, bint is_right_alone
):
    if operator.reusing is not None and is_array(left) and is_array(right):
        if is_left_alone and is_reused(left, right, operator):
            return in_order_of(left, right, operator)
        if is_right_alone and operator.commutes and is_reused(right, left, operator):
            return in_order_of(right, left, operator)
    return apply_binary(operator, left, right, is_right_alone)


cdef bint is_reused(temporary, other, PythonOperator operator) except -1:
    """Whether NumPy would compute in this operand, and so give the result its memory order."""
    cdef Watcher watcher = current_watcher()
    return watcher is not None and watcher.decides_order(temporary, other, operator)


cdef object in_order_of(temporary, other, PythonOperator operator):
    copy = current_watcher().call(method_named("copy"), (temporary, "K"), None)
    return apply_binary(operator.reusing, copy, other, False)


cdef object apply_binary(PythonOperator operator, left, right, bint is_temporary):
    cdef Watcher watcher = current_watcher()
    if watcher is None:
        return operator.function(left, right)
    watcher.hooks_passed += 1
    if (is_builtin(left) and is_builtin(right)) or is_about_text_or_types(operator, left):
        return operator.function(left, right)
    if is_array(left) or (is_builtin(left) and is_array(right)):
        return watcher.operate(operator, left, right, is_temporary)
    first, second, name = left, right, operator.special
    if type(left) is int or type(left) is float:
        first, second, name = right, left, operator.reflected
    elif operator.is_in_place and not hasattr(type(left), name):
        name = operator.not_in_place
    is_overridden = type(second) is not type(first) and type(first) in type(second).__mro__
    if PyFunction_Check(lookup(first, name)) and not (is_overridden or is_foreign_array(first)):
        result = special_method(watcher, first, name)(second)
        if result is not NotImplemented:
            return result
    elif is_plain_subclass(left, operator.special) and is_plain_subclass(right, operator.reflected):
        return operator.function(left, right)
    return watcher.foreign(operator.function, (left, right), None)


cdef inline bint is_about_text_or_types(PythonOperator operator, left) noexcept:
    if type(left) is str:
        return operator.name == "mod"
    return operator.name == "or" and (isinstance(left, type) or type(left) is UnionType)


cdef bint is_plain_subclass(value, str special) except -1:
    """Whether it is built in, or a subclass (a named tuple, say) that inherits the operator."""
    is_derived = isinstance(value, (int, float)) or isinstance(value, COLLECTIONS)
    return is_builtin(value) or (is_derived and not PyFunction_Check(lookup(value, special)))


def compare(right, left, PythonOperator operator, /):
    """A comparison of anything but arrays is taken to be harmless."""
    cdef Watcher watcher = current_watcher()
    if watcher is not None and (is_array(left) or is_array(right)):
        return watcher.operate(operator, left, right, False)
    return operator.function(left, right)


def unary(operand, PythonOperator operator, /):
    cdef Watcher watcher = current_watcher()
    if watcher is None or is_builtin(operand):
        return operator.function(operand)
    if is_array(operand):
        return watcher.call(operator.function, (operand,), None)
    method = special_method(watcher, operand, operator.special)
    return operator.function(operand) if method is None else method()


cpdef object get_item(key, container):
    cdef Watcher watcher = current_watcher()
    if watcher is None or is_builtin(container):
        return container[key]
    watcher.hooks_passed += 1
    if is_array(container):
        return watcher.get_item(container, key)
    method = special_method(watcher, container, "__getitem__")
    return container[key] if method is None else method(key)


def set_item(container, key, value, /):
    cdef bint is_temporary = is_only_on_stack(value)
    cdef Watcher watcher = current_watcher()
    if watcher is not None:
        watcher.hooks_passed += 1
        if is_array(container):
            return watcher.set_item(container, key, value, is_temporary)
        if isinstance(value, Watched):
            watcher.checkpoint()  # a value that fails must not replace the old item
        method = None
        if not is_builtin(container):
            method = special_method(watcher, container, "__setitem__")
        if method is not None:
            return method(key, value)
    container[key] = value


def delete_item(key, container, /):
    cdef Watcher watcher = current_watcher()
    if watcher is not None and not (is_builtin(container) or is_array(container)):
        if (method := special_method(watcher, container, "__delitem__")) is not None:
            return method(key)
    del container[key]


# Attributes


def attribute(value, str name, /):
    cdef Watcher watcher = current_watcher()
    if watcher is None:
        return getattr(value, name)
    watcher.hooks_passed += 1
    if is_array(value):
        return watcher.attribute(value, name)
    return attribute_of_object(watcher, value, name)


cdef object attribute_of_object(Watcher watcher, value, str name):
    if not is_heap_type(type(value)) or isinstance(value, type):
        return getattr(value, name)
    if PyFunction_Check(lookup(value, "__getattribute__")):
        getter, arguments = special_method(watcher, value, "__getattribute__"), (name,)
    else:
        found = lookup(value, name)
        if type(found) is property and found.fget is not None:
            getter, arguments = resolve_method(watcher, PyMethod_New(found.fget, value)), ()
        elif PyFunction_Check(lookup(found, "__get__")) and not is_shadowed(found, value, name):
            getter, arguments = special_method(watcher, found, "__get__"), (value, type(value))
        elif found is None and PyFunction_Check(lookup(value, "__getattr__")):
            getter, arguments = lookup(value, "__getattribute__"), (value, name)
        else:
            return getattr(value, name)
    try:
        return invoke(getter, arguments, None)
    except AttributeError:
        fallback = special_method(watcher, value, "__getattr__")
        if fallback is None:
            raise
    return fallback(name)


cdef bint is_shadowed(descriptor, value, str name) except -1:
    if lookup(descriptor, "__set__") is not None or lookup(descriptor, "__delete__") is not None:
        return False
    has_dict = lookup(value, "__dict__") is not None
    return has_dict and name in PyObject_GenericGetAttr(value, "__dict__")


def set_attribute(target, value, str name, /):
    cdef Watcher watcher = current_watcher()
    if watcher is None:
        return setattr(target, name, value)
    if is_array(target):
        return watcher.call(setattr, (target, name, value), None)
    if isinstance(value, Watched):
        watcher.checkpoint()  # a value that fails must not replace the old attribute
    setter, found = lookup(target, "__setattr__"), lookup(target, name)
    if PyFunction_Check(setter):
        return special_method(watcher, target, "__setattr__")(name, value)
    if type(found) is property and found.fset is not None:
        return resolve_method(watcher, PyMethod_New(found.fset, target))(value)
    if lookup(found, "__set__") is not None and type(found) is not types.MemberDescriptorType:
        return special_method(watcher, found, "__set__")(target, value)
    return setattr(target, name, value)


# Loops and blocks


def iterable(value, /):
    cdef Watcher watcher = current_watcher()
    if watcher is None or type(value) in PLAIN_ITERABLES:
        return value
    if is_array(value):
        return watcher.call(iter, (value,), None)
    if not may_iterate(value) or is_watched_iterable(value):
        return value
    if lookup(value, "__next__") is not None and not PyFunction_Check(lookup(value, "__iter__")):
        return Stepper(value)
    method = special_method(watcher, value, "__iter__")
    iterator = watcher.foreign(iter, (value,), None) if method is None else method()
    if is_watched_iterable(iterator) or lookup(iterator, "__next__") is None:
        return iterator
    return Stepper(iterator)


@cython.final
@cython.internal
cdef class Stepper:
    """Wraps an iterator, so that each `next` runs as a twin or is reported as foreign."""

    cdef object iterator

    def __cinit__(self, iterator):
        self.iterator = iterator

    def __iter__(self):
        return self

    def __next__(self):
        cdef Watcher watcher = current_watcher()
        if watcher is None:
            return next(self.iterator)
        if PyFunction_Check(lookup(self.iterator, "__next__")):
            return special_method(watcher, self.iterator, "__next__")()
        return watcher.foreign(next, (self.iterator,), None)


def context_manager(value, /):
    cdef Watcher watcher = current_watcher()
    is_manager = lookup(value, "__enter__") is not None and lookup(value, "__exit__") is not None
    return Manager(value) if watcher is not None and is_manager else value


@cython.final
@cython.internal
cdef class Manager:
    """Wraps a context manager, so that `__enter__` and `__exit__` are resolved as callees."""

    cdef object manager

    def __cinit__(self, manager):
        self.manager = manager

    def __enter__(self):
        return self.method("__enter__")()

    def __exit__(self, *raised):
        return self.method("__exit__")(*raised)

    cdef object method(self, str name):
        cdef Watcher watcher = current_watcher()
        if watcher is None:
            return getattr(self.manager, name)
        return special_method(watcher, self.manager, name)


def enter_try(nothing, /):
    cdef Watcher watcher = current_watcher()
    if watcher is not None:
        watcher.checkpoint()


def abandon(value, /):
    """The new value of a local that is never read again. It frees a stand-in's pending work."""
    if not isinstance(value, Watched):
        return value
    cdef Watcher watcher = current_watcher()
    return None if watcher is None else watcher.placeholder_for(value)


# Replacements for built-in functions, which would otherwise expose stand-ins or evade the hooks


def watched_type(*args, **kwargs):
    cdef Watcher watcher = current_watcher()
    if watcher is not None and len(args) == 1 and is_array(args[0]):
        return watcher.type_of(args[0])
    return invoke(type, args, kwargs)


def watched_isinstance(value, kinds, /):
    cdef Watcher watcher = current_watcher()
    if watcher is not None and isinstance(value, (Watched, Tensor)):
        if issubclass(watcher.type_of(value), kinds):
            return True
        if isinstance(value, Watched):
            return False
    return isinstance(value, kinds)


def watched_len(value, /):
    cdef Watcher watcher = current_watcher()
    if watcher is not None and isinstance(value, Tensor):
        return watcher.call(len, (value,), None)
    return len(value)


def watched_getattr(value, name, /, *default):
    cdef Watcher watcher = current_watcher()
    if watcher is None or type(name) is not str or len(default) > 1:
        return invoke(getattr, (value, name) + default, None)
    try:
        if not is_array(value):
            return attribute_of_object(watcher, value, name)
        if hasattr(watcher.type_of(value), name):
            return watcher.attribute(value, name)
        return getattr(value, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


def watched_setattr(target, name, value, /):
    if type(name) is not str:
        return setattr(target, name, value)
    set_attribute(target, value, name)


def watched_operator(PythonOperator operator, /, *operands):
    if len(operands) == 1 and operator.name in watching.UNARY:
        return unary(operands[0], operator)
    if len(operands) != 2:
        return operator.function(*operands)
    if operator.name in watching.COMPARISONS:
        return compare(operands[1], operands[0], operator)
    return apply_binary(operator, operands[0], operands[1], False)


def watched_divmod(*operands):
    cdef Watcher watcher = current_watcher()
    if watcher is not None and len(operands) == 2:
        if is_array(operands[0]) or is_array(operands[1]):
            return watcher.call(divmod, operands, None)
    return invoke(divmod, operands, None)


def watched_getitem(container, key, /):
    return get_item(key, container)


def watched_setitem(container, key, value, /):
    kept = value  # an extra reference, since the caller may name the value: it is no temporary
    set_item(container, key, kept)

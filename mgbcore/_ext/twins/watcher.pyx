# cython: binding=False, boundscheck=False, wraparound=False
"""Routes each call in watched code to the thread's *watcher*, which decides what array work does.

Each callee is resolved first: to itself if it is harmless, to its twin if it is Python that can be
watched, and otherwise to a `Routed` object that tells the watcher when it is called.
"""

import collections
import functools
import gc
import itertools
import operator as python_operators
import types
import weakref

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject

from mgbcore._ext.core.tensor cimport Tensor

cnp.import_array()

cdef extern from "twins/untraced.h":
    """
    static _Thread_local PyObject* thread_watcher;
    #define definition_of(function) ((size_t)((PyCFunctionObject*)(function))->m_ml)
    """
    PyObject* thread_watcher
    size_t definition_of(function)
    bint PyCFunction_Check(value)
    PyObject* PyCFunction_GET_SELF(function)
    PyObject* PyFunction_GET_CODE(function)
    PyObject* PyFunction_GET_GLOBALS(function)
    PyObject* PyFunction_GET_DEFAULTS(function)
    PyObject* PyFunction_GET_KW_DEFAULTS(function)
    PyObject* PyFunction_GET_CLOSURE(function)
    object PyFunction_New(code, PyObject* namespace)
    int PyFunction_SetDefaults(function, PyObject* defaults) except -1
    int PyFunction_SetKwDefaults(function, PyObject* defaults) except -1
    int PyFunction_SetClosure(function, PyObject* closure) except -1
    bint PyMethod_Check(value)
    PyObject* PyMethod_GET_FUNCTION(method)
    PyObject* PyMethod_GET_SELF(method)
    object PyObject_Call(function, args, PyObject* kwargs)

cdef enum:
    # After this many functions with no array work among them, further ones are foreign. That
    # bounds the time which a first call spends on rewriting a library that has nothing to gain.
    MAX_IDLE_TWINS = 150

TWIN_MARK = object()  # the last constant of every twin's code
cdef object twin_mark = TWIN_MARK
cdef size_t watchers_made = 0
cdef type Memmap = np.memmap, Ufunc = np.ufunc
cdef type Partial = functools.partial, MethodWrapper = types.MethodWrapperType
cdef type Generator = types.GeneratorType

# An object with one of these belongs to another array library, whose code is left to run plain.
cdef tuple ARRAY_PROTOCOLS = (
    "__array_ufunc__", "__array_function__", "__array_priority__", "__array_interface__"
)
COLLECTIONS = (tuple, list, dict, set, frozenset, str, bytes, range, collections.deque)
PLAIN_ITERABLES = frozenset([
    kind
    for mapping in ({}, collections.OrderedDict())
    for sample in (
        (), [], set(), "", "é", b"", range(0), range(1 << 64), collections.deque(), mapping,
        mapping.keys(), mapping.values(), mapping.items(), reversed([]), reversed({}),
    )
    for kind in (type(sample), type(iter(sample)))
])
# Iterating one of these is watched if iterating everything that it holds is.
cdef frozenset ADAPTERS = frozenset([
    zip, enumerate, map, filter, reversed, type(iter(np.empty(0))),
    *[kind for kind in vars(itertools).values() if isinstance(kind, type)],
])


@cython.final
cdef class Treatment:
    """Treatment(role, target=None, names_extras=False): what the hooks do with a callee.

    The target is the callee that replaces this one or, once there is one, a twin's code.
    """

    def __cinit__(self, Role role, target=None, bint names_extras=False):
        self.role, self.target, self.names_extras = role, target, names_extras


@cython.final
cdef class Callees:
    """Callees(classify, rewrite)

    Remembers what `classify(callee)` and `rewrite(code)` give, while that callee lives.
    """

    def __cinit__(self, classify, rewrite):
        self.classify, self.rewrite, self.treatments, self.anchors = classify, rewrite, {}, {}

    cdef Treatment find(self, callee, subject):
        """All callees with the same `subject`, such as a code object, are treated alike."""
        key = <size_t><void*>subject
        treatment = self.treatments.get(key)
        if treatment is None:
            treatment = self.classify(callee)
            if type(subject).__weakrefoffset__:
                self.anchors[key] = weakref.ref(subject, Partial(self.forget, key))
            elif hasattr(type(subject), "__objclass__") or hasattr(subject, "_implementation"):
                self.anchors[key] = subject  # it belongs to an extension, which is never unloaded
            else:
                return treatment
            self.treatments[key] = treatment
        return treatment

    cdef Treatment find_defined(self, callee, size_t definition):
        """Looks up a C function by its definition, since each binding makes a new object."""
        treatment = self.treatments.get(definition)
        if treatment is None:
            treatment = self.classify(callee)
            if callee.__name__ != "__new__":  # every type's `__new__` shares one definition
                self.treatments[definition] = treatment
        return treatment

    def forget(self, key, reference):
        self.treatments.pop(key, None)
        self.anchors.pop(key, None)


@cython.final
cdef class PythonOperator:
    """One of Python's operators: its function, and the special methods behind it."""

    def __cinit__(self, str name, bint is_in_place=False):
        self.name = name
        self.special = f"__{'i' * is_in_place}{name}__"
        self.not_in_place, self.reflected = f"__{name}__", f"__r{name}__"
        self.function, self.is_in_place = getattr(python_operators, self.special), is_in_place
        self.pure_function = getattr(python_operators, self.not_in_place)


BINARY = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split()
UNARY = "neg pos invert abs".split()
COMPARISONS = "lt le eq ne gt ge".split()
OPERATORS = {name: PythonOperator(name) for name in BINARY + UNARY + COMPARISONS}
OPERATORS.update({f"i{name}": PythonOperator(name, True) for name in BINARY})
cdef str name
for name in "add and floordiv lshift mul or rshift sub truediv xor".split():
    (<PythonOperator>OPERATORS[name]).reusing = OPERATORS[f"i{name}"]
    (<PythonOperator>OPERATORS[name]).commutes = name in ("add", "and", "mul", "or", "xor")


@cython.final
cdef class Method:
    """An unbound array method: it calls the method of its name on its first argument."""

    def __call__(self, array, /, *args, **kwargs):
        if isinstance(array, Watched):
            return type(array).__array_function__(array, self, (), (array,) + args, kwargs)
        return invoke(getattr(array, self.__name__), args, kwargs)

    def __repr__(self):
        return f"<method {self.__name__!r} of arrays>"


cdef dict methods = {}


cpdef Method method_named(str name):
    cdef Method method = methods.get(name)
    if method is None:
        method = methods[name] = Method.__new__(Method)
        method.__name__ = name
    return method


@cython.final
cdef class Rows:
    """Rows(array) iterates over the first axis, and never mistakes an IndexError for the end."""

    def __cinit__(self, array):
        self.array = array

    def __iter__(self):
        return self

    def __next__(self):
        if self.position >= len(self.array):
            raise StopIteration
        self.position += 1
        return self.array[self.position - 1]


cdef class Watched:
    """The base class of objects that a watcher hands out and the hooks treat as arrays."""


cdef class Watcher:
    """Watcher(callees) decides what the array operations of twins do.

    A subclass in Python defines `handle(function, args, kwargs)`, which gets all of them as calls,
    and `handle_draw`, `handle_foreign` and `apparent_type(array)`.
    """

    def __init__(self, Callees callees not None):
        global watchers_made
        watchers_made += 1
        self.callees, self.number = callees, watchers_made

    def watch(self, function, tuple args, dict kwargs):
        """Calls the function with this watcher active."""
        outer = switch_to(self)
        try:
            return invoke(self.resolve(function), args, kwargs)
        finally:
            switch_to(outer)

    def twin_of(self, function):
        """The twin of a Python function, even one whose role as a callee is not TWIN."""
        return self.twin(function, self.callees.find(function, function.__code__))

    cdef object operate(self, PythonOperator operator, left, right, bint is_temporary):
        """`is_temporary` says that nothing can read the right operand afterwards."""
        return self.call(operator.function, (left, right), None)

    cdef object placeholder_for(self, Watched value):
        """What a local holds in place of this value, once the local is never read again."""
        return None

    cdef bint decides_order(self, temporary, other, PythonOperator operator) except -1:
        return False

    cdef object get_item(self, array, key):
        return self.call(python_operators.getitem, (array, key), None)

    cdef object set_item(self, array, key, value, bint is_temporary):
        return self.call(python_operators.setitem, (array, key, value), None)

    cdef object attribute(self, array, str name):
        return self.call(getattr, (array, name), None)

    cdef object type_of(self, array):
        return self.apparent_type(array)

    cdef object call(self, function, tuple args, dict kwargs):
        return self.handle(function, args, kwargs or {})

    cdef object draw(self, function, tuple args, dict kwargs):
        return self.handle_draw(function, args, kwargs or {})

    cdef object foreign(self, function, tuple args, dict kwargs):
        return self.handle_foreign(function, args, kwargs or {})

    cdef int checkpoint(self) except -1:
        """Raises any error that the operations so far would have raised, had they run at once."""
        return 0

    cdef object resolve(self, function):
        """What to call in place of the function."""
        cdef Treatment treatment
        cdef PyObject* owner
        if PyFunction_Check(function):
            treatment = self.callees.find(function, <object>PyFunction_GET_CODE(function))
        elif PyCFunction_Check(function):
            owner = PyCFunction_GET_SELF(function)
            if owner != NULL and is_array(<object>owner):
                if function.__name__ == "resize":  # it refuses an array that pending work refers to
                    self.foreign(tuple, (), None)
                    return function
                return routed(ON_ARRAYS, method_named(function.__name__), <object>owner)
            treatment = self.callees.find_defined(function, definition_of(function))
        elif PyMethod_Check(function):
            return resolve_method(self, function)
        elif type(function) is Ufunc:
            return routed(ON_ARRAYS, function, None)
        elif type(function) is MethodWrapper:
            if is_array(function.__self__):
                return routed(ON_ARRAYS, method_named(function.__name__), function.__self__)
            unbound = getattr(function.__objclass__, function.__name__)
            return PyMethod_New(self.resolve(unbound), function.__self__)
        elif type(function) is Partial:
            return Partial(self.resolve(function.func), *function.args, **function.keywords)
        elif type(function) is Routed:
            return function
        elif isinstance(function, type) or not is_heap_type(type(function)):
            treatment = self.callees.find(function, function)
        else:
            special = lookup(function, "__call__")
            if PyFunction_Check(special):
                return resolve_method(self, PyMethod_New(special, function))
            treatment = self.callees.find(function, function)
        if treatment.role == HARMLESS:
            return function
        if treatment.role == REPLACED:
            return self.resolve(treatment.target)
        if treatment.role != TWIN:
            return routed(treatment.role, function, None)
        if treatment.last_met != self.number:
            if self.idle_twins >= MAX_IDLE_TWINS:
                return routed(FOREIGN, function, None)
            treatment.last_met = self.number
            self.idle_twins += 1
        return self.twin(function, treatment)

    cdef object twin(self, function, Treatment treatment):
        """Makes a new function each time, so that no cache keeps a closure or defaults alive."""
        if treatment.target is None:
            treatment.target = self.callees.rewrite(function.__code__)
        self.is_needed |= treatment.names_extras
        twin = PyFunction_New(treatment.target, PyFunction_GET_GLOBALS(function))
        if PyFunction_GET_DEFAULTS(function) != NULL:
            PyFunction_SetDefaults(twin, PyFunction_GET_DEFAULTS(function))
        if PyFunction_GET_KW_DEFAULTS(function) != NULL:
            PyFunction_SetKwDefaults(twin, PyFunction_GET_KW_DEFAULTS(function))
        if PyFunction_GET_CLOSURE(function) != NULL:
            PyFunction_SetClosure(twin, PyFunction_GET_CLOSURE(function))
        twin.__name__, twin.__qualname__ = function.__name__, function.__qualname__
        return twin


cdef object resolve_method(Watcher watcher, method):
    function = <object>PyMethod_GET_FUNCTION(method)
    instance = <object>PyMethod_GET_SELF(method)
    if type(function) is Method:
        return routed(ON_ARRAYS, function, instance)
    if not is_array(instance) and is_foreign_array(instance):
        return routed(FOREIGN, method, None)
    resolved = watcher.resolve(function)
    return method if resolved is function else PyMethod_New(resolved, instance)


cpdef Watcher current_watcher():
    return None if thread_watcher == NULL else <Watcher>thread_watcher


cdef Watcher switch_to(Watcher watcher):
    """Returns the watcher that was active. The caller keeps both alive, and switches back."""
    global thread_watcher
    outer = current_watcher()
    thread_watcher = NULL if watcher is None else <PyObject*>watcher
    return outer


cdef object invoke(function, tuple args, dict kwargs):
    return PyObject_Call(function, args, <PyObject*>kwargs if kwargs else NULL)


cdef object unwatched(function, tuple args, dict kwargs):
    watcher = switch_to(None)
    try:
        return invoke(function, args, kwargs)
    finally:
        switch_to(watcher)


def call_unwatched(function, /, *args, **kwargs):
    """Calls the function with no watcher, and does not tell the active one."""
    return unwatched(function, args, kwargs)


def call_watched(function, /, *args, **kwargs):
    """Calls the function as a twin would."""
    cdef Watcher watcher = current_watcher()
    return invoke(function if watcher is None else watcher.resolve(function), args, kwargs)


# Kinds of object


cdef bint is_array(value) noexcept:
    kind = type(value)
    return kind is cnp.ndarray or kind is Memmap or isinstance(value, (Watched, Tensor))


cdef bint is_foreign_array(value) except -1:
    return is_foreign_array_class(type(value))


cpdef bint is_foreign_array_class(kind) except -1:
    for name in ARRAY_PROTOCOLS:
        if _PyType_Lookup(<PyTypeObject*>kind, name) != NULL:
            return True
    return False


cpdef bint is_twin(code) except -1:
    constants = code.co_consts
    return len(constants) and constants[len(constants) - 1] is twin_mark


cdef bint is_watched_iterable(value) except -1:
    """Whether iterating over the value runs no unwatched code that could write to an array."""
    kind = type(value)
    if kind in PLAIN_ITERABLES or is_array(value) or kind is Routed or kind is Rows:
        return True
    if kind is Generator:
        return is_twin(value.gi_code)
    if kind in ADAPTERS:
        for held in gc.get_referents(value):
            for part in held if type(held) is tuple or type(held) is list else (held,):
                if not is_watched_iterable(part):
                    return False
        return True
    if isinstance(value, COLLECTIONS):
        return not PyFunction_Check(lookup(value, "__iter__"))
    return isinstance(value, type) or not (may_iterate(value) or callable(value))


# Calls


@cython.final
@cython.internal
@cython.freelist(16)
cdef class Routed:
    """A callee that acts by its role when called. TWIN here means: resolve it at that time."""

    cdef Role role
    cdef object function
    cdef object instance  # its first argument, unless None

    def __call__(self, /, *args, **kwargs):
        cdef Watcher watcher = current_watcher()
        function = self.function
        if self.instance is not None:
            args = (self.instance,) + args
        if watcher is None:
            return invoke(function, args, kwargs)
        if self.role == ON_ARRAYS:
            return watcher.call(function, args, kwargs)
        if self.role == DRAWS:
            return watcher.draw(function, args, kwargs)
        if self.role == TWIN:
            return invoke(watcher.resolve(function), args, kwargs)
        if self.role == CONSTRUCTS:
            return construct(watcher, function, args, kwargs)
        if self.role == MAPS and args and callable(args[0]):
            args = (routed(TWIN, args[0], None),) + args[1:]
        if self.role != FOREIGN and are_watched(args) and are_watched(kwargs.values()):
            return invoke(function, args, kwargs)
        return watcher.foreign(function, args, kwargs)

    def __reduce__(self):
        return Partial, (self.function,)


cdef Routed routed(Role role, function, instance):
    cdef Routed made = Routed.__new__(Routed)
    made.role, made.function, made.instance = role, function, instance
    return made


cdef bint are_watched(values) except -1:
    for value in values:
        if not is_watched_iterable(value):
            return False
    return True


cdef object construct(Watcher watcher, kind, tuple args, dict kwargs):
    """Makes an instance as `type.__call__` does, with `__new__` and `__init__` as callees."""
    made = invoke(watcher.resolve(kind.__new__), (kind,) + args, kwargs)
    if kind in type(made).__mro__:
        returned = invoke(special_method(watcher, made, "__init__"), args, kwargs)
        if returned is not None:
            raise TypeError(f"__init__() should return None, not '{type(returned).__name__}'")
    return made


cdef object special_method(Watcher watcher, value, str name):
    """The value's special method, bound and resolved. None if its class has no such method."""
    found = lookup(value, name)
    if found is None:
        return None
    if PyFunction_Check(found) or hasattr(type(found), "__objclass__"):
        return resolve_method(watcher, PyMethod_New(found, value))
    binder = lookup(found, "__get__")
    return watcher.resolve(found if binder is None else binder(found, value, type(value)))

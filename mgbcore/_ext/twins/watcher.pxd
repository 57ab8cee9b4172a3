cimport cython
from cpython.object cimport Py_TPFLAGS_HEAPTYPE, Py_TYPE, PyObject, PyTypeObject

cdef extern from "twins/untraced.h":
    """
    #define may_iterate(value) (Py_TYPE(value)->tp_iter != NULL || PySequence_Check(value))
    """
    bint may_iterate(value)
    PyObject* _PyType_Lookup(PyTypeObject* kind, name)
    bint PyFunction_Check(value)
    object PyMethod_New(function, instance)

cpdef enum Role:
    HARMLESS  # it writes to no array and waits for nothing, so it is just called
    TWIN  # a Python function that runs as its twin
    ON_ARRAYS  # it touches no array but its arguments, and the watcher decides what it does
    DRAWS  # like ON_ARRAYS, but it also draws random numbers
    ITERATES  # harmless, unless it is given an iterable or a function that is not watched
    MAPS  # like ITERATES, but its first argument is a function that it calls
    CONSTRUCTS  # a class whose __new__ and __init__ are callees in their turn
    REPLACED  # another callee does its work
    FOREIGN  # it may read or write any array, unseen


@cython.final
cdef class Treatment:
    cdef readonly Role role
    cdef object target
    cdef readonly bint names_extras
    cdef size_t last_met


@cython.final
cdef class Callees:
    cdef object classify, rewrite
    cdef dict treatments, anchors

    cdef Treatment find(self, callee, subject)
    cdef Treatment find_defined(self, callee, size_t definition)


@cython.final
cdef class PythonOperator:
    cdef readonly object function, pure_function
    cdef str name, special, not_in_place, reflected
    cdef readonly bint is_in_place
    cdef PythonOperator reusing  # the in-place form, which NumPy runs on a temporary operand
    cdef bint commutes


@cython.final
cdef class Method:
    cdef readonly str __name__


@cython.final
cdef class Rows:
    cdef object array
    cdef Py_ssize_t position


cdef class Watched:
    pass


cdef class Watcher:
    cdef Callees callees
    cdef size_t number
    cdef readonly Py_ssize_t hooks_passed
    cdef Py_ssize_t idle_twins
    cdef readonly bint is_needed  # the function would fail, or be far slower, without a watcher

    cdef object operate(self, PythonOperator operator, left, right, bint is_temporary)
    cdef object placeholder_for(self, Watched value)
    cdef bint decides_order(self, temporary, other, PythonOperator operator) except -1
    cdef object get_item(self, array, key)
    cdef object set_item(self, array, key, value, bint is_temporary)
    cdef object attribute(self, array, str name)
    cdef object type_of(self, array)
    cdef object call(self, function, tuple args, dict kwargs)
    cdef object draw(self, function, tuple args, dict kwargs)
    cdef object foreign(self, function, tuple args, dict kwargs)
    cdef int checkpoint(self) except -1
    cdef object resolve(self, function)
    cdef object twin(self, function, Treatment treatment)


cdef tuple COLLECTIONS
cdef frozenset PLAIN_ITERABLES

cpdef Watcher current_watcher()
cdef Watcher switch_to(Watcher watcher)
cdef object invoke(function, tuple args, dict kwargs)
cdef object unwatched(function, tuple args, dict kwargs)
cdef bint is_array(value) noexcept
cdef bint is_foreign_array(value) except -1
cdef bint is_watched_iterable(value) except -1
cdef object resolve_method(Watcher watcher, method)
cdef object special_method(Watcher watcher, value, str name)
cpdef Method method_named(str name)


cdef inline bint is_heap_type(kind) noexcept:
    return (<PyTypeObject*>kind).tp_flags & Py_TPFLAGS_HEAPTYPE


cdef inline object lookup(value, str name):
    """The attribute of the value's class, unbound, or None."""
    cdef PyObject* found = _PyType_Lookup(Py_TYPE(value), name)
    return None if found == NULL else <object>found

"""Brings an error that a library's loop raised on one of a team's threads to the team's caller.

Such a loop takes the GIL, sets the error in its thread's Python state, and carries on. A thread
that Python did not start has a state only while it holds the GIL, so the error would be lost.
"""

from cpython.ref cimport PyObject

cdef extern from "Python.h" nogil:
    """
    static _Thread_local int has_borrowed_state;

    /* Only the thread itself writes this field, so it needs no GIL to read it. */
    #if PY_VERSION_HEX < 0x030c0000
    #define error_of(state) ((state)->curexc_type)
    #else
    #define error_of(state) ((state)->current_exception)
    #endif

    static PyObject* take_error(void) {
        PyObject *kind, *error, *traceback;
        PyErr_Fetch(&kind, &error, &traceback);
        if (kind) PyErr_NormalizeException(&kind, &error, &traceback);
        Py_XDECREF(kind);
        Py_XDECREF(traceback);
        return error;
    }
    """
    ctypedef struct PyThreadState:
        pass
    ctypedef enum PyGILState_STATE:
        PyGILState_UNLOCKED
    bint has_borrowed_state
    PyObject* error_of(PyThreadState* state)
    PyObject* take_error()
    void Py_DecRef(PyObject* value)
    PyObject* PyExceptionInstance_Class(PyObject* error)
    void PyErr_SetObject(PyObject* kind, PyObject* error)
    PyThreadState* PyGILState_GetThisThreadState()
    PyGILState_STATE PyGILState_Ensure()
    void PyGILState_Release(PyGILState_STATE before)
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* state)


cdef void keep_errors() noexcept nogil:
    """Gives this thread a Python state, if it has none, until `hand_in_error`."""
    global has_borrowed_state
    if not PyGILState_GetThisThreadState():
        PyGILState_Ensure()
        PyEval_SaveThread()
        has_borrowed_state = True


cdef bint has_raised() noexcept nogil:
    cdef PyThreadState* state = PyGILState_GetThisThreadState()
    return state != NULL and error_of(state) != NULL


cdef void hand_in_error(PyObject** first) noexcept nogil:
    """Ends a worker's part. Its error, if it has one, goes to `first` unless another is there."""
    global has_borrowed_state
    if not (has_borrowed_state or has_raised()):
        return
    PyEval_RestoreThread(PyGILState_GetThisThreadState())
    cdef PyObject* error = take_error()
    if first[0]:
        Py_DecRef(error)
    else:
        first[0] = error
    if has_borrowed_state:
        has_borrowed_state = False
        PyGILState_Release(PyGILState_UNLOCKED)
    else:
        PyEval_SaveThread()


cdef void raise_handed_in(PyObject* error) noexcept nogil:
    """Sets the error and releases it. One that this thread has already, a signal's say, stays."""
    cdef PyGILState_STATE before = PyGILState_Ensure()
    if not has_raised():
        PyErr_SetObject(PyExceptionInstance_Class(error), error)
    Py_DecRef(error)
    PyGILState_Release(before)

/* Keeps a module's functions out of tracebacks, where they would stand between the user's frames. */
#include <Python.h>
#include <frameobject.h>

#define PyTraceBack_Here(frame) ((void)(frame))

/* An exception may then have no traceback, which Cython's `except` releases without a check. */
#undef Py_DECREF
#define Py_DECREF(object) Py_XDECREF(object)

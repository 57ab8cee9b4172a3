/* Keeps a module's functions out of tracebacks, where they would stand between the user's frames. */
#include <Python.h>
#include <frameobject.h>

#define PyTraceBack_Here(frame) ((void)(frame))

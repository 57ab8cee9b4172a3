"""Calls a library through Python from the step loop, on whichever threads are running it."""

cimport cython
from cpython.exc cimport PyErr_SetObject
from cpython.ref cimport PyObject
from libc.stdint cimport intptr_t

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport new_tensor
from mgbcore._ext.cpu.kernel cimport DONE, INTERRUPTED, PreparedKernel
from mgbcore._ext.cpu.signals cimport is_main_thread
from mgbcore._ext.cpu.threads cimport count_up, run_parts, team_size

cdef enum:
    FAILED = 1

cdef struct Run:
    PyObject* kernel
    char** operands
    intptr_t is_stopped


@cython.final
cdef class PythonKernel(PreparedKernel):
    """PythonKernel(calls, work)

    A call is (function, operands), and an operand is (layout, offset in items). The function gets
    a tensor for each. NumPy releases the GIL while it works, so threads can share the calls.
    """

    cdef list calls
    cdef Py_ssize_t parts

    def __init__(self, list calls not None, work):
        self.calls, self.parts, self.operand_count = calls, len(calls), len(calls[0][1])
        self.work, self.is_serial = work, self.parts == 1

    cdef int run(self, char** operands) noexcept nogil:
        cdef Run run = Run(<PyObject*>self, operands, False)
        return run_parts(call_parts, &run, self.parts, team_size(self.work))

    cdef object attempt(self, Py_ssize_t part, char** operands):
        """Makes one call. Returns what it raised, or None."""
        cdef TensorLayout layout
        cdef Py_ssize_t number, offset
        cdef list tensors = []
        try:
            function, regions = self.calls[part]
            for number, (layout, offset) in enumerate(regions):
                first = operands[number] + offset * layout.itemsize
                tensors.append(new_tensor(self, first, layout, True))
            function(*tensors)
        except BaseException as error:
            # Its frames hold arrays over memory that they do not own, and that will soon be freed.
            error.__context__ = error.__cause__ = None
            return error.with_traceback(None)

    cdef object error(self, int status, char** operands):
        for part in range(self.parts):
            if (error := self.attempt(part, operands)) is not None:
                return error
        return PreparedKernel.error(self, status, operands)


cdef int call_parts(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef Run* run = <Run*>context
    cdef Py_ssize_t part
    with gil:
        for part in range(first, last):
            if run.is_stopped:
                break
            if (error := (<PythonKernel>run.kernel).attempt(part, run.operands)) is None:
                continue
            count_up(&run.is_stopped)
            if not is_main_thread():
                return FAILED  # this thread has nowhere to keep an error, so `error` finds it again
            PyErr_SetObject(type(error), error)  # it may be a signal's, which would not come again
            return INTERRUPTED
    return DONE

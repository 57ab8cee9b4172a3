"""Lets a band call a library through Python, from whichever thread runs the band."""

cimport cython
from cpython.exc cimport PyErr_SetObject

from mgbcore._ext.core.tensor cimport new_tensor
from mgbcore._ext.cpu.kernel cimport DONE, INTERRUPTED, PreparedKernel
from mgbcore._ext.cpu.signals cimport is_main_thread

cdef enum:
    FAILED = 1


@cython.final
cdef class PythonKernel(PreparedKernel):
    """PythonKernel(function, layouts, work): calls the function with a tensor for each layout.

    NumPy releases the GIL while it sorts or scans, so several threads gain all the same.
    """

    cdef object function
    cdef list layouts

    def __init__(self, function, list layouts not None, work):
        self.function, self.layouts, self.operand_count = function, layouts, len(layouts)
        self.work, self.is_serial = work, True

    cdef int run(self, char** operands) noexcept nogil:
        with gil:
            error = self.error(DONE, operands)
            if error is None:
                return DONE
            if not is_main_thread():
                return FAILED  # this thread has nowhere to keep an error, so `error` finds it again
            PyErr_SetObject(type(error), error)  # it may be a signal's, which would not come again
            return INTERRUPTED

    cdef object error(self, int status, char** operands):
        """Makes the call. Returns what it raised, or else None if it had not failed before."""
        cdef int number
        try:
            self.function(*[
                new_tensor(self, operands[number], self.layouts[number], number == 0)
                for number in range(self.operand_count)
            ])
        except BaseException as error:
            return error
        return None if status == DONE else PreparedKernel.error(self, status, operands)

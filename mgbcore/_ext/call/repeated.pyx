"""Runs one kernel several times, on operands that move on each time."""

cimport cython

from mgbcore._ext.cpu.kernel cimport DONE, PreparedKernel
from mgbcore._ext.cpu.tiling cimport MAX_OPERANDS


@cython.final
cdef class RepeatedKernel(PreparedKernel):
    """RepeatedKernel(kernel, times, the bytes that each operand moves on by)

    The kernel must be one that can only fail for lack of memory.
    """

    cdef PreparedKernel kernel
    cdef Py_ssize_t times
    cdef Py_ssize_t paces[MAX_OPERANDS]

    def __init__(self, PreparedKernel kernel not None, Py_ssize_t times, list paces not None):
        self.kernel, self.times, self.work = kernel, times, kernel.work * times
        self.operand_count = kernel.operand_count
        for position in range(self.operand_count):
            self.paces[position] = paces[position]

    cdef int run(self, char** operands) noexcept nogil:
        cdef char* moved[MAX_OPERANDS]
        cdef Py_ssize_t time = 0
        cdef int position, status = DONE
        while status == DONE and time < self.times:
            for position in range(self.operand_count):
                moved[position] = operands[position] + time * self.paces[position]
            status = self.kernel.run(moved)
            time += 1
        return status

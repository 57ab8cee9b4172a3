"""Runs independent kernels at the same time, a thread each."""

from mgbcore._errors import add_site

cimport cython
from cpython.ref cimport PyObject

from mgbcore._ext.cpu.kernel cimport DONE, OUT_OF_MEMORY, PreparedKernel
from mgbcore._ext.cpu.threads cimport run_parts, team_size

cdef enum:
    MAX_MEMBERS = 8

cdef struct Run:
    PyObject** kernels
    char** operands[MAX_MEMBERS]
    int statuses[MAX_MEMBERS]


@cython.final
cdef class ParallelKernel(PreparedKernel):
    """ParallelKernel([(kernel, site), ...])

    Its operands are those of each member in turn. Its status holds the number of the first member
    that failed, and that member's status.
    """

    cdef list members
    cdef PyObject* kernels[MAX_MEMBERS]
    cdef int count

    def __init__(self, list members not None):
        cdef PreparedKernel kernel
        if len(members) > MAX_MEMBERS:
            raise ValueError(f"at most {MAX_MEMBERS} kernels run at once, got {len(members)}")
        self.members = members
        for kernel, _ in members:
            self.kernels[self.count] = <PyObject*>kernel
            self.count += 1
            self.operand_count += kernel.operand_count
            self.work += kernel.work

    cdef int run(self, char** operands) noexcept nogil:
        cdef Run run
        cdef int number, status
        run.kernels = self.kernels
        for number in range(self.count):
            run.operands[number] = operands
            operands += (<PreparedKernel>self.kernels[number]).operand_count
        run_parts(run_members, &run, self.count, team_size(self.work))
        for number in range(self.count):
            status = run.statuses[number]
            if status != DONE:
                return status if status >= OUT_OF_MEMORY else status * MAX_MEMBERS + number
        return DONE

    cdef object error(self, int status, char** operands):
        cdef PreparedKernel kernel
        if status == OUT_OF_MEMORY:
            return PreparedKernel.error(self, status, operands)
        for kernel, _ in self.members[:status % MAX_MEMBERS]:
            operands += kernel.operand_count
        kernel, site = self.members[status % MAX_MEMBERS]
        error = kernel.error(status // MAX_MEMBERS, operands)
        add_site(error, site)
        return error


cdef int run_members(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef Run* run = <Run*>context
    cdef Py_ssize_t number
    for number in range(first, last):
        run.statuses[number] = (<PreparedKernel>run.kernels[number]).run(run.operands[number])
    return DONE

"""Runs several kernels in turn on one band (a slice of their loops) while it is in the cache.

The kernels are the *members*. Each *level* is a loop axis that is cut into bands. The *workspace*
is a thread's own memory for the values that members pass to one another.
"""

from mgbcore._errors import add_site

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.ref cimport PyObject

from mgbcore._ext.cpu.kernel cimport DONE, INTERRUPTED, OUT_OF_MEMORY, PreparedKernel, zeroed
from mgbcore._ext.cpu.signals cimport is_interrupted
from mgbcore._ext.cpu.threads cimport (
    Turns, end_turn, run_parts, take_turn, team_size, thread_workspace, wait_for_turn,
)
from mgbcore._ext.cpu.tiling cimport MAX_OPERANDS

cdef enum:
    MAX_LEVELS = 4
    WORKSPACE = -1  # as `Operand.outer`: the operand lies in the workspace

MAX_BAND_LEVELS = MAX_LEVELS

cdef struct Operand:
    Py_ssize_t outer  # the operand of the BandsKernel that it lies in
    Py_ssize_t offset
    Py_ssize_t steps[MAX_LEVELS]  # from one band to the next

cdef struct Member:
    PyObject* kernels[2]  # for a full band, and for a short last one
    Operand* operands
    Py_ssize_t rows[MAX_LEVELS]  # from one band to the next, along axis 2 of its loop

cdef struct Run:
    PyObject* kernel
    char** operands
    Turns turns
    bint is_stopped  # set once by the calling thread; other threads may notice one band late


@cython.final
cdef class BandsKernel(PreparedKernel):
    """BandsKernel(operand count, bands along each level, members, workspace bytes, order)

    A member is (kernel, kernel for the innermost level's last band, operands, site, rows per band
    at each level). An operand is (outer operand or None for the workspace, byte offset, byte stride
    at each level). With order "any", bands are independent. With "last", the last member takes them
    in order. With "all", every member does, and the threads share the work of each band.
    """

    cdef list kept
    cdef Member* members
    cdef Operand* operands
    cdef Py_ssize_t counts[MAX_LEVELS]
    cdef Py_ssize_t bands
    cdef int levels, member_count
    cdef size_t workspace_bytes
    cdef bint is_ordered, is_serial

    def __init__(self, operand_count, counts, list members, workspace_bytes, str order):
        cdef Operand* operand
        cdef PreparedKernel full, last
        cdef int index, level
        if len(counts) > MAX_LEVELS:
            raise ValueError(f"bands have at most {MAX_LEVELS} levels, got {counts}")
        self.operand_count, self.kept = operand_count, members
        self.is_ordered, self.is_serial = order == "last", order == "all"
        self.levels, self.member_count, self.bands = len(counts), len(members), 1
        self.workspace_bytes = workspace_bytes
        for level in range(self.levels):
            self.counts[level] = counts[level]
            self.bands *= self.counts[level]
        self.members = <Member*>zeroed(len(members), sizeof(Member))
        self.operands = <Operand*>zeroed(sum([len(entry[2]) for entry in members]), sizeof(Operand))
        operand = self.operands
        for index, (full, last, operands, _, rows) in enumerate(members):
            self.members[index].kernels[0] = <PyObject*>full
            self.members[index].kernels[1] = <PyObject*>last
            self.members[index].operands = operand
            for level in range(self.levels):
                self.members[index].rows[level] = rows[level]
            self.work += full.work * self.bands
            for outer, offset, steps in operands:
                operand.outer, operand.offset = WORKSPACE if outer is None else outer, offset
                for level in range(self.levels):
                    operand.steps[level] = steps[level]
                operand += 1

    def __dealloc__(self):
        PyMem_Free(self.members)
        PyMem_Free(self.operands)

    cdef int run(self, char** operands) noexcept nogil:
        cdef Run run = Run(<PyObject*>self, operands, Turns(0, 0), False)
        cdef int threads = 1 if self.is_serial else team_size(self.work)
        if self.is_ordered:
            return run_parts(run_in_turns, &run, threads, threads)
        return run_parts(run_chunk, &run, self.bands, threads)

    cdef int run_members(
        self, char** outer, char* workspace, Py_ssize_t band, int first, int last
    ) noexcept nogil:
        cdef char* operands[MAX_OPERANDS]
        cdef int status = DONE if workspace else OUT_OF_MEMORY
        cdef PyObject* kernel
        cdef Py_ssize_t row
        while status == DONE and first < last:
            kernel = self.bind(outer, workspace, band, first, operands, &row)
            status = (<PreparedKernel>kernel).run_from(operands, row)
            first += 1
        return status

    cdef PyObject* bind(
        self, char** outer, char* workspace, Py_ssize_t band, int index, char** operands,
        Py_ssize_t* row,
    ) noexcept nogil:
        """Finds a member's operands and first row for a band, and returns its kernel."""
        cdef const Member* member = &self.members[index]
        cdef Py_ssize_t innermost = self.counts[self.levels - 1]
        cdef PyObject* kernel = member.kernels[band % innermost == innermost - 1]
        cdef const Operand* operand
        cdef int position, level, count = (<PreparedKernel>kernel).operand_count
        for position in range(count):
            operand = &member.operands[position]
            operands[position] = workspace if operand.outer == WORKSPACE else outer[operand.outer]
            operands[position] += operand.offset
        row[0] = 0
        for level in reversed(range(self.levels)):
            row[0] += member.rows[level] * (band % self.counts[level])
            for position in range(count):
                operands[position] += member.operands[position].steps[level] * (
                    band % self.counts[level]
                )
            band //= self.counts[level]
        return kernel

    cdef object error(self, int status, char** outer):
        """Reruns the bands up to the first failure, since only that member can describe it."""
        cdef char* workspace = thread_workspace(self.workspace_bytes)
        cdef char* operands[MAX_OPERANDS]
        cdef Py_ssize_t band, row
        cdef PreparedKernel kernel
        cdef int index
        for band in range(self.bands if workspace else 0):
            for index in range(self.member_count):
                kernel = <PreparedKernel>self.bind(outer, workspace, band, index, operands, &row)
                status = kernel.run_from(operands, row)
                if status != DONE:
                    error = kernel.error(status, operands)
                    add_site(error, self.kept[index][3])
                    return error
        return PreparedKernel.error(self, status, outer)


cdef inline bint must_stop(Run* run) noexcept nogil:
    if not run.is_stopped and is_interrupted():
        run.is_stopped = True
    return run.is_stopped


cdef int run_chunk(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef Run* run = <Run*>context
    cdef char* workspace
    cdef int status = DONE, count = (<BandsKernel>run.kernel).member_count
    while status == DONE and first < last:
        if must_stop(run):
            return INTERRUPTED
        workspace = thread_workspace((<BandsKernel>run.kernel).workspace_bytes)
        status = (<BandsKernel>run.kernel).run_members(run.operands, workspace, first, 0, count)
        first += 1
    return status


cdef int run_in_turns(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """Runs the last member in band order. Even a failed band ends its turn, or others hang."""
    cdef Run* run = <Run*>context
    cdef char* workspace
    cdef int status = DONE, count = (<BandsKernel>run.kernel).member_count
    cdef Py_ssize_t band
    while status == DONE:
        if must_stop(run):
            return INTERRUPTED
        workspace = thread_workspace((<BandsKernel>run.kernel).workspace_bytes)
        band = take_turn(&run.turns)
        if band >= (<BandsKernel>run.kernel).bands:
            break
        status = (<BandsKernel>run.kernel).run_members(run.operands, workspace, band, 0, count - 1)
        wait_for_turn(&run.turns, band)
        if status == DONE:
            status = (<BandsKernel>run.kernel).run_members(
                run.operands, workspace, band, count - 1, count
            )
        end_turn(&run.turns)
    return status

"""The segments of a call: runs of CPU kernels, replayed without the GIL, and steps in Python."""

from mgbcore._errors import add_site
from mgbcore._ext.cpu.threads import swap_thread_limit

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from cpython.pyport cimport PY_SSIZE_T_MAX

from mgbcore._ext.core.tensor cimport Tensor, new_tensor
from mgbcore._ext.cpu.kernel cimport (
    DONE, INTERRUPTED, MAX_STEP_OPERANDS, WORK_WITHOUT_GIL, PreparedKernel, zeroed,
)

cdef enum:
    WORK_BETWEEN_SIGNALS = 256 << 20  # some tens of milliseconds


@cython.final
cdef class KernelRun:
    """KernelRun(steps)

    A step is a prepared kernel, the (slot, byte offset) of each of its operands, and its site.
    """

    def __cinit__(self, list steps not None):
        cdef PreparedKernel kernel
        cdef Operand* operand
        cdef double work = 0
        self.kernels = [step[0] for step in steps]
        self.sites = [step[2] for step in steps]
        self.steps = <Step*>zeroed(len(steps), sizeof(Step))
        self.operands = <Operand*>zeroed(sum([len(step[1]) for step in steps]), sizeof(Operand))
        operand = self.operands
        for kernel, addresses, _ in steps:
            if not len(addresses) == kernel.operand_count <= MAX_STEP_OPERANDS:
                raise ValueError(f"{kernel.operand_count} operands are needed, got {addresses}")
            self.steps[self.count] = Step(<PyObject*>kernel, operand)
            self.count += 1
            work += kernel.work
            self.reports_errors = kernel.reports_errors or self.reports_errors
            for slot, offset in addresses:
                operand[0] = Operand(slot, offset)
                operand += 1
        self.releases_gil = work >= WORK_WITHOUT_GIL

    def __dealloc__(self):
        PyMem_Free(self.steps)
        PyMem_Free(self.operands)

    cdef Py_ssize_t workspace_bytes(self, int threads) noexcept:
        cdef Py_ssize_t index, most = 0
        for index in range(self.count):
            most = max(most, (<PreparedKernel>self.steps[index].kernel).workspace_bytes(threads))
        return most

    cdef Py_ssize_t first_using(self, Py_ssize_t low, Py_ssize_t high) noexcept:
        """The index of the first step with an operand in slots [low, high), else the step count."""
        cdef Py_ssize_t index, position
        for index in range(self.count):
            for position in range((<PreparedKernel>self.steps[index].kernel).operand_count):
                if low <= self.steps[index].operands[position].slot < high:
                    return index
        return self.count

    cdef int run(self, char** slots, Py_ssize_t last_stop=PY_SSIZE_T_MAX) except -1:
        """Runs the steps. Signals are handled only before those with an index up to `last_stop`."""
        if self.reports_errors is None or not self.reports_errors():
            return run_steps(self, slots, last_stop)
        limit = swap_thread_limit(1)  # other threads do not share this one's error settings
        try:
            return run_steps(self, slots, last_stop)
        finally:
            swap_thread_limit(limit)


cdef int run_steps(KernelRun run, char** slots, Py_ssize_t last_stop) except -1:
    cdef char* operands[MAX_STEP_OPERANDS]
    cdef Py_ssize_t reached = 0
    cdef int status = DONE
    while status == DONE and reached < run.count:
        if 0 < reached <= last_stop:
            PyErr_CheckSignals()
        if run.releases_gil:
            with nogil:
                status = replay(run.steps, run.count, slots, &reached)
        else:
            status = replay(run.steps, run.count, slots, &reached)
    if status == INTERRUPTED:
        return -1
    if status != DONE:
        bind(&run.steps[reached], slots, operands)
        error = (<PreparedKernel>run.kernels[reached]).error(status, operands)
        add_site(error, run.sites[reached])
        raise error
    return 0


@cython.final
cdef class HostStep:
    """HostStep(function, operands, binds, site)

    Calls `function` with a tensor for each (slot, byte offset, layout). If `binds` is a slot, the
    tensor that it returns is that slot's memory for the rest of the call.
    """

    def __cinit__(self, function, list operands not None, binds, site):
        self.function, self.operands, self.binds, self.site = function, operands, binds, site

    cdef run(self, list owners, char** slots):
        cdef list tensors = []
        cdef Py_ssize_t slot, offset
        cdef Tensor owner, tensor
        for slot, offset, layout in self.operands:
            owner = owners[slot]
            tensor = new_tensor(owner.storage, slots[slot] + offset, layout, owner.writable)
            tensor.gpu_device = owner.gpu_device
            tensors.append(tensor)
        try:
            returned = self.function(*tensors)
        except (ValueError, IndexError, AssertionError) as error:
            add_site(error, self.site)
            raise
        if self.binds is not None:
            owner = owners[self.binds] = returned
            slots[<Py_ssize_t>self.binds] = owner.data


cdef int replay(
    const Step* steps, Py_ssize_t count, char** slots, Py_ssize_t* reached
) noexcept nogil:
    """Runs steps from `reached` on, until the end, a failure, or the next check for signals."""
    cdef char* operands[MAX_STEP_OPERANDS]
    cdef const Step* step
    cdef double work = 0
    cdef int status
    while reached[0] < count and work < WORK_BETWEEN_SIGNALS:
        step = &steps[reached[0]]
        bind(step, slots, operands)
        status = (<PreparedKernel>step.kernel).run(operands)
        if status != DONE:
            return status
        work += (<PreparedKernel>step.kernel).work
        reached[0] += 1
    return DONE


cdef inline void bind(const Step* step, char** slots, char** operands) noexcept nogil:
    cdef int position
    for position in range((<PreparedKernel>step.kernel).operand_count):
        operands[position] = slots[step.operands[position].slot] + step.operands[position].offset

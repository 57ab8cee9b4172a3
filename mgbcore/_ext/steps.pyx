"""A run of prepared kernels, replayed in one loop without the GIL."""

from mgbcore._errors import locate

cimport cython
from cpython.mem cimport PyMem_Free

from mgbcore._ext.kernel cimport DONE, WORK_WITHOUT_GIL, Kernel, zeroed
from mgbcore._ext.threads cimport run_parts, team_size

cdef enum:
    MAX_STEP_OPERANDS = 128

cdef struct Together:
    const Step* steps
    char** slots
    int statuses[2]


@cython.final
cdef class KernelRun:
    """KernelRun(steps)

    A step is a kernel, its operands' (slot, byte offset), its site, and whether it and the next
    may run at once.
    """

    def __cinit__(self, list steps not None):
        cdef Kernel kernel
        cdef Operand* operand
        cdef double work = 0
        self.kernels = [step[0] for step in steps]
        self.sites = [step[2] for step in steps]
        self.steps = <Step*>zeroed(len(steps), sizeof(Step))
        self.operands = <Operand*>zeroed(sum([len(step[1]) for step in steps]), sizeof(Operand))
        operand = self.operands
        for kernel, places, _, is_beside_next in steps:
            if not len(places) == kernel.operand_count <= MAX_STEP_OPERANDS:
                raise ValueError(f"a kernel needs {kernel.operand_count} operands, got {places}")
            self.steps[self.count] = Step(
                <PyObject*>kernel, operand, is_beside_next and self.count + 1 < len(steps)
            )
            self.count += 1
            work += kernel.work
            for slot, offset in places:
                operand[0] = Operand(slot, offset)
                operand += 1
        self.releases_gil = work >= WORK_WITHOUT_GIL

    def __dealloc__(self):
        PyMem_Free(self.steps)
        PyMem_Free(self.operands)

    cdef int run(self, char** slots) except -1:
        cdef char* operands[MAX_STEP_OPERANDS]
        cdef Py_ssize_t reached = 0
        cdef int status
        if self.releases_gil:
            with nogil:
                status = replay(self.steps, self.count, slots, &reached)
        else:
            status = replay(self.steps, self.count, slots, &reached)
        if status != DONE:
            bind(&self.steps[reached], slots, operands)
            error = (<Kernel>self.kernels[reached]).error(status, operands)
            locate(error, self.sites[reached])
            raise error
        return 0


cdef int replay(
    const Step* steps, Py_ssize_t count, char** slots, Py_ssize_t* reached
) noexcept nogil:
    cdef Together together
    cdef Py_ssize_t first = 0, index
    together.slots = slots
    while first < count:
        together.steps = &steps[first]
        if steps[first].is_beside_next:
            run_parts(run_steps, &together, 2, team_size((<Kernel>steps[first].kernel).work))
        else:
            run_steps(&together, 0, 1)
        for index in range(1 + steps[first].is_beside_next):
            if together.statuses[index] != DONE:
                reached[0] = first + index
                return together.statuses[index]
        first += 1 + steps[first].is_beside_next
    return DONE


cdef int run_steps(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef Together* together = <Together*>context
    cdef char* operands[MAX_STEP_OPERANDS]
    cdef Py_ssize_t index
    for index in range(first, last):
        bind(&together.steps[index], together.slots, operands)
        together.statuses[index] = (<Kernel>together.steps[index].kernel).run(operands)
    return DONE


cdef inline void bind(const Step* step, char** slots, char** operands) noexcept nogil:
    cdef int position
    for position in range((<Kernel>step.kernel).operand_count):
        operands[position] = slots[step.operands[position].slot] + step.operands[position].offset

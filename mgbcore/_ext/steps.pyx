"""A run of prepared kernels, replayed in one loop without the GIL."""

from mgbcore._errors import locate

cimport cython
from cpython.mem cimport PyMem_Free

from mgbcore._ext.kernel cimport DONE, WORK_WITHOUT_GIL, Kernel, zeroed

cdef enum:
    MAX_STEP_OPERANDS = 128


@cython.final
cdef class KernelRun:
    """KernelRun(steps): each is a kernel, its operands' (slot, byte offset) and its site."""

    def __cinit__(self, list steps not None):
        cdef Kernel kernel
        cdef Operand* operand
        cdef double work = 0
        self.kernels = [step[0] for step in steps]
        self.sites = [step[2] for step in steps]
        self.steps = <Step*>zeroed(len(steps), sizeof(Step))
        self.operands = <Operand*>zeroed(sum([len(step[1]) for step in steps]), sizeof(Operand))
        operand = self.operands
        for kernel, places, _ in steps:
            if not len(places) == kernel.operand_count <= MAX_STEP_OPERANDS:
                raise ValueError(f"a kernel needs {kernel.operand_count} operands, got {places}")
            self.steps[self.count] = Step(<PyObject*>kernel, operand)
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
                status = replay(self.steps, self.count, slots, operands, &reached)
        else:
            status = replay(self.steps, self.count, slots, operands, &reached)
        if status != DONE:
            error = (<Kernel>self.kernels[reached]).error(status, operands)
            locate(error, self.sites[reached])
            raise error
        return 0


cdef int replay(
    const Step* steps, Py_ssize_t count, char** slots, char** operands, Py_ssize_t* reached
) noexcept nogil:
    cdef const Step* step
    cdef Py_ssize_t index
    cdef int position, status
    for index in range(count):
        step = &steps[index]
        for position in range((<Kernel>step.kernel).operand_count):
            operand = step.operands[position]
            operands[position] = slots[operand.slot] + operand.offset
        status = (<Kernel>step.kernel).run(operands)
        if status != DONE:
            reached[0] = index
            return status
    return DONE

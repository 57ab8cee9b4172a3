"""A planned program, ready to run: kernel runs with host steps between them."""

from mgbcore._errors import locate

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free

from mgbcore._ext.convert cimport as_tensor
from mgbcore._ext.kernel cimport zeroed
from mgbcore._ext.layout cimport TensorLayout
from mgbcore._ext.steps cimport KernelRun
from mgbcore._ext.tensor cimport Tensor, may_overlap, new_tensor, uninitialized

# A host step needs an owner even for an empty temporary.
cdef Tensor NO_ARENA = as_tensor(bytearray(1))


@cython.final
cdef class HostStep:
    """HostStep(function, operands, binds, site)

    Calls `function` with a tensor for each (slot, byte offset, layout). If `binds` is a slot, the
    tensor that it returns is that slot's memory for the rest of the call.
    """

    cdef object function, binds, site
    cdef list operands

    def __cinit__(self, function, list operands not None, binds, site):
        self.function, self.operands, self.binds, self.site = function, operands, binds, site

    cdef run(self, list owners, char** slots):
        cdef list tensors = []
        cdef Py_ssize_t slot, offset
        cdef Tensor owner
        for slot, offset, layout in self.operands:
            owner = owners[slot]
            tensors.append(new_tensor(owner.storage, slots[slot] + offset, layout, owner.writable))
        try:
            returned = self.function(*tensors)
        except (ValueError, IndexError) as error:
            locate(error, self.site)
            raise
        if self.binds is not None:
            owner = owners[self.binds] = returned
            slots[<Py_ssize_t>self.binds] = owner.data


@cython.final
cdef class Executable:
    """Executable(inputs, constants, results, arena_bytes, bound_slots, stages, arenas)

    Slots are numbered: inputs, constants, results, the arena, then those that host steps bind.
    `inputs` and `results` are layouts. Each call has its own arena, so threads may share this.
    """

    def __cinit__(
        self, list inputs, list constants, list results, arena_bytes, bound_slots, list stages,
        Arenas arenas not None,
    ):
        self.inputs, self.constants, self.results, self.stages = inputs, constants, results, stages
        self.arena_bytes, self.arenas = arena_bytes, arenas
        self.slot_count = len(inputs) + len(constants) + len(results) + 1 + bound_slots

    cpdef list run(self, list inputs, list outs):
        """Returns the results. Each goes straight into its entry of `outs` where that is safe."""
        cdef list owners = inputs + self.constants
        cdef Py_ssize_t first_result = len(owners), index
        cdef TensorLayout layout
        cdef Tensor owner, arena = NO_ARENA
        if [(<Tensor?>tensor).layout for tensor in inputs] != self.inputs:
            raise ValueError(f"the program was planned for inputs {self.inputs}")
        for index, layout in enumerate(self.results):
            if outs is not None and can_write(outs[index], layout, owners):
                owners.append(outs[index])
            else:
                owners.append(uninitialized(layout))
        cdef char** slots = <char**>zeroed(self.slot_count, sizeof(char*))
        try:
            if self.arena_bytes:
                arena = self.arenas.take(self.arena_bytes)
            owners.append(arena)
            for index, owner in enumerate(owners):
                slots[index] = owner.data
            owners += [None] * (self.slot_count - len(owners))
            for stage in self.stages:
                if isinstance(stage, KernelRun):
                    (<KernelRun>stage).run(slots)
                else:
                    (<HostStep?>stage).run(owners, slots)
                PyErr_CheckSignals()
        finally:
            PyMem_Free(slots)
            if arena is not NO_ARENA:
                self.arenas.idle.append(arena)
        return owners[first_result:first_result + len(self.results)]


cdef bint can_write(Tensor out, TensorLayout planned, list others) except -1:
    cdef int axis
    for axis in range(planned.ndim):
        if planned.lengths[axis] > 1 and out.layout.strides[axis] != planned.strides[axis]:
            return False
    return not any([may_overlap(out, other) for other in others])

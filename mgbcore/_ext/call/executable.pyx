"""A planned program, ready to run: a list of segments, and the memory that they work on."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from libc.stdint cimport intptr_t

from mgbcore._ext.call.steps cimport HostStep, KernelRun
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor, may_overlap, uninitialized
from mgbcore._ext.cpu.kernel cimport zeroed
from mgbcore._ext.cpu.signals cimport allow_interruption
from mgbcore._ext.cpu.threads cimport current_limit


@cython.final
cdef class Executable:
    """Executable(inputs, constants, results, arena_sizes, bound_slots, segments, arenas)

    A slot holds one base address. Slots are numbered: inputs, constants, results, arenas, then
    those that host steps bind. An input is a layout, a result is (layout, device) and an arena is
    (bytes, device, whether the kernels' workspace follows it). Each call has its own arenas, so
    threads may share an executable.
    """

    def __cinit__(
        self, list inputs, list constants, list results, list arena_sizes, bound_slots,
        list segments, Arenas arenas not None,
    ):
        self.inputs, self.constants, self.results = inputs, constants, results
        self.segments, self.arena_sizes, self.arenas = segments, arena_sizes, arenas
        self.slot_count = len(inputs) + len(constants) + len(results) + len(arena_sizes)
        self.slot_count += bound_slots

    cpdef list run(self, list inputs, list outs):
        """Returns the results. Each goes straight into its entry of `outs` where that is safe."""
        return self.execute(inputs, outs, False)

    def indirect_results(self, list inputs, list outs):
        """The numbers of the results that `run` would make apart, and not in their `outs`."""
        cdef list others = inputs + self.constants, found = []
        for index, (layout, device) in enumerate(self.results):
            if can_write(outs[index], layout, device, others):
                others.append(outs[index])
            else:
                found.append(index)
        return tuple(found)

    cdef bint suits(self, list targets) except -1:
        """Whether these have the layouts that were planned for the last results."""
        cdef Py_ssize_t index
        cdef Tensor target
        for index, target in enumerate(targets, len(self.results) - len(targets)):
            if not target.layout.equals((<tuple>self.results[index])[0]):
                return False
        return True

    cpdef list run_into(self, list inputs, list targets, list hazards):
        """Writes the last results into `targets`, of the planned layouts, and returns the others.

        `hazards[i]` maps each input that is read while result i is written to whether the two may
        share an address. If they overlap in any other way, nothing runs and this returns None.
        """
        cdef Py_ssize_t count = len(self.results) - len(targets), index
        cdef Tensor target, read
        if not self.suits(targets):
            raise ValueError(f"the program was planned for results {self.results[count:]}")
        for index, target in enumerate(targets, count):
            for number, may_coincide in (<dict>hazards[index]).items():
                read = inputs[number]
                if may_overlap(read, target) and not (may_coincide and read.data == target.data):
                    return None
        return self.execute(inputs, [None] * count + targets, True)[:count]

    cdef list execute(self, list inputs, list outs, bint are_checked):
        cdef list owners = inputs + self.constants
        cdef Py_ssize_t first_result = len(owners), index
        cdef TensorLayout layout
        cdef Tensor owner
        cdef list taken = []
        if not have_layouts(inputs, self.inputs):
            raise ValueError(f"the program was planned for inputs {self.inputs}")
        for index, (layout, device) in enumerate(self.results):
            out = None if outs is None else outs[index]
            if out is not None and (are_checked or can_write(out, layout, device, owners)):
                owners.append(out)
            else:
                owners.append(uninitialized(layout, device))
        cdef char** slots = <char**>zeroed(self.slot_count, sizeof(char*))
        # A signal may stop a kernel only if that cannot leave the caller's `outs` half written.
        cdef bint was_allowed = allow_interruption(outs is None)
        try:
            for nbytes, device, has_workspace in self.arena_sizes:
                if has_workspace:
                    taken.append(self.arena_with_workspace(nbytes, device))
                else:
                    taken.append(self.arenas.take(nbytes, device))
            owners += taken
            for index, owner in enumerate(owners):
                slots[index] = owner.data
            owners += [None] * (self.slot_count - len(owners))
            written = 0 if outs is None else len(self.results)
            run_segments(self.segments, owners, slots, first_result, first_result + written)
        finally:
            allow_interruption(was_allowed)
            PyMem_Free(slots)
            for owner in taken:
                self.arenas.give_back(owner)
        return owners[first_result:first_result + len(self.results)]

    cdef Tensor arena_with_workspace(self, Py_ssize_t nbytes, device):
        """The workspace is as large as the threads that this call may use can fill."""
        cdef int threads = current_limit()
        cdef Py_ssize_t most = 0
        for segment in self.segments:
            if isinstance(segment, KernelRun):
                most = max(most, (<KernelRun>segment).workspace_bytes(threads))
        cdef Tensor arena = self.arenas.take(nbytes + most, device)
        (<intptr_t*>(arena.data + nbytes))[0] = threads
        return arena


cdef int run_segments(
    list segments, list owners, char** slots, Py_ssize_t low, Py_ssize_t high
) except -1:
    """Signals are put off once a step uses slots [low, high), which are the caller's outputs."""
    cdef bint is_writing = False
    cdef Py_ssize_t first
    for segment in segments:
        if not isinstance(segment, KernelRun):
            if low < high:
                is_writing |= any([low <= x[0] < high for x in (<HostStep?>segment).operands])
            (<HostStep?>segment).run(owners, slots)
        elif low == high:
            (<KernelRun>segment).run(slots)
        else:
            first = 0 if is_writing else (<KernelRun>segment).first_using(low, high)
            (<KernelRun>segment).run(slots, first)
            is_writing |= first < (<KernelRun>segment).count
        if not is_writing:
            PyErr_CheckSignals()
    return 0


cdef bint have_layouts(list tensors, list layouts) except -1:
    cdef Py_ssize_t index
    if len(tensors) != len(layouts):
        return False
    for index in range(len(tensors)):
        if not (<Tensor?>tensors[index]).layout.equals(layouts[index]):
            return False
    return True


cdef bint can_write(Tensor out, TensorLayout planned, device, list others) except -1:
    cdef int axis
    if out.device.gpu != device.gpu:
        return False
    for axis in range(planned.ndim):
        if planned.lengths[axis] > 1 and out.layout.strides[axis] != planned.strides[axis]:
            return False
    return not any([may_overlap(out, other) for other in others])

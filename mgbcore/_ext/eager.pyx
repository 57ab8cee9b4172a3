"""The eager call: find the prepared kernels for an operator and its layouts, and run them."""

from contextvars import ContextVar

cimport cython
from cpython.contextvars cimport get_value
from cpython.mem cimport PyMem_Free

from mgbcore._ext.cache cimport BoundedCache
from mgbcore._ext.convert cimport as_target
from mgbcore._ext.kernel cimport zeroed
from mgbcore._ext.layout cimport TensorLayout
from mgbcore._ext.steps cimport HostStep, KernelRun
from mgbcore._ext.tensor cimport Tensor, may_overlap, uninitialized

cdef enum:
    FEW_SLOTS = 16
    MAX_CACHED_INPUTS = 64  # bounds the size of an entry

# The innermost trace; each trace remembers the one around it.
cdef object innermost_trace = ContextVar("mgbcore.trace", default=None)
active_trace = innermost_trace


@cython.final
cdef class PreparedCall:
    """PreparedCall(result layout, stages, overwritable)

    Slot 0 is the result and the others are the inputs. The result may be the very same elements
    as any of the first `overwritable` inputs.
    """

    cdef TensorLayout result
    cdef list stages
    cdef Py_ssize_t overwritable

    def __cinit__(self, TensorLayout result not None, list stages not None, overwritable):
        self.result, self.stages, self.overwritable = result, stages, overwritable

    cdef bint can_write(self, Tensor out, tuple inputs) except -1:
        cdef Tensor tensor
        cdef Py_ssize_t index
        if out.layout.code != self.result.code:
            return False
        for index, tensor in enumerate(inputs):
            if may_overlap(out, tensor):
                if not (index < self.overwritable and out.data == tensor.data):
                    return False
                if not out.layout.equals(tensor.layout):
                    return False
        return True

    cdef int run(self, Tensor result, tuple inputs) except -1:
        cdef char* few[FEW_SLOTS]
        cdef char** slots = few
        cdef Py_ssize_t index
        if len(inputs) >= FEW_SLOTS:
            slots = <char**>zeroed(len(inputs) + 1, sizeof(char*))
        slots[0] = result.data
        for index in range(len(inputs)):
            slots[index + 1] = (<Tensor>inputs[index]).data
        try:
            for stage in self.stages:
                if isinstance(stage, KernelRun):
                    (<KernelRun>stage).run(slots)
                else:
                    (<HostStep?>stage).run([result, *inputs], slots)
            return 0
        finally:
            if slots != few:
                PyMem_Free(slots)


@cython.final
cdef class Dispatcher:
    """Dispatcher(prepare, interpret, settle, maxsize)

    `prepare(operator, input layouts, layout of out or None, device or None)` makes a PreparedCall.
    `interpret(operator, inputs, out)` runs an operator that is not plain.
    `settle(operator, inputs, out)` gives the device of a call that involves a GPU, and its inputs
    there.
    """

    cdef object prepare, interpret, settle
    cdef readonly BoundedCache cache

    def __cinit__(self, prepare, interpret, settle, Py_ssize_t maxsize):
        self.prepare, self.interpret, self.settle = prepare, interpret, settle
        self.cache = BoundedCache(maxsize)

    def __call__(self, operator, *inputs, out=None):
        """Runs the operator, or records it if a trace is active."""
        for value in inputs:
            if not isinstance(value, Tensor):
                inputs = tuple(operator.coerce(*inputs))
                break
        if out is not None:
            out = as_target(out, operator.name)
        trace = get_value(innermost_trace)
        if trace is not None:
            return trace.record(operator, inputs, out)
        if not operator.is_plain:
            return self.interpret(operator, inputs, out)
        return self.run_kernels(operator, inputs, out)

    cpdef Tensor run_kernels(self, operator, tuple inputs, Tensor out):
        device = None
        if involves_gpu(operator, inputs, out):
            device, inputs = self.settle(operator, inputs, out)
        cdef TensorLayout target = None if out is None else out.layout
        cdef PreparedCall call = self.find(operator, inputs, target, device)
        if out is None:
            out = uninitialized(call.result, device)
            out.is_scalar = call.result.ndim == 0 and operator.gives_scalars
        elif not out.require_data("a write") and not call.can_write(out, inputs):
            out[...] = self.run_kernels(operator, inputs, None)
            return out
        call.run(out, inputs)
        return out

    cdef PreparedCall find(self, operator, tuple inputs, TensorLayout out, device):
        cdef list parts = [operator.identity, out, device]
        cdef Tensor tensor
        for tensor in inputs:
            tensor.require_data("an operator")
            parts.append(tensor.layout)
        key = tuple(parts)
        call = self.cache.get(key)
        if call is None:
            call = self.prepare(operator, key[3:], out, device)
            if len(inputs) <= MAX_CACHED_INPUTS:
                self.cache.put(key, call)
        return call


cdef bint involves_gpu(operator, tuple inputs, Tensor out) except -1:
    cdef Tensor tensor
    for tensor in inputs:
        if tensor.gpu_device is not None:
            return True
    return operator.destination is not None if out is None else out.gpu_device is not None

"""The eager call: find the prepared kernels for an operator and its layouts, and run them."""

from contextvars import ContextVar
from functools import partial

cimport cython
cimport numpy as cnp
from cpython.contextvars cimport get_value
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.mem cimport PyMem_Free

from mgbcore._ext.call.steps cimport HostStep, KernelRun
from mgbcore._ext.core.cache cimport BoundedCache
from mgbcore._ext.core.convert cimport as_target, as_tensor
from mgbcore._ext.core.dtypes cimport MGB_FLOAT32, MGB_FLOAT64
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor, may_overlap, uninitialized
from mgbcore._ext.cpu.kernel cimport zeroed
from mgbcore._ext.shapes.classes cimport ShapeClasses

cdef enum:
    FEW_SLOTS = 16
    MAX_CACHED_INPUTS = 64  # bounds the size of an entry
    RECENT_CALLS = 256
    MAX_RECENT_INPUTS = 4

# The innermost trace; each trace remembers the one around it.
cdef object innermost_trace = ContextVar("mgbcore.trace", default=None)
active_trace = innermost_trace


@cython.final
cdef class PreparedCall:
    """PreparedCall(result layout, segments, overwritable)

    Slot 0 is the result and the others are the inputs. The result may overwrite any of the first
    `overwritable` inputs, if the two have the same address and layout.
    """

    cdef TensorLayout result
    cdef list segments
    cdef Py_ssize_t overwritable

    def __cinit__(self, TensorLayout result not None, list segments not None, overwritable):
        self.result, self.segments, self.overwritable = result, segments, overwritable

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
            for segment in self.segments:
                if isinstance(segment, KernelRun):
                    (<KernelRun>segment).run(slots)
                else:
                    (<HostStep?>segment).run([result, *inputs], slots)
            return 0
        finally:
            if slots != few:
                PyMem_Free(slots)


@cython.final
@cython.internal
cdef class RecentCall:
    """A CPU call that can be repeated without running any Python. A later call matches if it has
    the same operator object, equal layouts and equal ints. Its floats may have any value.
    """

    cdef object operator
    cdef tuple expected  # for each input: a layout, an int, or None for a float
    cdef tuple numbers  # the tensors that the Python numbers became
    cdef TensorLayout out
    cdef PreparedCall call
    cdef bint gives_scalar
    cdef object generation  # the cache's when this was made; clearing the cache makes this stale

    cdef tuple match(self, tuple given):
        """The inputs as tensors, or None if they do not match the remembered call."""
        cdef Py_ssize_t index
        if len(given) != len(self.expected):
            return None
        for index in range(len(given)):
            if not is_like(given[index], self.expected[index]):
                return None
        if self.numbers is None:
            return given
        return tuple([
            value if isinstance(value, Tensor) else as_number(value, number)
            for value, number in zip(given, self.numbers)
        ])


cdef inline bint is_like(value, expected) except -1:
    if isinstance(value, Tensor) and type(expected) is TensorLayout:
        return (<Tensor>value).is_on_host() and (<Tensor>value).layout.equals(expected)
    if expected is None:
        return type(value) is float
    return type(value) is int and type(expected) is int and value == expected


cdef inline Tensor as_number(value, Tensor earlier):
    if type(value) is int:
        return earlier
    cdef Tensor number = uninitialized(earlier.layout)
    if number.layout.code == MGB_FLOAT32:
        (<float*>number.data)[0] = <float>PyFloat_AS_DOUBLE(value)
    else:
        (<double*>number.data)[0] = PyFloat_AS_DOUBLE(value)
    return number


cdef inline Py_ssize_t recent_index(operator, tuple given) except -1:
    cdef size_t mixed = <size_t><void*>operator
    for value in given:
        if isinstance(value, Tensor):
            mixed = mixed * 1000003U + (<Tensor>value).layout.hash
        elif type(value) is int:
            mixed = mixed * 1000003U + hash(value)
    return (mixed * 0x9e3779b97f4a7c15ULL >> 32) % RECENT_CALLS


@cython.final
cdef class Dispatcher:
    """Dispatcher(prepare, interpret, settle, maxsize)

    `prepare(operator, device or None, input layouts, layout of out or None)` makes a PreparedCall.
    `interpret(operator, inputs, out)` runs an operator that has no static kernels.
    `settle(operator, inputs, out)` chooses the device of a call that involves a GPU, and returns
    it with the inputs moved there.
    """

    cdef object prepare, interpret, settle
    cdef readonly BoundedCache cache
    cdef list recent

    def __cinit__(self, prepare, interpret, settle, Py_ssize_t maxsize):
        self.prepare, self.interpret, self.settle = prepare, interpret, settle
        self.cache, self.recent = BoundedCache(maxsize), [None] * RECENT_CALLS

    def __call__(self, operator, *given, out=None):
        """Runs the operator, or records it if a trace is active."""
        for value in given:
            if type(value) is cnp.ndarray:
                given = tuple([as_tensor(x) if type(x) is cnp.ndarray else x for x in given])
                break
        if out is not None:
            out = as_target(out, operator.name)
        trace = get_value(innermost_trace)
        result = self.repeat(operator, given, out) if trace is None else None
        if result is not None:
            return result
        inputs = given
        for value in given:
            if not isinstance(value, Tensor):
                inputs = tuple(operator.coerce(*given))
                break
        if trace is not None:
            return trace.record(operator, inputs, out)
        if not operator.has_static_kernels:
            return self.interpret(operator, inputs, out)
        return self.run_and_remember(operator, inputs, out, given)

    cdef Tensor repeat(self, operator, tuple given, Tensor out):
        cdef RecentCall recent = self.recent[recent_index(operator, given)]
        if recent is None or recent.operator is not operator:
            return None
        if recent.generation is not self.cache.generation or (out is None) != (recent.out is None):
            return None
        cdef tuple inputs = recent.match(given)
        if inputs is None:
            return None
        if out is None:
            out = uninitialized(recent.call.result)
            out.is_scalar = recent.gives_scalar
        elif not (is_like(out, recent.out) and recent.call.can_write(out, inputs)):
            return None
        recent.call.run(out, inputs)
        return out

    cdef remember(self, operator, tuple given, tuple inputs, TensorLayout out, PreparedCall call):
        cdef list expected = [], numbers = []
        cdef Tensor tensor
        for value, tensor in zip(given, inputs):
            is_float = type(value) is float and tensor.layout.code in (MGB_FLOAT32, MGB_FLOAT64)
            if not (value is tensor or type(value) is int or is_float):
                return
            expected.append(tensor.layout if value is tensor else None if is_float else value)
            numbers.append(None if value is tensor else tensor)
        cdef RecentCall recent = RecentCall.__new__(RecentCall)
        recent.operator, recent.expected, recent.out = operator, tuple(expected), out
        recent.numbers = None if inputs is given else tuple(numbers)
        recent.call, recent.generation = call, self.cache.generation
        recent.gives_scalar = call.result.ndim == 0 and operator.gives_scalars
        self.recent[recent_index(operator, given)] = recent

    cpdef Tensor run_kernels(self, operator, tuple inputs, Tensor out):
        return self.run_and_remember(operator, inputs, out, None)

    cdef Tensor run_and_remember(self, operator, tuple inputs, Tensor out, tuple given):
        """`given` holds the inputs before coercion, or None if the call is not to be repeated."""
        device = None
        if involves_gpu(operator, inputs, out):
            device, inputs = self.settle(operator, inputs, out)
        cdef TensorLayout target = None if out is None else out.layout
        cdef PreparedCall call = self.find(operator, inputs, target, device)
        if given is not None and device is None and len(given) <= MAX_RECENT_INPUTS:
            self.remember(operator, given, inputs, target, call)
        if out is None:
            out = uninitialized(call.result, device)
            out.is_scalar = call.result.ndim == 0 and operator.gives_scalars
        elif not out.require_data("a write") and not call.can_write(out, inputs):
            out[...] = self.run_kernels(operator, inputs, None)
            return out
        call.run(out, inputs)
        return out

    cdef PreparedCall find(self, operator, tuple inputs, TensorLayout out, device):
        cdef list parts = [operator._identity, out, device]
        cdef Tensor tensor
        for tensor in inputs:
            tensor.require_data("an operator")
            parts.append(tensor.layout)
        key = tuple(parts)
        call = self.cache.get(key)
        if call is None:
            if len(inputs) > MAX_CACHED_INPUTS:
                return self.prepare(operator, device, key[3:], out)
            call = self.for_new_shape(key, operator, device, key[3:], out)
        return call

    cdef PreparedCall for_new_shape(self, key, operator, device, tuple layouts, TensorLayout out):
        cdef TensorLayout layout
        cdef size_t forms = out is None
        for layout in layouts:
            forms = forms * 1000003U + (layout.ndim << 8 | layout.code)
        form_key = key[0], device, forms
        cdef ShapeClasses classes = self.cache.get(form_key)
        if classes is None:
            self.cache.put(form_key, classes := ShapeClasses())
        call = classes.find((layouts, out))
        if call is None:
            call = classes.make(partial(self.prepare, operator, device), (layouts, out))
            self.cache.put(key, call)
        else:
            self.cache.put_on_trial(key, call)
        return call


cdef bint involves_gpu(operator, tuple inputs, Tensor out) except -1:
    cdef Tensor tensor
    for tensor in inputs:
        if tensor.gpu_device is not None:
            return True
    return operator.destination is not None if out is None else out.gpu_device is not None

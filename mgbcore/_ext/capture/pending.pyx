# cython: boundscheck=False, wraparound=False
"""Work that has been recorded and not yet done: deferred calls, and the values between them.

A *value* is the contents of one block of memory at one time, so a write makes a new one. An
*operand* is a view of a value. References run only from a value to what it is computed from, so
work that Python can no longer reach is freed at once, and never runs.
"""

import os

import numpy as np

from mgbcore import _errors

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdlib cimport qsort
from libc.string cimport memcmp

from mgbcore._ext.capture.words cimport Words
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor, new_tensor

cdef extern from "frameobject.h":
    ctypedef struct PyFrameObject
    ctypedef struct PyCodeObject
    PyFrameObject* PyEval_GetFrame()
    PyCodeObject* PyFrame_GetCode(PyFrameObject* frame)
    int PyFrame_GetLasti(PyFrameObject* frame)
    int PyCode_Addr2Line(PyCodeObject* code, int instruction)

# A call's site is the innermost line outside these.
cdef tuple LIBRARY_FOLDERS = tuple([os.path.dirname(x.__file__) + os.sep for x in (np, _errors)])
cdef enum:
    MAX_FREEING_DEPTH = 64
    SEARCHED_INPUTS = 32

cdef size_t numbers_given = 0
cdef int freeing_depth = 0
cdef list to_free = []
cdef void* users_code = NULL  # caches the last code object found to be outside those folders


cdef inline size_t next_number() noexcept:
    global numbers_given
    numbers_given += 1
    return numbers_given


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Value:
    pass


cdef Value existing_value(Tensor tensor, bint is_exposed):
    cdef Value value = Value.__new__(Value)
    value.tensor, value.layout, value.device = tensor, tensor.layout, tensor.gpu_device
    value.is_exposed = is_exposed
    return value


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Operand:
    """An array among the arguments of a deferred call."""

    @property
    def device(self):
        """None for the CPU."""
        return self.value.device

    @property
    def is_small(self):
        """Whether it is a number, or a dense private copy of a few elements."""
        return self.is_small_copy()

    cdef bint is_small_copy(self) noexcept:
        cdef bint is_dense = self.layout.low == 0 and self.layout.high == self.layout.size
        return is_dense and (self.kind == NUMBER or self.value.copied_from != NULL)

    @property
    def tensor(self):
        """The operand's elements, or None while they are pending."""
        return None if self.value.tensor is None else self.view()

    cdef bint is_whole(self) noexcept:
        return self.offset == 0 and self.layout.equals(self.value.layout)

    cdef Tensor view(self):
        if self.is_whole():
            return self.value.tensor
        return self.value.tensor.view(self.layout, self.offset)


cdef Operand new_operand(
    Value value, TensorLayout layout, Py_ssize_t offset, Kind kind, bint writable
):
    cdef Operand operand = Operand.__new__(Operand)
    operand.value, operand.layout, operand.offset = value, layout, offset
    operand.kind, operand.is_writable = kind, writable
    return operand


cdef Tensor with_same_layout(Tensor tensor):
    """A read-only host copy that includes the gaps between elements, and so keeps the layout."""
    cdef TensorLayout layout = tensor.layout
    cdef Py_ssize_t below = -layout.low * layout.itemsize
    cdef bytes copied = (tensor.data - below)[:below + layout.high * layout.itemsize]
    return new_tensor(copied, PyBytes_AS_STRING(copied) + below, layout, False)


@cython.final
@cython.no_gc
cdef class Result:
    """Result(kind, layout, device, is_writable=True, viewed=-1, offset=0, is_operand=False)

    An array that a call returns: a new value, or a view of one of its operands.
    """

    def __cinit__(
        self, Kind kind, TensorLayout layout not None, device, bint is_writable=True,
        Py_ssize_t viewed=-1, Py_ssize_t offset=0, bint is_operand=False,
    ):
        self.kind, self.layout, self.device, self.is_writable = kind, layout, device, is_writable
        self.viewed, self.offset, self.is_operand = viewed, offset, is_operand


@cython.final
cdef class Description:
    """Description(signature): what a call does to operands of certain layouts.

    The call's values are the new contents of the operands that it writes to, followed by its
    results that are not views. A new description gets its flags, and then `for_shapes` copies it.
    """

    def __cinit__(self, signature):
        self.signature, self.number = signature, next_number()
        self.results = self.written = self.flows = self.draws = ()

    def find_form(self, list results, bint has_shapes):
        """Gives it the same `form` as the signature's other descriptions that trace alike."""
        flags = self.may_fail, self.is_inexact, self.doubt, self.operator_count, has_shapes
        key = self.written, self.draws, tuple(results), flags
        self.form = self.signature.forms.setdefault(key, self.number)

    cpdef Description for_shapes(
        self, tuple layouts, lengths, sizes, tuple results, Py_ssize_t size, double saving
    ):
        cdef Description new = Description.__new__(Description, self.signature)
        new.layouts, new.lengths, new.sizes = layouts, lengths, sizes
        new.results, new.size, new.saving = results, size, saving
        new.form, new.doubt, new.structure = self.form, self.doubt, self.structure
        new.written, new.writes_all = self.written, self.writes_all
        new.flows, new.draws, new.operator_count = self.flows, self.draws, self.operator_count
        new.may_fail, new.is_inexact, new.is_costly = self.may_fail, self.is_inexact, self.is_costly
        new.calls_numpy, new.is_by_vector = self.calls_numpy, self.is_by_vector
        new.has_effect, new.is_blank = self.has_effect, self.is_blank
        new.is_product, new.suits_bands = self.is_product, self.suits_bands
        new.outgrows_operands, new.would_wake_blas = self.outgrows_operands, self.would_wake_blas
        return new

    cdef tuple shapes(self):
        results = tuple([(<Result>result).layout for result in self.results])
        return self.layouts, results, self.lengths, self.sizes


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class DeferredCall:
    def __dealloc__(self):
        global freeing_depth
        cdef Operand operand
        for operand in self.operands:
            operand.value.readers -= 1
        # A chain may be far longer than the C stack is deep, so part of it is freed later.
        if freeing_depth >= MAX_FREEING_DEPTH:
            to_free.append(self.operands)
        freeing_depth += 1
        operand = self.operands = None
        while freeing_depth == 1 and to_free:
            to_free.pop()
        freeing_depth -= 1


cdef DeferredCall new_call(Description description, list operands):
    global users_code
    cdef DeferredCall call = DeferredCall.__new__(DeferredCall)
    cdef PyFrameObject* running = PyEval_GetFrame()
    cdef Operand operand
    call.description, call.operands, call.number = description, operands, next_number()
    for operand in operands:
        operand.value.readers += 1
    cdef object frame = None if running == NULL else <object><PyObject*>running
    while frame is not None:
        call.code = <object><PyObject*>PyFrame_GetCode(<PyFrameObject*><PyObject*>frame)
        Py_DECREF(call.code)
        call.instruction = PyFrame_GetLasti(<PyFrameObject*><PyObject*>frame)
        if <void*>call.code == users_code or not call.code.co_filename.startswith(LIBRARY_FOLDERS):
            users_code = <void*>call.code
            break
        frame = frame.f_back
    return call


@cython.final
cdef class Walk:
    """The deferred calls that some values depend on, in the order that they were made.

    A walk stops at values that exist. Along a tape, it stops at those that have no gradient.
    """

    cdef bint goes_through(self, Value value) noexcept:
        if value.call is None:
            return False
        if self.tape:
            return value.tapes & self.tape and not value.started_tape & self.tape
        return self.passes_stored or value.tensor is None

    cdef int reach(self, Value value) except -1:
        if value.walk != self.number:
            value.walk, value.readers_in_walk = self.number, 0
            self.values.append(value)
            if self.goes_through(value):
                self.add(value.call)
        return 0

    cdef int add(self, DeferredCall call) except -1:
        if call.walk != self.number:
            call.walk = self.number
            self.calls.append(call)
        return 0

    cdef int complete(self) except -1:
        """Adds everything that the calls reached so far depend on, and sorts the calls."""
        cdef DeferredCall call
        cdef Operand operand
        cdef Py_ssize_t line
        for call in self.calls:
            for operand in call.operands:
                self.reach(operand.value)
                operand.value.readers_in_walk += 1
        if len(self.calls) > 1:
            qsort(PySequence_Fast_ITEMS(self.calls), len(self.calls), sizeof(PyObject*), by_number)
        for line, call in enumerate(self.calls):
            call.line = line
        return 0

    cdef bytes key(self, list outputs):
        """The cache key of the walk's program. Also fills in its inputs, offsets and form."""
        cdef Words words = Words.__new__(Words)
        cdef DeferredCall call
        cdef Operand operand
        cdef Py_ssize_t position
        cdef dict known = {}
        cdef bint is_written
        self.inputs, self.offsets, self.outputs = [], [], outputs
        for call in self.calls:
            words.add(call.description.form)
            for position, operand in enumerate(call.operands):
                is_written = len(call.description.written) and position in call.description.written
                self.refer(words, operand, is_written, known)
        words.add(0)
        for operand in outputs:
            self.refer(words, operand, False, known)
        for operand in self.inputs:
            words.add(operand.is_small_copy())
        words.add(len(outputs))
        self.form_bytes = words.count * sizeof(size_t)
        for call in self.calls:
            words.add(call.description.number)
        for operand in self.inputs + outputs:
            words.add(operand.layout.hash)
        for offset in self.offsets:
            words.add(<Py_ssize_t>offset)
        self.whole_key = words.joined()
        return self.whole_key

    def form_key(self):
        """The part of the key that leaves out lengths, strides and offsets."""
        return self.whole_key[:self.form_bytes]

    def shapes(self):
        """What the form leaves out, as `script.Shapes` describes it."""
        return (
            tuple([(<DeferredCall>call).description.shapes() for call in self.calls]),
            tuple([(<Operand>operand).layout for operand in self.inputs]),
            tuple([(<Operand>operand).layout for operand in self.outputs]),
            tuple(self.offsets),
        )

    def end_bytes(self):
        """The bytes of all its inputs and outputs, and of the largest of them."""
        cdef Py_ssize_t total = 0, largest = 0, nbytes
        cdef Operand operand
        for operand in self.inputs + self.outputs:
            nbytes = operand.layout.size * operand.layout.itemsize
            total, largest = total + nbytes, max(largest, nbytes)
        return total, largest

    def saving(self):
        cdef double total = 0
        for call in self.calls:
            total += (<DeferredCall>call).description.saving
        return total

    cdef int refer(self, Words words, Operand operand, bint is_written, dict known) except -1:
        cdef Value value = operand.value
        cdef Py_ssize_t line = -1, position = value.position
        cdef bint is_own = self.goes_through(value)
        # A view of an input normally becomes an input itself, so its offset is not in the key.
        cdef bint is_needed_whole = is_own or is_written or value.tapes & self.tape != 0
        cdef bint is_view = is_needed_whole and not operand.is_whole()
        cdef int part = -1
        if is_own:
            line = value.call.line
        else:
            whole = new_operand(value, value.layout, 0, operand.kind, True) if is_view else operand
            position = number_input(self.inputs, whole, known)
        if is_view:
            if is_complex_part(operand.layout, value.layout):
                part = operand.offset & 1
            self.offsets.append(operand.offset if part < 0 else operand.offset >> 1)
        words.add(<size_t>(line + 1) << 32 | <size_t>position << 3 | (part + 1) << 1 | is_view)
        if self.references is not None:
            self.references.append((line, position, is_view, part))
        return 0

    cpdef list tensors(self):
        """The inputs' elements, which must exist."""
        return [(<Operand>operand).view() for operand in self.inputs]

    def listing(self):
        """(description, site) for each call, and the references.

        There is a reference for each operand in turn and then for each output: (a call's line or -1
        for an input, the position of its value or of the input, whether it is a view of that, and 0
        or 1 for the real or imaginary part or else -1).
        """
        cdef DeferredCall call
        self.references = []
        self.key(self.outputs)
        return [(call.description, site_of(call)) for call in self.calls], self.references


cdef bint is_complex_part(TensorLayout view, TensorLayout whole) except -1:
    """Whether a view has only the real parts of complex numbers, or only the imaginary ones."""
    cdef int axis
    if 2 * view.itemsize != whole.itemsize or whole.dtype.kind != ord("c"):
        return False
    for axis in range(view.ndim):
        if view.strides[axis] & 1 and view.lengths[axis] > 1:
            return False
    return view.dtype.kind == ord("f")


cdef Walk new_walk(unsigned long long tape, bint passes_stored):
    cdef Walk walk = Walk.__new__(Walk)
    walk.number, walk.calls, walk.values = next_number(), [], []
    walk.tape, walk.passes_stored = tape, passes_stored
    return walk


cdef int by_number(const void* one, const void* other) noexcept nogil:
    cdef size_t first = (<DeferredCall>(<PyObject**>one)[0]).number
    return -1 if first < (<DeferredCall>(<PyObject**>other)[0]).number else 1


cdef object site_of(DeferredCall call):
    if call.code is None:
        return None
    line = PyCode_Addr2Line(<PyCodeObject*><PyObject*>call.code, call.instruction)
    return call.code.co_filename, line


cdef Py_ssize_t number_input(list inputs, Operand operand, dict known) except -1:
    """The operand's position among the inputs. Identical operands share one, and one load."""
    cdef Py_ssize_t position
    cdef list candidates
    if operand.kind != NUMBER:
        operand.address = address_of(operand)
        # A few inputs are quicker to search than to index.
        for position in range(min(len(inputs), SEARCHED_INPUTS)):
            if (<Operand>inputs[position]).address == operand.address:
                if are_same(inputs[position], operand):
                    return position
        if len(inputs) >= SEARCHED_INPUTS:
            candidates = known.setdefault(<size_t>operand.address, [])
            for position in candidates:
                if are_same(inputs[position], operand):
                    return position
            candidates.append(len(inputs))
    inputs.append(operand)
    return len(inputs) - 1


cdef char* address_of(Operand operand) noexcept:
    """Where its elements were found or, if they have no such place, where its value lies."""
    cdef Value value = operand.value
    cdef char* start = value.copied_from
    if start == NULL:
        start = <char*><void*>value if value.tensor is None or value.tapes else value.tensor.data
    return start + operand.offset * operand.layout.itemsize


cdef bint are_same(Operand one, Operand other) except -1:
    if not one.layout.equals(other.layout) or one.value.device is not other.value.device:
        return False
    if one.value is other.value:
        return one.offset == other.offset
    if one.value.tensor is None or other.value.tensor is None:
        return False
    if one.value.tapes or other.value.tapes:
        return False
    cdef Tensor first = one.view(), second = other.view()
    cdef Py_ssize_t low = one.layout.low * one.layout.itemsize
    cdef Py_ssize_t high = one.layout.high * one.layout.itemsize
    if first.data == second.data or NULL in (one.value.copied_from, other.value.copied_from):
        return first.data == second.data
    return memcmp(first.data + low, second.data + low, high - low) == 0

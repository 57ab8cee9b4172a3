"""The entry point of a compiled function: it watches a call, or *steps aside* and runs it plain."""

import sys

import numpy as np

from mgbcore._ext.call import eager

cimport cython
cimport numpy as cnp
from cpython.contextvars cimport get_value
from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyTypeObject

from mgbcore._ext.capture.ledger cimport Ledger
from mgbcore._ext.capture.stand_ins cimport StandIn, TensorStandIn
from mgbcore._ext.capture.tables cimport Tables
from mgbcore._ext.core.cache cimport BoundedCache
from mgbcore._ext.core.tensor cimport Tensor
from mgbcore._ext.twins.watcher cimport Watcher, current_watcher, invoke

cnp.import_array()

cdef extern from "twins/untraced.h":
    int leading_zeros "__builtin_clzll"(unsigned long long value)
    object PyObject_GenericGetDict(value, void* context)

cdef enum:
    MAX_DEPTH = 16
    MAX_PLAIN_ITEMS = 256  # a container that starts with this many numbers holds no array
    MAX_CONTAINERS = 4096  # this limit also ends the search of a container that holds itself
    MAX_ATTRIBUTES = 32
    MAX_VERDICTS = 256
    FIRST_PAUSE = 8
    LONGEST_PAUSE = 512

cdef object active_trace = eager.active_trace
cdef type NumpyScalar = np.generic
cdef dict modules = sys.modules


@cython.final
cdef class Verdict:
    """Remembers whether watching pays for arguments of certain dtypes, ranks and rough sizes."""

    cdef readonly Py_ssize_t watched_calls
    cdef Py_ssize_t pause, plain_calls_left
    # Equal arguments must give equal bits, so at most one of these ever becomes true.
    cdef readonly bint has_stepped_aside
    cdef public bint must_watch

    @property
    def is_hopeful(self):
        """Whether calls are likely to go on being watched."""
        return self.must_watch or not self.pause

    def update(self, bint has_paid):
        """After a watched call that did not pay, watching pauses for longer each time."""
        self.watched_calls += 1
        self.pause = 0 if has_paid else min(max(4 * self.pause, FIRST_PAUSE), LONGEST_PAUSE)
        self.plain_calls_left = self.pause


@cython.final
@cython.freelist(4)
cdef class Call:
    """What a first look shows of the arguments of a call."""

    cdef readonly object first  # the first array, or else the first NumPy scalar, or None
    cdef readonly bint has_other_kinds  # there are PyTorch or CuPy arrays
    cdef readonly size_t classes  # a hash of the arrays' dtypes and ranks
    cdef readonly Py_ssize_t largest  # the most elements that an array has
    cdef size_t sizes  # a hash of the rough sizes of the arrays and the integers
    cdef bint has_gpu
    cdef Py_ssize_t containers

    cdef int look_at(self, value, int depth, bint is_attribute) except -1:
        cdef Py_ssize_t plain_items = 0
        kind = type(value)
        if isinstance(value, StandIn):
            self.note_first(value, is_attribute)
        elif kind is cnp.ndarray or kind is np.memmap:
            self.note_first(value, is_attribute)
            self.note(cnp.PyArray_TYPE(value), cnp.PyArray_NDIM(value), cnp.PyArray_SIZE(value))
        elif kind is float or kind is str or value is None or kind is bool:
            pass
        elif kind is int:
            self.sizes = self.sizes * 1000003U + max((<object>value).bit_length() // 2, 3)
        elif isinstance(value, Tensor):
            self.note_first(value, is_attribute)
            self.has_gpu |= (<Tensor>value).gpu_device is not None
            layout = (<Tensor>value).layout
            self.note(100 + layout.code, layout.ndim, layout.size)
        elif isinstance(value, (tuple, list, dict)):
            self.containers += 1
            for item in dict.values(value) if isinstance(value, dict) else value:
                if depth and (depth >= MAX_DEPTH or self.containers > MAX_CONTAINERS):
                    break
                if type(item) is float or type(item) is int or type(item) is str:
                    plain_items += 1
                    if plain_items == MAX_PLAIN_ITEMS:
                        break
                if depth == 0 or type(item) is not int:
                    self.look_at(item, depth + 1, is_attribute)
        elif isinstance(value, NumpyScalar):
            if self.first is None and not is_attribute:
                self.first = value
        elif is_of_other_kind(value):
            self.note_first(value, is_attribute)
            self.has_other_kinds |= not is_attribute
        elif not is_attribute and has_plain_attributes(kind):
            attributes = PyObject_GenericGetDict(value, NULL)
            if len(attributes) <= MAX_ATTRIBUTES:
                self.look_at(attributes, MAX_DEPTH - 2, True)
        return 0

    cdef inline void note_first(self, array, bint is_attribute) noexcept:
        if not is_attribute and (self.first is None or isinstance(self.first, NumpyScalar)):
            self.first = array

    cdef inline void note(self, int dtype, int ndim, Py_ssize_t size) noexcept:
        self.classes = (self.classes * 1000003U + dtype) * 67 + ndim
        self.sizes = self.sizes * 1000003U + leading_zeros(size | 1 << 8)
        self.largest = max(self.largest, size)


cdef inline bint has_plain_attributes(kind) noexcept:
    cdef PyTypeObject* type_object = <PyTypeObject*>kind
    is_pythons = type_object.tp_flags & Py_TPFLAGS_HEAPTYPE
    return is_pythons and type_object.tp_dictoffset and not issubclass(kind, type)


cpdef bint is_of_other_kind(value) except -1:
    """Whether the value is a PyTorch or CuPy array."""
    torch, cupy = modules.get("torch"), modules.get("cupy")
    return isinstance(value, (getattr(torch, "Tensor", ()), getattr(cupy, "ndarray", ())))


cpdef Call look_at(tuple args, dict kwargs):
    cdef Call call = Call.__new__(Call)
    call.look_at(args, 0, False)
    if kwargs:
        call.look_at(kwargs, 0, False)
    return call


cpdef bint holds_tensor(value) except -1:
    return reaches_tensor(value, set(), 0)


cdef bint reaches_tensor(value, set visited, int depth) except -1:
    cdef Py_ssize_t plain_items = 0
    if not isinstance(value, (tuple, list, dict)):
        return isinstance(value, (Tensor, TensorStandIn))
    if depth == MAX_DEPTH or id(value) in visited:
        return False
    visited.add(id(value))
    for item in dict.values(value) if isinstance(value, dict) else value:
        plain_items += type(item) is float or type(item) is int or type(item) is str
        if plain_items == MAX_PLAIN_ITEMS:
            break
        if reaches_tensor(item, visited, depth + 1):
            return True
    return False


cdef class WatchedFunction:
    """WatchedFunction(function, tables, takes_out, may_step_aside, memory limit or None)

    The part of a compiled function that every call runs. No Python frame of ours lies between the
    caller's and the function's, so `stacklevel` and tracebacks are as without the decorator.

    A subclass defines `_begin(call, verdict, (args, kwargs), out)`, which gives an object with
    `watcher`, `args`, `kwargs`, `end(result)` and `fail()`. It also defines `_hand_over(call,
    result, out)` for a call that is not watched in its own right.
    """

    cdef readonly object _function, _limit
    cdef public Tables _tables
    cdef readonly BoundedCache _verdicts
    cdef readonly bint _takes_out
    cdef bint may_step_aside

    def __init__(
        self, function, Tables tables not None, bint takes_out, bint may_step_aside, limit
    ):
        self._function, self._tables, self._verdicts = function, tables, BoundedCache(MAX_VERDICTS)
        self._takes_out, self.may_step_aside, self._limit = takes_out, may_step_aside, limit

    def __call__(self, /, *args, **kwargs):
        out = None if self._takes_out or not kwargs else kwargs.pop("out", None)
        cdef Call call = look_at(args, kwargs)
        cdef Watcher watcher = current_watcher()
        cdef Verdict verdict
        if watcher is not None and call.has_other_kinds:
            return watcher.foreign(self, args, kwargs if out is None else {**kwargs, "out": out})
        if watcher is not None:
            if self._limit is not None and isinstance(watcher, Ledger):
                watcher.keep_within(self._limit)
            result = invoke(watcher.resolve(self._function), args, kwargs)
        elif get_value(active_trace) is not None:
            result = invoke(self._function, args, kwargs)
        else:
            verdict = self.verdict_for(call)
            must_watch = verdict.must_watch or call.has_gpu or call.has_other_kinds
            if must_watch or not (verdict.plain_calls_left and self.may_step_aside):
                return watch(self._begin(call, verdict, (args, kwargs), out), self._function)
            verdict.plain_calls_left -= 1
            verdict.has_stepped_aside = True
            self._tables.count(call.classes)
            result = invoke(self._function, args, kwargs)
        if out is None and (type(result) is cnp.ndarray or not holds_tensor(result)):
            return result
        return self._hand_over(call, result, out)

    cdef Verdict verdict_for(self, Call call):
        key = call.classes * 31 + call.sizes
        verdict = self._verdicts.get(key)
        if verdict is None:
            self._verdicts.put(key, verdict := Verdict())
        return verdict

    def _always_watch(self):
        self.may_step_aside, self._takes_out = False, True


cpdef object watch(watched, function):
    """Makes the call that `_begin` has prepared."""
    cdef Watcher watcher = watched.watcher
    try:
        if watcher is None:
            made = [invoke(function, watched.args, watched.kwargs)]
        else:
            made = [watcher.watch(function, watched.args, watched.kwargs)]
    except BaseException:
        watched.fail()
        raise
    return watched.end(made)

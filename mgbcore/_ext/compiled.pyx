"""The compiled call: build the cache key, find the program, run it and hand back the results."""

import sys

import numpy as np

from mgbcore._errors import StaleProgramError
from mgbcore._ext import eager
from mgbcore._ext.trees import flatten, keyed_like

cimport cython
cimport numpy as cnp
from cpython.contextvars cimport get_value

from mgbcore._ext.cache cimport BoundedCache
from mgbcore._ext.convert cimport as_tensor
from mgbcore._ext.executable cimport Executable
from mgbcore._ext.tensor cimport Tensor
from mgbcore._ext.trees cimport flatten_into, unflatten

cnp.import_array()

cdef object active_trace = eager.active_trace
cdef type NumpyScalar = np.generic


@cython.final
cdef class Specialization:
    """Specialization(runner, executable, structure, draw): a function compiled for one cache key.

    There is an executable if one plan serves every call. If the function takes random keys after
    its arguments, `draw(call)` gives them.
    """

    cdef readonly object runner
    cdef Executable executable
    cdef tuple structure  # of its results
    cdef object draw

    def __cinit__(self, runner, Executable executable, tuple structure not None, draw):
        self.runner, self.executable, self.structure = runner, executable, structure
        self.draw = draw


@cython.final
cdef class Call:
    """The arguments of one call, taken apart."""

    cdef readonly tuple structure  # of (args, kwargs)
    cdef readonly list arrays  # as the caller passed them
    cdef readonly list tensors
    cdef public list drawn  # its random keys so far, or None
    cdef tuple key


cpdef Call take_apart(tuple args, dict kwargs):
    cdef Call call = Call.__new__(Call)
    cdef list structure = [], key
    cdef Tensor tensor
    call.arrays, call.tensors = [], []
    flatten_into((args, kwargs) if kwargs else (args,), structure, call.arrays)
    call.structure = tuple(structure)
    key = [call.structure]
    for array in call.arrays:
        tensor = as_tensor(array)
        tensor.require_data("a compiled call")
        call.tensors.append(tensor)
        key.append(tensor.layout)
        if tensor.gpu_device is not None:
            key.append(tensor.gpu_device)
        if isinstance(array, NumpyScalar):
            key.append(NumpyScalar)  # `+=` rebinds a scalar, but writes to a 0-d array
    call.key = tuple(key)
    return call


cdef class CachedFunction:
    """The part of a compiled function that every call runs.

    A subclass defines `_specialize(call)`, and `_inline(args, kwargs, out)` for a call inside
    another trace.
    """

    cdef readonly BoundedCache _cache

    def __cinit__(self):
        self._cache = BoundedCache(256)

    def __call__(self, /, *args, out=None, **kwargs):
        if get_value(active_trace) is not None:
            return self._inline(args, kwargs, out)
        cdef Call call = take_apart(args, kwargs)
        try:
            return self.run(self._find(call), call, out)
        except StaleProgramError:
            self._cache.hits -= 1
            self._cache.misses += 1
        return self.run(self.specialize(call), call, out)

    cpdef Specialization _find(self, Call call):
        try:
            found = self._cache.get(call.key)
        except TypeError as error:
            raise TypeError(f"an argument of a compiled function must be an array, a tuple, list "
                            f"or dict of arguments, or hashable; got {error}") from None
        return self.specialize(call) if found is None else found

    cdef Specialization specialize(self, Call call):
        specialization = self._specialize(call)
        self._cache.put(call.key, specialization)
        return specialization

    cdef object run(self, Specialization specialization, Call call, out):
        cdef list tensors = call.tensors
        if specialization.draw is not None:
            tensors = tensors + specialization.draw(call)
        if out is not None:
            out = keyed_like(specialization.structure, out)
            specialization.runner.run(tensors, out)
            return unflatten(specialization.structure, flatten(out)[1])
        if specialization.executable is None:
            results = specialization.runner.run(tensors)
        else:
            results = specialization.executable.run(tensors, None)
        return unflatten(specialization.structure, in_callers_kind(results, call.arrays))


cpdef list in_callers_kind(list results, list arguments):
    """The results as the kind of array that the first array argument is, where that can be."""
    cdef Tensor x
    first = None
    for first in arguments:
        if not isinstance(first, NumpyScalar):
            break
    if isinstance(first, Tensor):
        return results
    if isinstance(first, cnp.ndarray) or isinstance(first, NumpyScalar):
        return [x.to_numpy() if x.gpu_device is None else x for x in results]
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(first, torch.Tensor):
        return [torch.from_dlpack(x) for x in results]
    if cupy is not None and isinstance(first, cupy.ndarray):
        return [x if x.gpu_device is None else cupy.from_dlpack(x) for x in results]
    return results

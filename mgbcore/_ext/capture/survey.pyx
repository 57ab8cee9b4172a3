# cython: boundscheck=False, wraparound=False
"""A *survey* is a cheap first look at a call's arguments: their size, and what they hold."""

import enum
import random

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject_TypeCheck, PyTypeObject

from mgbcore._ext.capture.pending cimport (
    ARRAY, MEMMAP, SCALAR, TENSOR, TENSOR_SCALAR, Kind, Operand, existing_value, new_operand,
    with_same_layout,
)
from mgbcore._ext.capture.stand_ins cimport StandIn
from mgbcore._ext.core.convert cimport share_memory
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout
from mgbcore._ext.core.tensor cimport Tensor

cnp.import_array()

cdef enum:
    COPIED_BYTES = 256  # an operand that spans no more is copied, which is cheaper than guarding it

cdef type Memmap = np.memmap, NumpyScalar = np.generic, NumpyInteger = np.integer
cdef type Ufunc = np.ufunc, Record = np.void
cdef tuple INERT = (
    int, float, complex, str, bytes, np.generic, type, np.dtype, range, enum.Enum, np.errstate,
    np.finfo, np.iinfo, random.Random, type(Ellipsis), type(np._NoValue),
)


cdef void start_survey(Survey* survey) noexcept:
    survey.has_arrays = survey.has_stand_ins = survey.has_strangers = survey.has_gpu = False
    survey.has_vectors = survey.is_too_deep = False
    survey.product, survey.ndim = 1, 0


cdef int survey_one(Survey* survey, value, int depth) except -1:
    """Adds an argument. Through a *stranger*, NumPy could reach other code or other arrays."""
    cdef TensorLayout layout
    kind = type(value)
    if kind is cnp.ndarray or kind is Memmap:
        survey.has_strangers |= cnp.PyArray_TYPE(value) == cnp.NPY_OBJECT
        add_shape(survey, cnp.PyArray_NDIM(value), <Py_ssize_t*>cnp.PyArray_DIMS(value))
    elif kind is float or kind is int or value is None:
        pass
    elif isinstance(value, StandIn):
        survey.has_stand_ins, layout = True, (<StandIn>value).view_layout
        add_shape(survey, layout.ndim, layout.lengths)
    elif isinstance(value, Tensor):
        survey.has_gpu |= (<Tensor>value).gpu_device is not None
        add_shape(survey, (<Tensor>value).layout.ndim, (<Tensor>value).layout.lengths)
    elif isinstance(value, (tuple, list)) and depth < MAX_NESTING:
        for item in value:
            survey_one(survey, item, depth + 1)
            if survey.is_too_deep:
                break
    elif kind is slice:
        survey_one(survey, (<slice>value).start, depth)
        survey_one(survey, (<slice>value).stop, depth)
        survey_one(survey, (<slice>value).step, depth)
    elif kind is dict:
        survey_one(survey, list((<dict>value).values()), depth)
    elif not (kind is Ufunc or is_inert(value)):
        survey.has_strangers = True
        survey.is_too_deep |= depth >= MAX_NESTING
    return 0


cdef void add_shape(Survey* survey, int ndim, Py_ssize_t* lengths) noexcept:
    cdef Py_ssize_t size = 1, length
    cdef int back
    for back in range(ndim):
        length = lengths[ndim - 1 - back]
        size *= length
        if back < MAX_AXES:
            known = survey.lengths[back] if back < survey.ndim else 0
            survey.lengths[back] = max(known, length)
    survey.ndim = max(survey.ndim, min(ndim, MAX_AXES))
    survey.has_arrays = True
    survey.has_vectors |= ndim == 1
    survey.product *= size


cdef double broadcast_size(Survey* survey) noexcept:
    cdef double size = 1
    cdef int back
    for back in range(survey.ndim):
        size *= survey.lengths[back]
    return size


cdef bint is_inert(value) except -1:
    kind = type(value)
    if isinstance(value, INERT):
        return kind is not Record  # a record is a view of its array
    return hasattr(kind, "bit_generator") or (kind.__module__ or "").startswith("numpy.random")


# Keys


cdef bint is_integer(value) noexcept:
    """Whether the value is a Python or NumPy integer. A stand-in for one does not count."""
    return type(value) is int or PyObject_TypeCheck(value, <PyTypeObject*>NumpyInteger)


cdef inline bint is_basic_entry(entry) noexcept:
    if type(entry) is slice:
        return (
            ((<slice>entry).start is None or is_integer((<slice>entry).start))
            and ((<slice>entry).stop is None or is_integer((<slice>entry).stop))
            and ((<slice>entry).step is None or is_integer((<slice>entry).step))
        )
    return entry is None or entry is Ellipsis or is_integer(entry)


cpdef bint is_basic(key) noexcept:
    """Whether a key holds nothing but integers, slices of them, None and Ellipsis."""
    if type(key) is not tuple:
        return is_basic_entry(key)
    for entry in <tuple>key:
        if not is_basic_entry(entry):
            return False
    return True


# Real arrays as operands


cdef Operand real_operand(array, bint may_copy):
    """An operand for a real array, or None if no tensor can represent the array exactly."""
    cdef Tensor tensor
    cdef Kind kind = ARRAY if type(array) is cnp.ndarray else MEMMAP
    if isinstance(array, Tensor):
        tensor, kind = array, TENSOR_SCALAR if (<Tensor>array).is_scalar else TENSOR
        if tensor.storage is None:
            return None
    else:
        if isinstance(array, NumpyScalar):
            array, kind = np.asarray(array), SCALAR
        try:
            tensor = share_memory(array)
        except (TypeError, ValueError):
            return None
        if tensor is None or tensor.layout.dtype is not (<cnp.ndarray>array).descr:
            return None
        if is_view_of_array(array):
            tensor.storage = array.base  # `holds_orphans` counts the references to the owner
    return operand_over(tensor, kind, may_copy)


cdef Operand operand_over(Tensor tensor, Kind kind, bint may_copy):
    cdef TensorLayout layout = tensor.layout
    cdef bint is_small = (layout.high - layout.low) * layout.itemsize <= COPIED_BYTES
    if not (may_copy and is_small and tensor.gpu_device is None):
        return new_operand(existing_value(tensor, True), layout, 0, kind, tensor.writable)
    value = existing_value(with_same_layout(tensor), False)
    value.copied_from = tensor.data
    return new_operand(value, layout, 0, kind, tensor.writable)


cdef bint is_view_of_array(array) noexcept:
    return cnp.PyArray_BASE(array) != NULL and cnp.PyArray_Check(<object>cnp.PyArray_BASE(array))


cpdef TensorLayout layout_of(array):
    """The layout of a stand-in or a real array. None if no tensor can represent the array."""
    if isinstance(array, StandIn):
        return (<StandIn>array).view_layout
    cdef Operand operand = real_operand(array, False)
    return None if operand is None else operand.layout

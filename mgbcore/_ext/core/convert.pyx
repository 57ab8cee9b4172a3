"""Makes tensors of foreign arrays, without a copy wherever a layout can describe them."""

import sys

import numpy as np

from mgbcore._ext.core import tensor as tensor_module

cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer

from mgbcore._ext.core.dlpack cimport import_dlpack
from mgbcore._ext.core.dtypes cimport dtype_code, dtype_of
from mgbcore._ext.core.layout cimport TensorLayout, new_layout
from mgbcore._ext.core.symbols cimport Symbol
from mgbcore._ext.core.tensor cimport Tensor, new_tensor

cnp.import_array()


cpdef Tensor as_tensor(value):
    """`value` as a tensor, over the same memory if possible."""
    if isinstance(value, Tensor):
        return value
    array = foreign_array(value)
    if array is None:
        array = np.asarray(value)
    cdef Tensor tensor = wrap(array)
    if tensor is None:
        tensor = wrap(np.array(array, dtype_of(dtype_code(array.dtype))))
    return tensor


cpdef Tensor share_memory(value):
    """A tensor over the memory of `value`; None if it has none that a layout can describe."""
    array = foreign_array(value)
    return None if array is None else wrap(array)


cpdef Tensor as_target(value, str name):
    """`value` as the target of a write by the operator `name`. A copy would lose the write."""
    cdef Tensor tensor = value if isinstance(value, Tensor) else share_memory(value)
    if tensor is None and foreign_array(value) is None:
        raise TypeError(f"{name}: the target must be an array, got {type(value).__name__}")
    if tensor is None:
        raise ValueError(f"{name}: the target must be aligned, in native byte order, "
                         f"and have strides that are multiples of its item size")
    if not tensor.writable:
        raise ValueError(f"{name}: the target is read-only")
    return tensor


cdef foreign_array(value):
    """A Tensor or NumPy array over the memory of `value`, or None if it exposes none."""
    if type(value) is cnp.ndarray or isinstance(value, Tensor):
        return value
    if isinstance(value, cnp.ndarray):
        if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
            raise TypeError("a masked array would lose its mask; pass array.filled(...) instead")
        return value
    if isinstance(value, Symbol):
        raise TypeError("a symbol has no elements")
    if isinstance(value, (int, float, complex, list, tuple, np.generic)):
        return None
    if hasattr(value, "__dlpack__"):
        return exported(value)
    if hasattr(value, "__cuda_array_interface__"):
        return import_dlpack(tensor_module.methods["_cuda_backend"]().as_cupy(value))
    if PyObject_CheckBuffer(value):
        return np.asarray(memoryview(value))
    if hasattr(value, "__array_interface__") or hasattr(value, "__array__"):
        return np.asarray(value)
    return None


cdef exported(value):
    """Imports by DLPack if it can. Otherwise it copies, read-only so that no write is lost."""
    cdef Tensor tensor
    if hasattr(value, "is_neg") and value.is_neg():  # PyTorch's export drops a lazy negation
        tensor = import_dlpack(value.resolve_neg())
        tensor.writable = False
        return tensor
    try:
        return import_dlpack(value)
    except TypeError:  # as for Arrow's booleans, which are bits
        if not hasattr(value, "__array__"):
            raise
    array = np.asarray(value).view()
    array.flags.writeable = False
    return array


cdef Tensor wrap(array):
    cdef Tensor tensor = array if isinstance(array, Tensor) else wrap_ndarray(array)
    if tensor is None or tensor.layout.size == 0:
        return tensor
    return None if <size_t>tensor.data % tensor.layout.dtype.alignment else tensor


cdef Tensor wrap_ndarray(cnp.ndarray array):
    cdef TensorLayout layout = new_layout(dtype_code(array.descr))
    cdef Py_ssize_t stride
    cdef int axis
    if not cnp.PyArray_ISNOTSWAPPED(array):
        return None
    for axis in range(array.ndim):
        stride = array.strides[axis]
        if stride % layout.itemsize and array.shape[axis] > 1:
            return None
        layout.append(array.shape[axis], stride // layout.itemsize)
    return new_tensor(owner_of(array), array.data, layout.sealed(), cnp.PyArray_ISWRITEABLE(array))


cdef inline owner_of(cnp.ndarray array):
    """The object that keeps an array's memory alive, skipping a memoryview. Each round trip through
    `np.asarray(tensor)` would add one, and freeing many nested ones overflows the stack.
    """
    base = cnp.get_array_base(array)
    if type(base) is not memoryview:
        return array
    try:
        return base.obj if type(base.obj) is cnp.ndarray else array
    except ValueError:  # the view has been released
        return array

"""The supported element types, and the small integer that stands for each in C."""

import numpy as np

cimport numpy as cnp

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    enum: NPY_HALF  # the last built-in number type

DTYPE_NAMES = (
    "bool",
    "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
    "complex64", "complex128",
    "bfloat16",
)

# bfloat16 joins the list when it is first met, which keeps ml_dtypes out of the import.
cdef list dtypes = [np.dtype(name) for name in DTYPE_NAMES[:MGB_BFLOAT16]]
cdef list codes_by_type_number = [-1] * (NPY_HALF + 1)
cdef object builtin
for builtin in map(np.dtype, "?bhilqBHILQefdFD"):
    codes_by_type_number[builtin.num] = dtypes.index(builtin)


cdef int dtype_code(object dtype_like) except -1:
    """The code of a dtype in either byte order."""
    cdef cnp.dtype dtype = dtype_like if isinstance(dtype_like, cnp.dtype) else np.dtype(dtype_like)
    if dtype.type_num <= NPY_HALF and codes_by_type_number[dtype.type_num] >= 0:
        return codes_by_type_number[dtype.type_num]
    if dtype.name == "bfloat16":
        return MGB_BFLOAT16
    raise TypeError(f"a tensor's dtype must be one of {', '.join(DTYPE_NAMES)}; got {dtype}")


cdef cnp.dtype dtype_of(int code):
    if code == len(dtypes):
        import ml_dtypes
        dtypes[MGB_BFLOAT16:] = [np.dtype(ml_dtypes.bfloat16)]
    return dtypes[code]


def as_dtype(dtype_like):
    """The native dtype that `dtype_like` names. Raises TypeError if tensors cannot hold it."""
    return dtype_of(dtype_code(dtype_like))


def cast_dtype(dtype_like):
    """Like `as_dtype`, but refuses a swapped byte order, which a cast could not deliver."""
    cdef cnp.dtype dtype = dtype_like if isinstance(dtype_like, cnp.dtype) else np.dtype(dtype_like)
    if not cnp.PyArray_ISNBO(dtype.byteorder):
        raise TypeError(f"astype: a tensor has native byte order, got {dtype}. Cast x.numpy()")
    return dtype_of(dtype_code(dtype))


def named_dtype(str name):
    """The dtype with this name. Unlike NumPy, this knows bfloat16 before ml_dtypes is imported."""
    if name not in DTYPE_NAMES:
        raise TypeError(f"a tensor's dtype must be one of {', '.join(DTYPE_NAMES)}; got {name!r}")
    return dtype_of(DTYPE_NAMES.index(name))

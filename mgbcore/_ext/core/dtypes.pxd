cimport numpy as cnp

cdef extern from "core/dtypes.h":
    enum:
        MGB_BOOL
        MGB_INT8
        MGB_INT64
        MGB_UINT8
        MGB_UINT64
        MGB_FLOAT16
        MGB_FLOAT32
        MGB_FLOAT64
        MGB_COMPLEX64
        MGB_COMPLEX128
        MGB_BFLOAT16
        MGB_DTYPES

cdef int dtype_code(object dtype_like) except -1
cdef cnp.dtype dtype_of(int code)

cimport cython
cimport numpy as cnp

cdef enum:
    MAX_AXES = 32

cdef extern from *:
    bint add_overflows "__builtin_add_overflow"(Py_ssize_t, Py_ssize_t, Py_ssize_t*) nogil
    bint product_overflows "__builtin_mul_overflow"(Py_ssize_t, Py_ssize_t, Py_ssize_t*) nogil


@cython.final
cdef class TensorLayout:
    cdef readonly cnp.dtype dtype
    cdef readonly int ndim
    cdef readonly Py_ssize_t size
    cdef int code
    cdef Py_ssize_t itemsize
    cdef Py_ssize_t low, high
    cdef Py_hash_t hash
    cdef Py_ssize_t lengths[MAX_AXES]
    cdef Py_ssize_t strides[MAX_AXES]

    cdef void set_dtype(self, int code) except *
    cdef TensorLayout blank(self)
    cdef int append(self, Py_ssize_t length, Py_ssize_t stride) except -1
    cdef int make_row_major(self) except -1
    cdef TensorLayout sealed(self)
    cdef tuple dims(self)
    cdef bint equals(self, TensorLayout other) noexcept
    cdef bint contiguous(self) noexcept
    cdef TensorLayout select(self, key, Py_ssize_t* offset)
    cpdef TensorLayout collapse_contiguous(self)
    cpdef broadcast(self, shape)
    cpdef try_reshape(self, shape)
    cpdef TensorLayout dimshuffle(self, pattern)


cdef TensorLayout new_layout(int code)
cdef tuple as_integers(values, str name)
cdef void sort_by_stride(TensorLayout layout, int* order) noexcept
cpdef int normalize_axis(axis, int ndim, str name) except -1
cpdef object out_of_bounds(index, axis, length)

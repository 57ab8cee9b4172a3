"""Matrix products on SciPy's BLAS, which is imported when the first is prepared."""

import numpy as np

cimport cython
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.limits cimport INT_MAX
from libc.string cimport memcpy

from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout
from mgbcore._ext.cpu.kernel cimport DONE, PreparedKernel

ctypedef void (*Gemm)(
    char*, char*, int*, int*, int*, void*, void*, int*, void*, int*, void*, void*, int*
) noexcept nogil
ctypedef void (*Gemv)(
    char*, int*, int*, void*, void*, int*, void*, int*, void*, void*, int*
) noexcept nogil

PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}

# As column-major BLAS sees it, a row-major matrix is transposed.
cdef struct Matrix:
    char order  # "N" if it is row-major, "T" if it is column-major, else 0
    int leading  # the stride between its rows or columns


cdef Matrix matrix_of(TensorLayout layout) noexcept:
    cdef Py_ssize_t rows = layout.lengths[layout.ndim - 2], down = layout.strides[layout.ndim - 2]
    cdef Py_ssize_t columns = layout.lengths[layout.ndim - 1]
    cdef Py_ssize_t across = layout.strides[layout.ndim - 1]
    if max(rows, columns) <= INT_MAX:
        if (columns == 1 or across == 1) and (rows == 1 or columns <= down <= INT_MAX):
            return Matrix(b"N", columns if rows == 1 else down)
        if (rows == 1 or down == 1) and (columns == 1 or rows <= across <= INT_MAX):
            return Matrix(b"T", rows if columns == 1 else across)
    return Matrix(0, 0)


def suits_blas(TensorLayout target, TensorLayout left, TensorLayout right):
    """Whether BLAS takes these matrices where they lie."""
    is_legible = matrix_of(left).order and matrix_of(right).order
    fits = target.dtype.char in PREFIXES and is_legible and matrix_of(target).order == b"N"
    return bool(fits) and takes_int()


cdef bint takes_int() except -1:
    """Whether BLAS takes C ints. SciPy can be built with 64-bit lengths, which we cannot pass."""
    return PyCapsule_GetName(capsule_of("dgemv")).startswith(b"void (char *, int *,")


@cython.final
cdef class MatmulKernel(PreparedKernel):
    """MatmulKernel(target, left, right): layouts that suit BLAS, with the same batch axes."""

    cdef Gemm gemm
    cdef Gemv gemv
    cdef Matrix target, left, right
    cdef int rows, columns, depth, batch_axes
    cdef Py_ssize_t batches
    cdef Py_ssize_t lengths[MAX_AXES]
    cdef Py_ssize_t strides[3][MAX_AXES]  # in bytes
    cdef double one[2]
    cdef double zero[2]

    def __init__(self, TensorLayout target, TensorLayout left, TensorLayout right):
        cdef TensorLayout layout
        cdef int operand, axis
        self.gemm = <Gemm>blas_function(PREFIXES[target.dtype.char] + "gemm")
        self.gemv = <Gemv>blas_function(PREFIXES[target.dtype.char] + "gemv")
        self.target, self.left, self.right = matrix_of(target), matrix_of(left), matrix_of(right)
        self.rows, self.depth = left.shape[-2:]
        self.columns, self.batch_axes = right.shape[-1], target.ndim - 2
        self.batches = target.size // self.rows // self.columns
        self.operand_count, self.work = 3, <double>target.size * self.depth / 4
        for operand, layout in enumerate((target, left, right)):
            for axis in range(self.batch_axes):
                self.lengths[axis] = layout.lengths[axis]
                self.strides[operand][axis] = layout.strides[axis] * layout.itemsize
        cdef bytes one = np.ones((), target.dtype).tobytes()
        memcpy(self.one, <char*>one, len(one))

    cdef int run(self, char** operands) noexcept nogil:
        cdef char* corners[3]
        cdef Py_ssize_t batch, rest
        cdef int operand, axis
        for batch in range(self.batches):
            for operand in range(3):
                corners[operand], rest = operands[operand], batch
                for axis in reversed(range(self.batch_axes)):
                    corners[operand] += rest % self.lengths[axis] * self.strides[operand][axis]
                    rest //= self.lengths[axis]
            self.multiply(corners[0], corners[1], corners[2])
        return DONE

    cdef inline void multiply(self, char* target, char* left, char* right) noexcept nogil:
        """Computes target.T = right.T @ left.T."""
        cdef int step
        if self.columns == 1:
            step = self.right.leading if self.right.order == b"N" else 1
            self.times_vector(
                target, self.target.leading, self.rows, left, self.left, self.left.order == b"T",
                right, step,
            )
        elif self.rows == 1:
            step = self.left.leading if self.left.order == b"T" else 1
            self.times_vector(
                target, 1, self.columns, right, self.right, self.right.order == b"N", left, step
            )
        else:
            self.gemm(
                &self.right.order, &self.left.order, &self.columns, &self.rows, &self.depth,
                self.one, right, &self.right.leading, left, &self.left.leading,
                self.zero, target, &self.target.leading,
            )

    cdef inline void times_vector(
        self, char* target, int target_step, int length, char* data, Matrix matrix,
        bint is_dense_along_target, char* vector, int step,
    ) noexcept nogil:
        cdef char order = b"N" if is_dense_along_target else b"T"
        cdef int inner = length if is_dense_along_target else self.depth
        cdef int outer = self.depth if is_dense_along_target else length
        self.gemv(
            &order, &inner, &outer, self.one, data, &matrix.leading, vector, &step, self.zero,
            target, &target_step,
        )


cdef capsule_of(str name):
    from scipy.linalg import cython_blas

    return cython_blas.__pyx_capi__[name]


cdef void* blas_function(str name) except NULL:
    capsule = capsule_of(name)
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))

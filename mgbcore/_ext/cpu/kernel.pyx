"""The base class of prepared CPU kernels."""

from cpython.mem cimport PyMem_Calloc


cdef class PreparedKernel:
    """Prepared once from layouts, then run on the pointers that it is handed, the target first.

    A run allocates nothing and leaves the kernel unchanged, so many threads may share one.
    """

    cdef int run(self, char** operands) noexcept nogil:
        return DONE

    cdef int run_from(self, char** operands, Py_ssize_t row) noexcept nogil:
        """Runs on a band that starts at this position of the loop's axis 2."""
        return self.run(operands)

    cdef object error(self, int status, char** operands):
        """The exception for a run that failed with this status."""
        return MemoryError("unable to allocate a thread's scratch space")


cdef void* zeroed(size_t count, size_t size) except NULL:
    """Allocates a zeroed array, which the caller frees with PyMem_Free."""
    cdef void* table = PyMem_Calloc(count, size)
    if not table:
        raise MemoryError()
    return table

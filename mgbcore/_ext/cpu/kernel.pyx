"""The base class of prepared CPU kernels."""

from cpython.mem cimport PyMem_Calloc


cdef class PreparedKernel:
    """Prepared once from layouts, then run on the pointers that it is handed, the target first.

    A run allocates nothing and leaves the kernel unchanged, so many threads may share one.
    """

    @property
    def reports_errors(self):
        """None, or a function that says whether the calling thread has asked the library of the
        kernel's loops to warn or raise. A kernel that raises so gives the status INTERRUPTED.
        """
        return None

    cdef int run(self, char** operands) noexcept nogil:
        return DONE

    cdef int run_in_band(self, char** operands, Py_ssize_t band) noexcept nogil:
        """Runs on the band that comes so many after the one that it was prepared for."""
        return self.run(operands)

    cdef Py_ssize_t workspace_bytes(self, int threads) noexcept:
        """If this is not 0, its last operand is memory of this size for its own use."""
        return 0

    cdef object error(self, int status, char** operands):
        """The exception for a run that failed with this status."""
        return MemoryError("unable to allocate a thread's scratch space")


cdef void* zeroed(size_t count, size_t size) except NULL:
    """Allocates a zeroed array, which the caller frees with PyMem_Free."""
    cdef void* table = PyMem_Calloc(count, size)
    if not table:
        raise MemoryError()
    return table

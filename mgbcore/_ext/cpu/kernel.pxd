cdef enum:
    # Statuses of a run. Those in between belong to the kernel.
    DONE = 0
    OUT_OF_MEMORY = 0x7ffffffe
    INTERRUPTED = 0x7fffffff  # by a signal, whose handler's error is set

cdef enum:
    # More than this lies in the cache that the cores share, at best.
    SHARED_BYTES = 2 << 20
    # A smaller result is better left in the cache for whoever reads it next.
    STREAMED_BYTES = 8 << 20
    # Shorter work would wait far longer to get the GIL back than it ran.
    WORK_WITHOUT_GIL = 128 << 10


cdef class PreparedKernel:
    cdef readonly int operand_count
    cdef double work  # in bytes copied

    cdef int run(self, char** operands) noexcept nogil
    cdef int run_from(self, char** operands, Py_ssize_t row) noexcept nogil
    cdef object error(self, int status, char** operands)


cdef void* zeroed(size_t count, size_t size) except NULL

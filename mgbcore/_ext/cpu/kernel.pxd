cdef enum:
    # The statuses of a run. A kernel may give its own meaning to any value between these.
    DONE = 0
    OUT_OF_MEMORY = 0x7ffffffe
    INTERRUPTED = 0x7fffffff  # by a signal, whose handler's error is set

cdef enum:
    # Data larger than this miss a core's own cache, and at best hit the one that cores share.
    SHARED_BYTES = 2 << 20
    # A smaller result is better left in the cache for whoever reads it next.
    STREAMED_BYTES = 8 << 20
    # Shorter work keeps the GIL, since getting it back could take far longer than the work.
    WORK_WITHOUT_GIL = 128 << 10

cdef enum:
    MAX_STEP_OPERANDS = 1024
    # A workspace starts with the number of threads that it has room for, in so many bytes.
    WORKSPACE_HEADER = 64


cdef class PreparedKernel:
    cdef readonly int operand_count
    cdef double work  # in bytes copied
    cdef bint is_serial  # it never uses more than one thread

    cdef int run(self, char** operands) noexcept nogil
    cdef int run_in_band(self, char** operands, Py_ssize_t band) noexcept nogil
    cdef Py_ssize_t workspace_bytes(self, int threads) noexcept
    cdef object error(self, int status, char** operands)


cdef void* zeroed(size_t count, size_t size) except NULL

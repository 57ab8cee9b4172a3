cdef enum:
    # Statuses of a run. Those in between belong to the kernel.
    DONE = 0
    OUT_OF_MEMORY = 0x7fffffff


cdef class Kernel:
    cdef readonly int operand_count
    cdef double work  # in bytes copied

    cdef int run(self, char** operands) noexcept nogil
    cdef object error(self, int status, char** operands)


cdef void* zeroed(size_t count, size_t size) except NULL

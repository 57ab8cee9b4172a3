from libc.stdint cimport intptr_t

# Does the parts in [first, last). A non-zero result stops the work and is reported.
ctypedef int (*PartsBody)(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil

cdef int team_size(double work) noexcept nogil
cdef int run_parts(PartsBody body, void* context, Py_ssize_t parts, int threads) noexcept nogil
cdef char* thread_scratch(size_t nbytes) noexcept nogil
cdef int current_limit() noexcept nogil
cdef intptr_t count_up(intptr_t* counter) noexcept nogil
cdef bint wait_until(
    const intptr_t* counter, intptr_t value, const intptr_t* gives_up
) noexcept nogil

from libc.stdint cimport intptr_t

# Does the parts in [first, last). A non-zero result stops the work and is reported.
ctypedef int (*PartsBody)(void* context, Py_ssize_t first, Py_ssize_t last) noexcept nogil

cdef int team_size(double work) noexcept nogil
cdef int run_parts(PartsBody body, void* context, Py_ssize_t parts, int threads) noexcept nogil
cdef char* thread_scratch(size_t nbytes) noexcept nogil
cdef char* thread_workspace(size_t nbytes) noexcept nogil

# Threads take numbered turns, and each may wait until all the earlier ones have ended.
cdef struct Turns:
    intptr_t taken
    intptr_t ended

cdef Py_ssize_t take_turn(Turns* turns) noexcept nogil
cdef void wait_for_turn(Turns* turns, Py_ssize_t turn) noexcept nogil
cdef void end_turn(Turns* turns) noexcept nogil

cdef bint allow_interruption(bint is_allowed) noexcept
cdef bint is_interrupted() noexcept nogil
cdef bint is_main_thread() noexcept

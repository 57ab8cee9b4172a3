from cpython.ref cimport PyObject


cdef void keep_errors() noexcept nogil
cdef bint has_raised() noexcept nogil
cdef void hand_in_error(PyObject** first) noexcept nogil
cdef void raise_handed_in(PyObject* error) noexcept nogil

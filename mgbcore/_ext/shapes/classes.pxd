cimport cython


@cython.final
cdef class ShapeClasses:
    cdef list templates
    cdef readonly Py_ssize_t bound, derived, missed

    cpdef object find(self, tuple inputs)
    cpdef object make(self, function, tuple inputs)

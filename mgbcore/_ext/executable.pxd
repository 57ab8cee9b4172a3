cimport cython


@cython.final
cdef class Executable:
    cdef list constants, inputs, results, stages
    cdef Py_ssize_t arena_bytes, slot_count

    cpdef list run(self, list inputs, list outs)

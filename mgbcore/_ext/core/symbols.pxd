cdef class Symbol:
    cdef readonly object example

cdef class Deriver:
    cdef object call(self, function, tuple args, bint decides)

cdef Deriver current_deriver()
cdef object run_with(Deriver deriver, function, tuple args)

cdef int flatten_into(value, list structure, list arrays) except -1
cpdef object unflatten(tuple structure, list arrays)

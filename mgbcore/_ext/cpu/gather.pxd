cdef object bad_index_error(list indices, char** operands)

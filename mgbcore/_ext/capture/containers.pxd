cpdef list leaves(value)

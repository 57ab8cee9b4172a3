"""A growing list of machine words, which makes a cache key without making an object of each."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy


@cython.final
@cython.freelist(4)
cdef class Words:
    def __cinit__(self):
        self.items, self.capacity = self.few, FEW_WORDS

    def __dealloc__(self):
        if self.items != self.few:
            PyMem_Free(self.items)

    cdef int add(self, size_t word) except -1:
        cdef size_t* larger
        if self.count == self.capacity:
            larger = <size_t*>PyMem_Malloc(4 * self.capacity * sizeof(size_t))
            if larger == NULL:
                raise MemoryError()
            memcpy(larger, self.items, self.count * sizeof(size_t))
            if self.items != self.few:
                PyMem_Free(self.items)
            self.items, self.capacity = larger, 4 * self.capacity
        self.items[self.count] = word
        self.count += 1
        return 0

    cdef bytes joined(self):
        return (<char*>self.items)[:self.count * sizeof(size_t)]

"""Makes NumPy arrays that own memory from our pool, just as NumPy's own results own theirs.

Such an array has no `base`, can be resized, and is reused by NumPy when it is a temporary.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport memcpy, memset, strcpy

from mgbcore._ext.core.pool cimport Block, allocate
from mgbcore._ext.core.tensor cimport Tensor

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    """
    static void hand_over(PyObject* array, PyObject* handler) {
        PyArrayObject_fields* fields = (PyArrayObject_fields*)array;
        Py_CLEAR(fields->base);
        Py_XSETREF(fields->mem_handler, Py_NewRef(handler));
        fields->flags |= NPY_ARRAY_OWNDATA;
    }
    """
    ctypedef struct PyDataMemAllocator:
        void* (*malloc)(void* context, size_t size) noexcept nogil
        void* (*calloc)(void* context, size_t count, size_t size) noexcept nogil
        void* (*realloc)(void* context, void* data, size_t size) noexcept nogil
        void (*free)(void* context, void* data, size_t size) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator

    void hand_over(array, handler)

cdef dict lent = {}  # the block at each address that an array owns


cdef void* lend(void* context, size_t size) noexcept with gil:
    cdef Block block
    try:
        block = allocate(size)
        lent[<size_t>block.data] = block
    except MemoryError:
        return NULL
    return block.data


cdef void* lend_zeroed(void* context, size_t count, size_t size) noexcept nogil:
    cdef void* data = lend(context, count * size)
    return memset(data, 0, count * size) if data else NULL


cdef void* lend_resized(void* context, void* data, size_t size) noexcept with gil:
    cdef void* moved = lend(context, size)
    if moved and data:
        memcpy(moved, data, min(size, <size_t>(<Block>lent[<size_t>data]).nbytes))
        take_back(context, data, 0)
    return moved


cdef void take_back(void* context, void* data, size_t size) noexcept with gil:
    PyDict_DelItem(lent, <size_t>data)


cdef extern from "Python.h":
    # An array may be freed while an exception is being raised, which this call leaves as it is.
    int PyDict_DelItem(dictionary, key)

cdef PyDataMem_Handler handler
strcpy(handler.name, "mgbcore")
handler.version = 1
handler.allocator = PyDataMemAllocator(lend, lend_zeroed, lend_resized, take_back)
cdef object capsule = PyCapsule_New(&handler, "mem_handler", NULL)


cdef object owning_array(Tensor tensor):
    """An array that takes over the tensor's block, if it starts one. Nothing else may use that."""
    array = tensor.to_numpy()
    if type(tensor.storage) is Block and (<Block>tensor.storage).data == tensor.data:
        lent[<size_t>tensor.data] = tensor.storage
        hand_over(array, capsule)
    return array

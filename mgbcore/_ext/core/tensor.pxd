from mgbcore._ext.core.layout cimport TensorLayout


cdef class Tensor:
    cdef readonly TensorLayout layout
    cdef object storage  # whatever keeps the memory alive; None while a tensor is only traced
    cdef char* data  # the first element: the storage's start plus this tensor's offset
    cdef object gpu_device  # None on the CPU. Otherwise only kernels may dereference `data`.
    cdef bint writable
    cdef bint is_scalar  # it stands for a NumPy scalar, which `+=` replaces instead of changing
    cdef object __weakref__

    cdef inline bint is_on_host(self) noexcept:
        return self.storage is not None and self.gpu_device is None

    cdef int require_data(self, str action) except -1
    cdef Tensor view(self, TensorLayout layout, Py_ssize_t offset)
    cdef object to_numpy(self)


cdef Tensor new_tensor(object storage, char* data, TensorLayout layout, bint writable)
cpdef Tensor uninitialized(TensorLayout layout, device=*)
cpdef bint may_overlap(Tensor first, Tensor second) noexcept
cdef bint is_plain_entry(entry) except -1

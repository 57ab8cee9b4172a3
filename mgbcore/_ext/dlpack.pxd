from mgbcore._ext.tensor cimport Tensor

cpdef Tensor import_dlpack(producer)

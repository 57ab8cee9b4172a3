from mgbcore._ext.core.tensor cimport Tensor

cpdef Tensor import_dlpack(producer)

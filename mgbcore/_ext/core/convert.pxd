from mgbcore._ext.core.tensor cimport Tensor

cpdef Tensor as_tensor(value)
cpdef Tensor share_memory(value)
cpdef Tensor as_target(value, str name)

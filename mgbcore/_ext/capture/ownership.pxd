from mgbcore._ext.core.tensor cimport Tensor

cdef object owning_array(Tensor tensor)

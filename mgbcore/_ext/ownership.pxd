from mgbcore._ext.tensor cimport Tensor

cdef object owning_array(Tensor tensor)

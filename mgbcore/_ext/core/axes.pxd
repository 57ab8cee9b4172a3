from mgbcore._ext.core.layout cimport TensorLayout

cpdef tuple normalize_axes(axes, int ndim, str name)
cdef TensorLayout permuted_axes(TensorLayout layout, axes)
cdef TensorLayout reversed_axes(TensorLayout layout)
cpdef str format_of(TensorLayout layout)
cdef bint runs_channels_last(TensorLayout layout) except -1

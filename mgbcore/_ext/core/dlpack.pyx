"""DLPack in both directions, with versioned and legacy capsules."""

from mgbcore._ext.core import tensor as tensor_module

cimport cython
from cpython.pycapsule cimport (
    PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyCapsule_SetName,
)
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from mgbcore._ext.core.dtypes cimport MGB_DTYPES
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout, new_layout
from mgbcore._ext.core.tensor cimport Tensor, new_tensor

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil

# The structures of the DLPack 1.x ABI.

cdef struct DLTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t kind
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct Legacy:
    DLTensor tensor
    void* context
    void (*deleter)(Legacy*) noexcept nogil

cdef struct Versioned:
    uint32_t major
    uint32_t minor
    void* context
    void (*deleter)(Versioned*) noexcept nogil
    uint64_t flags
    DLTensor tensor

cdef enum:
    CPU = 1
    CUDA = 2
    PINNED_CPU = 3
    MANAGED_CUDA = 13
    LEGACY_STREAM = 1
    READ_ONLY = 1
    IS_COPIED = 2

# DLPack's (kind, bits) for each dtype code.
cdef tuple DATA_TYPES = (
    (6, 8),
    (0, 8), (0, 16), (0, 32), (0, 64),
    (1, 8), (1, 16), (1, 32), (1, 64),
    (2, 16), (2, 32), (2, 64),
    (5, 64), (5, 128),
    (4, 16),
)
assert len(DATA_TYPES) == MGB_DTYPES

# One allocation for an export, whichever kind of capsule points into it.
cdef struct Export:
    Legacy legacy
    Versioned versioned
    PyObject* owner
    int64_t shape[MAX_AXES]
    int64_t strides[MAX_AXES]


def dlpack_device(Tensor tensor not None):
    return (CPU, 0) if tensor.gpu_device is None else (CUDA, tensor.gpu_device.gpu)


def export_dlpack(Tensor tensor not None, bint versioned, bint is_copy):
    """A capsule over the tensor's memory."""
    tensor.require_data("DLPack")
    cdef TensorLayout layout = tensor.layout
    cdef Export* export = <Export*>calloc(1, sizeof(Export))
    if not export:
        raise MemoryError()
    cdef DLTensor* described = &export.legacy.tensor
    cdef int axis
    for axis in range(layout.ndim):
        export.shape[axis] = layout.lengths[axis]
        # A stride's sign is moot without a second element, and some consumers abort on a minus.
        export.strides[axis] = layout.strides[axis]
        if layout.lengths[axis] == 1 or layout.size == 0:
            export.strides[axis] = abs(layout.strides[axis])
    described.data, described.ndim = tensor.data, layout.ndim
    described.device_type, described.device_id = dlpack_device(tensor)
    described.kind, described.bits = DATA_TYPES[layout.code]
    described.lanes, described.shape, described.strides = 1, export.shape, export.strides
    Py_INCREF(tensor)
    export.owner = <PyObject*>tensor
    if not versioned:
        export.legacy.context, export.legacy.deleter = export, delete_legacy
        return PyCapsule_New(&export.legacy, "dltensor", destroy_capsule)
    export.versioned.major, export.versioned.tensor = 1, described[0]
    export.versioned.context, export.versioned.deleter = export, delete_versioned
    export.versioned.flags = (0 if tensor.writable else READ_ONLY) | (IS_COPIED if is_copy else 0)
    return PyCapsule_New(&export.versioned, "dltensor_versioned", destroy_capsule)


cdef void delete_export(Export* export) noexcept nogil:
    # A consumer may let go from any thread, and even after the interpreter has gone.
    if Py_IsInitialized():
        drop_reference(export.owner)
    free(export)


cdef void drop_reference(PyObject* owner) noexcept with gil:
    Py_DECREF(<object>owner)


cdef void delete_legacy(Legacy* managed) noexcept nogil:
    delete_export(<Export*>managed.context)


cdef void delete_versioned(Versioned* managed) noexcept nogil:
    delete_export(<Export*>managed.context)


cdef void destroy_capsule(capsule) noexcept:
    # A capsule that was consumed has another name, and its consumer calls the deleter.
    if PyCapsule_IsValid(capsule, "dltensor"):
        delete_legacy(<Legacy*>PyCapsule_GetPointer(capsule, "dltensor"))
    elif PyCapsule_IsValid(capsule, "dltensor_versioned"):
        delete_versioned(<Versioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned"))


@cython.final
@cython.internal
cdef class Borrowed:
    """A producer's memory, given back with the last tensor over it."""

    cdef Legacy* legacy
    cdef Versioned* versioned

    def __dealloc__(self):
        if self.legacy and self.legacy.deleter:
            self.legacy.deleter(self.legacy)
        if self.versioned and self.versioned.deleter:
            self.versioned.deleter(self.versioned)


cpdef Tensor import_dlpack(producer):
    """A tensor over the producer's memory, which may be misaligned."""
    where = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else (CPU, 0)
    if is_on_gpu(where[0]):
        with tensor_module.methods["_cuda_backend"]().with_gpu_current(where[1]):
            capsule = capsule_of(producer, {"stream": LEGACY_STREAM})
    else:
        capsule = capsule_of(producer, {})
    cdef Borrowed borrowed = Borrowed.__new__(Borrowed)
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        borrowed.versioned = <Versioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        if borrowed.versioned.major != 1:
            raise BufferError(f"from_dlpack: DLPack 1 is needed, got {borrowed.versioned.major}")
        return wrap(borrowed, &borrowed.versioned.tensor, not borrowed.versioned.flags & READ_ONLY)
    borrowed.legacy = <Legacy*>PyCapsule_GetPointer(capsule, "dltensor")
    PyCapsule_SetName(capsule, "used_dltensor")
    # A legacy capsule cannot say whether writing is allowed, and JAX's arrays are immutable.
    return wrap(borrowed, &borrowed.legacy.tensor, False)


cdef object capsule_of(producer, dict options):
    try:
        return producer.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # the protocol's way to meet a producer older than versioned capsules
        return producer.__dlpack__(**options)


cdef inline bint is_on_gpu(int device_type) noexcept:
    return device_type in (CUDA, MANAGED_CUDA)


cdef Tensor wrap(Borrowed borrowed, DLTensor* described, bint writable):
    if described.device_type not in (CPU, PINNED_CPU) and not is_on_gpu(described.device_type):
        raise BufferError(f"from_dlpack: the memory must be on the CPU or a CUDA GPU, "
                          f"got DLPack device type {described.device_type}")
    data_type = (described.kind, described.bits)
    if described.lanes != 1 or data_type not in DATA_TYPES:
        raise TypeError(f"from_dlpack: no dtype matches DLPack kind {described.kind} "
                        f"with {described.lanes} lanes of {described.bits} bits")
    cdef TensorLayout layout = new_layout(DATA_TYPES.index(data_type))
    cdef int64_t stride
    cdef int axis
    for axis in range(described.ndim):
        stride = described.strides[axis] if described.strides else 0
        if is_on_gpu(described.device_type):
            # CuPy up to 14.2 divides a negative stride by the item size as if it had no sign.
            stride = <int64_t>(<uint64_t>stride * <uint64_t>layout.itemsize) // layout.itemsize
        layout.append(described.shape[axis], stride)
    if not described.strides:
        layout.make_row_major()
    cdef char* data = <char*>described.data + described.byte_offset
    cdef Tensor tensor = new_tensor(borrowed, data, layout.sealed(), writable)
    if is_on_gpu(described.device_type):
        if layout.size and <size_t>data % layout.dtype.alignment:
            raise BufferError(f"from_dlpack: a GPU's {layout.dtype} items must be aligned")
        backend = tensor_module.methods["_cuda_backend"]()
        tensor.storage, tensor.gpu_device = backend.borrow(borrowed, described.device_id)
    return tensor

"""The Tensor class. It makes views itself, and finds all other operators in `methods`."""

import numpy as np

from mgbcore._errors import TraceError

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer, PyObject_GetBuffer
from cpython.function cimport PyFunction_Check
from cpython.number cimport PyNumber_Index
from cpython.ref cimport Py_INCREF, PyTypeObject

from mgbcore._ext.core.axes cimport format_of, permuted_axes, reversed_axes
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout
from mgbcore._ext.core.pool cimport Block, allocate
from mgbcore._ext.core.symbols cimport Symbol

cnp.import_array()

cdef extern from "Python.h":
    """
    static int add_to_class(PyObject* kind, const char* name, PyObject* value) {
        int status = PyDict_SetItemString(((PyTypeObject*)kind)->tp_dict, name, value);
        PyType_Modified((PyTypeObject*)kind);
        return status;
    }
    """
    object PyMethod_New(function, instance)
    int add_to_class(kind, const char* name, value) except -1

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject* subtype, cnp.dtype dtype, int ndim, cnp.npy_intp* shape,
        cnp.npy_intp* strides, void* data, int flags, void* prototype,
    )

# Name -> function of a tensor. The layers above fill it in while the package is imported.
cdef dict table = {}
methods = table

cdef TensorLayout NOTHING = TensorLayout((0,), bool)
cdef type NumpyInteger = np.integer


@cython.internal
cdef class Delegated:
    """A method or property of Tensor that is defined in `methods`."""

    cdef str name

    def __init__(self, str name):
        self.name = name

    def __get__(self, instance, owner):
        defined = table[self.name]
        if instance is not None and PyFunction_Check(defined):
            return PyMethod_New(defined, instance)
        return defined.__get__(instance, owner)

    def __set__(self, instance, value):
        if getattr(table[self.name], "fset", None) is None:
            raise AttributeError(f"a tensor's {self.name} cannot be assigned")
        table[self.name].fset(instance, value)


# Tensors and foreign arrays can own one another to any depth, so freeing must not recurse.
@cython.trashcan(True)
@cython.freelist(64)
cdef class Tensor:
    """A strided array. Make one with `asarray` or a creation function."""

    def __cinit__(self):
        self.layout = NOTHING

    def __init__(self, *args, **kwargs):
        raise TypeError("Tensor cannot be called; use asarray() or a creation function")

    cdef int require_data(self, str action) except -1:
        if self.storage is None:
            raise TraceError(table["_explain_no_data"](self, action))
        return 0

    cdef Tensor view(self, TensorLayout layout, Py_ssize_t offset):
        cdef char* first = self.data + offset * layout.itemsize
        cdef Tensor view = new_tensor(self.storage, first, layout, self.writable)
        view.gpu_device = self.gpu_device
        return view

    cdef object to_numpy(self):
        cdef TensorLayout layout = self.layout
        cdef cnp.npy_intp strides[MAX_AXES]
        cdef int axis
        if self.gpu_device is not None:
            array = table["_copy_to_device"](self, table["_cpu"]).numpy()
            array.flags.writeable = False  # a write would not reach the GPU
            return array
        for axis in range(layout.ndim):
            strides[axis] = layout.strides[axis] * layout.itemsize
        Py_INCREF(layout.dtype)  # the array takes this reference
        array = PyArray_NewFromDescr(
            &PyArray_Type, layout.dtype, layout.ndim, <cnp.npy_intp*>layout.lengths, strides,
            self.data, cnp.NPY_ARRAY_WRITEABLE if self.writable else 0, NULL,
        )
        cnp.set_array_base(array, self.storage)
        return array

    @property
    def shape(self):
        """The length of each axis."""
        return self.layout.dims()

    @property
    def dtype(self):
        """The NumPy dtype of the elements."""
        return self.layout.dtype

    @property
    def ndim(self):
        """The number of axes."""
        return self.layout.ndim

    @property
    def size(self):
        """The number of elements."""
        return self.layout.size

    @property
    def itemsize(self):
        """The bytes of one element."""
        return self.layout.itemsize

    @property
    def nbytes(self):
        """The bytes that the elements would take if they were dense."""
        return self.layout.size * self.layout.itemsize

    @property
    def strides(self):
        """The step along each axis, in bytes."""
        return tuple([stride * self.layout.itemsize for stride in self.layout.stride])

    @property
    def format(self):
        """"nhwc" if the strides run channels-last, else "nchw". The shape is the same in both."""
        return format_of(self.layout)

    @property
    def T(self):
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def device(self):
        """The `Device` that holds the elements."""
        return table["_cpu"] if self.gpu_device is None else self.gpu_device

    @property
    def _storage(self):
        self.require_data("a transfer")
        return self.storage

    @property
    def _address(self):
        return <size_t>self.data

    @property
    def _writable(self):
        return self.writable

    @property
    def _is_scalar(self):
        return self.is_scalar

    @property
    def _is_traced(self):
        return self.storage is None

    @property
    def _has_layout(self):
        """False while the strides or some lengths of a traced tensor are not known."""
        return True

    def __len__(self):
        if self.layout.ndim == 0:
            raise TypeError("a 0-d tensor has no len()")
        return self.layout.lengths[0]

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    # Views

    def _apply_view(self, operator):
        """The view that a view operator describes."""
        self.require_data("a view")
        layout, offset = operator.view(self.layout)
        cdef Tensor view = self.view(layout, offset)
        view.writable = self.writable and operator.is_writable
        return view

    def __getitem__(self, key):
        cdef TensorLayout layout
        cdef Py_ssize_t offset = 0
        if self.storage is not None and is_plain_key(key):
            layout = self.layout.select(key, &offset)
            if layout.ndim:
                return self.view(layout, offset)
        return table["__getitem__"](self, key)

    def __setitem__(self, key, value):
        table["__setitem__"](self, key, value)

    def __delitem__(self, key):
        raise ValueError("the elements of a tensor cannot be deleted")

    def reshape(self, *shape, order="C", copy=None):
        """The same elements under another shape: a view where the strides allow it."""
        cdef TensorLayout layout
        if not shape:
            raise TypeError("reshape: a shape is needed")
        lengths = shape[0] if len(shape) == 1 else shape
        if self.storage is not None and order == "C" and not copy and not holds_tensor(lengths):
            layout = self.layout.try_reshape(lengths)
            if layout is not None:
                return self.view(layout, 0)
        return table["reshape"](self, lengths, order, copy=copy)

    def transpose(self, *axes):
        """A view with the axes in the given order, or reversed."""
        order = axes[0] if len(axes) == 1 else axes or None
        if order is None and self.storage is not None:
            return self.view(reversed_axes(self.layout), 0)
        if order is None:
            order = range(self.layout.ndim)[::-1]
        if self.storage is None:
            return table["transpose"](self, order)
        return self.view(permuted_axes(self.layout, order), 0)

    # Values

    def numpy(self):
        """A NumPy array over the same memory; from a GPU, a read-only copy."""
        self.require_data("numpy()")
        return self.to_numpy()

    def __array__(self, dtype=None, copy=None):
        self.require_data("conversion to a NumPy array")
        if copy is False and self.gpu_device is not None:
            raise ValueError(f"a tensor on {self.gpu_device} reaches NumPy only through a copy")
        return np.asarray(self.to_numpy(), dtype, copy=copy)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        # The NumPy view becomes the exporter, and keeps the memory alive.
        self.require_data("the buffer protocol")
        if self.gpu_device is not None:
            raise BufferError(f"a tensor on {self.gpu_device} has no buffer on the host")
        try:
            PyObject_GetBuffer(self.to_numpy(), buffer, flags)
        except ValueError as error:  # NumPy's class for what the protocol cannot describe
            raise BufferError(*error.args) from None

    def item(self, *index):
        """One element as a Python number."""
        self.require_data("item()")
        return self.to_numpy().item(*index)

    def tobytes(self, order="C"):
        """A copy of the elements as bytes."""
        self.require_data("tobytes()")
        return self.to_numpy().tobytes(order)

    def tolist(self):
        """The elements as nested lists of Python numbers."""
        self.require_data("tolist()")
        return self.to_numpy().tolist()

    def __bool__(self):
        self.require_data("a truth test")
        return bool(self.to_numpy())

    def __int__(self):
        self.require_data("int()")
        return int(self.to_numpy())

    def __float__(self):
        self.require_data("float()")
        return float(self.to_numpy())

    def __complex__(self):
        self.require_data("complex()")
        return complex(self.to_numpy())

    def __index__(self):
        self.require_data("use as a Python integer")
        return PyNumber_Index(self.to_numpy())

    def __contains__(self, value):
        self.require_data("`in`")
        return value in self.to_numpy()

    def __repr__(self):
        return table["__repr__"](self)

    def __format__(self, specification):
        return format(self.item(), specification) if specification else repr(self)

    # Operators

    def __add__(self, other):
        return operate("__add__", self, other)

    def __sub__(self, other):
        return operate("__sub__", self, other)

    def __mul__(self, other):
        return operate("__mul__", self, other)

    def __truediv__(self, other):
        return operate("__truediv__", self, other)

    def __floordiv__(self, other):
        return operate("__floordiv__", self, other)

    def __mod__(self, other):
        return operate("__mod__", self, other)

    def __divmod__(self, other):
        return operate("__divmod__", self, other)

    def __pow__(self, other):
        return operate("__pow__", self, other)

    def __and__(self, other):
        return operate("__and__", self, other)

    def __or__(self, other):
        return operate("__or__", self, other)

    def __xor__(self, other):
        return operate("__xor__", self, other)

    def __lshift__(self, other):
        return operate("__lshift__", self, other)

    def __rshift__(self, other):
        return operate("__rshift__", self, other)

    def __matmul__(self, other):
        return operate("__matmul__", self, other)

    def __rmatmul__(self, other):
        return operate("__matmul__", other, self)

    def __imatmul__(self, other):
        return update("__matmul__", self, other)

    def __radd__(self, other):
        return operate("__add__", other, self)

    def __rsub__(self, other):
        return operate("__sub__", other, self)

    def __rmul__(self, other):
        return operate("__mul__", other, self)

    def __rtruediv__(self, other):
        return operate("__truediv__", other, self)

    def __rfloordiv__(self, other):
        return operate("__floordiv__", other, self)

    def __rmod__(self, other):
        return operate("__mod__", other, self)

    def __rdivmod__(self, other):
        return operate("__divmod__", other, self)

    def __rpow__(self, other):
        return operate("__pow__", other, self)

    def __rand__(self, other):
        return operate("__and__", other, self)

    def __ror__(self, other):
        return operate("__or__", other, self)

    def __rxor__(self, other):
        return operate("__xor__", other, self)

    def __rlshift__(self, other):
        return operate("__lshift__", other, self)

    def __rrshift__(self, other):
        return operate("__rshift__", other, self)

    def __iadd__(self, other):
        return update("__add__", self, other)

    def __isub__(self, other):
        return update("__sub__", self, other)

    def __imul__(self, other):
        return update("__mul__", self, other)

    def __itruediv__(self, other):
        return update("__truediv__", self, other)

    def __ifloordiv__(self, other):
        return update("__floordiv__", self, other)

    def __imod__(self, other):
        return update("__mod__", self, other)

    def __ipow__(self, other):
        return update("__pow__", self, other)

    def __iand__(self, other):
        return update("__and__", self, other)

    def __ior__(self, other):
        return update("__or__", self, other)

    def __ixor__(self, other):
        return update("__xor__", self, other)

    def __ilshift__(self, other):
        return update("__lshift__", self, other)

    def __irshift__(self, other):
        return update("__rshift__", self, other)

    def __eq__(self, other):
        return operate("__eq__", self, other)

    def __ne__(self, other):
        return operate("__ne__", self, other)

    def __lt__(self, other):
        return operate("__lt__", self, other)

    def __le__(self, other):
        return operate("__le__", self, other)

    def __gt__(self, other):
        return operate("__gt__", self, other)

    def __ge__(self, other):
        return operate("__ge__", self, other)

    def __neg__(self):
        return table["__neg__"](self)

    def __pos__(self):
        return table["__pos__"](self)

    def __abs__(self):
        return table["__abs__"](self)

    def __invert__(self):
        return table["__invert__"](self)

    # Everything else

    at = Delegated("at")
    all = Delegated("all")
    any = Delegated("any")
    argmax = Delegated("argmax")
    argmin = Delegated("argmin")
    max = Delegated("max")
    mean = Delegated("mean")
    min = Delegated("min")
    prod = Delegated("prod")
    std = Delegated("std")
    sum = Delegated("sum")
    var = Delegated("var")
    nonzero = Delegated("nonzero")
    repeat = Delegated("repeat")
    take = Delegated("take")
    argsort = Delegated("argsort")
    conj = Delegated("conj")
    conjugate = Delegated("conjugate")
    cumprod = Delegated("cumprod")
    cumsum = Delegated("cumsum")
    dot = Delegated("dot")
    round = Delegated("round")
    searchsorted = Delegated("searchsorted")
    sort = Delegated("sort")
    partition = Delegated("partition")
    argpartition = Delegated("argpartition")
    imag = Delegated("imag")
    real = Delegated("real")
    __array_namespace__ = Delegated("__array_namespace__")
    astype = Delegated("astype")
    copy = Delegated("copy")
    fill = Delegated("fill")
    flatten = Delegated("flatten")
    ravel = Delegated("ravel")
    squeeze = Delegated("squeeze")
    swapaxes = Delegated("swapaxes")
    clip = Delegated("clip")
    mT = Delegated("mT")
    to_device = Delegated("to_device")
    to_format = Delegated("to_format")
    physical = Delegated("physical")
    __array_ufunc__ = Delegated("__array_ufunc__")
    __array_function__ = Delegated("__array_function__")
    __dlpack__ = Delegated("__dlpack__")
    __dlpack_device__ = Delegated("__dlpack_device__")
    __cuda_array_interface__ = Delegated("__cuda_array_interface__")
    __copy__ = Delegated("__copy__")
    __deepcopy__ = Delegated("__deepcopy__")
    __reduce__ = Delegated("__reduce__")


# Cython cannot declare this one in the class, which has a C method of the same name.
add_to_class(Tensor, "view", Delegated("view"))


cdef Tensor new_tensor(object storage, char* data, TensorLayout layout, bint writable):
    cdef Tensor tensor = Tensor.__new__(Tensor)
    tensor.storage, tensor.data, tensor.layout, tensor.writable = storage, data, layout, writable
    return tensor


cpdef Tensor uninitialized(TensorLayout layout, device=None):
    """A tensor over pool memory. The layout must be dense, with no negative stride."""
    if if_on_gpu(device) is not None:
        return table["_cuda_backend"](device).allocate(layout, device)
    cdef Block block = allocate(layout.size * layout.itemsize)
    return new_tensor(block, block.data, layout, True)


def at_address(storage not None, size_t address, TensorLayout layout not None, writable, device):
    """A tensor over memory that the storage keeps alive."""
    cdef Tensor tensor = new_tensor(storage, <char*>address, layout, writable)
    tensor.gpu_device = if_on_gpu(device)
    return tensor


def without_data(type subclass, TensorLayout layout not None, device, writable, is_scalar):
    """An instance of a subclass of Tensor that has a layout and no memory, for tracing."""
    cdef Tensor tensor = Tensor.__new__(subclass)
    tensor.layout, tensor.writable, tensor.is_scalar = layout, writable, is_scalar
    tensor.gpu_device = if_on_gpu(device)
    return tensor


cdef inline object if_on_gpu(device):
    return None if device is None or device.gpu is None else device


cpdef bint may_overlap(Tensor first, Tensor second) noexcept:
    """Whether the address ranges of two tensors meet."""
    cdef TensorLayout one = first.layout, other = second.layout
    return (
        one.size != 0
        and other.size != 0
        and first.data + one.low * one.itemsize < second.data + other.high * other.itemsize
        and second.data + other.low * other.itemsize < first.data + one.high * one.itemsize
    )


cdef operate(str name, left, right):
    if is_operand(left) and is_operand(right):
        if has_own_ufuncs(left) or has_own_ufuncs(right):
            return table["_in_numpy"](name, left, right)
        return table[name](left, right)
    if name in ("__eq__", "__ne__") and (right is None or isinstance(right, (str, bytes))):
        return np.full_like(left, name == "__ne__", bool)
    return NotImplemented


cdef update(str name, Tensor target, other):
    if has_own_ufuncs(other):
        return table["_in_numpy"](name if target.is_scalar else f"__i{name[2:]}", target, other)
    return table[name](target, other, out=None if target.is_scalar else target)


cpdef bint has_own_ufuncs(value) except -1:
    """Whether it is another library's array with a meaning of its own, such as units or labels."""
    if type(value) is cnp.ndarray or isinstance(value, (Tensor, int, float)):
        return False
    ufuncs = getattr(type(value), "__array_ufunc__", None)
    is_on_gpu = hasattr(type(value), "__cuda_array_interface__")
    return not (ufuncs is None or ufuncs is np.ndarray.__array_ufunc__ or is_on_gpu)


cdef bint is_operand(value) except -1:
    """False for a value whose own reflected operator should get its turn."""
    if isinstance(value, (Tensor, int, float, complex, list, tuple, range, Symbol)):
        return True
    if getattr(value, "__array_ufunc__", True) is None or isinstance(value, bytes):
        return False
    return (
        hasattr(value, "__array__") or hasattr(value, "__dlpack__") or PyObject_CheckBuffer(value)
    )


cdef inline bint is_plain_integer(entry) noexcept:
    return type(entry) is int or isinstance(entry, NumpyInteger)


cdef bint is_plain_entry(entry) except -1:
    if type(entry) is slice:
        return not (
            isinstance((<slice>entry).start, Tensor)
            or isinstance((<slice>entry).stop, Tensor)
            or isinstance((<slice>entry).step, Tensor)
        )
    return entry is None or entry is Ellipsis or is_plain_integer(entry)


cdef bint is_plain_key(key) except -1:
    """Whether a key is basic and holds no tensor, which might be a traced one."""
    if type(key) is not tuple:
        return is_plain_entry(key)
    for entry in <tuple>key:
        if not is_plain_entry(entry):
            return False
    return True


cdef bint holds_tensor(lengths) except -1:
    if type(lengths) is tuple or type(lengths) is list:
        for length in lengths:
            if isinstance(length, Tensor):
                return True
    return isinstance(lengths, Tensor)

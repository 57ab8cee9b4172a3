"""Shapes and layouts: where each element lies, with no memory attached."""

from numpy.exceptions import AxisError

cimport cython
from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t, PyNumber_Index
from cpython.object cimport PyObject
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack

from mgbcore._ext.core.dtypes cimport dtype_code, dtype_of
from mgbcore._ext.core.symbols cimport Deriver, Symbol, current_deriver

cdef extern from "Python.h":
    ctypedef struct Callable "PyTypeObject":
        void* tp_vectorcall
    object PyObject_Vectorcall(function, PyObject** args, size_t count, PyObject* names)


class TensorShape(tuple):
    """The lengths of a tensor's axes: a tuple of up to 32 non-negative ints."""

    __slots__ = ()

    def __new__(cls, dims):
        return tuple.__new__(cls, TensorLayout(dims, bool).dims())

    @property
    def ndim(self):
        return len(self)

    @property
    def size(self):
        """The number of elements."""
        return TensorLayout(self, bool).size


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class TensorLayout:
    """TensorLayout(shape, dtype, stride=None)

    A shape, a dtype and signed strides in elements, row-major by default. Immutable and hashable.
    """

    # C code builds one with new_layout() or blank(), append() and, last of all, sealed().

    def __cinit__(self, shape=None, dtype=None, stride=None):
        if shape is None:
            return
        self.set_dtype(dtype_code(dtype))
        for length in as_integers(shape, "shape"):
            self.append(PyNumber_AsSsize_t(length, ValueError), 0)
        if stride is None:
            self.make_row_major()
        else:
            stride = as_integers(stride, "stride")
            if len(stride) != self.ndim:
                raise ValueError(f"TensorLayout: shape {self.dims()} needs {self.ndim} strides, "
                                 f"got {stride}")
            for axis in range(self.ndim):
                self.strides[axis] = PyNumber_AsSsize_t(stride[axis], ValueError)
        self.sealed()

    def __init__(self, shape not None, dtype not None, stride=None):
        pass

    cdef void set_dtype(self, int code) except *:
        self.code = code
        self.dtype = dtype_of(code)
        self.itemsize = self.dtype.itemsize

    cdef TensorLayout blank(self):
        """A layout under construction, with this dtype and no axes yet."""
        cdef TensorLayout layout = TensorLayout.__new__(TensorLayout)
        layout.code, layout.dtype, layout.itemsize = self.code, self.dtype, self.itemsize
        return layout

    cdef int append(self, Py_ssize_t length, Py_ssize_t stride) except -1:
        if self.ndim == MAX_AXES:
            raise ValueError(f"a tensor has at most {MAX_AXES} axes")
        self.lengths[self.ndim] = length
        self.strides[self.ndim] = stride
        self.ndim += 1
        return 0

    cdef int make_row_major(self) except -1:
        cdef Py_ssize_t stride = 1
        cdef int axis
        for axis in reversed(range(self.ndim)):
            self.strides[axis] = stride
            if product_overflows(stride, max(self.lengths[axis], 1), &stride):
                raise too_large(self)
        return 0

    cdef TensorLayout sealed(self):
        """Validates the axes, after which no arithmetic on their byte offsets can overflow."""
        cdef Py_ssize_t nbytes = self.itemsize, reach = 1, step = 0, length, stride
        cdef size_t mixed = self.code
        cdef int axis
        self.size, self.low, self.high = 1, 0, 1
        for axis in range(self.ndim):
            length, stride = self.lengths[axis], self.strides[axis]
            if length < 0:
                raise ValueError(f"lengths cannot be negative, got shape {self.dims()}")
            if (
                product_overflows(nbytes, max(length, 1), &nbytes)
                or product_overflows(stride, self.itemsize, &step)
                or product_overflows(stride, -1 if stride < 0 else 1, &step)
                or product_overflows(step, max(length - 1, 0), &step)
                or add_overflows(reach, step, &reach)
            ):
                raise too_large(self)
            if stride < 0:
                self.low -= step
            else:
                self.high += step
            self.size *= length
            mixed = (mixed * 1000003U ^ <size_t>length) * 1000003U ^ <size_t>stride
        if product_overflows(reach, self.itemsize, &reach):
            raise too_large(self)
        if self.size == 0:
            self.low = self.high = 0
        self.hash = mixed >> 1
        return self

    cdef tuple dims(self):
        return tuple([self.lengths[axis] for axis in range(self.ndim)])

    cdef bint equals(self, TensorLayout other) noexcept:
        cdef int axis
        if self.hash != other.hash or self.ndim != other.ndim or self.code != other.code:
            return False
        for axis in range(self.ndim):
            if self.lengths[axis] != other.lengths[axis]:
                return False
            if self.strides[axis] != other.strides[axis]:
                return False
        return True

    cdef bint contiguous(self) noexcept:
        cdef Py_ssize_t expected = 1
        cdef int axis
        for axis in reversed(range(self.ndim)):
            if self.lengths[axis] != 1 and self.strides[axis] != expected:
                return self.size == 0
            expected *= self.lengths[axis]
        return True

    def __eq__(self, other):
        return self.equals(other) if isinstance(other, TensorLayout) else NotImplemented

    def __hash__(self):
        return self.hash

    def __repr__(self):
        return f"TensorLayout({self.dims()}, {self.dtype}, stride={self.stride})"

    @property
    def shape(self):
        return tuple.__new__(TensorShape, self.dims())

    @property
    def stride(self):
        """The step along each axis, in elements."""
        return tuple([self.strides[axis] for axis in range(self.ndim)])

    @property
    def span(self):
        """The half-open range of element offsets that is touched; (0, 0) when empty."""
        return self.low, self.high

    @property
    def is_contiguous(self):
        """Whether the strides are row-major, axes of length 1 aside. An empty layout is."""
        return self.contiguous()

    @property
    def is_non_overlapping(self):
        """Whether each stride exceeds the reach of all smaller ones.

        This proves that no two elements share memory. It holds for every view of a dense array
        apart from broadcasts and windows, but not for axes that interleave without meeting.
        """
        cdef int order[MAX_AXES]
        cdef int position, axis
        cdef Py_ssize_t reach = 0
        sort_by_stride(self, order)
        for position in reversed(range(self.ndim)):
            axis = order[position]
            if self.lengths[axis] > 1:
                if abs(self.strides[axis]) <= reach:
                    return self.size == 0
                reach += (self.lengths[axis] - 1) * abs(self.strides[axis])
        return True

    cpdef TensorLayout collapse_contiguous(self):
        """The same elements in the same order on the fewest axes, and at least one."""
        cdef TensorLayout merged = self.blank()
        cdef Py_ssize_t length, stride, extent = 0
        cdef int axis, last
        if self.size <= 1:
            merged.append(self.size, 1)
            return merged.sealed()
        for axis in range(self.ndim):
            length, stride, last = self.lengths[axis], self.strides[axis], merged.ndim - 1
            if length == 1:
                continue
            if (
                last >= 0
                and not product_overflows(length, stride, &extent)
                and merged.strides[last] == extent
            ):
                merged.lengths[last] *= length
                merged.strides[last] = stride
            else:
                merged.append(length, stride)
        return merged.sealed()

    cpdef broadcast(self, shape):
        """The layout stretched to `shape` by NumPy's rule; repeated axes get stride 0."""
        cdef Deriver deriver = current_deriver()
        if deriver is not None:
            return deriver.call(BROADCAST, (self, shape), False)
        cdef tuple lengths = as_integers(shape, "shape")
        cdef TensorLayout stretched = self.blank()
        cdef Py_ssize_t length, axis = self.ndim - len(lengths)
        if axis > 0:
            raise ValueError(f"broadcast: shape {self.dims()} has more axes than {lengths}")
        for entry in lengths:
            length = PyNumber_AsSsize_t(entry, ValueError)
            if axis >= 0 and self.lengths[axis] == length:
                stretched.append(length, self.strides[axis])
            elif axis < 0 or self.lengths[axis] == 1:
                stretched.append(length, 0)
            else:
                raise ValueError(f"broadcast: only an axis of length 1 stretches, "
                                 f"so shape {self.dims()} cannot become {lengths}")
            axis += 1
        return stretched.sealed()

    cpdef try_reshape(self, shape):
        """The same elements under `shape`, which may hold one -1; None if that needs a copy."""
        cdef Deriver deriver = current_deriver()
        if deriver is not None:
            return deriver.call(TRY_RESHAPE, (self, shape), False)
        cdef TensorLayout reshaped = row_major_reshape(self, shape), runs
        cdef Py_ssize_t covered = 1
        cdef int axis, run
        if self.size <= 1 or self.contiguous():
            return reshaped.sealed()
        # Each new axis must fall inside one run of evenly spaced elements.
        runs = self.collapse_contiguous()
        run = runs.ndim - 1
        for axis in reversed(range(reshaped.ndim)):
            if covered == runs.lengths[run] and reshaped.lengths[axis] > 1:
                run, covered = run - 1, 1
            reshaped.strides[axis] = runs.strides[run] * covered
            covered *= reshaped.lengths[axis]
            if runs.lengths[run] % covered:
                return None
        return reshaped.sealed()

    cpdef TensorLayout dimshuffle(self, pattern):
        """Axis i is the old axis pattern[i], or new where that is -1. Others need length 1."""
        cdef tuple axes = as_integers(pattern, "pattern")
        cdef TensorLayout shuffled = self.blank()
        cdef unsigned long long used = 0
        cdef int axis
        for entry in axes:
            if entry == -1:
                shuffled.append(1, 0)
                continue
            if not 0 <= entry < self.ndim or used >> <int>entry & 1:
                raise ValueError(f"dimshuffle: each entry must be -1 or a distinct axis of shape "
                                 f"{self.dims()}, got {axes}")
            axis = entry
            used |= 1ULL << axis
            shuffled.append(self.lengths[axis], self.strides[axis])
        for axis in range(self.ndim):
            if not used >> axis & 1 and self.lengths[axis] != 1:
                raise ValueError(f"only an axis of length 1 can be dropped, "
                                 f"got axis {axis} of shape {self.dims()}")
        for axis in reversed(range(shuffled.ndim)):
            if axes[axis] == -1:
                shuffled.strides[axis] = stride_of_new_axis(shuffled, axis + 1)
        return shuffled.sealed()

    def add_axis(self, axis):
        """The layout with a new axis of length 1 at this position of the result."""
        pattern = list(range(self.ndim))
        pattern.insert(normalize_axis(axis, self.ndim + 1, "add_axis"), -1)
        return self.dimshuffle(pattern)

    def remove_axis(self, axis):
        """The layout without this axis, whose length must be 1."""
        pattern = list(range(self.ndim))
        del pattern[normalize_axis(axis, self.ndim, "remove_axis")]
        return self.dimshuffle(pattern)

    def subtensor(self, key):
        """(layout, element offset) for a key of integers, slices, None and Ellipsis."""
        cdef Py_ssize_t offset = 0
        cdef Deriver deriver = current_deriver()
        if deriver is not None:
            return deriver.call(SUBTENSOR, (self, key), False)
        return self.select(key, &offset), offset

    cdef TensorLayout select(self, key, Py_ssize_t* offset):
        cdef tuple entries = tuple(key) if isinstance(key, tuple) else (key,)
        cdef TensorLayout view = self.blank()
        cdef Py_ssize_t start = 0, stop = 0, step = 0, length, unnamed = unnamed_axes(self, entries)
        cdef int axis = 0
        offset[0] = 0
        for entry in entries:
            if entry is None:
                view.append(1, 0)
            elif entry is Ellipsis:
                for _ in range(unnamed):
                    view.append(self.lengths[axis], self.strides[axis])
                    axis += 1
            elif isinstance(entry, slice):
                PySlice_Unpack(entry, &start, &stop, &step)
                length = PySlice_AdjustIndices(self.lengths[axis], &start, &stop, step)
                view.append(length, self.strides[axis] * (step if length > 1 else 1))
                if length:
                    offset[0] += start * self.strides[axis]
                axis += 1
            else:
                offset[0] += checked_index(entry, axis, self.lengths[axis]) * self.strides[axis]
                axis += 1
        for axis in range(axis, self.ndim):
            view.append(self.lengths[axis], self.strides[axis])
        if view.sealed().size == 0:
            offset[0] = 0
        return view


TensorShape.__module__ = "mgbcore"
cdef object BROADCAST = getattr(TensorLayout, "broadcast")
cdef object TRY_RESHAPE = getattr(TensorLayout, "try_reshape")
cdef object SUBTENSOR = getattr(TensorLayout, "subtensor")


def make_layout(shape not None, dtype not None, stride=None):
    """What calling TensorLayout does. Symbolic lengths give a symbolic layout."""
    cdef Deriver deriver = current_deriver()
    if deriver is not None:
        return deriver.call(make_layout, (shape, dtype, stride), False)
    return TensorLayout.__new__(TensorLayout, shape, dtype, stride)


cdef object call_class(kind, PyObject** args, size_t count, PyObject* names):
    return PyObject_Vectorcall(MAKE_LAYOUT, args, count, names)


# An extension type has no `__new__` that could return another type, so its call is replaced.
cdef object MAKE_LAYOUT = make_layout
(<Callable*>TensorLayout).tp_vectorcall = <void*>call_class


cdef TensorLayout new_layout(int code):
    cdef TensorLayout layout = TensorLayout.__new__(TensorLayout)
    layout.set_dtype(code)
    return layout


cdef too_large(TensorLayout layout):
    return ValueError(f"a {layout.dtype} layout of shape {layout.dims()} is too large: "
                      f"its size and its span must each fit in 2**63 bytes")


cdef tuple as_integers(values, str name):
    """One integer or a sequence of them, as a tuple of ints."""
    if isinstance(values, tuple) or type(values) is list:
        for value in values:
            if type(value) is not int:
                break
        else:
            return tuple(values)
    if isinstance(values, (int, str)) or not hasattr(values, "__len__"):
        values = (values,)
    elif getattr(values, "ndim", 1) == 0 and not isinstance(values, tuple):
        values = (values,)
    for value in values:
        if not PyIndex_Check(value) or isinstance(value, bool):
            raise TypeError(f"{name} must hold integers, got {value!r}")
    return tuple([PyNumber_Index(value) for value in values])


def integers(values, str name):
    """One integer or a sequence of them, as a tuple of ints. `name` is for the error."""
    return as_integers(values, name)


def integers_or_symbols(values, str name):
    """As `integers`, but any that are symbolic stay so."""
    if current_deriver() is None or not isinstance(values, (tuple, list, Symbol)):
        return as_integers(values, name)
    given = (values,) if isinstance(values, Symbol) else values
    return tuple([x if isinstance(x, Symbol) else as_integers([x], name)[0] for x in given])


cpdef int normalize_axis(axis, int ndim, str name) except -1:
    """`axis` counted from the front. Raises NumPy's AxisError in the name of an operator."""
    axis = PyNumber_Index(axis)
    if not -ndim <= axis < ndim:
        raise AxisError(axis, ndim, name)
    return axis + ndim if axis < 0 else axis


cdef void sort_by_stride(TensorLayout layout, int* order) noexcept:
    """The axes from the longest stride to the shortest; ties keep their order."""
    cdef int axis, position
    for axis in range(layout.ndim):
        position = axis
        while position and abs(layout.strides[order[position - 1]]) < abs(layout.strides[axis]):
            order[position] = order[position - 1]
            position -= 1
        order[position] = axis


cdef Py_ssize_t stride_of_new_axis(TensorLayout layout, int displaced) noexcept:
    if displaced == layout.ndim:
        return 1
    return layout.strides[displaced] * max(layout.lengths[displaced], 1)


cdef TensorLayout row_major_reshape(TensorLayout layout, shape):
    """An unsealed row-major layout of `shape`, with its -1 resolved and its size checked."""
    cdef tuple lengths = as_integers(shape, "shape")
    cdef TensorLayout reshaped = layout.blank()
    cdef Py_ssize_t known = 1, length
    cdef int unknown = -1
    for entry in lengths:
        length = PyNumber_AsSsize_t(entry, ValueError)
        if length == -1 and unknown < 0:
            unknown = reshaped.ndim
        elif length < 0:
            raise ValueError(f"reshape: lengths cannot be negative but for one -1, got {lengths}")
        elif product_overflows(known, length, &known):
            raise ValueError(f"reshape: the size of shape {lengths} overflows")
        reshaped.append(length, 0)
    if unknown >= 0 and known and layout.size % known == 0:
        reshaped.lengths[unknown] = layout.size // known
    elif unknown >= 0 or known != layout.size:
        raise ValueError(f"reshape: the {layout.size} elements of shape {layout.dims()} "
                         f"do not make shape {lengths}")
    reshaped.make_row_major()
    return reshaped


cpdef Py_ssize_t unnamed_axes(TensorLayout layout, tuple entries) except -1:
    """How many axes an Ellipsis in this key stands for."""
    cdef Py_ssize_t named = 0, ellipses = 0
    for entry in entries:
        ellipses += entry is Ellipsis
        named += entry is not Ellipsis and entry is not None
    if ellipses > 1:
        raise IndexError(f"an index can hold one Ellipsis at most, got {ellipses}")
    if named > layout.ndim:
        raise IndexError(f"too many indices: got {named} for shape {layout.dims()}")
    return layout.ndim - named


cdef Py_ssize_t checked_index(entry, int axis, Py_ssize_t length) except -1:
    if not PyIndex_Check(entry) or isinstance(entry, bool):
        raise IndexError(f"a basic index is an integer, a slice, None or Ellipsis, got {entry!r}")
    cdef Py_ssize_t index = PyNumber_AsSsize_t(entry, IndexError)
    if not -length <= index < length:
        raise out_of_bounds(index, axis, length)
    return index + length if index < 0 else index


cpdef object out_of_bounds(index, axis, length):
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")

# cython: binding=False, boundscheck=False, wraparound=False
"""*Stand-ins*: the objects that Python holds for arrays which have not been computed yet.

Once its value exists, a stand-in *becomes* the real array: it takes over that object's fields and
its type, at its own address. Whatever holds it, be that an attribute, a closure or another thread,
then holds a true `ndarray`, NumPy scalar or `Tensor`, and nothing has to be found and replaced.

So a reference typed as StandIn is valid only until the next call that may compute a value.
"""

import operator as python_operators

import numpy as np

from mgbcore._ext.twins import watcher as watching
from mgbcore._ext.capture.containers import mapped

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_GetBuffer
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, _Py_REFCNT

from mgbcore._ext.capture.ownership cimport owning_array
from mgbcore._ext.capture.pending cimport (
    ARRAY, SCALAR, TENSOR, TENSOR_SCALAR, Kind, Operand, Value, new_operand,
)
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor, new_tensor
from mgbcore._ext.twins.watcher cimport (
    PyMethod_New, PythonOperator, Rows, Watched, Watcher, current_watcher, invoke, method_named,
)

cnp.import_array()

cdef extern from *:
    """
    /* Takes the only reference to `real`, and frees it without releasing what it held. */
    static void take_over(PyObject* stand_in, PyObject* real) {
        PyTypeObject* type = Py_TYPE(real);
        if (PyType_IS_GC(type)) PyObject_GC_UnTrack(real);
        memcpy(stand_in + 1, real + 1, type->tp_basicsize - sizeof(PyObject));
        Py_SET_TYPE(stand_in, type);
        type->tp_free(real);
    }
    """
    void take_over(PyObject* stand_in, PyObject* real)

cdef dict operators = watching.OPERATORS
cdef tuple comparisons = tuple([operators[name] for name in watching.COMPARISONS])


cdef bint can_become_real() except -1:
    """Whether this NumPy's objects are laid out in memory as a stand-in needs."""
    kinds = [np.ndarray, *[np.dtype(code).type for code in "bhilqBHILQefdFD"]]
    not_allowed = 1 << 3 | 1 << 4 | 1 << 14  # flags that put data before the object's header
    has_extras = any([x.__itemsize__ or x.__flags__ & not_allowed for x in kinds])
    return not has_extras and max([x.__basicsize__ for x in kinds]) <= ROOM


CAN_BECOME_REAL = can_become_real()


cdef class Keeper(Watcher):
    """A watcher that hands out stand-ins, and computes them when they ask."""

    cdef object read(self, StandIn stand_in, reason, bint is_number):
        """Its elements, read-only. `is_number` says that the caller would lose their gradient."""
        raise NotImplementedError

    cdef object expose(self, StandIn stand_in, reason):
        """The real array, for code that may do anything with it."""
        raise NotImplementedError

    cdef object placeholder_for(self, Watched value):
        """An object that keeps no work alive, but whose references count the stand-in's locals."""
        cdef StandIn stand_in = <StandIn?>value
        if stand_in.placeholder is None:
            stand_in.placeholder = object()
        return stand_in.placeholder

    cdef list stand_ins(self):
        """The live stand-ins, oldest first."""
        cdef list found = []
        cdef PyObject* link = self.newest
        while link != NULL:
            found.append(<object>link)
            link = (<StandIn>link).older
        found.reverse()
        return found


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Variable:
    """One future block of memory and its current value. The stand-ins of its views share it."""

    def __dealloc__(self):
        self.value.is_named = False

    cdef void assign(self, Value value) noexcept:
        if self.value is not None:
            self.value.is_named = False
        self.value, value.is_named = value, True


@cython.no_gc
cdef class StandIn(Watched):
    """A pending array. Watched code defers work on it; any other use computes it first."""

    def __init__(self):
        raise TypeError("a stand-in cannot be made directly")

    def __dealloc__(self):
        unlink(self)

    def __getattribute__(self, name):
        if current_watcher() is self.variable.keeper and hasattr(real_type(self), name):
            return self.variable.keeper.attribute(self, name)
        found = own_attribute(self, name)
        return getattr(exposed(self), name) if found is NotImplemented else found

    def __setattr__(self, name, value):
        setattr(exposed(self), name, value)

    def __array_ufunc__(self, ufunc, method, /, *args, **kwargs):
        return called(getattr(ufunc, method) if method != "__call__" else ufunc, args, kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return called(function, args, kwargs)

    def __array__(self, *args, **kwargs):
        return exposed(self).__array__(*args, **kwargs)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyObject_GetBuffer(exposed(self), buffer, flags)

    def __len__(self):
        if self.view_layout.ndim:
            return self.view_layout.lengths[0]
        return len(read(self, "len()", False))

    def __iter__(self):
        if self.view_layout.ndim:
            return Rows(self)
        return iter(read(self, "iteration", False))

    def __getitem__(self, key):
        if current_watcher() is self.variable.keeper:
            return self.variable.keeper.get_item(self, key)
        return exposed(self)[key]

    def __setitem__(self, key, value):
        if current_watcher() is self.variable.keeper:
            self.variable.keeper.set_item(self, key, value, False)
        else:
            exposed(self)[key] = value

    def __delitem__(self, key):
        del exposed(self)[key]

    def __contains__(self, item):
        return item in read(self, "`in`", False)

    def __bool__(self):
        return bool(read(self, "a truth test", False))

    def __int__(self):
        return int(read(self, "int()", False))

    def __index__(self):
        return python_operators.index(read(self, "use as an integer", False))

    def __float__(self):
        return float(read(self, "float()", True))

    def __complex__(self):
        return complex(read(self, "complex()", True))

    def __round__(self, *digits):
        return round(read(self, "round()", False), *digits)

    def __trunc__(self):
        return read(self, "trunc()", False).__trunc__()

    def __hash__(self):
        return hash(read(self, "hash()", True))

    def __repr__(self):
        return repr(read(self, "repr()", False))

    def __str__(self):
        return str(read(self, "str()", False))

    def __format__(self, specification):
        return format(read(self, "format()", False), specification)

    def __dir__(self):
        return dir(real_type(self))

    def __copy__(self):
        return exposed(self).__copy__()

    def __divmod__(self, other):
        return called(divmod, (self, other), None)

    def __rdivmod__(self, other):
        return called(divmod, (other, self), None)

    def __richcmp__(self, other, int comparison):
        return operated(comparisons[comparison], self, other)

    def __neg__(self):
        return called(python_operators.neg, (self,), None)

    def __pos__(self):
        return called(python_operators.pos, (self,), None)

    def __abs__(self):
        return called(python_operators.abs, (self,), None)

    def __invert__(self):
        return called(python_operators.invert, (self,), None)

    def __add__(self, other):
        return operated(operators["add"], self, other)

    def __radd__(self, other):
        return operated(operators["add"], other, self)

    def __iadd__(self, other):
        return operated(operators["iadd"], self, other)

    def __sub__(self, other):
        return operated(operators["sub"], self, other)

    def __rsub__(self, other):
        return operated(operators["sub"], other, self)

    def __isub__(self, other):
        return operated(operators["isub"], self, other)

    def __mul__(self, other):
        return operated(operators["mul"], self, other)

    def __rmul__(self, other):
        return operated(operators["mul"], other, self)

    def __imul__(self, other):
        return operated(operators["imul"], self, other)

    def __truediv__(self, other):
        return operated(operators["truediv"], self, other)

    def __rtruediv__(self, other):
        return operated(operators["truediv"], other, self)

    def __itruediv__(self, other):
        return operated(operators["itruediv"], self, other)

    def __floordiv__(self, other):
        return operated(operators["floordiv"], self, other)

    def __rfloordiv__(self, other):
        return operated(operators["floordiv"], other, self)

    def __ifloordiv__(self, other):
        return operated(operators["ifloordiv"], self, other)

    def __mod__(self, other):
        return operated(operators["mod"], self, other)

    def __rmod__(self, other):
        return operated(operators["mod"], other, self)

    def __imod__(self, other):
        return operated(operators["imod"], self, other)

    def __pow__(self, other):
        return operated(operators["pow"], self, other)

    def __rpow__(self, other):
        return operated(operators["pow"], other, self)

    def __ipow__(self, other):
        return operated(operators["ipow"], self, other)

    def __matmul__(self, other):
        return operated(operators["matmul"], self, other)

    def __rmatmul__(self, other):
        return operated(operators["matmul"], other, self)

    def __imatmul__(self, other):
        return operated(operators["imatmul"], self, other)

    def __and__(self, other):
        return operated(operators["and"], self, other)

    def __rand__(self, other):
        return operated(operators["and"], other, self)

    def __iand__(self, other):
        return operated(operators["iand"], self, other)

    def __or__(self, other):
        return operated(operators["or"], self, other)

    def __ror__(self, other):
        return operated(operators["or"], other, self)

    def __ior__(self, other):
        return operated(operators["ior"], self, other)

    def __xor__(self, other):
        return operated(operators["xor"], self, other)

    def __rxor__(self, other):
        return operated(operators["xor"], other, self)

    def __ixor__(self, other):
        return operated(operators["ixor"], self, other)

    def __lshift__(self, other):
        return operated(operators["lshift"], self, other)

    def __rlshift__(self, other):
        return operated(operators["lshift"], other, self)

    def __ilshift__(self, other):
        return operated(operators["ilshift"], self, other)

    def __rshift__(self, other):
        return operated(operators["rshift"], self, other)

    def __rrshift__(self, other):
        return operated(operators["rshift"], other, self)

    def __irshift__(self, other):
        return operated(operators["irshift"], self, other)


cdef class TensorStandIn(StandIn):
    """A stand-in for a Tensor. Its object attribute gives it the GC header that a Tensor has."""


cdef StandIn new_stand_in(Keeper keeper, Value value, Kind kind, bint writable):
    cdef Variable variable = Variable.__new__(Variable)
    variable.keeper, variable.kind = keeper, kind
    variable.assign(value)
    cdef StandIn stand_in = linked(variable, value.layout, 0, kind, writable)
    stand_in.is_owner = True
    return stand_in


cdef StandIn new_view(
    StandIn viewed, TensorLayout layout, Py_ssize_t offset, Kind kind, bint writable
):
    """A stand-in for a view. `offset` is from `viewed`'s start, in items of the new layout."""
    offset += viewed.offset * viewed.view_layout.itemsize // layout.itemsize
    return linked(viewed.variable, layout, offset, kind, writable and viewed.is_writable)


cdef StandIn linked(
    Variable variable, TensorLayout layout, Py_ssize_t offset, Kind kind, bint writable
):
    cdef StandIn stand_in
    if kind == TENSOR or kind == TENSOR_SCALAR:
        stand_in = TensorStandIn.__new__(TensorStandIn)
    else:
        stand_in = StandIn.__new__(StandIn)
    stand_in.variable, stand_in.view_layout, stand_in.offset = variable, layout, offset
    stand_in.kind, stand_in.is_writable = kind, writable
    stand_in.older, variable.keeper.newest = variable.keeper.newest, <PyObject*>stand_in
    if stand_in.older != NULL:
        (<StandIn>stand_in.older).newer = <PyObject*>stand_in
    variable.stand_in_count += 1
    return stand_in


cdef void unlink(StandIn stand_in) noexcept:
    if stand_in.variable is None:
        return
    stand_in.variable.stand_in_count -= 1
    if stand_in.older != NULL:
        (<StandIn>stand_in.older).newer = stand_in.newer
    if stand_in.newer != NULL:
        (<StandIn>stand_in.newer).older = stand_in.older
    else:
        stand_in.variable.keeper.newest = stand_in.older


cdef Kind view_kind(StandIn viewed) noexcept:
    return TENSOR if viewed.kind == TENSOR or viewed.kind == TENSOR_SCALAR else ARRAY


cdef bint has_dead_local(StandIn stand_in) noexcept:
    """Whether a local that has let go of the stand-in would still hold it in the plain function."""
    return stand_in.placeholder is not None and _Py_REFCNT(<PyObject*>stand_in.placeholder) > 1


def view_of(StandIn viewed not None, TensorLayout layout not None, Py_ssize_t offset=0, kind=None):
    return new_view(viewed, layout, offset, view_kind(viewed) if kind is None else kind, True)


def view_within(StandIn viewed not None, TensorLayout layout not None, Kind kind, bint writable):
    """A view of any layout and dtype from the same address. None unless the value has room."""
    cdef TensorLayout whole = viewed.variable.value.layout
    cdef Py_ssize_t start = viewed.offset * viewed.view_layout.itemsize
    if start % layout.itemsize or start + layout.low * layout.itemsize < 0:
        return None
    if layout.high * layout.itemsize > whole.size * whole.itemsize - start:
        return None
    return new_view(viewed, layout, 0, kind, writable)


def are_surely_apart(one, other):
    """Whether one is a stand-in for new memory, and the other is no view of that."""
    if not isinstance(one, StandIn):
        one, other = other, one
    if not isinstance(one, StandIn) or (<StandIn>one).variable.value.tensor is not None:
        return False
    if not isinstance(other, StandIn):
        return True
    return (<StandIn>other).variable is not (<StandIn>one).variable


def is_pending(value):
    return isinstance(value, StandIn)


def is_writable(StandIn stand_in not None):
    return stand_in.is_writable


def kind_of(StandIn stand_in not None):
    return stand_in.kind


cdef Operand operand_of(StandIn stand_in):
    if stand_in.variable.failure is not None:
        raise stand_in.variable.failure
    return new_operand(
        stand_in.variable.value, stand_in.view_layout, stand_in.offset, stand_in.kind,
        stand_in.is_writable,
    )


cdef object real_type(StandIn stand_in):
    if stand_in.kind == SCALAR:
        return (<object>stand_in.view_layout.dtype).type
    return cnp.ndarray if stand_in.kind == ARRAY else Tensor


cdef object own_attribute(StandIn stand_in, str name):
    """The attribute, if it can be answered without the elements, or else NotImplemented."""
    cdef TensorLayout layout = stand_in.view_layout
    if name == "shape":
        return layout.dims()
    if name == "dtype":
        return layout.dtype
    if name == "ndim":
        return layout.ndim
    kind = real_type(stand_in)
    if name == "__class__":
        return kind
    if name in ("size", "itemsize", "nbytes", "strides") or (kind is Tensor and name in FORMAT):
        hollow = new_tensor(None, NULL, layout, False)
        hollow.gpu_device = stand_in.variable.value.device
        return getattr(hollow, name)
    if name == "device":
        return "cpu"
    if not hasattr(kind, name):
        message = f"'{kind.__module__}.{kind.__name__}' object has no attribute {name!r}"
        raise AttributeError(message)
    if callable(getattr(kind, name)) and name != "resize":
        return PyMethod_New(method_named(name), stand_in)
    return NotImplemented


cdef tuple FORMAT = ("device", "format", "layout", "_has_layout")


# What unwatched code does with a stand-in


cdef object read(StandIn stand_in, reason, bint is_number):
    cdef Keeper keeper = stand_in.variable.keeper
    return keeper.read(stand_in, reason, is_number)


cpdef object exposed(value):
    """The real array for a stand-in. Anything else is returned as it is."""
    if not isinstance(value, StandIn):
        return value
    cdef Keeper keeper = (<StandIn>value).variable.keeper
    return keeper.expose(value, "code that is not watched used an array")


cdef object operated(PythonOperator operator, left, right):
    cdef StandIn stand_in = left if isinstance(left, StandIn) else right
    cdef Watcher watcher = current_watcher()
    if watcher is stand_in.variable.keeper:
        return watcher.operate(operator, left, right, False)
    return operator.function(exposed(left), exposed(right))


cdef object called(function, tuple args, dict kwargs):
    cdef Watcher watcher = current_watcher()
    if isinstance(watcher, Keeper):
        return watcher.call(function, args, kwargs)
    return invoke(function, mapped(exposed, args), mapped(exposed, kwargs))


# Becoming real


cdef object peeked(StandIn stand_in):
    """A read-only object like the one that the stand-in will become. Its value must exist."""
    return viewed_as(stand_in, stand_in.variable.value.tensor, False)


cdef object viewed_as(StandIn stand_in, Tensor whole, bint writable):
    cdef Tensor view = whole.view(stand_in.view_layout, stand_in.offset)
    view.writable, view.is_scalar = writable, stand_in.kind == TENSOR_SCALAR
    if stand_in.kind == SCALAR:
        return view.to_numpy()[()]
    return view.to_numpy() if stand_in.kind == ARRAY else view


cdef int make_real(list stand_ins) except -1:
    """Turns computed stand-ins into real arrays. The list must hold all that share a variable."""
    cdef StandIn stand_in
    cdef Value value
    cdef list made
    for stand_in in stand_ins:
        if stand_in.variable.kind == ARRAY and not stand_in.variable.value.is_exposed:
            stand_in.variable.value.is_exposed = True
            adopt(stand_in.variable.value)
    for item in stand_ins:  # an owner is older than its views, and so comes before them
        stand_in = item
        value = stand_in.variable.value
        value.is_exposed = True
        if stand_in.kind == SCALAR and stand_in.view_layout.dtype.kind == ord("b"):
            continue  # np.True_ and np.False_ are singletons, which NumPy compares by address
        is_whole_array = stand_in.is_owner and stand_in.is_writable and stand_in.kind == ARRAY
        if is_whole_array and is_sole_holder(value):
            made = [value.tensor.storage]
            value.tensor.storage = item
        else:
            made = [viewed_as(stand_in, value.tensor, stand_in.is_writable)]
        become(stand_in, made)
    return 0


cdef int adopt(Value value) except -1:
    """Makes an array the owner of the value's memory, so that it is the base of any views."""
    cdef Tensor tensor = value.tensor
    if type(tensor.storage) is not cnp.ndarray:
        value.tensor = new_tensor(owning_array(tensor), tensor.data, tensor.layout, True)
    return 0


cdef bint is_sole_holder(Value value) except -1:
    """Whether the value's memory is one whole array, to which nothing else refers."""
    if _Py_REFCNT(<PyObject*>value.tensor) != 1 or _Py_REFCNT(<PyObject*>value.tensor.storage) != 1:
        return False
    if type(value.tensor.storage) is not cnp.ndarray:
        return False
    cdef cnp.ndarray array = value.tensor.storage
    is_alike = array.descr is value.layout.dtype and (<object>array).shape == value.layout.dims()
    return is_alike and array.data == value.tensor.data and cnp.PyArray_ISWRITEABLE(array)


cdef int become(StandIn stand_in, list made) except -1:
    """Turns the stand-in into the object in `made`, which must be its only holder. Empties it."""
    cdef PyObject* real = <PyObject*>made[0]
    Py_INCREF(<object>real)
    made.clear()
    if _Py_REFCNT(real) != 1:
        raise SystemError(f"a stand-in cannot become a shared {type(<object>real).__name__}")
    # The stand-in's fields lie past `room`, so the real type would never release them. The
    # variable is released last, since freeing a value may run any code.
    released = stand_in.variable
    unlink(stand_in)
    stand_in.variable = stand_in.view_layout = stand_in.placeholder = None
    take_over(<PyObject*>stand_in, real)
    released = None
    return 0

# cython: boundscheck=False, wraparound=False
"""Takes each array operation of watched code, and hands it to its rule or to NumPy."""

import operator as python_operators

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT

from mgbcore._ext.capture.pending cimport ARRAY, SCALAR, Operand
from mgbcore._ext.capture.recorder cimport Recorder, is_mapped
from mgbcore._ext.capture.signatures cimport ALWAYS, BY_MATRICES, BY_PRODUCT, BY_SHAPE, NEVER, Rule
from mgbcore._ext.capture.stand_ins cimport (
    StandIn, has_dead_local, new_stand_in, new_view, own_attribute, real_type, view_kind,
)
from mgbcore._ext.capture.survey cimport (
    Survey, broadcast_size, is_basic, is_integer, layout_of, real_operand, start_survey, survey_one,
)
from mgbcore._ext.capture.tables cimport Tables
from mgbcore._ext.core.convert cimport share_memory
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout, sort_by_stride
from mgbcore._ext.core.tensor cimport Tensor
from mgbcore._ext.twins.watcher cimport (
    Callees, Method, PyMethod_New, PythonOperator, invoke, is_array, method_named, switch_to,
    unwatched,
)

cnp.import_array()

cdef enum:
    REUSED_BYTES = 256 << 10  # NumPy's NPY_MIN_ELIDE_BYTES

cdef type Memmap = np.memmap, Float64 = np.float64
cdef object getitem = python_operators.getitem, setitem = python_operators.setitem
cdef str AS_FAST = "NumPy's own routine is as fast"
cdef frozenset PARTS = frozenset(["T", "mT", "real", "imag", "flags"])


cdef class Deferring(Recorder):
    """Deferring(callees, tables, rules)

    `rules` maps functions and attribute names to their `Rule`. The subclass `Deferrer` defines the
    methods that are called here without being declared.
    """

    cdef dict rules
    cdef readonly Py_ssize_t handlers_called
    cdef public bint reports  # tell the subclass of each call that is left to other code
    cdef public bint vets_methods, converts_gpu_arrays
    cdef object temporary  # the stand-in that only the stack of the running hook holds

    def __init__(self, Callees callees, Tables tables, dict rules not None):
        Recorder.__init__(self, callees, tables)
        self.rules = rules

    # Methods that the hooks call

    cdef object operate(self, PythonOperator operator, left, right, bint is_temporary):
        cdef Survey survey
        start_survey(&survey)
        survey_one(&survey, left, 0)
        survey_one(&survey, right, 0)
        if not (survey.has_strangers or self.reports or is_wanted(self, &survey, None, None)):
            if not operator.is_in_place or self.is_idle():
                return operator.function(left, right)
        function = operator.function if is_array(left) else operator.pure_function
        if isinstance(left, (list, tuple)) or isinstance(right, (list, tuple)):
            if not survey.ndim and not survey.has_strangers:  # a scalar may repeat the list
                return self.at_once(operator.function, (left, right), None, (left,))
        if type(left) is complex and isinstance(right, StandIn) and real_type(right) is Float64:
            if not self.is_varying(right):  # Python's complex numbers take it for a float
                return self.at_once(function, (left, right), None, ())
        return dispatch(self, function, (left, right), None, &survey, is_temporary)

    cdef bint decides_order(self, temporary, other, PythonOperator operator) except -1:
        """NumPy computes in a large temporary operand, so the result has that operand's order."""
        if isinstance(temporary, StandIn):
            layout = (<StandIn>temporary).view_layout
            if not (<StandIn>temporary).is_owner or (<StandIn>temporary).kind != ARRAY:
                return False
            if layout.ndim < 2 or layout.size * layout.itemsize < REUSED_BYTES:
                return False
            if has_dead_local(temporary):
                return False
        elif type(temporary) is not cnp.ndarray or cnp.PyArray_NBYTES(temporary) < REUSED_BYTES:
            return False
        elif cnp.PyArray_BASE(temporary) != NULL:
            return False
        if self.type_of(other) is not cnp.ndarray:
            return False
        ours, theirs = layout_of(temporary), layout_of(other)
        if ours is None or theirs is None or not have_other_orders(ours, theirs):
            return False
        kinds = "fc" if operator.name == "truediv" else "biufc"
        fits = ours.dtype.kind in kinds and np.can_cast(theirs.dtype, ours.dtype)
        return fits and self.numpy_reuses_temporaries

    cdef object get_item(self, array, key):
        cdef Py_ssize_t offset = 0
        cdef TensorLayout layout
        if not is_basic(key):
            return self.call(getitem, (array, key), None)
        if not isinstance(array, StandIn):
            return array[key]
        if (<StandIn>array).kind == SCALAR:
            return self.call(getitem, (array, key), None)
        layout = (<StandIn>array).view_layout.select(key, &offset)
        view = new_view(array, layout, offset, view_kind(array), True)
        if layout.ndim or key is Ellipsis or (type(key) is tuple and Ellipsis in <tuple>key):
            return view
        item = self.attempt(self.rules["one element"], (view,), None, False)
        view = None
        return self.at_once(getitem, (array, key), None, ()) if item is NotImplemented else item

    cdef object set_item(self, array, key, value, bint is_temporary):
        cdef Survey survey
        is_simple = type(array) is cnp.ndarray and is_builtin_number(value)
        if is_simple and self.is_idle() and is_basic(key):
            array[key] = value
            return None
        start_survey(&survey)
        survey_one(&survey, value, 0)
        is_real = not (survey.has_strangers or isinstance(array, StandIn))
        if is_real and not is_wanted(self, &survey, None, None):
            if is_basic(key):
                if not self.is_idle():
                    protect(self, (array,), setitem)
                array[key] = value
                return None
        is_plain_array = survey.ndim and is_array(value) and not survey.has_strangers
        if is_plain_array and is_basic(key) and is_array_with_axes(array):
            view = self.get_item(array, key)
            if is_array_with_axes(view):
                if is_same_view(view, value):
                    return None  # the end of `x[key] += y`
                rule = self.rules["assignment"]
                if self.attempt(rule, (view, value), None, is_temporary) is None:
                    return None
                view = None
                return self.at_once(setitem, (array, key, value), None, (array,))
        survey_one(&survey, array, 0)
        survey_one(&survey, key, 0)
        return dispatch(self, setitem, (array, key, value), None, &survey, is_temporary)

    cdef object attribute(self, array, str name):
        if name in self.rules and (name not in PARTS or isinstance(array, StandIn)):
            found = self.attempt(self.rules[name], (array,), None, False)
            if found is not NotImplemented:
                return found
        if isinstance(array, StandIn):
            found = own_attribute(array, name)
            if found is not NotImplemented:
                return found
            array = self.expose(array, f"the attribute {name} needed a value")
        elif isinstance(array, Tensor) and has_method(Tensor, name):
            return PyMethod_New(method_named(name), array)
        elif type(array) is Memmap and has_method(cnp.ndarray, name):
            return PyMethod_New(method_named(name), array)
        return getattr(array, name)

    cdef object type_of(self, array):
        return real_type(array) if isinstance(array, StandIn) else type(array)

    cdef object call(self, function, tuple args, dict kwargs):
        cdef Survey survey
        if function is iter or function is len:
            return function(args[0])
        if self.vets_methods and type(function) is Method:
            self.vet_method(function.__name__, args, kwargs)
        start_survey(&survey)
        for value in args:
            survey_one(&survey, value, 0)
        if kwargs:
            survey_one(&survey, kwargs, 0)
        return dispatch(self, function, args, kwargs, &survey, False)

    cdef object draw(self, function, tuple args, dict kwargs):
        return self.call(function, args, kwargs)

    cdef object foreign(self, function, tuple args, dict kwargs):
        if self.reports:
            self.report_call(function, args, kwargs, "it is foreign code")
        if not self.is_idle():
            reason = function, "is foreign code"
            self.release(reason)
            if not self.is_idle():
                args, kwargs = self.realized((args, kwargs), reason)
        if self.converts_gpu_arrays:
            args, kwargs = self.for_foreign_code(args, kwargs)
        return unwatched(function, args, kwargs)

    # Methods that rules' handlers call

    def apply(self, function, /, *args, **kwargs):
        """Makes the call as watched code would."""
        return self.call(function, args, kwargs)

    def index(self, array, key, /):
        return self.get_item(array, key)

    def defer(self, Rule rule, /, *args, **kwargs):
        """The results of the deferred call, or NotImplemented."""
        return self.record(rule, args, kwargs, None, None)

    def defer_with_lengths(self, Rule rule, lengths, tuple args, dict kwargs):
        """As `defer`, for results whose lengths depend on the operands' values and are given."""
        return self.record(rule, args, kwargs, lengths, None)

    def assign(self, Rule rule, target, /, *args):
        """As `defer`, for a write whose last argument may be a value that nothing else names."""
        return self.record(rule, (target,) + args, None, None, self.temporary)

    def peek(self, array, reason):
        """A real array as it is, or a stand-in's computed elements. Do not keep or write them."""
        return self.read(array, reason, False) if isinstance(array, StandIn) else array

    def is_varying(self, array):
        """Whether a gradient that is being taken flows through the array."""
        if not isinstance(array, StandIn):
            return False
        return (<StandIn>array).variable.value.tapes & self.tapes != 0

    def try_to(self, handler, /, *args):
        """Calls a handler from outside the watched code. It defers the call if it possibly can."""
        insists, self.insists = self.insists, True
        outer = switch_to(self)
        try:
            return self.attempt(Rule("", handler=handler), args, None, False)
        finally:
            switch_to(outer)
            self.insists = insists

    cdef object attempt(self, Rule rule, tuple args, dict kwargs, bint is_temporary):
        """Applies a rule. A failure gives NotImplemented, so that NumPy raises its own error."""
        self.refusal = None
        self.lock()
        if is_temporary and isinstance(args[len(args) - 1], StandIn):
            self.temporary = args[len(args) - 1]
        try:
            if rule.handler is None:
                return self.record(rule, args, kwargs, None, self.temporary)
            self.handlers_called += 1
            return invoke(rule.handler, (self,) + args, kwargs)
        except Exception as error:
            if error is self.failure:
                raise
            self.refusal = error.with_traceback(None)
            return NotImplemented
        finally:
            self.temporary = None
            self.unlock()

    cpdef object at_once(self, function, tuple args, dict kwargs, tuple written):
        """Runs a function now, on real arrays. It must touch no array but its arguments.

        It may write to the arguments listed in `written`, and to any keyword argument.
        """
        refusal = self.refusal
        if not self.is_idle():
            args, kwargs = self.realized((args, kwargs), (function, "was left to NumPy", refusal))
            if kwargs:
                written += tuple(kwargs.values())
            if written and (self.unchecked or self.span_count):
                protect(self, written, function)
        made = [unwatched(function, args, kwargs)]
        if self.reports:
            self.report_result(function, args, kwargs, made[0], refusal)
        return stand_in_if_fresh(self, made) if self.tapes else made[0]


cdef object dispatch(
    Deferring self, function, tuple args, dict kwargs, Survey* survey, bint is_temporary
):
    cdef Rule rule = self.rules.get(function)
    cdef bint is_worth_trying = survey.has_strangers or is_wanted(self, survey, rule, args)
    if rule is None and is_worth_trying:
        rule = self.rule_for(function)
    if rule is not None and is_worth_trying and (rule.is_ours or not survey.has_strangers):
        result = self.attempt(rule, args, kwargs, is_temporary)
        if result is not NotImplemented:
            return result
    elif not is_worth_trying:
        self.refusal = AS_FAST if is_left_to_blas(rule, survey) else "it is too small to gain"
    else:
        self.refusal = "mgbcore lacks it"
    if survey.has_strangers:
        return self.foreign(function, args, kwargs)
    if is_worth_trying and (rule is None or (self.tapes and not rule.is_ours)):
        if (implementation := self.python_behind(function, args, kwargs)) is not None:
            return invoke(self.twin_of(implementation), args, kwargs)
    written = args if rule is None else args[rule.first_written:rule.last_written]
    return self.at_once(function, args, kwargs, written)


cdef bint is_wanted(Deferring self, Survey* survey, Rule rule, tuple args) except -1:
    """Whether deferring the call may pay or be needed, judged by its survey alone."""
    cdef double size = broadcast_size(survey)
    if survey.has_stand_ins or survey.has_gpu:
        return True
    if rule is not None and (rule.growth == NEVER or rule.growth == ALWAYS):
        return rule.growth == ALWAYS
    if rule is not None and rule.growth == BY_SHAPE:
        return self.records_all or self.tapes or not args or size_of_shape(args[0]) >= self.smallest
    if self.records_all or self.tapes:
        return survey.has_arrays or (rule is not None and rule.is_ours)
    if is_left_to_blas(rule, survey):
        return False
    if rule is not None and rule.growth == BY_PRODUCT:
        size = survey.product
    return size >= self.smallest


cdef inline bint is_left_to_blas(Rule rule, Survey* survey) noexcept:
    return rule is not None and rule.growth == BY_MATRICES and survey.has_vectors


cdef bint have_other_orders(TensorLayout one, TensorLayout other) noexcept:
    """Whether two layouts have the same shape, but different orders of their axes in memory."""
    cdef int orders[2][MAX_AXES]
    cdef int axis
    cdef bint differ = False
    if one.ndim != other.ndim:
        return False
    sort_by_stride(one, orders[0])
    sort_by_stride(other, orders[1])
    for axis in range(one.ndim):
        if one.lengths[axis] != other.lengths[axis]:
            return False
        differ |= orders[0][axis] != orders[1][axis]
    return differ


cdef double size_of_shape(shape) except? -1:
    cdef double size = 1
    for length in shape if isinstance(shape, (tuple, list)) else (shape,):
        if not is_integer(length):
            return 0
        size *= <double>length
    return size


cdef inline bint is_builtin_number(value) noexcept:
    return type(value) is float or type(value) is int or cnp.PyArray_IsAnyScalar(value)


cdef inline bint is_array_with_axes(value) noexcept:
    if isinstance(value, StandIn):
        return (<StandIn>value).view_layout.ndim > 0
    if type(value) is not cnp.ndarray:
        return False
    return cnp.PyArray_NDIM(value) > 0 and cnp.PyArray_TYPE(value) != cnp.NPY_OBJECT


cdef inline bint has_method(kind, str name) except -1:
    return callable(getattr(kind, name, None)) and name != "__class__"


cpdef bint is_same_view(target, value) except -1:
    """Whether assigning the value to the target would change nothing, and raise nothing."""
    cdef StandIn first, second
    if isinstance(target, StandIn) and isinstance(value, StandIn):
        first, second = target, value
        is_same = first.variable is second.variable and first.offset == second.offset
        return is_same and first.is_writable and first.view_layout.equals(second.view_layout)
    if type(target) is not cnp.ndarray or type(value) is not cnp.ndarray:
        return False
    if cnp.PyArray_DATA(target) != cnp.PyArray_DATA(value) or not cnp.PyArray_ISWRITEABLE(target):
        return False
    return (target.dtype, target.shape, target.strides) == (value.dtype, value.shape, value.strides)


cdef int protect(Deferring self, values, function) except -1:
    """Runs the pending work that must come before a write to the arrays among the values."""
    cdef Tensor tensor
    for value in values:
        if isinstance(value, (tuple, list)):
            protect(self, value, function)
        elif isinstance(value, (cnp.ndarray, Tensor)):
            try:
                tensor = share_memory(value)
            except (TypeError, ValueError):
                tensor = None
            self.checkpoint()
            if tensor is not None and not tensor.writable:
                continue
            if tensor is None or self.is_guarded(tensor) or is_mapped(tensor):
                self.release((function, "may write to an array"))
    return 0


cdef object stand_in_if_fresh(Deferring self, list made):
    """Wraps a new NumPy array in a stand-in, so that differentiated values can be written to it."""
    cdef Operand operand
    if type(made[0]) is not cnp.ndarray or _Py_REFCNT(<PyObject*>made[0]) != 1:
        return made[0]
    if not cnp.PyArray_CHKFLAGS(made[0], cnp.NPY_ARRAY_OWNDATA | cnp.NPY_ARRAY_WRITEABLE):
        return made[0]
    operand = real_operand(made[0], False)
    if operand is None:
        return made[0]
    operand.value.is_exposed = False
    return new_stand_in(self, operand.value, ARRAY, True)

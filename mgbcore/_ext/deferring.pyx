# cython: boundscheck=False, wraparound=False
"""Decides for each array operation of watched code whether to defer it, and records it if so.

What is deferred depends on shapes alone, never on what has been seen before, so that equal
arguments give equal bits.
"""

import operator as python_operators

import numpy as np

from mgbcore._ext import hooks

cimport numpy as cnp
from cpython.contextvars cimport get_value
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject

from mgbcore._ext.convert cimport as_tensor, share_memory
from mgbcore._ext.hooks cimport Callees, Method, PythonOperator, invoke, is_array, method_named, switch_to, unwatched
from mgbcore._ext.layout cimport TensorLayout
from mgbcore._ext.ledger cimport Ledger
from mgbcore._ext.pending cimport (
    ARRAY,
    MEMMAP,
    NUMBER,
    SCALAR,
    TENSOR,
    TENSOR_SCALAR,
    DeferredCall,
    Description,
    Kind,
    Operand,
    Result,
    Value,
    Walk,
    existing_value,
    new_call,
    new_operand,
    new_walk,
)
from mgbcore._ext.signatures cimport (
    ALWAYS,
    BY_PRODUCT,
    BY_SHAPE,
    NEVER,
    Arguments,
    Rule,
    Signature,
    Survey,
    Tables,
    broadcast_size,
    real_operand,
    start_survey,
    survey_one,
    take_apart,
)
from mgbcore._ext.stand_ins cimport (
    StandIn,
    new_stand_in,
    new_view,
    operand_of,
    own_attribute,
    real_type,
)
from mgbcore._ext.tensor cimport Tensor
from mgbcore._ext.trees cimport unflatten

from cpython.ref cimport _Py_REFCNT

cnp.import_array()

cdef extern from "untraced.h":
    object PyMethod_New(function, instance)

cdef enum:
    # NumPy is done with fewer elements than this before a program could have started.
    SMALLEST_DEFERRED = 1 << 15
    # From here a sum, a product or a lone write is ours, and is planned even for one use.
    SMALLEST_PLANNED = 1 << 18
    LONGEST_CHAIN = 512
    MAX_SMALL_CALLS = 32  # on pending values, before it counts as a loop over their elements
    MAX_PARTIAL_WRITES = 8
    MAX_OPERANDS = 128
    LARGE_BYTES = 1 << 20

cdef type NumpyInteger = np.integer, Memmap = np.memmap
cdef object getitem = python_operators.getitem, setitem = python_operators.setitem
# `np.errstate` puts a new object here, so asking NumPy what it means is seldom needed.
cdef object error_state = np._core.umath._extobj_contextvar, known_error_state = None
cdef bint known_error_state_acts = False
cdef frozenset PARTS = frozenset(["T", "mT", "real", "imag", "flags"])


cdef class Deferring(Ledger):
    """Deferring(callees, tables, rules)

    `rules` has a Rule for functions, and one under each attribute's name that needs it. Beside what
    a Ledger needs, a subclass defines the methods that are called here without being declared.
    """

    cdef dict rules
    cdef public Py_ssize_t smallest
    cdef public bint records_all  # however small
    cdef public bint insists  # even where that may show
    cdef public bint may_round  # differently from NumPy
    cdef public bint reports  # what is left to other code
    cdef public bint vets_methods, converts_gpu_arrays
    cdef readonly Py_ssize_t calls_recorded
    cdef public object refusal  # why the latest call was not deferred
    cdef public list held_writes  # that wait to be made together

    def __init__(self, Callees callees, Tables tables, dict rules not None):
        Ledger.__init__(self, callees, tables)
        self.rules, self.smallest, self.may_round = rules, SMALLEST_DEFERRED, True

    # What the hooks ask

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
        return dispatch(self, function, (left, right), None, &survey, is_temporary)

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
        if type(array) is cnp.ndarray and is_builtin_number(value) and self.is_idle() and is_basic(key):
            array[key] = value
            return None
        start_survey(&survey)
        survey_one(&survey, value, 0)
        if not (survey.has_strangers or isinstance(array, StandIn) or is_wanted(self, &survey, None, None)):
            if is_basic(key):
                if not self.is_idle():
                    protect(self, (array,), setitem)
                array[key] = value
                return None
        if survey.ndim and is_array(value) and not survey.has_strangers and is_basic(key) and is_array_with_axes(array):
            view = self.get_item(array, key)
            if is_array_with_axes(view):
                if is_same_view(view, value):
                    return None  # the end of `x[key] += y`
                if self.attempt(self.rules["assignment"], (view, value), None, is_temporary) is None:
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
        elif isinstance(array, Tensor) and callable(getattr(Tensor, name, None)) and name != "__class__":
            return PyMethod_New(method_named(name), array)
        elif type(array) is Memmap and callable(getattr(cnp.ndarray, name, None)) and name != "__class__":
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

    # What rules' handlers ask

    def apply(self, function, /, *args, **kwargs):
        """Makes the call as watched code would."""
        return self.call(function, args, kwargs)

    def index(self, array, key, /):
        return self.get_item(array, key)

    def defer(self, Rule rule, /, *args, **kwargs):
        """The results of the deferred call, or NotImplemented."""
        return self.record(rule, args, kwargs, None, None)

    def defer_with_lengths(self, Rule rule, lengths, tuple args, dict kwargs):
        """For a call whose results' lengths depend on its operands' values, and are known."""
        return self.record(rule, args, kwargs, lengths, None)

    def assign(self, Rule rule, target, /, *args):
        """As `defer`, for a write whose last argument may be a value that nothing else names."""
        return self.record(rule, (target,) + args, None, None, self.temporary)

    def view(self, StandIn viewed, TensorLayout layout, Py_ssize_t offset=0, kind=None):
        return new_view(viewed, layout, offset, view_kind(viewed) if kind is None else kind, True)

    def peek(self, array, reason):
        """The array itself, or the elements of a stand-in, not to be kept or written."""
        return self.read(array, reason, False) if isinstance(array, StandIn) else array

    def is_varying(self, array):
        return isinstance(array, StandIn) and (<StandIn>array).variable.value.tapes & self.tapes != 0

    cdef object temporary  # the stand-in that only the stack of the running hook holds

    cdef object attempt(self, Rule rule, tuple args, dict kwargs, bint is_temporary):
        """NotImplemented for any call that fails here, so that NumPy may raise its own error."""
        self.refusal = None
        self.lock()
        if is_temporary and isinstance(args[len(args) - 1], StandIn):
            self.temporary = args[len(args) - 1]
        try:
            if rule.handler is None:
                return self.record(rule, args, kwargs, None, self.temporary)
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
        """Runs a function that touches no array but its arguments, on real ones.

        It may write to `written`, which are among them, and to any keyword's.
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
        return private_if_fresh(self, made) if self.tapes else made[0]

    cdef object record(self, Rule rule, tuple args, dict kwargs, lengths, temporary):
        """The results of the deferred call, or NotImplemented with the reason in `refusal`."""
        cdef list operands = []
        cdef Description description = None
        cdef Arguments given
        cdef Signature signature = None
        if not kwargs and lengths is None:
            description = self.tables.recall(rule, args, self.tapes != 0, operands)
        if description is not None:
            result = self.admit(description, operands, args, (), temporary)
        else:
            given = take_apart(rule, args, kwargs)
            if given is not None:
                signature = self.tables.signature(rule, given, args, kwargs, self.tapes != 0)
            if signature is None:
                return decline(self, "an argument is of a kind or a dtype that mgbcore lacks")
            operands = given.operands
            if not (self.insists or self.records_all or self.tapes or rule.must_plan):
                if len(operands) > MAX_OPERANDS:
                    return decline(self, "it has too many operands")
                if signature.is_inexact and is_numpys_to_round(self, operands):
                    return decline(self, "its rounding is NumPy's at this size")
            description = self.tables.description(signature, given, lengths)
            if description.refusal is not None:
                self.refusal = description.refusal
                if not (given.has_scalars or self.tapes):
                    return NotImplemented
                given = operands = None
                return self.try_again(rule, args, kwargs, lengths)
            if not kwargs and lengths is None:
                self.tables.remember(description, args, operands)
            result = self.admit(description, operands, tuple(given.originals), given.generators, temporary)
        if result is IS_VIEW:
            return unwatched(rule.plain, args, kwargs)
        if result is RETRY:
            given = operands = None
            return self.record(rule, args, kwargs, lengths, temporary)
        return result

    cdef object admit(self, Description description, list operands, tuple originals, generators, temporary):
        """Adds the call unless NumPy had better make it."""
        cdef Operand operand
        cdef unsigned long long tapes = 0
        cdef bint has_pending = False, is_on_gpu = False
        for operand in operands:
            tapes |= operand.value.tapes & self.tapes
            has_pending |= operand.value.is_named
            is_on_gpu |= operand.value.device is not None
        cdef bint is_gradient = tapes or (<Signature>description.signature).rule.must_plan
        cdef bint insists = self.insists or is_gradient
        if description.doubt is not None and not insists:
            return decline(self, description.doubt)
        if not (len(description.flows) or description.may_fail):
            return results_of(self, description, originals, None) if has_pending else IS_VIEW
        if not is_gradient and acts_on_floating_point_errors():
            return decline(self, "np.errstate asks for more than a warning")
        if not (insists or self.records_all or self.tapes or is_on_gpu):
            if (reason := objection(self, description, operands, has_pending)) is not None:
                return decline(self, reason)
        if len(description.written):
            if (objected := prepare_writes(self, description, operands, originals, insists)) is not None:
                return objected if objected is RETRY else decline(self, objected)
        for source in description.draws:
            generator = generators[source] if type(source) is int else source
            operands.append(real_operand(self.draw_key(generator), True))
        return self.add(description, operands, originals, tapes != 0, temporary)

    cdef object add(self, Description description, list operands, tuple originals, bint is_varying, temporary):
        cdef Operand operand
        cdef bint holds_more = False
        if self.is_idle():
            self.span_count = self.call_count = self.small_call_count = 0
        cdef DeferredCall call = new_call(description, operands)
        cdef list values = new_values(call), writes = None
        self.call_count += 1
        self.calls_recorded += 1
        self.idle_twins = 0
        if is_varying:
            pass_on_tapes(call, values, self.tapes)
        if len(description.written):
            writes = self.writes_to_real_memory(description, originals, values)
        if description.may_fail:
            self.unchecked.append((call, values[0] if values else None))
            if not writes and self.must_check_now():
                self.run(values, None, None, "an operation that may raise had a handler")
        for number in range(len(description.written)):
            if isinstance(target := originals[description.written[number]], StandIn):
                (<StandIn>target).variable.assign(values[number])
        returned = results_of(self, description, originals, values)
        if writes and self.held_writes is None:
            self.write(writes, [operand.value for operand in operands], values, temporary)
            return returned
        if writes:
            self.held_writes += writes
        for operand in operands:
            if operand.value.is_exposed and self.guard(operand.view()):
                holds_more |= operand.layout.size * operand.layout.itemsize >= LARGE_BYTES
        if not (self.tapes or self.insists or self.held_writes is not None):
            if self.call_count >= LONGEST_CHAIN:
                self.release("the chain of pending operations reached its limit")
            elif holds_more and self.span_count > 3 and self.holds_orphans():
                self.release("pending operations kept large arrays alive")
        if description.may_fail and call.has_run and not self.tapes:
            self.settle(None)
        if isinstance(returned, StandIn) and (<StandIn>returned).kind == SCALAR and not self.insists:
            if (<StandIn>returned).view_layout.dtype.kind == ord("b"):
                return self.read(returned, "a truth value", False)
        return returned

    cdef list writes_to_real_memory(self, Description description, tuple originals, list values):
        """Each is (value, target)."""
        cdef list writes = []
        for number in range(len(description.written)):
            if not isinstance(target := originals[description.written[number]], StandIn):
                if (<Value>values[number]).tapes:
                    raise self.write_error()
                writes.append((values[number], as_tensor(target)))
        return writes

    cdef int write(self, list writes, list spared, list values, temporary) except -1:
        """Ends a program with writes to real memory. What reads the old contents comes first."""
        cdef Tensor target
        cdef Value value
        cdef list wanted = [value for value in values if value.is_named]
        cdef bint is_in_the_way = False
        for _, target in writes:
            is_in_the_way |= self.is_guarded(target) or is_mapped(target)
        if is_in_the_way:
            if self.tapes:
                self.snapshot()
            else:
                is_alone = isinstance(temporary, StandIn) and (<StandIn>temporary).variable.stand_in_count == 1
                wanted = self.named_values(temporary if is_alone else None)
        return self.run(wanted, writes, spared, "an array was written to")

    def run_own(self, function, list made):
        """Calls a function of ours with this watcher active, and hands it the list's one item."""
        outer = switch_to(self)
        try:
            return function(made)
        finally:
            switch_to(outer)

    def is_tensor_scalar(self, StandIn array):
        return array.kind == TENSOR_SCALAR

    def make_held_writes(self):
        """Runs them with all else that is pending, as the last program."""
        writes, self.held_writes = self.held_writes, None
        self.run(self.named_values(None), writes, None, "the function returned")

    # Gradients

    def open_tape(self):
        """A bit that marks the values which one gradient flows through."""
        cdef unsigned long long tape = self.tapes + 1
        if not tape:
            raise RecursionError("grad: at most 64 gradients can be nested")
        self.tapes, self.is_needed = self.tapes | tape, True
        return tape

    def start_tape(self, array, unsigned long long tape):
        """A stand-in to differentiate by, for a fresh stand-in or a dense real array."""
        cdef Operand operand
        if not isinstance(array, StandIn):
            operand = real_operand(array, False)
            self.guard(operand.value.tensor)
            array = new_stand_in(self, operand.value, ARRAY if operand.kind == MEMMAP else operand.kind, True)
        cdef Value value = (<StandIn>array).variable.value
        value.tapes, value.started_tape = value.tapes | tape, tape
        return array

    def operands_of(self, arrays):
        """What the arrays hold now, whatever is written to them later."""
        cdef list operands = [operand_of(x) if isinstance(x, StandIn) else real_operand(x, True) for x in arrays]
        return operands

    def offset_operands(self, list offsets):
        cdef list operands = [real_operand(offset, True) for offset in offsets]
        for operand in operands:
            (<Operand>operand).kind = NUMBER
        return operands

    def keep_sources(self, list operands):
        """Copies the memory that the operands are computed from, for a pullback to use later."""
        cdef Walk walk = new_walk(0, True)
        cdef Value value
        self.checkpoint()
        for operand in operands:
            walk.reach((<Operand>operand).value)
        walk.complete()
        for value in walk.values:
            if value.is_exposed:
                value.tensor, value.is_exposed = self.copied(value.tensor), False

    def tape_walk(self, list results, list sources, unsigned long long tape):
        """(key, walk) for the calls from the sources to the results, which are all operands.

        The walk's outputs are the results and then the sources. Its calls need no more checking.
        """
        cdef Walk walk = new_walk(tape, False)
        cdef Operand operand
        cdef DeferredCall call
        for operand in results:
            walk.reach(operand.value)
        for call, first in self.unchecked:
            if first is None and any([operand.value.tapes & tape for operand in call.operands]):
                walk.add(call)
        walk.complete()
        self.unchecked = [entry for entry in self.unchecked if (<DeferredCall>entry[0]).walk != walk.number]
        return walk.key(results + sources), walk

    def close_tape(self, unsigned long long tape, list operands):
        """The operands are those that will be used again, though no stand-in names them."""
        cdef Value value
        cdef Operand operand
        self.tapes &= ~tape
        for value in self.walk_everything().values + [operand.value for operand in operands]:
            value.tapes &= ~tape
            value.started_tape &= ~tape
            if value.tensor is not None and not value.tapes:
                value.call = None
        if not self.tapes:
            self.settle(None)


# What `admit` gives once it has made a target real, and for a view of real arrays.
cdef object RETRY = object(), IS_VIEW = object()


cdef object dispatch(Deferring self, function, tuple args, dict kwargs, Survey* survey, bint is_temporary):
    cdef Rule rule = self.rules.get(function)
    cdef bint is_worth_trying = survey.has_strangers or is_wanted(self, survey, rule, args)
    if rule is None and is_worth_trying:
        rule = self.rule_for(function)
    if rule is not None and is_worth_trying and (rule.is_ours or not survey.has_strangers):
        result = self.attempt(rule, args, kwargs, is_temporary)
        if result is not NotImplemented:
            return result
    elif not is_worth_trying:
        self.refusal = "it is too small to gain"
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
    """Whether the call is worth a closer look."""
    cdef double size = broadcast_size(survey)
    if survey.has_stand_ins or survey.has_gpu:
        return True
    if rule is not None and (rule.growth == NEVER or rule.growth == ALWAYS):
        return rule.growth == ALWAYS
    if rule is not None and rule.growth == BY_SHAPE:
        return self.records_all or self.tapes or not args or size_of_shape(args[0]) >= self.smallest
    if self.records_all or self.tapes:
        return survey.has_arrays or (rule is not None and rule.is_ours)
    if rule is not None and rule.growth == BY_PRODUCT:
        size = survey.product
    return size >= self.smallest


cdef double size_of_shape(shape) except? -1:
    cdef double size = 1
    for length in shape if isinstance(shape, (tuple, list)) else (shape,):
        if not is_integer(length):
            return 0
        size *= <double>length
    return size


cdef inline bint is_builtin_number(value) noexcept:
    return type(value) is float or type(value) is int or cnp.PyArray_IsAnyScalar(value)


cdef inline bint is_integer(value) noexcept:
    """A stand-in for one is not."""
    return type(value) is int or PyObject_TypeCheck(value, <PyTypeObject*>NumpyInteger)


cdef inline bint is_basic_entry(entry) noexcept:
    if type(entry) is slice:
        return (
            ((<slice>entry).start is None or is_integer((<slice>entry).start))
            and ((<slice>entry).stop is None or is_integer((<slice>entry).stop))
            and ((<slice>entry).step is None or is_integer((<slice>entry).step))
        )
    return entry is None or entry is Ellipsis or is_integer(entry)


cpdef bint is_basic(key) noexcept:
    """Whether a key holds nothing but integers, slices of them, None and Ellipsis."""
    if type(key) is not tuple:
        return is_basic_entry(key)
    for entry in <tuple>key:
        if not is_basic_entry(entry):
            return False
    return True


cdef inline bint is_array_with_axes(value) noexcept:
    if isinstance(value, StandIn):
        return (<StandIn>value).view_layout.ndim > 0
    return type(value) is cnp.ndarray and cnp.PyArray_NDIM(value) > 0 and cnp.PyArray_TYPE(value) != cnp.NPY_OBJECT


cdef bint is_same_view(target, value) except -1:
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


cdef inline Kind view_kind(StandIn viewed) noexcept:
    return TENSOR if viewed.kind == TENSOR or viewed.kind == TENSOR_SCALAR else ARRAY


cdef bint acts_on_floating_point_errors() except -1:
    global known_error_state, known_error_state_acts
    state = get_value(error_state)
    if state is not known_error_state:
        known_error_state_acts = not {"ignore", "warn"}.issuperset(np.geterr().values())
        known_error_state = state
    return known_error_state_acts


cdef object decline(Deferring self, reason):
    self.refusal = reason
    return NotImplemented


cdef bint is_numpys_to_round(Deferring self, list operands) except -1:
    for operand in operands:
        if operand is not None and (<Operand>operand).layout.size >= SMALLEST_PLANNED:
            return not self.may_round
    return True


cdef str objection(Deferring self, Description description, list operands, bint has_pending):
    """Why NumPy had better make the call, if it had."""
    if description.is_inexact and is_numpys_to_round(self, operands):
        return "its rounding is NumPy's at this size"
    if description.is_product and not (description.is_by_vector and has_pending):
        return "NumPy's own product is as fast"  # only one by a vector fuses with its operands
    if description.size >= (SMALLEST_PLANNED if description.written and not has_pending else self.smallest):
        return None
    self.small_call_count += 1
    if has_pending and self.small_call_count <= MAX_SMALL_CALLS:
        for position in description.written:
            call = (<Operand>operands[position]).value.call
            if call is not None and call.description.is_blank:
                return "it writes little of a new array"  # whose other pages NumPy never touches
        return None
    return "it is too small to gain"


cdef object prepare_writes(Deferring self, Description description, list operands, tuple originals, bint insists):
    """None if the call can be deferred, RETRY once its target has been made real, or an objection."""
    cdef Operand operand
    cdef StandIn target
    if description.may_fail and not self.tapes and self.must_check_now():
        return "it may raise, and there is a handler"
    for position in description.written:
        operand, original = operands[position], originals[position]
        if not isinstance(original, StandIn):
            if not description.writes_all:
                return "it writes to parts of an array that exists"
            continue
        target = original
        if operand.layout.code != operand.value.layout.code:
            return "it writes to one part of complex numbers"
        if insists or self.tapes or (description.writes_all and operand.layout.size == operand.value.layout.size):
            continue
        # A program would have to keep the old contents beside the new.
        target.variable.partial_writes += 1
        if operand.value.readers or target.variable.partial_writes > MAX_PARTIAL_WRITES:
            self.run([operand.value], None, None, "an array is updated piece by piece")
            return RETRY
    return None


cdef Value new_value(DeferredCall call, Py_ssize_t position, TensorLayout layout, device):
    cdef Value value = Value.__new__(Value)
    value.call, value.position, value.layout, value.device = call, position, layout, device
    return value


cdef list new_values(DeferredCall call):
    cdef list values = []
    cdef Value old
    cdef Result result
    for position in call.description.written:
        old = (<Operand>call.operands[position]).value
        values.append(new_value(call, len(values), old.layout, old.device))
    for result in call.description.results:
        if result.viewed < 0:
            values.append(new_value(call, len(values), result.layout, result.device))
    return values


cdef int pass_on_tapes(DeferredCall call, list values, unsigned long long open_tapes) except -1:
    cdef Py_ssize_t number
    for number in range(len(values)):
        for position in <tuple>call.description.flows[number]:
            (<Value>values[number]).tapes |= (<Operand>call.operands[position]).value.tapes & open_tapes
    return 0


cdef object results_of(Deferring self, Description description, tuple originals, list values):
    cdef Result result
    cdef Py_ssize_t position = len(description.written)
    if len(description.structure) == 1 and (<Result>description.results[0]).viewed < 0:
        result = description.results[0]
        return new_stand_in(self, values[position], result.kind, result.is_writable)
    cdef list arrays = []
    for result in description.results:
        if result.viewed < 0:
            arrays.append(new_stand_in(self, values[position], result.kind, result.is_writable))
            position += 1
            continue
        viewed = originals[result.viewed]
        if result.is_operand:
            arrays.append(viewed)
        elif isinstance(viewed, StandIn):
            arrays.append(new_view(viewed, result.layout, result.offset, result.kind, result.is_writable))
        else:
            view = as_tensor(viewed).view(result.layout, result.offset)
            view.writable &= result.is_writable
            arrays.append(view if result.kind == TENSOR else view.to_numpy())
    return unflatten(description.structure, arrays)


cdef bint is_mapped(Tensor tensor) except -1:
    """Whether it lies in a file, which may be mapped at another address as well."""
    owner = tensor.storage
    if type(owner) is cnp.ndarray and cnp.PyArray_BASE(owner) != NULL:
        owner = <object>cnp.PyArray_BASE(owner)
    return type(owner) is Memmap


cdef int protect(Deferring self, values, function) except -1:
    """Runs what must come before a write to the arrays among the values."""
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
            if tensor is None or (tensor.writable and (self.is_guarded(tensor) or is_mapped(tensor))):
                self.release((function, "may write to an array"))
    return 0


cdef object private_if_fresh(Deferring self, list made):
    """A stand-in for an array that NumPy has just made, so that a varying value may be stored in it."""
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


def layout_of(array):
    """That of a stand-in or of a real array. None if no tensor can stand for it."""
    if isinstance(array, StandIn):
        return (<StandIn>array).view_layout
    cdef Operand operand = real_operand(array, False)
    return None if operand is None else operand.layout


def is_pending(value):
    return isinstance(value, StandIn)


def is_same_elements(target, value):
    return is_same_view(target, value)


def is_writable(StandIn array):
    return array.is_writable

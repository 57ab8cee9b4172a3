# cython: boundscheck=False, wraparound=False
"""Records a call as pending work, or declines it if NumPy should make it at once.

What is deferred depends on shapes alone, never on what has been seen before, so that equal
arguments give equal bits.
"""

import numpy as np

from mgbcore._errors import TraceError

cimport numpy as cnp
from cpython.contextvars cimport get_value

from mgbcore._ext.capture.ledger cimport Ledger
from mgbcore._ext.capture.pending cimport (
    SCALAR, TENSOR, DeferredCall, Description, Operand, Result, Value, new_call,
)
from mgbcore._ext.capture.signatures cimport Arguments, Rule, Signature, take_apart
from mgbcore._ext.capture.stand_ins cimport StandIn, new_stand_in, new_view
from mgbcore._ext.capture.survey cimport real_operand
from mgbcore._ext.capture.tables cimport Tables
from mgbcore._ext.core.convert cimport as_tensor
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor
from mgbcore._ext.core.trees cimport unflatten
from mgbcore._ext.twins.watcher cimport Callees, unwatched

cnp.import_array()

cdef enum:
    # NumPy finishes a call on fewer elements than this before a program could start.
    SMALLEST_DEFERRED = 1 << 11
    # From this size on, even a sum, a product or a write with no pending operand is deferred.
    SMALLEST_PLANNED = 1 << 18
    # A sum gains from this size on. But a function that rounds can never step aside, which matters
    # little only if its arguments are large.
    SMALLEST_ROUNDED = 1 << 17
    # From this size on, a temporary beside a product or a sort is worth keeping out of memory.
    SMALLEST_BANDED = 1 << 20
    LONGEST_CHAIN = 512
    LONGEST_LIMITED_CHAIN = 8192  # its end stores values, which a memory limit may not allow
    MAX_SMALL_CALLS = 32  # more small calls than this on pending values look like a scalar loop
    MAX_PARTIAL_WRITES = 8
    MAX_OPERANDS = 128
    LARGE_BYTES = 1 << 20

cdef type Memmap = np.memmap
# `np.errstate` sets this variable to a new object, so `np.geterr` is needed only after a change.
cdef object error_state = np._core.umath._extobj_contextvar, known_error_state = None
cdef bint known_error_state_acts = False
# `admit` returns RETRY after making a write's target real, and IS_VIEW for a view of real arrays.
cdef object RETRY = object(), IS_VIEW = object()
cdef str WRITE_OF_VARYING = (
    "grad: a value that is being differentiated cannot be written to an array that other code made "
    "or has seen, since its gradient would be lost. Write to a copy of that array"
)


cdef class Recorder(Ledger):
    """Recorder(callees, tables)

    Beside what a Ledger needs, a subclass defines `try_again(rule, args, kwargs, lengths)`,
    `draw_key(generator)` and `must_check_now()`.
    """

    def __init__(self, Callees callees, Tables tables):
        Ledger.__init__(self, callees, tables)
        self.smallest, self.may_round = SMALLEST_DEFERRED, True

    def expect(self, Py_ssize_t largest_argument):
        self.has_large_arguments = largest_argument >= SMALLEST_PLANNED

    def defer_only_large_work(self):
        self.smallest = SMALLEST_PLANNED

    def hold_writes(self):
        """From here on, writes to real memory wait to be made together."""
        self.writes_to_out, self.held_writes = True, []

    def make_held_writes(self, reason):
        """Runs the held writes and all other pending work as one program."""
        writes, self.held_writes = self.held_writes, []
        self.run(self.named_values(None), writes, None, reason)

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
            originals = tuple(given.originals)
            result = self.admit(description, operands, originals, given.generators, temporary)
            originals = None
        if result is IS_VIEW:
            return unwatched(rule.plain, args, kwargs)
        if result is RETRY:
            given = operands = None
            return self.record(rule, args, kwargs, lengths, temporary)
        return result

    cdef object admit(
        self, Description description, list operands, tuple originals, generators, temporary
    ):
        """Records a described call, unless there is a reason to leave it to NumPy."""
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
            objected = prepare_writes(self, description, operands, originals, insists)
            if objected is not None:
                return objected if objected is RETRY else decline(self, objected)
        for source in description.draws:
            generator = generators[source] if type(source) is int else source
            operands.append(real_operand(self.draw_key(generator), True))
        return self.add(description, operands, originals, tapes != 0, temporary)

    cdef object add(
        self, Description description, list operands, tuple originals, bint is_varying, temporary
    ):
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
            if description.has_effect:  # its one run must make all of its values
                self.unchecked += [(call, value) for value in values[1:]]
            if not writes and self.must_check_now():
                self.run(values, None, None, "an operation that may raise had a handler")
        for number in range(len(description.written)):
            if isinstance(target := originals[description.written[number]], StandIn):
                (<StandIn>target).variable.assign(values[number])
        returned = results_of(self, description, originals, values)
        if writes and not self.writes_to_out:
            self.write(writes, [operand.value for operand in operands], values, temporary)
            return returned
        if writes:
            self.held_writes += writes
        for operand in operands:
            if operand.value.is_exposed and self.guard(operand.view()):
                holds_more |= operand.layout.size * operand.layout.itemsize >= LARGE_BYTES
        if not (self.tapes or self.insists or self.writes_to_out):
            if self.call_count >= (LONGEST_LIMITED_CHAIN if self.memory_limit else LONGEST_CHAIN):
                self.release("the chain of pending operations reached its limit")
            elif holds_more and self.span_count > 3 and self.holds_orphans():
                self.release("pending operations kept large arrays alive")
        if description.may_fail and call.has_run and not self.tapes:
            self.settle(None)
        is_scalar = isinstance(returned, StandIn) and (<StandIn>returned).kind == SCALAR
        if is_scalar and not self.insists:
            if (<StandIn>returned).view_layout.dtype.kind == ord("b"):
                return self.read(returned, "a truth value", False)
        return returned

    cdef list writes_to_real_memory(self, Description description, tuple originals, list values):
        """(value, target) for each operand that the call writes to and that is no stand-in."""
        cdef list writes = []
        for number in range(len(description.written)):
            if not isinstance(target := originals[description.written[number]], StandIn):
                if (<Value>values[number]).tapes:
                    raise TraceError(WRITE_OF_VARYING)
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
                is_alone = temporary is not None and is_only_name(temporary)
                wanted = self.named_values(temporary if is_alone else None)
        return self.run(wanted, writes, spared, "an array was written to")


cdef bint acts_on_floating_point_errors() except -1:
    global known_error_state, known_error_state_acts
    state = get_value(error_state)
    if state is not known_error_state:
        known_error_state_acts = not {"ignore", "warn"}.issuperset(np.geterr().values())
        known_error_state = state
    return known_error_state_acts


cdef object decline(Recorder self, reason):
    self.refusal = reason
    return NotImplemented


cdef bint is_numpys_to_round(Recorder self, list operands) except -1:
    cdef Py_ssize_t least = SMALLEST_ROUNDED if self.has_large_arguments else SMALLEST_PLANNED
    for operand in operands:
        if operand is not None and (<Operand>operand).layout.size >= least:
            return not self.may_round
    return True


cdef str objection(Recorder self, Description description, list operands, bint has_pending):
    """The reason to leave the call to NumPy, or None."""
    # Where the arguments are large, our threads probably have work that BLAS's would disturb.
    cdef bint spares_threads = description.would_wake_blas and self.has_large_arguments
    if self.may_round and (description.outgrows_operands or spares_threads):
        return None
    if description.is_inexact and is_numpys_to_round(self, operands):
        return "its rounding is NumPy's at this size"
    if description.calls_numpy and not reads_much(description, operands):
        return "NumPy's own routine is as fast"
    cdef bint is_lone_write = len(description.written) and not has_pending
    if description.size >= (SMALLEST_PLANNED if is_lone_write else self.smallest):
        return None
    self.small_call_count += 1
    if has_pending and self.small_call_count <= MAX_SMALL_CALLS:
        for position in description.written:
            call = (<Operand>operands[position]).value.call
            if call is not None and call.description.is_blank:
                return "it writes little of a new array"  # NumPy never touches the other pages
        return None
    return "it is too small to gain"


cdef bint reads_much(Description description, list operands) except -1:
    """Whether a call that is no faster than NumPy's can keep a large operand from existing."""
    cdef Operand operand
    for operand in operands if description.suits_bands else ():
        if operand.value.is_named:
            least = SMALLEST_PLANNED if description.is_by_vector else SMALLEST_BANDED
            if operand.layout.size >= least:
                return True
    return False


cdef object prepare_writes(
    Recorder self, Description description, list operands, tuple originals, bint insists
):
    """None if the call can be deferred, RETRY once its target is real, or an objection."""
    cdef Operand operand
    cdef StandIn target
    cdef list variables = []
    if description.may_fail and not self.tapes and self.must_check_now():
        return "it may raise, and there is a handler"
    for position in description.written:
        operand, original = operands[position], originals[position]
        if not isinstance(original, StandIn):
            if not description.writes_all:
                return "it writes to parts of an array that exists"
            continue
        target = original
        if target.variable in variables:
            return "two of its results go to one array"  # each would start from the old contents
        variables.append(target.variable)
        is_whole = description.writes_all and operand.layout.size == operand.value.layout.size
        if operand.layout.code != operand.value.layout.code:
            # A program converts the whole array and back, where NumPy writes in place.
            if not (is_whole or insists or self.tapes or self.records_all):
                return "it writes to part of an array through another dtype"
        if insists or self.tapes or self.memory_limit or is_whole:
            continue
        # A partial write makes a program keep the old contents beside the new.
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
            tapes = (<Operand>call.operands[position]).value.tapes
            (<Value>values[number]).tapes |= tapes & open_tapes
    return 0


cdef object results_of(Recorder self, Description description, tuple originals, list values):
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
            view = new_view(viewed, result.layout, result.offset, result.kind, result.is_writable)
            arrays.append(view)
        else:
            tensor = as_tensor(viewed).view(result.layout, result.offset)
            tensor.writable &= result.is_writable
            arrays.append(tensor if result.kind == TENSOR else tensor.to_numpy())
    return unflatten(description.structure, arrays)


cdef inline bint is_only_name(StandIn stand_in) noexcept:
    return stand_in.variable.stand_in_count == 1


cdef bint is_mapped(Tensor tensor) except -1:
    """Whether the tensor lies in a mapped file, which may be mapped at another address too."""
    owner = tensor.storage
    if type(owner) is cnp.ndarray and cnp.PyArray_BASE(owner) != NULL:
        owner = <object>cnp.PyArray_BASE(owner)
    return type(owner) is Memmap

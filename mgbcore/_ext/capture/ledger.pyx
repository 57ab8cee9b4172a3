# cython: boundscheck=False, wraparound=False
"""The *ledger* holds one compiled call's pending work, and runs it as programs when it must.

It *guards* the real memory that this work reads: a write there first runs the work.
"""

import time

from mgbcore._ext.capture.containers import mapped

from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport _Py_REFCNT

from mgbcore._ext.capture.containers cimport leaves
from mgbcore._ext.capture.pending cimport (
    ARRAY, DeferredCall, Operand, Value, Walk, new_operand, new_walk,
)
from mgbcore._ext.capture.repeats cimport Repeatable
from mgbcore._ext.capture.stand_ins cimport Keeper, StandIn, make_real, peeked
from mgbcore._ext.capture.tables cimport Tables
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor
from mgbcore._ext.twins.watcher cimport Callees, Watcher, switch_to

cdef enum:
    SMALL_BYTES = 64 << 10  # storing a value of this size costs less than finding it again
    OPTIONAL_SHARE = 4  # a value stored only to save time takes a quarter of a limit at most
    MOST_LOST = 3_000_000  # nanoseconds
    MOST_PROGRAMS_MET = 4096


cdef class Ledger(Keeper):
    """Ledger(callees, tables)

    A subclass defines `new_program(walk)`, `execute(program, walk, targets, reason)`, which returns
    a tensor for each output that has no target, `copied(tensor)` and `defer_only_large_work()`.
    """

    def __init__(self, Callees callees, Tables tables not None):
        Watcher.__init__(self, callees)
        self.tables, self.unchecked, self.programs_met = tables, [], set()

    cdef int lock(self) except -1:
        """Another thread comes here only when it has found a stand-in, so waiting is rare."""
        cdef unsigned long thread = PyThread_get_thread_ident()
        while self.lock_depth and self.holder != thread:
            time.sleep(1e-4)
        self.holder = thread
        self.lock_depth += 1
        return 0

    cdef void unlock(self) noexcept:
        self.lock_depth -= 1

    # The memory that pending work reads

    cdef bint guard(self, Tensor tensor) noexcept:
        """Notes that pending work reads the tensor. Returns whether it counts as a new span."""
        cdef Span span = span_of(tensor)
        cdef Span* known
        cdef int index
        for index in range(self.span_count):
            known = &self.spans[index]
            if (span.low <= known.high and known.low <= span.high) or index == MAX_SPANS - 1:
                known.low, known.high = min(known.low, span.low), max(known.high, span.high)
                return index == MAX_SPANS - 1
        self.spans[self.span_count] = span
        self.span_count += 1
        return True

    cdef bint is_guarded(self, Tensor tensor) noexcept:
        """Whether pending work may read the tensor's memory."""
        cdef Span span = span_of(tensor)
        cdef int index
        for index in range(self.span_count):
            if span.low < self.spans[index].high and self.spans[index].low < span.high:
                return True
        return False

    cdef list named_values(self, StandIn skipped):
        cdef StandIn stand_in
        return distinct([
            stand_in.variable.value
            for stand_in in self.stand_ins()
            if stand_in is not skipped and stand_in.variable.failure is None
        ])

    cdef Walk walk_everything(self):
        cdef Walk walk = new_walk(0, True)
        for value in self.named_values(None):
            walk.reach(value)
        for call, _ in self.unchecked:
            walk.add(call)
        walk.complete()
        return walk

    cdef int snapshot(self) except -1:
        """Copies the real arrays that pending work reads, since a gradient reads them again."""
        cdef Value value
        for value in self.walk_everything().values if self.span_count else ():
            if value.is_exposed:
                value.tensor, value.is_exposed = self.copied(value.tensor), False
        self.span_count = 0
        return 0

    cdef bint holds_orphans(self) except -1:
        """Whether pending work keeps several large arrays alive that Python has let go."""
        cdef Value value
        cdef dict counts = {}, sizes = {}
        for value in self.walk_everything().values:
            if value.is_exposed:
                owner = <size_t><void*>value.tensor.storage
                counts[owner] = counts.get(owner, 0) + 1
                sizes[owner] = value.layout.size * value.layout.itemsize
        orphaned = [sizes[x] for x in counts if _Py_REFCNT(<PyObject*><size_t>x) <= counts[x]]
        return sum(orphaned) > 2 * max(sizes.values(), default=0)

    # Running

    cpdef release(self, reason):
        """Runs all pending work, or copies its inputs under a tape, so that any write is safe."""
        if self.is_idle():
            return
        self.lock()
        try:
            if self.tapes:
                self.checkpoint()
                self.snapshot()
            else:
                self.run(self.named_values(None), None, None, reason)
                self.span_count = self.call_count = 0
        finally:
            self.unlock()

    cdef int checkpoint(self) except -1:
        if self.unchecked:
            self.run([], None, None, "an operation that may raise had to be checked")
        return 0

    cdef int run(self, list wanted, list writes, list spared, reason) except -1:
        """Computes the wanted values and makes the (value, target) writes, as one program.

        `spared` are a write's operands. Python may soon drop them, so they are not stored eagerly.
        """
        cdef Value value
        cdef Tensor target
        cdef list stored = [], targets = [], effects = [], outputs
        cdef Walk walk
        self.lock()
        outer = switch_to(None)
        try:
            walk = new_walk(0, False)
            for value in wanted:
                if value.tensor is None:
                    stored.append(value)
                    walk.reach(value)
            for value, target in writes or ():
                targets.append(target)
                walk.reach(value)
            for call, made in self.unchecked:
                walk.add(call)
                if made is not None:
                    walk.reach(made)
            self.unchecked = []
            if walk.calls:
                walk.complete()
                effects = effects_in(walk)
                stored += worth_storing(walk, stored, spared or [], self.memory_limit)
                if effects and leaves_work(self, stored):
                    stored += results_of_effects(walk, stored)
                outputs = [new_operand(value, value.layout, 0, ARRAY, True) for value in stored]
                for value, _ in writes or ():
                    outputs.append(new_operand(value, value.layout, 0, ARRAY, True))
                program = program_for(self, walk, outputs)
                self.program_count += 1
                self.small_call_count = 0
                store(stored, results_of(self, program, walk, targets, reason))
            walk = outputs = call = made = None
            effects = []
            if stored and not self.tapes:
                self.settle(None)
        except BaseException as error:
            self.failure = error
            for call in effects:
                (<DeferredCall>call).failure = type(error), error.args
            raise
        finally:
            switch_to(outer)
            self.unlock()
        return 0

    cdef int settle(self, list only) except -1:
        """Makes real each stand-in whose value exists. `only` limits that to some variables."""
        cdef StandIn stand_in
        cdef Value value
        cdef list ready = [
            stand_in
            for stand_in in self.stand_ins()
            if stand_in.variable.value.tensor is not None
            and (only is None or stand_in.variable in only)
        ]
        cdef list values = [stand_in.variable.value for stand_in in ready]
        stand_in = None
        make_real(ready)
        for value in values:
            if value.readers:
                self.guard(value.tensor)
        return 0

    cdef object read(self, StandIn stand_in, reason, bint is_number):
        cdef object array = stand_in
        cdef Value value = stand_in.variable.value
        if stand_in.variable.failure is not None:
            raise stand_in.variable.failure
        reason = f"{reason} needed a value"
        if is_number and value.tapes & self.tapes:
            raise self.gradient_error(reason)
        self.run([value], None, None, reason)
        return peeked(array) if isinstance(array, StandIn) else array

    cdef object expose(self, StandIn stand_in, reason):
        cdef object array = stand_in
        self.release(reason)
        return self.realized((array,), reason)[0]

    cpdef tuple realized(self, tuple values, reason):
        """The values, with the stand-ins among them or in their containers made real."""
        cdef list found
        cdef StandIn stand_in
        self.lock()
        try:
            found = [x for x in leaves(values) if isinstance(x, StandIn)]
            if not found:
                return values
            for stand_in in found:
                if stand_in.variable.failure is not None:
                    raise stand_in.variable.failure
                if stand_in.variable.value.tapes & self.tapes:
                    raise self.gradient_error(reason)
            variables = [stand_in.variable for stand_in in found]
            self.run(distinct([stand_in.variable.value for stand_in in found]), None, None, reason)
            if self.tapes:
                self.settle(variables)
            is_left = any([isinstance(x, StandIn) for x in found])
            return mapped(peeked_if_pending, values) if is_left else values
        finally:
            self.unlock()

    def finish(self, reason):
        """Computes all that Python can still reach. A stand-in that fails keeps the error."""
        try:
            self.release(reason)
        except BaseException:
            for array in self.stand_ins():
                try:
                    if isinstance(array, StandIn):
                        self.run([(<StandIn>array).variable.value], None, None, reason)
                except BaseException as error:
                    (<StandIn>array).variable.failure = type(error)(*error.args)
            raise
        finally:
            self.failure = None  # the error's traceback refers to this ledger: a cycle

    def final_walk(self):
        """(program, walk) for what `finish` would run, or None if that is nothing."""
        cdef Value value
        cdef Walk walk = new_walk(0, False)
        cdef list stored = [value for value in self.named_values(None) if value.tensor is None]
        for value in stored:
            walk.reach(value)
        for call, _ in self.unchecked:
            walk.add(call)
        walk.complete()
        if not walk.calls:
            return None
        outputs = [new_operand(value, value.layout, 0, ARRAY, True) for value in stored]
        return program_for(self, walk, outputs), walk

    def forget_checks(self):
        self.unchecked = []


cdef list results_of(Ledger self, Repeatable program, Walk walk, list targets, reason):
    cdef list results = program.repeat(walk, targets) if self.may_repeat else None
    if results is None:
        return self.execute(program, walk, targets, reason)
    self.tables.count(program.recording)
    self.has_rounded |= program.is_inexact
    self.saved_by_repeats += program.saving
    self.repeat_count += 1
    return results


cdef object program_for(Ledger self, Walk walk, list outputs):
    key = walk.key(outputs)
    program = self.tables.programs.get(key)
    if program is None:
        program = self.new_program(walk)
        if len(program.form.classes):
            self.tables.programs.put_on_trial(key, program)
        else:
            self.tables.programs.put(key, program)
    count_loss(self, program, key)
    return program


cdef int count_loss(Ledger self, Repeatable program, bytes key) except -1:
    """Stops recording small work once that has lost much time.

    What is recorded decides what fuses into a sum, and so how that rounds. This count therefore
    ignores what earlier calls have planned.
    """
    if self.lost > MOST_LOST or not program.first_loss:
        return 0
    self.lost += program.further_loss if key in self.programs_met else program.first_loss
    if len(self.programs_met) < MOST_PROGRAMS_MET:
        self.programs_met.add(key)
    if self.lost > MOST_LOST:
        self.defer_only_large_work()
    return 0


cdef inline Span span_of(Tensor tensor) noexcept:
    cdef Py_ssize_t itemsize = tensor.layout.itemsize
    cdef TensorLayout layout = tensor.layout
    return Span(tensor.data + layout.low * itemsize, tensor.data + layout.high * itemsize)


cdef list distinct(list values):
    return values if len(values) < 2 else list(dict.fromkeys(values))


cdef list worth_storing(Walk walk, list stored, list spared, Py_ssize_t limit):
    """Chooses which of a program's intermediate values to store, among those needed later.

    A large value is cheaper to compute again, fused into its later readers, but only once.
    """
    cdef DeferredCall call
    cdef Operand operand
    cdef Value value
    cdef list kept = []
    for call in walk.calls:
        call.repeats_costly, call.repeats_rerun = call.description.is_costly, call.has_run
        call.has_run = True
        for operand in call.operands:
            if walk.goes_through(operand.value):
                call.repeats_costly |= operand.value.call.repeats_costly
                call.repeats_rerun |= operand.value.call.repeats_rerun
    for value in walk.values:
        is_needed_later = value.is_named or value.readers != value.readers_in_walk
        if not (walk.goes_through(value) and is_needed_later):
            continue
        nbytes = value.layout.size * value.layout.itemsize
        if value in stored or 0 < limit < nbytes * OPTIONAL_SHARE:
            continue
        is_small = nbytes <= SMALL_BYTES
        is_cheaper_kept = (is_small or value.call.repeats_costly) and value not in spared
        if value.call.repeats_rerun or is_cheaper_kept:
            kept.append(value)
    return kept


cdef list effects_in(Walk walk):
    """The calls with effects. One whose program has failed may have run, so it only fails again."""
    cdef DeferredCall call
    cdef list effects = [call for call in walk.calls if call.description.has_effect]
    for call in effects:
        if call.failure is not None:
            kind, args = call.failure
            raise kind(*args)
    return effects


cdef bint leaves_work(Ledger self, list stored) except -1:
    """Whether anything will still be pending after a program that stores these values."""
    cdef Value value
    for value in self.named_values(None):
        if value.tensor is None and value not in stored:
            return True
    return self.tapes != 0


cdef list results_of_effects(Walk walk, list stored):
    """Those that a later program may read. They are stored at any cost, since none can be rerun."""
    cdef Value value
    return [
        value
        for value in walk.values
        if walk.goes_through(value) and value.call.description.has_effect
        if (value.is_named or value.readers) and value not in stored
    ]


cdef int store(list values, list tensors) except -1:
    """Moves the tensors into the values. A stand-in can become only an object that is unshared."""
    cdef Value value
    for value, tensor in zip(values, tensors):
        value.tensor = tensor
        if not value.tapes:
            value.call = None
    tensors.clear()
    return 0


cdef object peeked_if_pending(value):
    """Boolean scalars cannot become real in place, so their stand-ins are replaced instead."""
    return peeked(value) if isinstance(value, StandIn) else value

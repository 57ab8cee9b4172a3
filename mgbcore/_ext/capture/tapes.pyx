"""A *tape* marks the values that one gradient flows through, and finds the calls between them."""

cimport cython

from mgbcore._ext.capture.ledger cimport Ledger
from mgbcore._ext.capture.pending cimport (
    ARRAY, MEMMAP, DeferredCall, Operand, Value, Walk, existing_value, new_operand,
    new_walk,
)
from mgbcore._ext.capture.stand_ins cimport StandIn, new_stand_in, operand_of
from mgbcore._ext.capture.survey cimport real_operand


@cython.final
cdef class Tape:
    """Tape(ledger): open until `close`. Tapes nest, and each has one bit of a value's `tapes`."""

    cdef Ledger ledger
    cdef unsigned long long bit
    cdef list sources
    cdef list inputs  # its walk's inputs, which the gradient reads though no stand-in names them

    def __cinit__(self, Ledger ledger not None):
        self.ledger, self.bit, self.sources, self.inputs = ledger, ledger.tapes + 1, [], []
        if not self.bit:
            raise RecursionError("grad: at most 64 gradients can be nested")
        ledger.tapes, ledger.is_needed = ledger.tapes | self.bit, True

    def start(self, array):
        """Makes a fresh stand-in or a dense real array a source. Returns its stand-in."""
        cdef Operand operand
        if not isinstance(array, StandIn):
            operand = real_operand(array, False)
            self.ledger.guard(operand.value.tensor)
            kind = ARRAY if operand.kind == MEMMAP else operand.kind
            array = new_stand_in(self.ledger, operand.value, kind, True)
        operand = operand_of(array)
        operand.value.tapes, operand.value.started_tape = operand.value.tapes | self.bit, self.bit
        self.sources.append(operand)
        return array

    def walk(self, list results, *, bint takes_over_checks):
        """(key, walk) for the calls from the sources to the results. Its outputs include both.

        With `takes_over_checks`, the tape's calls that may raise run only as part of this walk.
        """
        cdef Walk walk = new_walk(self.bit, False)
        cdef list outputs = [as_operand(result) for result in results]
        cdef Operand operand
        cdef DeferredCall call
        for operand in outputs:
            walk.reach(operand.value)
        for call, first in self.ledger.unchecked if takes_over_checks else ():
            if first is None and any([operand.value.tapes & self.bit for operand in call.operands]):
                walk.add(call)
        walk.complete()
        if takes_over_checks:
            self.ledger.unchecked = [
                x for x in self.ledger.unchecked if (<DeferredCall>x[0]).walk != walk.number
            ]
        walk.key(outputs + self.sources)
        key = walk.form_key(), len(outputs)
        self.inputs = walk.inputs
        return key, walk

    def close(self):
        cdef Value value
        cdef Operand operand
        cdef Ledger ledger = self.ledger
        cdef Walk walk = ledger.walk_everything()
        for operand in self.inputs + self.sources:
            walk.reach(operand.value)
        walk.complete()
        ledger.tapes &= ~self.bit
        for value in walk.values:
            value.tapes &= ~self.bit
            value.started_tape &= ~self.bit
            if value.tensor is not None and not value.tapes:
                value.call = None
        self.sources = self.inputs = walk = None
        if not ledger.tapes:
            ledger.settle(None)

    def frozen(self, list operands):
        """Copies of the operands, which no later write to any array can change.

        An operand that an outer gradient flows through is not copied, since that tape protects it.
        """
        cdef Operand operand
        cdef Value value
        cdef dict copies = {operand.value: None for operand in operands if not operand.value.tapes}
        self.ledger.run(list(copies), None, None, "a pullback needed its operands")
        for value in copies:
            copies[value] = existing_value(self.ledger.copied(value.tensor), False)
        return [
            new_operand(copies[operand.value], operand.layout, operand.offset, operand.kind, False)
            if operand.value in copies else operand
            for operand in operands
        ]


cdef Operand as_operand(array):
    return operand_of(array) if isinstance(array, StandIn) else real_operand(array, True)

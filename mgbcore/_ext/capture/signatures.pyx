# cython: boundscheck=False, wraparound=False
"""Takes a call apart, into its operands and its signature.

A *signature* is a function with its fixed arguments, and with the kind, dtype, rank, stride order
and broadcasts of each operand. It leaves out lengths and the values of numbers.
"""

import enum

import numpy as np

from mgbcore._ext.capture import pending

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.string cimport memcpy

from mgbcore._ext.capture.pending cimport NUMBER, Operand
from mgbcore._ext.capture.stand_ins cimport StandIn, operand_of
from mgbcore._ext.capture.survey cimport (
    MAX_NESTING, Survey, is_inert, real_operand, start_survey, survey_one,
)
from mgbcore._ext.capture.words cimport Words
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout, sort_by_stride
from mgbcore._ext.core.tensor cimport Tensor
from mgbcore._ext.shapes.classes cimport ShapeClasses

cnp.import_array()

cdef enum:
    MAX_FIXED_ITEMS = 4096  # of one list among a call's arguments

# In a signature's key, one of these tags starts the words for each argument.
cdef enum:
    FIXED = 1
    INTEGER
    FLOAT
    SEQUENCE
    SLICE
    OPERAND
    GENERATOR

cdef object UNFIT = object(), SIZES = object()
cdef type Memmap = np.memmap
cdef tuple NUMERIC_SCALARS = (np.number, np.bool_)
cdef tuple KINDS = tuple(pending.Kind)


@cython.final
cdef class Rule:
    """How to defer the calls of one function.

    `plain` makes the call on real arrays, and `traced` on traced tensors. A `handler(deferrer,
    *args, **kwargs)` replaces both. `number_dtypes(*args, **kwargs)` gets a dtype for each array
    and returns one for each position; if it is given, positional Python numbers are operands. The
    call may write to `args[written]` and to `out`. It returns tensors if it `is_ours` or has a
    tensor operand; with `follows_first`, as for a method, only the first operand counts. `sizes`
    is the position and name of an argument that is left out of signatures, as lengths are.
    `miniature` replaces `plain` on tiny operands, where an argument would not fit them. If it
    `rounds`, its traced form may add floats in another order than NumPy does.
    """

    def __cinit__(
        self, str name, plain=None, traced=None, *, handler=None, number_dtypes=None,
        result_kind=None, Growth growth=BY_BROADCASTING, is_elementwise=False,
        slice written=slice(None), follows_first=False, is_ours=False, must_plan=False,
        tuple sizes=(-1, None), miniature=None, rounds=False,
    ):
        self.name, self.plain, self.traced, self.handler = name, plain, traced or plain, handler
        self.number_dtypes, self.result_kind, self.growth = number_dtypes, result_kind, growth
        self.is_elementwise, self.is_ours, self.must_plan = is_elementwise, is_ours, must_plan
        self.follows_first, self.miniature, self.rounds = follows_first, miniature or plain, rounds
        self.sizes_position, self.sizes_keyword = sizes
        self.first_written, self.last_written, _ = written.indices(MAX_FIXED_ITEMS)


@cython.final
cdef class Slot:
    """Marks where an operand, or a Generator, goes among a signature's arguments."""

    def __cinit__(self, position, is_generator):
        self.position, self.is_generator = position, is_generator


@cython.final
@cython.freelist(4)
cdef class Arguments:
    """One call's arguments, split into its operands and the words of its signature's key."""

    cdef object take(self, value, bint is_template, int depth):
        """Adds an argument. Returns UNFIT if it cannot be deferred, or on request its template."""
        cdef Survey survey
        cdef int overflows = 0
        cdef double number
        cdef size_t bits = 0
        kind = type(value)
        if kind is cnp.ndarray or isinstance(value, (StandIn, Tensor, Operand)) or kind is Memmap:
            return self.take_array(value, is_template)
        if self.takes_numbers and depth == 0 and (kind is float or kind is int or kind is complex):
            self.words.add(<size_t><void*>kind)
            self.operands.append(None)  # until the signature gives the number a dtype
            self.originals.append(value)
            return Slot(len(self.operands) - 1, False) if is_template else None
        if isinstance(value, NUMERIC_SCALARS):
            return self.take_array(value, is_template)
        if kind is int:
            self.words.add(INTEGER)
            self.words.add(<size_t>PyLong_AsLongLongAndOverflow(value, &overflows))
            return UNFIT if overflows else value
        if kind is float:
            number = PyFloat_AS_DOUBLE(value)
            memcpy(&bits, &number, sizeof(bits))
            self.words.add(FLOAT)
            self.words.add(bits)
            return value
        if kind is slice:
            self.words.add(SLICE)
            parts = self.take((value.start, value.stop, value.step), is_template, depth + 1)
            return slice(*parts) if is_template and parts is not UNFIT else parts
        if kind is dict:
            items = self.take(list(value.items()), is_template, depth + 1)
            self.words.add(<size_t><void*>kind)
            return dict(items) if is_template and items is not UNFIT else items
        if isinstance(value, (tuple, list)):
            if self.takes_lists and depth == 0:
                start_survey(&survey)
                survey_one(&survey, value, 0)
                if survey.has_stand_ins:
                    return UNFIT
                return self.take_array(np.asarray(value), is_template)
            if depth >= MAX_NESTING or len(value) > MAX_FIXED_ITEMS:
                return UNFIT
            self.words.add(SEQUENCE << 1 | (kind is list))
            self.words.add(len(value))
            items = []
            for item in value:
                items.append(self.take(item, is_template, depth + 1))
                if items[len(items) - 1] is UNFIT:
                    return UNFIT
            return items if kind is list else tuple(items)
        if value is None or kind is bool or value is Ellipsis:
            self.words.add(<size_t><void*>value)
            return value
        if hasattr(kind, "bit_generator"):
            self.words.add(GENERATOR)
            self.generators.append(value)
            return Slot(len(self.generators) - 1, True)
        if not is_fixed(value):
            return UNFIT
        self.words.add(FIXED)
        self.kept.append(value)
        return value

    cdef object take_all(self, Rule rule, tuple args, dict kwargs, bint is_template):
        """As `take`, for all the arguments. A template is (args, kwargs)."""
        cdef list positional = [] if is_template else None
        cdef dict named = {} if is_template else None
        cdef Py_ssize_t position
        for position in range(len(args)):
            is_sizes = position == rule.sizes_position and self.take_sizes(args[position])
            if (taken := SIZES if is_sizes else self.take(args[position], is_template, 0)) is UNFIT:
                return UNFIT
            if is_template:
                positional.append(taken)
        self.words.add(0)
        for name in kwargs or ():
            self.take(name, False, 1)
            is_sizes = name == rule.sizes_keyword and self.take_sizes(kwargs[name])
            if (taken := SIZES if is_sizes else self.take(kwargs[name], is_template, 1)) is UNFIT:
                return UNFIT
            if is_template:
                named[name] = taken
        return (tuple(positional), named) if is_template else None

    cdef bint take_sizes(self, value) except -1:
        """Leaves the value out of the signature, if it holds nothing but integers and layouts."""
        if (sizes := as_sizes(value, 0)) is UNFIT:
            return False
        self.words.add(<size_t><void*>SIZES)
        self.sizes = sizes
        return True

    cdef object take_array(self, value, bint is_template):
        cdef Operand operand
        if isinstance(value, StandIn):
            operand = operand_of(value)
        else:
            operand = value if isinstance(value, Operand) else real_operand(value, True)
        if operand is None:
            return UNFIT
        self.has_scalars |= operand.layout.ndim == 0
        self.operands.append(operand)
        self.originals.append(value)
        add_operand_words(self.words, operand)
        return Slot(len(self.operands) - 1, False) if is_template else None


cdef object as_sizes(value, int depth):
    """The value with tuples for its lists, so that it can be a key; or else UNFIT."""
    if type(value) is int or type(value) is TensorLayout or value is None:
        return value
    if not isinstance(value, (tuple, list)) or depth == MAX_NESTING:
        return UNFIT
    items = []
    for item in value:
        if (item := as_sizes(item, depth + 1)) is UNFIT:
            return UNFIT
        items.append(item)
    return tuple(items)


cdef bint is_fixed(value) except -1:
    """Whether the value means the same on every call, so that a signature may hold it."""
    if isinstance(value, (int, float, complex, str, bytes)) and hasattr(value, "__dict__"):
        return isinstance(value, enum.Enum)  # a signature must keep no user's object alive
    if is_inert(value) or hasattr(type(value), "_identity"):
        return True
    return type(value).__module__.startswith("mgbcore")


cdef Arguments new_arguments(Rule rule):
    cdef Arguments given = Arguments.__new__(Arguments)
    given.words, given.takes_numbers = Words.__new__(Words), rule.number_dtypes is not None
    given.takes_lists = rule.is_elementwise and given.takes_numbers
    given.operands, given.originals, given.generators, given.kept = [], [], [], []
    return given


cdef Arguments take_apart(Rule rule, tuple args, dict kwargs):
    """None if no deferred call can take these arguments."""
    cdef Arguments given = new_arguments(rule)
    return None if given.take_all(rule, args, kwargs, False) is UNFIT else given


cdef int add_operand_words(Words words, Operand operand) except -1:
    cdef TensorLayout layout = operand.layout
    cdef int order[MAX_AXES]
    cdef int position, axis
    cdef size_t word = 0
    cdef bint is_dense = layout.high - layout.low == layout.size
    words.add(
        OPERAND | operand.kind << 8 | layout.code << 16 | layout.ndim << 24 | is_dense << 4
        | operand.is_writable << 5 | (layout.low < 0) << 6
    )
    if operand.value.device is not None:
        words.add(<size_t><void*>operand.value.device)
    sort_by_stride(layout, order)
    # One word orders the axes that move by stride. The next marks empty, unit and broadcast axes.
    for position in range(layout.ndim):
        axis = order[position]
        if layout.lengths[axis] > 1 and layout.strides[axis]:
            word = word * 37 + axis + 1
    words.add(word)
    word = 0
    for axis in range(layout.ndim):
        moves = layout.lengths[axis] > 1 and layout.strides[axis] != 0
        word = word << 2 | (min(layout.lengths[axis], 2) + moves)
    return words.add(word)


@cython.final
cdef class Signature:
    def filled(self, list operands, sizes, generators=()):
        """(args, kwargs) with these in the slots."""
        return fill((self.args, self.kwargs), operands, sizes, generators)


cdef object fill(template, list operands, sizes, generators):
    kind = type(template)
    if kind is Slot:
        filling = generators if (<Slot>template).is_generator else operands
        return filling[(<Slot>template).position]
    if kind is tuple or kind is list:
        return kind([fill(item, operands, sizes, generators) for item in template])
    if kind is dict:
        return {name: fill(item, operands, sizes, generators) for name, item in template.items()}
    if kind is slice:
        bounds = template.start, template.stop, template.step
        return slice(*fill(bounds, operands, sizes, generators))
    return sizes if template is SIZES else template


cdef Signature new_signature(Rule rule, tuple args, dict kwargs, list kept, bint is_differentiated):
    cdef Signature signature = Signature.__new__(Signature)
    cdef Arguments given = new_arguments(rule)
    cdef Operand operand
    signature.rule, signature.kept, signature.descriptions = rule, kept, {}
    signature.is_differentiated = is_differentiated
    signature.classes, signature.forms = ShapeClasses(), {}
    signature.args, signature.kwargs = given.take_all(rule, args, kwargs, True)
    signature.kinds = tuple([
        KINDS[NUMBER if operand is None else operand.kind] for operand in given.operands
    ])
    signature.generator_count = len(given.generators)
    if any([operand is None for operand in given.operands]):
        seen = [
            type(original)(0) if operand is None else operand.layout.dtype
            for operand, original in zip(given.operands, given.originals)
        ]
        args, kwargs = signature.filled(seen, given.sizes, given.generators)
        by_argument = zip(signature.args, rule.number_dtypes(*args, **kwargs))
        dtypes = {slot.position: dtype for slot, dtype in by_argument if type(slot) is Slot}
        signature.number_dtypes = tuple([
            TensorLayout((), dtypes[position]) if operand is None else None
            for position, operand in enumerate(given.operands)
        ])
    return signature

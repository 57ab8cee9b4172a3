# cython: boundscheck=False, wraparound=False
"""Finds the description of a call, without running any Python once one like it has been seen.

A *signature* is a function with its fixed arguments, and with the kind, dtype, rank, stride order
and broadcasts of each operand. It leaves out lengths and the values of numbers.
"""

import enum
import random

import numpy as np

from mgbcore._ext import pending

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TYPE
from libc.string cimport memcpy

from mgbcore._ext.arenas cimport Arenas
from mgbcore._ext.cache cimport BoundedCache
from mgbcore._ext.convert cimport as_tensor, share_memory
from mgbcore._ext.dtypes cimport dtype_code
from mgbcore._ext.layout cimport MAX_AXES, TensorLayout, new_layout, sort_by_stride
from mgbcore._ext.pending cimport (
    ARRAY,
    MEMMAP,
    NUMBER,
    SCALAR,
    TENSOR,
    TENSOR_SCALAR,
    Description,
    Kind,
    Operand,
    Result,
    existing_value,
    new_operand,
    with_same_layout,
)
from mgbcore._ext.stand_ins cimport StandIn, operand_of
from mgbcore._ext.tensor cimport Tensor, new_tensor
from mgbcore._ext.words cimport Words

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.dtype dtype, void* item, value) except -1

cdef enum:
    COPIED_BYTES = 256  # an operand that spans no more is copied, which is cheaper than guarding it
    MAX_NESTING = 40
    MAX_FIXED_ITEMS = 4096  # of one list among a call's arguments
    MAX_SIGNATURES = 2048
    MAX_DESCRIPTIONS = 2048
    MAX_PROGRAMS = 256
    RECENT_CALLS = 256

# Each starts the words for one argument.
cdef enum:
    FIXED = 1
    INTEGER
    FLOAT
    SEQUENCE
    SLICE
    OPERAND
    GENERATOR

cdef object UNFIT = object()
cdef type Memmap = np.memmap, NumpyScalar = np.generic, Ufunc = np.ufunc
cdef tuple NUMERIC_SCALARS = (np.number, np.bool_)
cdef tuple INERT = (
    int, float, complex, str, bytes, np.generic, type, np.dtype, range, enum.Enum, np.errstate,
    np.finfo, np.iinfo, random.Random, type(Ellipsis), type(np._NoValue),
)
cdef tuple KINDS = tuple(pending.Kind)


@cython.final
cdef class Rule:
    """How to defer the calls of one function.

    `plain` makes the call on real arrays, and `traced` on traced tensors. A `handler(deferrer,
    *args, **kwargs)` takes the call in place of both. With `number_dtypes(*args, **kwargs)`, which
    sees a dtype for each array, the Python numbers among the positional arguments are operands, and
    it gives their dtypes by position. It may write to the `written` ones, and to `out`.
    """

    def __cinit__(
        self, str name, plain=None, traced=None, *, handler=None, number_dtypes=None,
        result_kind=None, Growth growth=BY_BROADCASTING, is_elementwise=False,
        slice written=slice(None), is_ours=False, must_plan=False,
    ):
        self.name, self.plain, self.traced, self.handler = name, plain, traced or plain, handler
        self.number_dtypes, self.result_kind, self.growth = number_dtypes, result_kind, growth
        self.is_elementwise, self.is_ours, self.must_plan = is_elementwise, is_ours, must_plan
        self.first_written, self.last_written, _ = written.indices(MAX_FIXED_ITEMS)


# A first look at a call


cdef void start_survey(Survey* survey) noexcept:
    survey.has_arrays = survey.has_stand_ins = survey.has_strangers = survey.has_gpu = False
    survey.largest, survey.product, survey.ndim = 0, 1, 0


cdef int survey_one(Survey* survey, value, int depth) except -1:
    """A stranger is an object through which NumPy could reach other code, or other arrays."""
    cdef TensorLayout layout
    kind = type(value)
    if kind is cnp.ndarray or kind is Memmap:
        survey.has_strangers |= cnp.PyArray_TYPE(value) == cnp.NPY_OBJECT
        add_shape(survey, cnp.PyArray_NDIM(value), <Py_ssize_t*>cnp.PyArray_DIMS(value))
    elif kind is float or kind is int or value is None:
        pass
    elif isinstance(value, StandIn):
        survey.has_stand_ins, layout = True, (<StandIn>value).view_layout
        add_shape(survey, layout.ndim, layout.lengths)
    elif isinstance(value, Tensor):
        survey.has_gpu |= (<Tensor>value).gpu_device is not None
        add_shape(survey, (<Tensor>value).layout.ndim, (<Tensor>value).layout.lengths)
    elif isinstance(value, (tuple, list)) and depth < MAX_NESTING:
        for item in value:
            survey_one(survey, item, depth + 1)
    elif kind is slice:
        survey_one(survey, (<slice>value).start, depth)
        survey_one(survey, (<slice>value).stop, depth)
        survey_one(survey, (<slice>value).step, depth)
    elif kind is dict and depth < MAX_NESTING:
        for item in (<dict>value).values():
            survey_one(survey, item, depth + 1)
    elif not (isinstance(value, INERT) or kind is Ufunc or is_generator(value)):
        survey.has_strangers = True
    return 0


cdef inline void add_shape(Survey* survey, int ndim, Py_ssize_t* lengths) noexcept:
    cdef Py_ssize_t size = 1, length
    cdef int back
    for back in range(ndim):
        length = lengths[ndim - 1 - back]
        size *= length
        if back < MAX_AXES:
            survey.lengths[back] = max(survey.lengths[back], length) if back < survey.ndim else length
    survey.ndim = max(survey.ndim, min(ndim, MAX_AXES))
    survey.has_arrays, survey.largest = True, max(survey.largest, size)
    survey.product *= size


cdef double broadcast_size(Survey* survey) noexcept:
    cdef double size = 1
    cdef int back
    for back in range(survey.ndim):
        size *= survey.lengths[back]
    return size


cdef bint is_generator(value) except -1:
    kind = type(value)
    return hasattr(kind, "bit_generator") or (kind.__module__ or "").startswith("numpy.random")


# Taking a call apart


@cython.final
cdef class Slot:
    """The place of an operand, or of a Generator, among a signature's arguments."""

    def __cinit__(self, position, is_generator):
        self.position, self.is_generator = position, is_generator


@cython.final
@cython.freelist(4)
cdef class Arguments:
    """Those of one call, split into its operands and the words that make its signature's key."""

    cdef object take(self, value, bint is_template, int depth):
        """UNFIT if no deferred call can take the value. For a template: the value, with slots."""
        cdef Survey survey
        cdef int overflows = 0
        cdef double number
        cdef size_t bits = 0
        kind = type(value)
        if kind is cnp.ndarray or isinstance(value, (StandIn, Tensor, Operand)) or kind is Memmap:
            return self.take_array(value, is_template)
        if self.takes_numbers and depth == 0 and (kind is float or kind is int or kind is complex):
            self.words.add(<size_t><void*>kind)
            self.operands.append(None)  # until the signature says what dtype it takes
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
            items = [self.take(item, is_template, depth + 1) for item in value]
            if any([item is UNFIT for item in items]):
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
        add_class(self.words, operand)
        return Slot(len(self.operands) - 1, False) if is_template else None


cdef bint is_fixed(value) except -1:
    """Whether it means the same on every call, so that a signature may hold it."""
    if isinstance(value, INERT) or is_generator(value) or hasattr(type(value), "_identity"):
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
    for value in args:
        if given.take(value, False, 0) is UNFIT:
            return None
    if kwargs:
        given.words.add(0)
        if given.take(kwargs, False, 1) is UNFIT:
            return None
    return given


cdef Operand real_operand(array, bint may_copy):
    """None unless a tensor can stand for the array exactly."""
    cdef Tensor tensor
    cdef Kind kind = ARRAY if type(array) is cnp.ndarray else MEMMAP
    if isinstance(array, Tensor):
        tensor, kind = array, TENSOR_SCALAR if (<Tensor>array).is_scalar else TENSOR
        if tensor.storage is None:
            return None
    else:
        if isinstance(array, NumpyScalar):
            array, kind = np.asarray(array), SCALAR
        try:
            tensor = share_memory(array)
        except (TypeError, ValueError):
            return None
        if tensor is None or tensor.layout.dtype is not (<cnp.ndarray>array).descr:
            return None
        if is_view_of_array(array):
            tensor.storage = array.base  # whose references say who else needs it
    return operand_over(tensor, kind, may_copy)


cdef Operand operand_over(Tensor tensor, Kind kind, bint may_copy):
    cdef TensorLayout layout = tensor.layout
    cdef bint is_small = (layout.high - layout.low) * layout.itemsize <= COPIED_BYTES
    if not (may_copy and is_small and tensor.gpu_device is None):
        return new_operand(existing_value(tensor, True), layout, 0, kind, tensor.writable)
    value = existing_value(with_same_layout(tensor), False)
    value.copied_from = tensor.data
    return new_operand(value, layout, 0, kind, tensor.writable)


cdef int add_class(Words words, Operand operand) except -1:
    cdef TensorLayout layout = operand.layout
    cdef int order[MAX_AXES]
    cdef int place, axis
    cdef size_t word = 0
    cdef bint is_dense = layout.high - layout.low == layout.size
    words.add(
        OPERAND | operand.kind << 8 | layout.code << 16 | layout.ndim << 24 | is_dense << 4
        | operand.is_writable << 5 | (layout.low < 0) << 6
    )
    if operand.value.device is not None:
        words.add(<size_t><void*>operand.value.device)
    sort_by_stride(layout, order)
    # The axes that move, in the order of their strides, and then which axes do not and why.
    for place in range(layout.ndim):
        axis = order[place]
        if layout.lengths[axis] > 1 and layout.strides[axis]:
            word = word * 37 + axis + 1
    words.add(word)
    word = 0
    for axis in range(layout.ndim):
        word = word << 2 | (min(layout.lengths[axis], 2) + (layout.lengths[axis] > 1 and layout.strides[axis] != 0))
    return words.add(word)


@cython.final
cdef class Signature:
    def filled(self, list operands, generators=()):
        """(args, kwargs) with these in the slots."""
        return fill(self.args, operands, generators), fill(self.kwargs, operands, generators)


cdef object fill(template, list operands, generators):
    kind = type(template)
    if kind is Slot:
        return (generators if (<Slot>template).is_generator else operands)[(<Slot>template).position]
    if kind is tuple:
        return tuple([fill(item, operands, generators) for item in <tuple>template])
    if kind is list:
        return [fill(item, operands, generators) for item in <list>template]
    if kind is dict:
        return {name: fill(item, operands, generators) for name, item in (<dict>template).items()}
    if kind is slice:
        return slice(*fill((template.start, template.stop, template.step), operands, generators))
    return template


@cython.final
cdef class Tables:
    """Tables(describe): all that one function remembers between calls.

    `describe(description, operands)` fills in a new description.
    """

    def __cinit__(self, describe):
        self.signatures, self.interned, self.describe, self.arenas = {}, {}, describe, Arenas()
        self.recent = [None] * RECENT_CALLS
        self.programs, self.recordings = BoundedCache(MAX_PROGRAMS), BoundedCache(MAX_PROGRAMS)

    cpdef count(self, recording):
        """Notes a hit or a miss."""
        if self.recordings.get(recording) is None:
            self.recordings.put(recording, True)

    cdef Signature signature(self, Rule rule, Arguments given, tuple args, dict kwargs, bint is_differentiated):
        """None if a fixed argument cannot be told from others."""
        if len(self.signatures) + len(self.interned) > MAX_SIGNATURES:
            self.forget_descriptions()
            self.signatures, self.interned = {}, {}
        given.words.add(<size_t><void*>rule | is_differentiated)
        cdef list kept = []
        for value in given.kept:
            identity = type(value), repr(value) if type(value) is complex else getattr(value, "_identity", value)
            try:
                kept.append(self.interned.setdefault(identity, value))
            except TypeError:
                return None
            given.words.add(<size_t><void*>kept[len(kept) - 1])
        key = given.words.joined()
        signature = self.signatures.get(key)
        if signature is None:
            signature = self.signatures[key] = new_signature(rule, args, kwargs, kept, is_differentiated)
        return signature

    cdef Description recall(self, Rule rule, tuple args, bint is_differentiated, list operands):
        """The short way, for a call that has only operands and is just like a recent one."""
        cdef RecentCall recent = self.recent[place_of(rule, args)]
        cdef Py_ssize_t position
        cdef Operand operand
        if recent is None or recent.rule is not rule or recent.is_differentiated != is_differentiated:
            return None
        if len(args) != len(recent.operands):
            return None
        for position in range(len(args)):
            operand = like_earlier(args[position], recent.operands[position])
            if operand is None:
                return None
            operands.append(operand)
        return recent.description

    cdef int remember(self, Description description, tuple args, list operands) except -1:
        cdef RecentCall recent = RecentCall.__new__(RecentCall)
        cdef Signature signature = description.signature
        cdef Operand operand
        cdef Expected expected
        recent.description, recent.rule, recent.operands = description, signature.rule, []
        recent.is_differentiated = signature.is_differentiated
        for value, template in zip(args, signature.args):
            if type(template) is not Slot or template.is_generator or isinstance(value, (tuple, list)):
                return 0
        for value, operand in zip(args, operands):
            expected = Expected.__new__(Expected)
            expected.layout, expected.kind, expected.device = operand.layout, operand.kind, operand.value.device
            expected.is_writable = operand.is_writable
            if operand.kind == NUMBER:
                expected.number, expected.operand = value, operand
            recent.operands.append(expected)
        self.recent[place_of(signature.rule, args)] = recent
        return 0

    cdef void forget_descriptions(self) noexcept:
        for signature in self.signatures.values():
            (<Signature>signature).descriptions = {}
        self.description_count, self.recent = 0, [None] * RECENT_CALLS

    cdef Description description(self, Signature signature, Arguments given, lengths):
        """Also makes operands of the numbers, which may raise as NumPy would."""
        cdef list operands = given.operands
        cdef Py_ssize_t position
        for position in range(len(operands)):
            if operands[position] is None:
                operands[position] = number_operand(given.originals[position], signature.number_dtypes[position])
        if signature.latest is not None and is_for(signature.latest, operands, lengths):
            return signature.latest
        cdef tuple layouts = tuple([(<Operand>operand).layout for operand in operands])
        cdef Description found = signature.descriptions.get((layouts, lengths))
        if found is None:
            if self.description_count >= MAX_DESCRIPTIONS:
                self.forget_descriptions()
            found = Description(signature, layouts, lengths)
            if signature.model is None or not describe_like(signature.model, found):
                self.describe(found, operands)
                self.descriptions_made += 1
            if signature.rule.is_elementwise and is_model(found):
                signature.model = found
            signature.is_inexact |= found.is_inexact
            signature.descriptions[layouts, lengths] = found
            self.description_count += 1
        signature.latest = found
        return found


@cython.final
@cython.internal
cdef class RecentCall:
    cdef Description description
    cdef Rule rule
    cdef bint is_differentiated
    cdef list operands


@cython.final
@cython.internal
cdef class Expected:
    """What one operand of a recent call was like."""

    cdef TensorLayout layout
    cdef Kind kind
    cdef object device
    cdef bint is_writable
    cdef object number
    cdef Operand operand  # of that number


cdef inline Py_ssize_t place_of(Rule rule, tuple args) except -1:
    """The same for a stand-in as for the array that it becomes."""
    cdef size_t mixed = <size_t><void*>rule
    cdef TensorLayout layout
    cdef int axis
    for value in args:
        mixed = mixed * 1000003U + 1
        if type(value) is cnp.ndarray:
            for axis in range(cnp.PyArray_NDIM(value)):
                mixed = mixed * 31 + cnp.PyArray_DIM(value, axis) + 7 * cnp.PyArray_STRIDE(value, axis)
        elif isinstance(value, (StandIn, Tensor)):
            layout = (<StandIn>value).view_layout if isinstance(value, StandIn) else (<Tensor>value).layout
            for axis in range(layout.ndim):
                mixed = mixed * 31 + layout.lengths[axis] + 7 * layout.strides[axis] * layout.itemsize
        else:
            mixed += <size_t>Py_TYPE(value)
    return (mixed * 0x9e3779b97f4a7c15ULL >> 32) % RECENT_CALLS


cdef inline Operand like_earlier(value, Expected expected):
    """The value as an operand, or None unless it is as expected."""
    cdef Operand operand
    cdef TensorLayout layout = expected.layout
    if expected.kind == NUMBER:
        if value is expected.number:
            return expected.operand
        return number_operand(value, layout) if type(value) is type(expected.number) else None
    if isinstance(value, StandIn):
        operand = operand_of(value)
    elif type(value) is cnp.ndarray and has_layout(value, layout):
        owner = <object>cnp.PyArray_BASE(value) if is_view_of_array(value) else value
        tensor = new_tensor(owner, cnp.PyArray_BYTES(value), layout, cnp.PyArray_ISWRITEABLE(value))
        operand = operand_over(tensor, ARRAY, True)
    else:
        operand = real_operand(value, True) if isinstance(value, (Tensor, NumpyScalar)) else None
    if operand is None or operand.kind != expected.kind or operand.value.device is not expected.device:
        return None
    is_same = operand.layout is layout or operand.layout.equals(layout)
    return operand if is_same and operand.is_writable == expected.is_writable else None


cdef inline bint has_layout(cnp.ndarray array, TensorLayout layout) noexcept:
    cdef int axis
    if array.descr is not layout.dtype or array.ndim != layout.ndim or not cnp.PyArray_ISALIGNED(array):
        return False
    for axis in range(layout.ndim):
        if array.shape[axis] != layout.lengths[axis]:
            return False
        if array.strides[axis] != layout.strides[axis] * layout.itemsize:
            return False
    return True


cdef inline bint is_view_of_array(array) noexcept:
    return cnp.PyArray_BASE(array) != NULL and isinstance(<object>cnp.PyArray_BASE(array), cnp.ndarray)


cdef Signature new_signature(Rule rule, tuple args, dict kwargs, list kept, bint is_differentiated):
    cdef Signature signature = Signature.__new__(Signature)
    cdef Arguments given = new_arguments(rule)
    cdef Operand operand
    signature.rule, signature.kept, signature.descriptions = rule, kept, {}
    signature.is_differentiated = is_differentiated
    signature.args = tuple([given.take(value, True, 0) for value in args])
    signature.kwargs = given.take(kwargs or {}, True, 1)
    signature.kinds = tuple([KINDS[NUMBER if operand is None else operand.kind] for operand in given.operands])
    signature.generator_count = len(given.generators)
    if any([operand is None for operand in given.operands]):
        seen = [
            type(original)(0) if operand is None else operand.layout.dtype
            for operand, original in zip(given.operands, given.originals)
        ]
        args, kwargs = signature.filled(seen, given.generators)
        by_argument = zip(signature.args, rule.number_dtypes(*args, **kwargs))
        dtypes = {slot.position: dtype for slot, dtype in by_argument if type(slot) is Slot}
        signature.number_dtypes = tuple([
            TensorLayout((), dtypes[position]) if operand is None else None
            for position, operand in enumerate(given.operands)
        ])
    return signature


cdef Operand number_operand(number, TensorLayout layout):
    cdef bytes item = PyBytes_FromStringAndSize(NULL, 16)
    PyArray_Pack(layout.dtype, PyBytes_AS_STRING(item), number)
    cdef Tensor tensor = new_tensor(item, PyBytes_AS_STRING(item), layout, False)
    return new_operand(existing_value(tensor, False), layout, 0, NUMBER, False)


cdef bint is_for(Description description, list operands, lengths) except -1:
    cdef Py_ssize_t position
    for position in range(len(operands)):
        if not (<Operand>operands[position]).layout.equals(description.layouts[position]):
            return False
    return lengths is description.lengths


cdef bint is_model(Description description) except -1:
    is_simple = description.refusal is None and len(description.results) <= 1
    return is_simple and description.size > 0 and len(description.flows) == 1


cdef bint describe_like(Description model, Description new) except -1:
    """The lengths of an elementwise result are those that its operands broadcast to."""
    cdef TensorLayout layout
    cdef Survey survey
    cdef int axis
    start_survey(&survey)
    for layout in new.layouts:
        add_shape(&survey, layout.ndim, layout.lengths)
    for layout in new.layouts:
        for axis in range(layout.ndim):
            if layout.lengths[axis] not in (1, survey.lengths[layout.ndim - 1 - axis]):
                return False
    new.size = <Py_ssize_t>broadcast_size(&survey)
    cdef Result result = model.results[0] if model.results else None
    if model.written:
        layout = new.layouts[model.written[0]]
        if layout.size != new.size or not layout.is_non_overlapping:
            return False
        if result is not None:
            new.results = (Result(result.kind, layout, result.device, True, result.viewed, 0, True),)
    elif result.viewed < 0 and result.layout.ndim == survey.ndim:
        new.results = (Result(result.kind, resized(result.layout, &survey), result.device),)
    else:
        return False
    new.doubt, new.structure, new.flows = model.doubt, model.structure, model.flows
    new.written, new.writes_all = model.written, model.writes_all
    new.operator_count, new.saving = model.operator_count, model.saving * new.size / model.size
    new.may_fail, new.is_costly, new.is_blank = model.may_fail, model.is_costly, model.is_blank
    return True


cdef TensorLayout resized(TensorLayout model, Survey* survey):
    """A dense layout with the surveyed lengths, and its axes in the same order."""
    cdef TensorLayout layout = model.blank()
    cdef int order[MAX_AXES]
    cdef int place
    cdef Py_ssize_t stride = 1
    for place in range(model.ndim):
        layout.append(survey.lengths[model.ndim - 1 - place], 0)
    sort_by_stride(model, order)
    for place in reversed(range(model.ndim)):
        layout.strides[order[place]] = stride
        stride *= layout.lengths[order[place]]
    return layout.sealed()

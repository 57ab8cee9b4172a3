# cython: boundscheck=False, wraparound=False
"""Caches *descriptions*: what a signature gives, writes and costs for certain operand layouts."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport Py_TYPE

from mgbcore._ext.call.arenas cimport Arenas
from mgbcore._ext.capture.pending cimport (
    ARRAY, NUMBER, Description, Kind, Operand, Result, existing_value, new_operand,
)
from mgbcore._ext.capture.signatures cimport Arguments, Rule, Signature, Slot, new_signature
from mgbcore._ext.capture.stand_ins cimport StandIn, operand_of
from mgbcore._ext.capture.survey cimport (
    Survey, add_shape, broadcast_size, is_view_of_array, operand_over, real_operand, start_survey,
)
from mgbcore._ext.core.cache cimport BoundedCache
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout, sort_by_stride
from mgbcore._ext.core.tensor cimport Tensor, new_tensor

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.dtype dtype, void* item, value) except -1

cdef enum:
    MAX_SIGNATURES = 2048
    MAX_DESCRIPTIONS = 2048
    MAX_PROGRAMS = 256
    RECENT_CALLS = 256


@cython.final
cdef class Tables:
    """Tables(describe): all that one function remembers between calls.

    `describe(signature, operands, layouts, lengths, sizes)` makes a new description. The last three
    arguments are the numbers that a signature leaves out:

    - `layouts` are those of the operands.
    - `lengths` tell how long the results are where that depends on the operands' values, such as
      the number of true entries in a mask. We work them out; they are no argument of the call.
    - `sizes` is an argument of the call itself that often changes, such as `np.pad`'s widths.

    Most calls have None for both `lengths` and `sizes`.
    """

    def __cinit__(self, describe):
        self.signatures, self.interned, self.describe, self.arenas = {}, {}, describe, Arenas()
        self.recent = [None] * RECENT_CALLS
        self.programs, self.recordings = BoundedCache(MAX_PROGRAMS), BoundedCache(MAX_PROGRAMS)
        self.forms = BoundedCache(MAX_PROGRAMS)

    cpdef count(self, recording):
        """Counts a hit or a miss for `cache_info`."""
        if self.recordings.get(recording) is None:
            self.recordings.put(recording, True)

    cdef Signature signature(
        self, Rule rule, Arguments given, tuple args, dict kwargs, bint is_differentiated
    ):
        """The call's signature, cached. None if one of its fixed arguments is not hashable."""
        if len(self.signatures) + len(self.interned) > MAX_SIGNATURES:
            self.forget_descriptions()
            self.signatures, self.interned = {}, {}
        given.words.add(<size_t><void*>rule | is_differentiated)
        cdef list kept = []
        for value in given.kept:
            # 0j equals -0j, so complex numbers are told apart by their repr.
            identity = repr(value) if type(value) is complex else getattr(value, "_identity", value)
            try:
                kept.append(self.interned.setdefault((type(value), identity), value))
            except TypeError:
                return None
            given.words.add(<size_t><void*>kept[len(kept) - 1])
        key = given.words.joined()
        signature = self.signatures.get(key)
        if signature is None:
            signature = new_signature(rule, args, kwargs, kept, is_differentiated)
            self.signatures[key] = signature
        return signature

    cdef Description recall(self, Rule rule, tuple args, bint is_differentiated, list operands):
        """The fast path for a call of operands only that matches a recent one. Fills `operands`."""
        cdef RecentCall recent = self.recent[bucket_of(rule, args)]
        cdef Py_ssize_t position
        cdef Operand operand
        if recent is None or recent.rule is not rule:
            return None
        if len(args) != len(recent.operands) or recent.is_differentiated != is_differentiated:
            return None
        for position in range(len(args)):
            operand = like_earlier(args[position], recent.operands[position])
            if operand is None:
                return None
            operands.append(operand)
        return recent.description

    cdef int remember(self, Description description, tuple args, list operands) except -1:
        if not description.has_been_used:  # where shapes keep changing, most are used only once
            description.has_been_used = True
            return 0
        cdef RecentCall recent = RecentCall.__new__(RecentCall)
        cdef Signature signature = description.signature
        cdef Operand operand
        cdef Expected expected
        recent.description, recent.rule, recent.operands = description, signature.rule, []
        recent.is_differentiated = signature.is_differentiated
        for value, template in zip(args, signature.args):
            is_operand = type(template) is Slot and not template.is_generator
            if not is_operand or isinstance(value, (tuple, list)):
                return 0
        for value, operand in zip(args, operands):
            expected = Expected.__new__(Expected)
            expected.layout, expected.kind = operand.layout, operand.kind
            expected.device, expected.is_writable = operand.value.device, operand.is_writable
            if operand.kind == NUMBER:
                expected.number, expected.operand = value, operand
            recent.operands.append(expected)
        self.recent[bucket_of(signature.rule, args)] = recent
        return 0

    cdef void forget_descriptions(self) noexcept:
        for signature in self.signatures.values():
            (<Signature>signature).descriptions = {}
        self.description_count, self.recent = 0, [None] * RECENT_CALLS

    cdef Description description(self, Signature signature, Arguments given, lengths):
        """The call's description. Converting its numbers to operands may raise as NumPy would."""
        cdef list operands = given.operands
        cdef Py_ssize_t position
        for position in range(len(operands)):
            if operands[position] is None:
                number, layout = given.originals[position], signature.number_dtypes[position]
                operands[position] = number_operand(number, layout)
        sizes = given.sizes
        if signature.latest is not None and matches(signature.latest, operands, lengths, sizes):
            return signature.latest
        cdef tuple layouts = tuple([(<Operand>operand).layout for operand in operands])
        cdef tuple key = (layouts, lengths, sizes)
        cdef Description found = signature.descriptions.get(key)
        if found is None:
            if self.description_count >= MAX_DESCRIPTIONS:
                self.forget_descriptions()
            found = None if signature.model is None else described_like(signature.model, layouts)
            if found is None:
                found = signature.classes.find(key)
            if found is None:
                found = self.describe(signature, operands, layouts, lengths, sizes)
                self.descriptions_traced += 1
            self.descriptions_made += 1
            if signature.rule.is_elementwise and is_model(found):
                signature.model = found
            if not (found.calls_numpy or found.is_product):  # else shapes decide who rounds
                signature.is_inexact |= found.is_inexact
            signature.descriptions[key] = found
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


cdef inline Py_ssize_t bucket_of(Rule rule, tuple args) except -1:
    """Where the call goes in `recent`. A stand-in hashes like the array that it becomes."""
    cdef size_t mixed = <size_t><void*>rule
    cdef TensorLayout layout
    cdef int axis
    for value in args:
        mixed = mixed * 1000003U + 1
        if type(value) is cnp.ndarray:
            for axis in range(cnp.PyArray_NDIM(value)):
                mixed = mixed * 31 + cnp.PyArray_DIM(value, axis)
                mixed += 7 * cnp.PyArray_STRIDE(value, axis)
        elif isinstance(value, (StandIn, Tensor)):
            is_pending = isinstance(value, StandIn)
            layout = (<StandIn>value).view_layout if is_pending else (<Tensor>value).layout
            for axis in range(layout.ndim):
                mixed = mixed * 31 + layout.lengths[axis]
                mixed += 7 * layout.strides[axis] * layout.itemsize
        else:
            mixed += <size_t>Py_TYPE(value)
    return (mixed * 0x9e3779b97f4a7c15ULL >> 32) % RECENT_CALLS


cdef inline Operand like_earlier(value, Expected expected):
    """The value as an operand, or None if it differs from the recent call's operand."""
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
        operand = real_operand(value, True) if isinstance(value, (Tensor, cnp.generic)) else None
    if operand is None or operand.kind != expected.kind:
        return None
    if operand.value.device is not expected.device:
        return None
    is_same = operand.layout is layout or operand.layout.equals(layout)
    return operand if is_same and operand.is_writable == expected.is_writable else None


cdef inline bint has_layout(cnp.ndarray array, TensorLayout layout) noexcept:
    cdef int axis
    if array.descr is not layout.dtype or array.ndim != layout.ndim:
        return False
    if not cnp.PyArray_ISALIGNED(array):
        return False
    for axis in range(layout.ndim):
        if array.shape[axis] != layout.lengths[axis]:
            return False
        if array.strides[axis] != layout.strides[axis] * layout.itemsize:
            return False
    return True


cdef Operand number_operand(number, TensorLayout layout):
    cdef bytes item = PyBytes_FromStringAndSize(NULL, 16)
    PyArray_Pack(layout.dtype, PyBytes_AS_STRING(item), number)
    cdef Tensor tensor = new_tensor(item, PyBytes_AS_STRING(item), layout, False)
    return new_operand(existing_value(tensor, False), layout, 0, NUMBER, False)


cdef bint matches(Description description, list operands, lengths, sizes) except -1:
    cdef Py_ssize_t position
    for position in range(len(operands)):
        if not (<Operand>operands[position]).layout.equals(description.layouts[position]):
            return False
    return lengths is description.lengths and sizes == description.sizes


cdef bint is_model(Description description) except -1:
    is_simple = description.refusal is None and len(description.results) <= 1
    return is_simple and description.size > 0 and len(description.flows) == 1


cdef Description described_like(Description model, tuple layouts):
    """Describes an elementwise call by resizing another's description. None if it cannot."""
    cdef TensorLayout layout
    cdef Survey survey
    cdef int axis
    start_survey(&survey)
    for layout in layouts:
        add_shape(&survey, layout.ndim, layout.lengths)
    for layout in layouts:
        for axis in range(layout.ndim):
            if layout.lengths[axis] not in (1, survey.lengths[layout.ndim - 1 - axis]):
                return None
    cdef Py_ssize_t size = <Py_ssize_t>broadcast_size(&survey)
    cdef Result result = model.results[0] if model.results else None
    if model.written:
        layout = layouts[model.written[0]]
        if layout.size != size or not layout.is_non_overlapping:
            return None
        if result is not None:
            result = Result(result.kind, layout, result.device, True, result.viewed, 0, True)
    elif result.viewed < 0 and result.layout.ndim == survey.ndim:
        result = Result.__new__(Result, result.kind, resized(result.layout, &survey), result.device)
    else:
        return None
    results = () if result is None else (result,)
    return model.for_shapes(layouts, None, None, results, size, model.saving * size / model.size)


cdef TensorLayout resized(TensorLayout model, Survey* survey):
    """A dense layout with the surveyed lengths, and its axes in the same order."""
    cdef TensorLayout layout = model.blank()
    cdef int order[MAX_AXES]
    cdef int position
    cdef Py_ssize_t stride = 1
    for position in range(model.ndim):
        layout.append(survey.lengths[model.ndim - 1 - position], 0)
    sort_by_stride(model, order)
    for position in reversed(range(model.ndim)):
        layout.strides[order[position]] = stride
        stride *= layout.lengths[order[position]]
    return layout.sealed()

"""Counts the inner loops that NumPy would start for pending maps. Short rows make it start many."""

from mgbcore._ext.capture.pending cimport DeferredCall, Description, Result, Walk
from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout, sort_by_stride


def count_inner_loops(Walk walk not None):
    cdef Py_ssize_t count = 0
    cdef Description description
    cdef TensorLayout target
    for call in walk.calls:
        description = (<DeferredCall>call).description
        if description.is_costly or description.is_blank:
            continue
        if description.written:
            target = description.layouts[description.written[0]]
        elif description.results:
            target = (<Result>description.results[0]).layout
        else:
            continue
        count += target.size // inner_length(target, description.layouts)
    return count


cdef Py_ssize_t inner_length(TensorLayout target, tuple operands) except 0:
    """The items of the target's innermost axes, as far as every operand steps evenly along them."""
    cdef int order[MAX_AXES]
    cdef int position, axis, innermost = -1
    cdef Py_ssize_t length = 1
    cdef TensorLayout operand
    sort_by_stride(target, order)
    for position in reversed(range(target.ndim)):
        axis = order[position] - target.ndim
        if target.lengths[order[position]] <= 1:
            continue
        if length == 1:
            innermost = axis
        for operand in operands:
            if step_along(operand, axis) != step_along(operand, innermost) * length:
                return length
        length *= target.lengths[order[position]]
    return length


cdef inline Py_ssize_t step_along(TensorLayout layout, int axis_from_end) noexcept:
    cdef int axis = layout.ndim + axis_from_end
    return layout.strides[axis] if axis >= 0 and layout.lengths[axis] > 1 else 0

"""View rules that NumPy states in terms of axes, and the axis order of new results."""

from mgbcore._ext.core.symbols import decided, derived

from mgbcore._ext.core.dtypes cimport dtype_code
from mgbcore._ext.core.layout cimport (
    MAX_AXES, TensorLayout, as_integers, new_layout, normalize_axis, sort_by_stride,
)

# The stored order of the logical axes of an image batch and of a group weight.
CHANNELS_LAST = {4: (0, 2, 3, 1), 5: (0, 1, 3, 4, 2)}


cpdef tuple normalize_axes(axes, int ndim, str name):
    """One axis or several, counted from the front. They must be distinct."""
    cdef tuple given = as_integers(axes, "axis")
    cdef tuple normal = tuple([normalize_axis(axis, ndim, name) for axis in given])
    if len(set(normal)) != len(normal):
        raise ValueError(f"{name}: an axis may be named once, got {given}")
    return normal


cdef TensorLayout permuted_axes(TensorLayout layout, axes):
    cdef tuple order = normalize_axes(axes, layout.ndim, "permute_dims")
    if len(order) != layout.ndim:
        raise ValueError(f"permute_dims: every axis of shape {layout.dims()} must be named, "
                         f"got {axes}")
    return layout.dimshuffle(order)


@derived
def permuted(TensorLayout layout not None, axes):
    return permuted_axes(layout, axes)


cdef TensorLayout reversed_axes(TensorLayout layout):
    cdef TensorLayout turned = layout.blank()
    cdef int axis
    for axis in reversed(range(layout.ndim)):
        turned.append(layout.lengths[axis], layout.strides[axis])
    return turned.sealed()


@derived
def expanded(TensorLayout layout not None, tuple axes not None):
    pattern = list(range(layout.ndim))
    for axis in sorted(normalize_axes(axes, layout.ndim + len(axes), "expand_dims")):
        pattern.insert(axis, -1)
    return layout.dimshuffle(pattern)


@derived
def squeezed(TensorLayout layout not None, axes):
    dropped = normalize_axes(axes, layout.ndim, "squeeze")
    if any([layout.lengths[axis] != 1 for axis in dropped]):
        raise ValueError(f"squeeze: only an axis of length 1 can be removed, "
                         f"got axes {dropped} of shape {layout.dims()}")
    return layout.dimshuffle([axis for axis in range(layout.ndim) if axis not in dropped])


@derived
def flipped(TensorLayout layout not None, axes):
    """(layout, element offset) with these axes reversed."""
    key = [slice(None)] * layout.ndim
    for axis in normalize_axes(axes, layout.ndim, "flip"):
        key[axis] = slice(None, None, -1)
    return layout.subtensor(tuple(key))


@derived
def dense(shape, dtype, order):
    """A layout without gaps whose axes lie in memory in `order`, the outermost first."""
    cdef TensorLayout stored = TensorLayout([shape[axis] for axis in order], dtype)
    cdef TensorLayout layout = new_layout(dtype_code(dtype))
    cdef int position
    for axis in range(len(shape)):
        position = order.index(axis)
        layout.append(stored.lengths[position], stored.strides[position])
    return layout.sealed()


@decided
def kept_order(TensorLayout layout not None):
    """The axis order that NumPy gives a copy with order="K"."""
    cdef int order[MAX_AXES]
    forwards = tuple(range(layout.ndim))
    if layout.contiguous():
        return forwards
    if layout.dimshuffle(forwards[::-1]).contiguous():
        return forwards[::-1]
    sort_by_stride(layout, order)
    return tuple([order[position] for position in range(layout.ndim)])


@decided
def common_order(shape, layouts):
    """The axis order that NumPy gives the result of a ufunc over these operands."""
    cdef list operands = [layout.broadcast(shape) for layout in layouts]
    cdef list order = []
    cdef int axis, position, goal, verdict
    # An insertion sort: each axis goes after those that all operands agree are further out.
    for axis in reversed(range(len(shape))):
        goal = 0
        for position in range(len(order)):
            verdict = lies_inside(operands, axis, order[position])
            if verdict < 0:
                break
            if verdict > 0:
                goal = position + 1
        order.insert(goal, axis)
    return tuple(order)


@derived
def elementwise_layout(tuple layouts not None, dtype):
    """The layout of a ufunc's result over these operands, or None if they do not broadcast."""
    cdef TensorLayout layout, result = new_layout(dtype_code(dtype))
    cdef bint are_row_major = True
    cdef int axis, own
    for _ in range(max([(<TensorLayout?>layout).ndim for layout in layouts])):
        result.append(1, 0)
    for layout in layouts:
        are_row_major &= layout.contiguous()
        for own in range(layout.ndim):
            axis = own + result.ndim - layout.ndim
            if result.lengths[axis] == 1:
                result.lengths[axis] = layout.lengths[own]
            elif layout.lengths[own] != 1 and layout.lengths[own] != result.lengths[axis]:
                return None
    if not are_row_major:
        return dense(result.dims(), dtype, unified_order(result.dims(), layouts))
    result.make_row_major()
    return result.sealed()


cdef tuple unified_order(tuple shape, tuple layouts):
    """NumPy's order, except that a channels-last operand wins where another contradicts it."""
    cdef TensorLayout layout
    for layout in layouts:
        if layout.ndim == len(shape) and runs_channels_last(layout):
            for other in layouts:
                if disagree(layout, other.broadcast(shape)):
                    return CHANNELS_LAST[layout.ndim]
    return common_order(shape, layouts)


cdef bint disagree(TensorLayout one, TensorLayout other) except -1:
    cdef int inner, outer
    for inner in range(one.ndim):
        for outer in range(one.ndim):
            if lies_inside([one], inner, outer) > 0 and lies_inside([other], outer, inner) > 0:
                return True
    return False


cdef int lies_inside(list operands, int axis, int other) except -2:
    """Of the operands that move along both axes: 1 if all take shorter steps along `axis`, -1 if
    any does not, and 0 if there are none.
    """
    cdef TensorLayout layout
    cdef int verdict = 0
    for layout in operands:
        if moves_along(layout, axis) and moves_along(layout, other):
            if abs(layout.strides[other]) <= abs(layout.strides[axis]):
                return -1
            verdict = 1
    return verdict


cdef inline bint moves_along(TensorLayout layout, int axis) noexcept:
    return layout.lengths[axis] != 1 and layout.strides[axis] != 0


cpdef str format_of(TensorLayout layout):
    return "nhwc" if runs_channels_last(layout) else "nchw"


@decided
def is_channels_last(TensorLayout layout not None):
    return runs_channels_last(layout)


cdef bint runs_channels_last(TensorLayout layout) except -1:
    """Whether the layout is not row-major and its strides run channels-last."""
    if not 4 <= layout.ndim <= 5 or layout.contiguous():
        return False
    cdef int channel = layout.ndim - 3, position, axis, outer = -1
    cdef bint has_pixels = moves_along(layout, channel + 1) or moves_along(layout, channel + 2)
    # Where the axes that move fit both formats, the strides of the other axes decide.
    cdef bint is_ambiguous = not (has_pixels and moves_along(layout, channel))
    if is_ambiguous and not layout.strides[channel]:
        return False
    for position in range(layout.ndim):
        axis = channel if position == layout.ndim - 1 else position + (position >= channel)
        if is_ambiguous or moves_along(layout, axis):
            if outer >= 0 and abs(layout.strides[outer]) < abs(layout.strides[axis]):
                return False
            outer = axis
    return True

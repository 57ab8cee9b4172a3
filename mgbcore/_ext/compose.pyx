"""Looks through a buffer that need not exist: the address arithmetic behind fusion."""

from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout, sort_by_stride
from mgbcore._ext.regions cimport Region


def seen_through(Region read not None, TensorLayout stored not None, tuple sources not None):
    """For each source of a map that wrote `stored`, where `read` would find it; None if nowhere."""
    cdef dict moved = {}
    cdef Region source
    for source in sources:
        seen = compose(read.layout, read.offset, stored, source.aligned(stored).layout)
        if seen is None:
            return None
        moved[source] = source.viewed(seen[0], seen[1])
    return moved


cpdef tuple compose(TensorLayout view, Py_ssize_t offset, TensorLayout stored, TensorLayout source):
    """Where a view of a buffer finds its elements, had they been left where they came from.

    Each element of the buffer, laid out densely as `stored`, came from the same position of
    `source`. Returns the (layout, offset) over the source that matches (`view`, `offset`) over the
    buffer, or None if strides cannot express it.
    """
    cdef TensorLayout inner = stored.blank(), outer = source.blank(), composed = source.blank()
    cdef Py_ssize_t lowest[MAX_AXES]
    cdef Py_ssize_t highest[MAX_AXES]
    cdef Py_ssize_t start = 0, step, reach
    cdef int axis, run
    if view.size == 0 or not merge_axes(stored, source, inner, outer):
        return None
    for run in range(inner.ndim):
        lowest[run] = highest[run] = offset // inner.strides[run] % inner.lengths[run]
        start += lowest[run] * outer.strides[run]
    for axis in range(view.ndim):
        if view.lengths[axis] == 1 or view.strides[axis] == 0:
            composed.append(view.lengths[axis], 0)
            continue
        # The axis must step along a single run and, with the other axes, stay inside it.
        run = 0
        while inner.strides[run] > abs(view.strides[axis]):
            run += 1
        if view.strides[axis] % inner.strides[run]:
            return None
        step = view.strides[axis] // inner.strides[run]
        reach = step * (view.lengths[axis] - 1)
        lowest[run] += min(reach, 0)
        highest[run] += max(reach, 0)
        if lowest[run] < 0 or highest[run] >= inner.lengths[run]:
            return None
        composed.append(view.lengths[axis], step * outer.strides[run])
    return composed.sealed(), start


cdef bint merge_axes(
    TensorLayout stored, TensorLayout source, TensorLayout inner, TensorLayout outer
) except -1:
    """Appends the runs that both layouts step through evenly. False unless `stored` is dense."""
    cdef int order[MAX_AXES]
    cdef int position, axis, last
    cdef Py_ssize_t length, remaining = stored.size
    sort_by_stride(stored, order)
    for position in range(stored.ndim):
        axis, last = order[position], inner.ndim - 1
        length = stored.lengths[axis]
        if length == 1:
            continue
        remaining //= length
        if stored.strides[axis] != remaining:
            return False
        if last >= 0 and outer.strides[last] == source.strides[axis] * length:
            inner.lengths[last] *= length
            inner.strides[last], outer.strides[last] = remaining, source.strides[axis]
        else:
            inner.append(length, remaining)
            outer.append(length, source.strides[axis])
    return True

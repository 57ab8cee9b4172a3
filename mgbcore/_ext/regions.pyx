"""Regions of numbered buffers, and elementwise expressions over them."""

from mgbcore._ext.core.symbols import derived

cimport cython

from mgbcore._ext.core.layout cimport MAX_AXES, TensorLayout, sort_by_stride
from mgbcore._ext.core.symbols cimport current_deriver


@cython.final
cdef class Region:
    """Region(buffer, layout, offset in elements=0). In an expression it stands for its values.

    The layout and the offset may be symbolic.
    """

    cdef readonly Py_ssize_t buffer
    cdef readonly object layout, offset, dtype
    __match_args__ = ("buffer", "layout", "offset")

    def __cinit__(self, Py_ssize_t buffer, layout, offset=0):
        self.buffer, self.layout, self.offset = buffer, layout, offset
        self.dtype = (<TensorLayout>layout).dtype if type(layout) is TensorLayout else layout.dtype

    def __eq__(self, other):
        if not isinstance(other, Region):
            return NotImplemented
        cdef Region region = other
        return (
            self.buffer == region.buffer
            and self.layout == region.layout
            and self.offset == region.offset
        )

    def __hash__(self):
        # In a derivation a dict must compare any two that could be equal, to note the outcome.
        if current_deriver() is not None:
            return self.buffer
        cdef size_t mixed = (<TensorLayout?>self.layout).hash
        return ((mixed * 31U + <Py_ssize_t>self.offset) * 1000003U + self.buffer) >> 1

    def __repr__(self):
        return f"Region({self.buffer}, {self.layout}, {self.offset})"

    cpdef Region viewed(self, layout, offset=0):
        """A view of this region, given relative to its first element."""
        return Region.__new__(Region, self.buffer, layout, self.offset + offset)

    def in_buffer(self, Py_ssize_t buffer):
        return Region.__new__(Region, buffer, self.layout, self.offset)

    def sliced(self, int axis, *bounds):
        """The view with `slice(*bounds)` along one axis."""
        layout, offset = self.layout.subtensor((slice(None),) * axis + (slice(*bounds),))
        return self.viewed(layout, offset)

    cpdef Region aligned(self, loop):
        """Broadcast to the shape of `loop`. Regions that a loop reads alike come out equal."""
        return Region.__new__(Region, self.buffer, aligned(self.layout, loop), self.offset)

    @property
    def span(self):
        """The range of its buffer's elements that it lies in."""
        low, high = self.layout.span
        return self.offset + low, self.offset + high


@derived
def aligned(TensorLayout layout not None, TensorLayout loop not None):
    cdef TensorLayout stretched = layout.blank()
    cdef int axis, own
    for axis in range(loop.ndim):
        own = axis + layout.ndim - loop.ndim
        is_moving = own >= 0 and layout.lengths[own] == loop.lengths[axis] > 1
        stretched.append(loop.lengths[axis], layout.strides[own] if is_moving else 0)
    return stretched.sealed()


@cython.final
cdef class Apply:
    """Apply(operation, arguments, dtype). A part of an expression, which is computed only once."""

    cdef readonly object operation, dtype
    cdef readonly tuple arguments
    __match_args__ = ("operation", "arguments", "dtype")

    def __cinit__(self, operation, tuple arguments not None, dtype):
        self.operation, self.arguments, self.dtype = operation, arguments, dtype


def take_apart(root):
    """An expression's distinct regions, and its distinct operations with arguments first."""
    cdef dict regions = {}, operations = {}
    collect(root, regions, operations)
    return tuple(regions), tuple(operations)


def structure_of(tuple regions not None, tuple operations not None):
    """A key for an expression that has of each region only its dtype and whether it is a scalar."""
    cdef dict numbers = {}
    cdef list parts = []
    cdef Region region
    cdef Apply operation
    for region in regions:
        numbers[region] = len(numbers)
        parts.append((region.dtype, region.layout.span == (0, 1)))
    for operation in operations:
        arguments = tuple([numbers[argument] for argument in operation.arguments])
        numbers[operation] = len(numbers)
        parts.append((operation.operation, operation.dtype, arguments))
    return tuple(parts)


# These two recurse only as deep as one kernel has operations.
cdef collect(part, dict regions, dict operations):
    if isinstance(part, Region):
        regions[part] = None
    elif part not in operations:
        for argument in (<Apply?>part).arguments:
            collect(argument, regions, operations)
        operations[part] = None


cpdef substitute(root, dict replacements):
    """The expression with these regions replaced. The dict also collects the rebuilt parts."""
    found = replacements.get(root)
    if found is None and isinstance(root, Apply):
        arguments = [substitute(argument, replacements) for argument in (<Apply>root).arguments]
        found = Apply.__new__(Apply, (<Apply>root).operation, tuple(arguments), (<Apply>root).dtype)
        replacements[root] = found
    return root if found is None else found


def seen_through(Region read not None, stored, tuple sources not None):
    """For a read of what a map stored: the region of each of the map's sources that it depends on.

    None if strides cannot express one of them.
    """
    cdef dict moved = {}
    cdef Region source
    for source in sources:
        seen = compose(read.layout, read.offset, stored, source.aligned(stored).layout)
        if seen is None:
            return None
        moved[source] = source.viewed(seen[0], seen[1])
    return moved


@derived
def compose(
    TensorLayout view not None, Py_ssize_t offset, TensorLayout stored not None,
    TensorLayout source not None,
):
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

"""Regions of numbered buffers, and elementwise expressions over them. Planning lives in these."""

cimport cython

from mgbcore._ext.core.layout cimport TensorLayout


@cython.final
@cython.no_gc
cdef class Region:
    """Region(buffer, layout, offset in elements=0). In an expression it stands for its values."""

    def __cinit__(self, Py_ssize_t buffer, TensorLayout layout not None, Py_ssize_t offset=0):
        self.buffer, self.layout, self.offset, self.dtype = buffer, layout, offset, layout.dtype

    def __eq__(self, other):
        if not isinstance(other, Region):
            return NotImplemented
        cdef Region region = other
        return (
            self.buffer == region.buffer
            and self.offset == region.offset
            and self.layout.equals(region.layout)
        )

    def __hash__(self):
        return ((<size_t>self.layout.hash * 31U + self.offset) * 1000003U + self.buffer) >> 1

    def __repr__(self):
        return f"Region({self.buffer}, {self.layout}, {self.offset})"

    cpdef Region viewed(self, TensorLayout layout, Py_ssize_t offset=0):
        """A view of this region, given relative to its first element."""
        return Region.__new__(Region, self.buffer, layout, self.offset + offset)

    def sliced(self, int axis, *bounds):
        """The view with `slice(*bounds)` along one axis."""
        layout, offset = self.layout.subtensor((slice(None),) * axis + (slice(*bounds),))
        return self.viewed(layout, offset)

    cpdef Region aligned(self, TensorLayout loop):
        """As a loop over that shape sees it, in a form that is equal for equal reads."""
        cdef TensorLayout layout = self.layout, stretched = layout.blank()
        cdef int axis, own
        for axis in range(loop.ndim):
            own = axis + layout.ndim - loop.ndim
            is_moving = own >= 0 and layout.lengths[own] == loop.lengths[axis] > 1
            stretched.append(loop.lengths[axis], layout.strides[own] if is_moving else 0)
        return self.viewed(stretched.sealed())

    def stays_in_band(
        self, TensorLayout loop not None, tuple axes, tuple strides, Py_ssize_t low, Py_ssize_t high
    ):
        """Whether it has these strides along some axes of a loop, and the others, with an extra
        reach from `low` to `high`, keep it inside the last of those strides.
        """
        cdef TensorLayout seen = self.aligned(loop).layout
        cdef Py_ssize_t reach
        cdef int axis
        for axis in range(seen.ndim):
            reach = (seen.lengths[axis] - 1) * seen.strides[axis]
            if axis not in axes:
                low, high = low + min(reach, 0), high + max(reach, 0)
            elif seen.strides[axis] != strides[axes.index(axis)]:
                return False
        return self.offset + low >= 0 and self.offset + high < strides[-1]


@cython.final
cdef class Apply:
    """Apply(operation, arguments, dtype). One that is shared is computed once."""

    cdef readonly object operation, dtype
    cdef readonly tuple arguments

    def __cinit__(self, operation, tuple arguments not None, dtype):
        self.operation, self.arguments, self.dtype = operation, arguments, dtype


def take_apart(root):
    """An expression's distinct regions, and its distinct operations with arguments first."""
    cdef dict regions = {}, operations = {}
    collect(root, regions, operations)
    return tuple(regions), tuple(operations)


def structure_of(tuple regions not None, tuple operations not None):
    """Equal for expressions that differ only in where their regions lie, scalars apart."""
    cdef dict numbers = {}
    cdef list parts = []
    cdef Region region
    cdef Apply operation
    for region in regions:
        numbers[region] = len(numbers)
        parts.append((region.layout.code, region.layout.low == 0 and region.layout.high == 1))
    for operation in operations:
        arguments = tuple([numbers[argument] for argument in operation.arguments])
        numbers[operation] = len(numbers)
        parts.append((operation.operation, operation.dtype, arguments))
    return tuple(parts)


def count_readers(tuple operations not None):
    """How often each value is an argument of these operations."""
    cdef dict counts = {}
    cdef Apply operation
    for operation in operations:
        for argument in operation.arguments:
            counts[argument] = counts.get(argument, 0) + 1
    return counts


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

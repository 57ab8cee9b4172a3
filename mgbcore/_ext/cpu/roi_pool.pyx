"""The kernel of ROI pooling: pools boxes whose bounds are data, or spreads values over them."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, intptr_t

from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.cpu.image_simd cimport Axes, Images, images_of
from mgbcore._ext.cpu.kernel cimport DONE, PreparedKernel
from mgbcore._ext.cpu.threads cimport run_parts, team_size

cdef enum:
    SUM, FIND_MAX, SPREAD

cdef enum:
    # The bounds, which follow the target and the source among the operands.
    IMAGE, TOP, BOTTOM, LEFT, RIGHT, BOUNDS

cdef struct Run:
    PyObject* kernel
    char** operands


@cython.final
cdef class BoxesKernel(PreparedKernel):
    """BoxesKernel(bins, images, bounds, action). The bounds are layouts of the bins' shape."""

    cdef Images bins, images
    cdef Axes bounds[<int>BOUNDS]
    cdef int action
    cdef bint is_double

    def __init__(self, TensorLayout bins, TensorLayout images, list bounds, int action):
        cdef int number
        if images.dtype.char not in "fd" or not images.size:
            raise ValueError(f"no routine pools boxes of {images}")
        self.bins, self.images, self.action = images_of(bins), images_of(images), action
        for number in range(BOUNDS):
            self.bounds[number] = images_of(bounds[number]).step
        self.is_double, self.operand_count = images.itemsize == 8, 2 + BOUNDS
        self.work = 64.0 * bins.size

    cdef int run(self, char** operands) noexcept nogil:
        cdef Run run = Run(<PyObject*>self, operands)
        return run_parts(run_chunk, &run, self.bins.length.channel, team_size(self.work))

    cdef void run_channels(self, char** operands, intptr_t first, intptr_t last) noexcept nogil:
        """Each channel belongs to one thread, which takes the boxes in order, so sums repeat."""
        cdef char* bins = operands[self.action == SPREAD]
        cdef char* images = operands[self.action != SPREAD]
        cdef intptr_t box[<int>BOUNDS]
        cdef intptr_t channel, number, row, column, offset, plane
        cdef Axes step = self.bins.step
        for channel in range(first, last):
            for number in range(self.bins.length.batch):
                for row in range(self.bins.length.row):
                    for column in range(self.bins.length.column):
                        self.read_box(box, operands + 2, number, row, column)
                        offset = number * step.batch + channel * step.channel
                        offset += row * step.row + column * step.column
                        plane = box[<int>IMAGE] * self.images.step.batch
                        plane += channel * self.images.step.channel
                        if self.is_double:
                            visit(self, bins, offset, <double*>images + plane, box)
                        else:
                            visit(self, bins, offset, <float*>images + plane, box)

    cdef inline void read_box(
        self, intptr_t* box, char** bounds, intptr_t number, intptr_t row, intptr_t column
    ) noexcept nogil:
        cdef Axes size = self.images.length
        cdef intptr_t* limits = [size.batch - 1, size.row, size.row, size.column, size.column]
        cdef const Axes* step
        cdef int side
        for side in range(BOUNDS):
            step = &self.bounds[side]
            given = (<int64_t*>bounds[side])[
                number * step.batch + row * step.row + column * step.column
            ]
            box[side] = min(max(given, 0), limits[side])


cdef inline void visit(
    BoxesKernel kernel, char* bins, intptr_t offset, cython.floating* plane, const intptr_t* box
) noexcept nogil:
    cdef const Images* images = &kernel.images
    cdef int action = kernel.action
    cdef cython.floating* pixel
    cdef cython.floating best = 0
    cdef double total = 0
    cdef int64_t winner = -1
    cdef intptr_t row, column
    for row in range(box[<int>TOP], box[<int>BOTTOM]):
        for column in range(box[<int>LEFT], box[<int>RIGHT]):
            pixel = plane + row * images.step.row + column * images.step.column
            if action == SUM:
                total += pixel[0]
            elif action == SPREAD:
                pixel[0] += (<cython.floating*>bins)[offset]
            elif winner < 0 or (best == best and not pixel[0] <= best):
                best, winner = pixel[0], row * images.length.column + column
    if action == SUM:
        (<cython.floating*>bins)[offset] = total
    elif action == FIND_MAX:
        (<int64_t*>bins)[offset] = winner


cdef int run_chunk(void* run, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    (<BoxesKernel>(<Run*>run).kernel).run_channels((<Run*>run).operands, first, last)
    return DONE

"""The eager `x[mask]` for a small dense table, with no kernel to prepare.

The result's length changes with every mask, and would seldom hit a cache of prepared kernels.
"""

from libc.stdint cimport intptr_t
from libc.string cimport memcpy

from mgbcore._ext.core.dtypes cimport MGB_BOOL
from mgbcore._ext.core.layout cimport TensorLayout
from mgbcore._ext.core.tensor cimport Tensor, uninitialized
from mgbcore._ext.cpu.kernel cimport SHARED_BYTES, WORK_WITHOUT_GIL
from mgbcore._ext.cpu.simd cimport LANE, Batch, Keeper, Routines, Rows, routines

cdef enum:
    TILE_ROWS = 512


def sift(Tensor x not None, Tensor mask not None):
    """The rows that a mask over the leading axes keeps. None if this path cannot."""
    if not is_plain(x, mask):
        return None
    cdef const Routines* level = routines()
    cdef intptr_t rows = mask.layout.size, count = level.count_true(mask.data, rows), moved
    cdef intptr_t row_bytes = x.layout.size // rows * x.layout.itemsize
    cdef Tensor kept = uninitialized(
        TensorLayout((count,) + x.layout.dims()[mask.layout.ndim:], x.layout.dtype)
    )
    if count * row_bytes < WORK_WITHOUT_GIL:
        moved = move_rows(level, kept.data, count, x.data, mask.data, rows, row_bytes)
    else:
        with nogil:
            moved = move_rows(level, kept.data, count, x.data, mask.data, rows, row_bytes)
    # Another thread may have changed the mask since it was counted.
    return kept if moved == count else None


cdef bint is_plain(Tensor x, Tensor mask) noexcept:
    cdef TensorLayout table = x.layout, chooser = mask.layout
    cdef int axis
    if not (x.is_on_host() and mask.is_on_host() and chooser.code == MGB_BOOL):
        return False
    if not (0 < chooser.ndim <= table.ndim and 0 < table.size <= SHARED_BYTES // table.itemsize):
        return False
    for axis in range(chooser.ndim):
        if chooser.lengths[axis] != table.lengths[axis]:
            return False
    return table.contiguous() and chooser.contiguous()


cdef intptr_t move_rows(
    const Routines* level, char* target, intptr_t room, char* table, const char* mask,
    intptr_t rows, intptr_t row_bytes,
) noexcept nogil:
    """Returns how many the mask keeps, or -1 if there is no room for them."""
    cdef intptr_t lists[2 * TILE_ROWS]  # all offsets and the kept ones, or else the kept rows
    cdef Keeper keep_items = level.keep_items[row_bytes] if row_bytes <= LANE else NULL
    cdef Rows shape = Rows(row_bytes, 1, 1, 1, row_bytes, 0, 0)
    cdef Batch batch = Batch(table, target, &lists[TILE_ROWS], NULL, 0, NULL, 0, NULL, 0)
    cdef intptr_t first = 0, moved = 0, volume, row
    for row in range(0 if keep_items else min(rows, TILE_ROWS)):
        lists[row] = row * row_bytes
    while first < rows:
        volume, batch.table = min(rows - first, TILE_ROWS), table + first * row_bytes
        if keep_items:
            batch.count = keep_items(<char*>lists, batch.table, mask + first, volume)
        else:
            batch.count = level.keep_true(&lists[TILE_ROWS], lists, mask + first, volume)
        if moved + batch.count > room:
            return -1
        batch.dense = target + moved * row_bytes
        if keep_items:
            memcpy(batch.dense, lists, batch.count * row_bytes)
        else:
            level.load_rows(&batch, &shape)
        first, moved = first + volume, moved + batch.count
    return moved

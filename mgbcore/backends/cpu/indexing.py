"""Prepares the CPU's gathers and scatters: splits their loops into points and rows."""

from collections.abc import Sequence

import numpy as np

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.cpu.gather import GatherScatterKernel
from mgbcore._ext.cpu.masks import MaskKernel
from mgbcore._ext.cpu.rows import RowMover, RowReader, RowWriter
from mgbcore.backends.cpu.instructions import cast_loops, ufunc_loop
from mgbcore.kernels.descriptions import (
    CheckIndices,
    Compact,
    Coordinates,
    Gather,
    MaskedScatter,
    Scatter,
)


def prepare_indexed(kernel: Gather | Scatter, nbytes: int) -> GatherScatterKernel:
    shape, lookups = kernel.target.layout.shape, list(kernel.lookups)
    target, source, *indices = (x.layout.broadcast(shape) for x in (kernel.target, *kernel.sources))
    moving = [
        axis
        for axis, length in enumerate(shape)
        if length > 1 and (not target.stride[axis] or any(x.stride[axis] for x in indices))
    ]
    split = _start_of_row(target, source, most=len(shape) - max(moving, default=-1) - 1)
    layouts = [_axes(layout, range(split)) for layout in (target, source, *indices)]
    mover = _mover(kernel, nbytes, _row(target, split), _row(source, split))
    return derive(
        GatherScatterKernel,
        layouts,
        lookups,
        mover,
        isinstance(kernel, Scatter) and kernel.checks_first,
    )


def prepare_check(kernel: CheckIndices) -> GatherScatterKernel:
    index = kernel.sources[1].layout
    # An axis along which the index is broadcast needs only one check.
    index = index.subtensor(tuple(slice(None if stride else 1) for stride in index.stride))[0]
    nowhere = TensorLayout(index.shape, bool, [0] * index.ndim)
    return derive(GatherScatterKernel, [nowhere, nowhere, index], list(kernel.lookups), None, False)


def prepare_masked(kernel: Compact | MaskedScatter, nbytes: int) -> MaskKernel:
    target, (source, mask) = kernel.target.layout, (x.layout for x in kernel.sources)
    table, dense = (source, target) if isinstance(kernel, Compact) else (target, source)
    masked = range(kernel.axis, kernel.axis + mask.ndim)
    table_rest = _axes(table, [axis for axis in range(table.ndim) if axis not in masked])
    dense_rest = _axes(dense, [axis for axis in range(dense.ndim) if axis != kernel.axis])
    split = _start_of_row(table_rest, dense_rest, most=table.ndim - masked.stop)
    rows = _row(table_rest, split), _row(dense_rest, split)
    return derive(
        MaskKernel,
        _axes(table, masked),
        mask,
        _axes(dense, [kernel.axis]),
        _axes(table_rest, range(split)),
        _axes(dense_rest, range(split)),
        _mover(kernel, nbytes, *(rows[::-1] if isinstance(kernel, Compact) else rows)),
    )


def prepare_coordinates(kernel: Coordinates) -> MaskKernel:
    mask, once = kernel.sources[0].layout, TensorLayout((), bool)
    counter = TensorLayout(mask.shape, bool, [int(a == kernel.axis) for a in range(mask.ndim)])
    return derive(MaskKernel, counter, mask, kernel.target.layout, once, once, None)


def _axes(layout: TensorLayout, axes: Sequence[int]) -> TensorLayout:
    shape, stride = layout.shape, layout.stride
    return TensorLayout([shape[axis] for axis in axes], layout.dtype, [stride[a] for a in axes])


def _row(layout: TensorLayout, start: int) -> TensorLayout:
    return _axes(layout, range(start, layout.ndim)).collapse_contiguous()


def _start_of_row(one: TensorLayout, other: TensorLayout, most: int) -> int:
    """The first axis of a row: up to `most` last axes that collapse to one in both layouts."""
    starts = range(one.ndim - most, one.ndim + 1)
    return next(start for start in starts if _row(one, start).ndim == _row(other, start).ndim == 1)


def _mover(
    kernel: Gather | Scatter | Compact | MaskedScatter,
    nbytes: int,
    target: TensorLayout,
    source: TensorLayout,
) -> RowMover:
    if isinstance(kernel, Gather | Compact):
        return derive(RowReader, source, target, nbytes)
    stored, ufunc = target.dtype, kernel.ufunc
    if ufunc is None:
        return derive(RowWriter, target, source, cast_loops(source.dtype, stored), None, [])
    working = ufunc.resolve_dtypes((stored, source.dtype, None))[-1]
    # Integer addition wraps, so narrowing the values first gives the same result.
    if ufunc is np.add and stored.kind in "iu" and working.kind in "iu":
        working = stored
    fallback = [
        *cast_loops(stored, working),
        ufunc_loop(ufunc, (working,) * 3),
        *cast_loops(working, stored),
    ]
    return derive(RowWriter, target, source, cast_loops(source.dtype, working), ufunc, fallback)

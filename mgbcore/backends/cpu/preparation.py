"""Turns each kind of kernel into its prepared kernel for the CPU."""

import math
from itertools import accumulate

from mgbcore._ext.core.symbols import derive, is_symbol
from mgbcore._ext.cpu.bands import BandsKernel
from mgbcore._ext.cpu.copy import CopyKernel
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.map import MapKernel
from mgbcore._ext.cpu.parallel import ParallelKernel
from mgbcore._ext.cpu.reduce import ReduceKernel
from mgbcore._ext.cpu.tiled import TiledKernel
from mgbcore.backends.cpu.indexing import (
    prepare_check,
    prepare_coordinates,
    prepare_indexed,
    prepare_masked,
)
from mgbcore.backends.cpu.instructions import assemble
from mgbcore.backends.cpu.products import prepare_product
from mgbcore.kernels.descriptions import (
    Bands,
    Boxes,
    CheckIndices,
    Compact,
    Convolve,
    Coordinates,
    Gather,
    Map,
    MaskedScatter,
    MatrixProduct,
    Parallel,
    Reduce,
    Resample,
    Sample,
    Scatter,
)
from mgbcore.kernels.expression import Apply, Primitive, Region
from mgbcore.kernels.kernel import Interval, Kernel


def prepare_kernel(kernel: Kernel, nbytes: int | None = None) -> PreparedKernel:
    """`nbytes` is the size of the result that the kernel writes a part of."""
    target = kernel.target.layout
    nbytes = target.size * target.dtype.itemsize if nbytes is None else nbytes
    match kernel:
        case Map():
            sources = [source.layout for source in kernel.sources]
            if kernel.operations:
                return derive(MapKernel, target, sources, assemble(kernel), nbytes)
            return derive(CopyKernel, target, sources[0], nbytes)
        case Bands():
            return _prepare_bands(kernel)
        case Parallel():
            return derive(
                ParallelKernel, [(prepare_kernel(x.kernel), x.site) for x in kernel.members]
            )
        case Reduce():
            return _prepare_reduce(kernel)
        case Gather() | Scatter():
            return prepare_indexed(kernel, nbytes)
        case CheckIndices():
            return prepare_check(kernel)
        case Compact() | MaskedScatter():
            return prepare_masked(kernel, nbytes)
        case Coordinates():
            return prepare_coordinates(kernel)
        case MatrixProduct():
            return prepare_product(kernel)
        case Resample() | Sample() | Convolve() | Boxes():
            from mgbcore.backends.cpu import windows  # most programs need none of its extensions

            return windows.prepare(kernel, nbytes)
    from mgbcore.backends.cpu.gather_sum import GatherSum

    if isinstance(kernel, GatherSum):
        return kernel.prepared()
    raise TypeError(f"a {kernel.name} runs only inside a compiled function")


def _prepare_reduce(kernel: Reduce) -> ReduceKernel:
    """The loop follows the memory of the largest source."""
    target, value = kernel.target.layout, kernel.value
    sources = [source.aligned(target).layout for source in kernel.sources]
    main = max(sources, key=lambda layout: layout.span[1] - layout.span[0], default=target)
    steps = [abs(stride) or math.inf for stride in main.stride]
    order = sorted(range(target.ndim), key=steps.__getitem__, reverse=True)
    if not sources or not main.is_non_overlapping:
        kernel = kernel.computing(Apply(Primitive.SPREAD, (value,), value.dtype))
    if order != sorted(order):
        target, *sources = (layout.dimshuffle(order) for layout in (target, *sources))
    return derive(
        ReduceKernel,
        target,
        sources,
        assemble(kernel),
        kernel.ufunc,
        value.dtype,
        kernel.finds_position,
    )


def _prepare_bands(bands: Bands) -> BandsKernel:
    outer = {buffer: position for position, buffer in enumerate(bands.buffers)}
    # The gap keeps workspaces aligned, and off the same cache sets.
    sizes = [nbytes // 64 * 64 + 320 for nbytes in bands.workspaces.values()]
    starts = dict(zip(bands.workspaces, accumulate(sizes, initial=0), strict=False))
    count = -(-bands.lengths[-1] // bands.band)
    last = bands.lengths[-1] - (count - 1) * bands.band
    extents = [1] * (len(bands.lengths) - 1) + [bands.band]
    whole = outer.keys() - bands.shared
    writers = [member for member in bands.members if member.kernel.target.buffer in whole]
    members = []
    for kernel, site, axes in bands.members:
        operands = []
        for number, region in enumerate(kernel.operands):
            item, is_whole = region.dtype.itemsize, region.buffer in whole
            strides = [_stride_along(kernel, number, axis) * is_whole for axis in axes]
            steps = [stride * n * item for stride, n in zip(strides, extents, strict=True)]
            offset = region.offset * item + starts.get(region.buffer, 0)
            operands.append((outer.get(region.buffer), offset, steps))
        # Only a result that one member writes alone may go past the caches.
        is_sole = len(writers) == 1 and kernel is writers[0].kernel
        nbytes = kernel.target.layout.size * kernel.target.dtype.itemsize if is_sole else 0
        prepared = [prepare_kernel(_first_band(kernel, axes, extents), nbytes)]
        # A class of shapes need not care whether the last band happens to be a full one.
        if is_symbol(last) or last != bands.band:
            prepared.append(
                prepare_kernel(_first_band(kernel, axes, [*extents[:-1], last]), nbytes)
            )
        if isinstance(prepared[0], TiledKernel) and nbytes:
            distances = {n: steps[-1] for n, (_, _, steps) in enumerate(operands)}
            prepared[0].prefetch_at({n: far for n, far in distances.items() if n and far})
        rows = [n * (axis == kernel.row_axis) for axis, n in zip(axes, extents, strict=True)]
        members.append((prepared[0], prepared[-1], operands, site, rows))
    counts = [*bands.lengths[:-1], count]
    order = "last" if bands.members[-1].kernel.updates_target else "any"
    return derive(
        BandsKernel, len(outer), counts, members, sum(sizes), "all" if bands.shared else order
    )


def _stride_along(kernel: Kernel, operand: int, axis: int) -> int:
    """How many elements an operand moves on when a slice of the loop moves on by one."""
    interval = kernel.reads(operand - 1, axis) if operand else Interval(axis)
    stride = kernel.operands[operand].layout.stride
    return 0 if interval is None else stride[interval.axis] * interval.scale


def _first_band(kernel: Kernel, axes: tuple[int, ...], extents: list[int]) -> Kernel:
    # Each operand gets a buffer of its own, or two that became equal when cropped would merge.
    kernel = kernel.over(*(Region(n, x.layout) for n, x in enumerate(kernel.operands)))
    for axis, extent in zip(axes, extents, strict=True):
        kernel = kernel.cropped(axis, 0, extent)
    return kernel

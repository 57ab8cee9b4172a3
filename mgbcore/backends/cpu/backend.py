"""The CPU back end: turns kernel descriptions into prepared kernels."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate

from mgbcore._errors import Site
from mgbcore._ext.call.steps import KernelRun
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.cpu.bands import BandsKernel
from mgbcore._ext.cpu.copy import CopyKernel
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.map import MapKernel
from mgbcore._ext.cpu.reduce import ReduceKernel
from mgbcore._ext.cpu.tiled import TiledKernel
from mgbcore.backends.cpu.indexing import (
    prepare_check,
    prepare_coordinates,
    prepare_gather_sum,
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
    Evaluating,
    Gather,
    GatherSum,
    Kernel,
    Map,
    MaskedScatter,
    MatrixProduct,
    Reduce,
    Resample,
    Sample,
    Scatter,
    Windowed,
    as_looped,
)
from mgbcore.kernels.expression import Apply, Primitive, Region

# A buffer's number -> (the slot that holds its memory in a call, its byte offset there)
SlotOf = Callable[[int], tuple[int, int]]


def prepare_run(steps: Iterable[tuple[Kernel, Site]], slot_of: SlotOf) -> KernelRun:
    return KernelRun([
        (
            _prepare(kernel),
            [address_of(x, slot_of) for x in (kernel.target, *kernel.sources)],
            site,
            type(kernel) is Scatter and kernel.is_beside_next,
        )
        for kernel, site in steps
        if not kernel.is_empty
    ])  # fmt: skip


def _prepare(kernel: Kernel, nbytes: int | None = None) -> PreparedKernel:
    """`nbytes` is the size of the result that the kernel writes a part of."""
    target = kernel.target.layout
    nbytes = target.size * target.dtype.itemsize if nbytes is None else nbytes
    match kernel:
        case Map():
            sources = [source.layout for source in kernel.sources]
            if kernel.operations:
                return MapKernel(target, sources, assemble(kernel), nbytes)
            return CopyKernel(target, sources[0], nbytes)
        case Bands():
            return _prepare_bands(kernel)
        case Reduce():
            return _prepare_reduce(kernel)
        case Gather() | Scatter():
            return prepare_indexed(kernel, nbytes)
        case GatherSum():
            return prepare_gather_sum(kernel)
        case CheckIndices():
            return prepare_check(kernel)
        case Compact() | MaskedScatter():
            return prepare_masked(kernel, nbytes)
        case Coordinates():
            return prepare_coordinates(kernel)
        case MatrixProduct():
            return prepare_product(kernel)
        case Resample() | Sample() | Convolve() | Boxes():
            from mgbcore.backends.cpu import windows as cpu_windows

            return cpu_windows.prepare(kernel, nbytes)
    raise TypeError(f"a {kernel.name} runs only inside a compiled function")


def _prepare_reduce(kernel: Reduce) -> ReduceKernel:
    """The loop follows the memory of the largest source."""
    target, value = kernel.target.layout, kernel.value
    sources = [source.aligned(target).layout for source in kernel.sources]
    main = max(sources, key=lambda layout: layout.span[1] - layout.span[0], default=target)
    steps = [abs(stride) or math.inf for stride in main.stride]
    order = sorted(range(target.ndim), key=steps.__getitem__, reverse=True)
    if not sources or not main.is_non_overlapping:
        kernel = kernel.having(kernel.target, Apply(Primitive.SPREAD, (value,), value.dtype))
    if order != sorted(order):
        target, *sources = (layout.dimshuffle(order) for layout in (target, *sources))
    return ReduceKernel(
        target, sources, assemble(kernel), kernel.ufunc, value.dtype, kernel.finds_position
    )


def _prepare_bands(bands: Bands) -> BandsKernel:
    outer = {buffer: position for position, buffer in enumerate(bands.buffers)}
    # The gap keeps workspaces aligned, and off the same cache sets.
    sizes = [nbytes // 64 * 64 + 320 for nbytes in bands.workspaces.values()]
    starts = dict(zip(bands.workspaces, accumulate(sizes, initial=0), strict=False))
    full, ragged = divmod(bands.lengths[-1], bands.band)
    extents = [1] * (len(bands.lengths) - 1) + [bands.band]
    whole = outer.keys() - bands.shared
    writers = [member for member in bands.members if member.kernel.target.buffer in whole]
    members = []
    for kernel, axes, site in bands.members:
        loop, operands = kernel.target.layout, []
        looped = [as_looped(kernel, source)[0] for source in range(len(kernel.sources))]
        for region in (kernel.target, *looped):
            item, stride = region.dtype.itemsize, region.aligned(loop).layout.stride
            is_whole = region.buffer in whole
            steps = [stride[a] * n * item * is_whole for a, n in zip(axes, extents, strict=True)]
            offset = region.offset * item + starts.get(region.buffer, 0)
            operands.append((outer.get(region.buffer), offset, steps))
        # Only a result that one member writes alone may go past the caches.
        is_sole = len(writers) == 1 and kernel is writers[0].kernel
        nbytes = loop.size * loop.dtype.itemsize if is_sole else 0
        prepared = [
            _prepare(_cropped(kernel, axes, [*extents[:-1], extent]), nbytes)
            for extent in ((bands.band, ragged) if ragged else (bands.band,))
        ]
        if isinstance(prepared[0], TiledKernel) and nbytes:
            distances = {n: steps[-1] for n, (_, _, steps) in enumerate(operands)}
            prepared[0].prefetch_at({n: far for n, far in distances.items() if n and far})
        rows = [n * (axis == 2) for axis, n in zip(axes, extents, strict=True)]
        members.append((prepared[0], prepared[-1], operands, site, rows))
    counts = [*bands.lengths[:-1], full + bool(ragged)]
    order = "last" if isinstance(bands.members[-1].kernel, Scatter) else "any"
    return BandsKernel(len(outer), counts, members, sum(sizes), "all" if bands.shared else order)


def _cropped(kernel: Kernel, axes: tuple[int, ...], extents: list[int]) -> Kernel:
    loop = kernel.target.layout
    shape = list(loop.shape)
    for axis, extent in zip(axes, extents, strict=True):
        shape[axis] = extent
    # Regions that were distinct must stay so, or the operands would no longer line up.
    parts = []
    for number, region in enumerate((kernel.target, *kernel.sources)):
        lengths, stride = list(shape), list(region.aligned(loop).layout.stride)
        for axis in (
            kernel.walked_axes(number - 1) if number and isinstance(kernel, Windowed) else ()
        ):
            lengths[axis], stride[axis] = region.layout.shape[axis], region.layout.stride[axis]
        parts.append(Region(number, TensorLayout(lengths, region.dtype, stride)))
    if isinstance(kernel, Evaluating):
        return kernel.relocated(dict(zip((kernel.target, *kernel.sources), parts, strict=True)))
    return replace(kernel, target=parts[0], sources=tuple(parts[1:]))


def address_of(region: Region, slot_of: SlotOf) -> tuple[int, int]:
    slot, start = slot_of(region.buffer)
    return slot, start + region.offset * region.dtype.itemsize

"""Turns each kind of kernel into its prepared kernel for the CPU."""

import math

from mgbcore._ext.core.symbols import derive
from mgbcore._ext.cpu.copy import CopyKernel
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.map import MapKernel
from mgbcore._ext.cpu.reduce import ReduceKernel
from mgbcore.backends.cpu.indexing import (
    prepare_check,
    prepare_coordinates,
    prepare_indexed,
    prepare_masked,
)
from mgbcore.backends.cpu.instructions import assemble
from mgbcore.backends.cpu.products import prepare_product, prepare_vector_product
from mgbcore.kernels.descriptions import (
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
from mgbcore.kernels.expression import Apply, Primitive
from mgbcore.kernels.kernel import Kernel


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
        case Parallel():
            from mgbcore._ext.call.parallel import ParallelKernel

            return derive(
                ParallelKernel, [(prepare_kernel(x.kernel), x.site) for x in kernel.members]
            )
        case Reduce():
            return prepare_vector_product(kernel) or _prepare_reduce(kernel)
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

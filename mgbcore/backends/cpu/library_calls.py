"""Prepares calls of NumPy. A long one is cut into slices, which the threads share.

The slices depend on shapes alone, so the number of threads cannot change a bit.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.shapes.derivation import smaller
from mgbcore.kernels.descriptions import LibraryCall

_LEAST_SHARED_WORK = 8 << 20
_WORK_OF_A_SLICE = 16 << 20  # long enough that the threads seldom wait for the GIL
_FEWEST_ELEMENTS = 512  # NumPy keeps the GIL for a smaller result
_SHORTEST_RUN_BYTES = 256


def may_be_shared(kernel: LibraryCall) -> bool:
    """Whether threads would gain from slices of it."""
    return kernel.suits_threads and kernel.work >= _LEAST_SHARED_WORK and _most_slices(kernel) > 1


def _most_slices(kernel: LibraryCall) -> int:
    target = kernel.target.layout
    lines = math.prod(target.shape[axis] for axis in kernel.free_axes)
    return smaller(lines // kernel.fewest_lines, target.size // _FEWEST_ELEMENTS)


def prepare_library_call(kernel: LibraryCall) -> PreparedKernel | Callable[..., None]:
    return (
        in_step_loop(kernel) if may_be_shared(kernel) else partial(_call_whole, kernel.function, 0)
    )


def in_step_loop(kernel: LibraryCall, *, may_slice: bool = True) -> PreparedKernel:
    return derive(_python_kernel, kernel, may_slice)


def _python_kernel(kernel: LibraryCall, may_slice: bool) -> PreparedKernel:
    from mgbcore._ext.call.in_python import PythonKernel  # short calls never need it

    layouts = [region.layout for region in kernel.operands]
    counts = {axis: _slice_count(kernel, axis) for axis in kernel.free_axes if may_slice}
    axis = max(counts, key=counts.__getitem__, default=None)
    if axis is None or counts[axis] == 1:
        return PythonKernel(partial(_call_whole, kernel.function), layouts, kernel.work, 1)
    whole = [len(kernel.targets) + number for number in kernel.tables]
    function = partial(_call_on_slice, kernel.function, axis, counts[axis], whole)
    return PythonKernel(function, layouts, kernel.work, counts[axis])


def _slice_count(kernel: LibraryCall, axis: int) -> int:
    """An even number, so that two threads end together."""
    target, length = kernel.target.layout, kernel.target.layout.shape[axis]
    step = abs(target.stride[axis]) * target.dtype.itemsize
    is_outermost = step * length >= target.size * target.dtype.itemsize
    most = length if is_outermost else min(length, length * step // _SHORTEST_RUN_BYTES)
    count = min(max(kernel.work // _WORK_OF_A_SLICE, 2), most, _most_slices(kernel))
    return max(count // 2 * 2, 1)


def _call_whole(function: Callable[..., None], part: int, *tensors: Tensor) -> None:
    _call_numpy(function, [x.numpy() for x in tensors])


def _call_on_slice(
    function: Callable[..., None],
    axis: int,
    count: int,
    whole: list[int],
    part: int,
    *tensors: Tensor,
) -> None:
    length = tensors[0].shape[axis]
    key = (*[slice(None)] * axis, slice(part * length // count, (part + 1) * length // count))
    arrays = [x.numpy() if n in whole else x.numpy()[key] for n, x in enumerate(tensors)]
    _call_numpy(function, arrays)


def _call_numpy(function: Callable[..., None], arrays: list[Any]) -> None:
    with np.errstate(all="ignore"):
        function(np, *arrays)

"""Prepares calls of NumPy. A long one is cut into slices, which the threads share.

The slices depend on shapes alone, so the number of threads cannot change a bit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore.kernels.descriptions import LibraryCall

WORK_OF_A_SLICE = 4 << 20  # long enough that the threads seldom wait for the GIL
_SHORTEST_RUN_BYTES = 256


def prepare_library_call(kernel: LibraryCall) -> PreparedKernel | Callable[..., None]:
    if kernel.free_axes and kernel.suits_threads and kernel.work >= 2 * WORK_OF_A_SLICE:
        return in_step_loop(kernel)
    return partial(_call_whole, kernel.function, 0)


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
    """An even number where there are few, so that two threads end together."""
    target, length = kernel.target.layout, kernel.target.layout.shape[axis]
    step = abs(target.stride[axis]) * target.dtype.itemsize
    is_outermost = step * length >= target.size * target.dtype.itemsize
    most = length if is_outermost else min(length, length * step // _SHORTEST_RUN_BYTES)
    return max(min(kernel.work // WORK_OF_A_SLICE // 2 * 2, most), 1)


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

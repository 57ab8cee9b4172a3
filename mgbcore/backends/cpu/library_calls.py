"""Prepares calls of NumPy. A long one is cut into slices, which the threads share.

The slices depend on shapes alone, so the number of threads cannot change a bit.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from mgbcore._ext.core.symbols import derive
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore.kernels.descriptions import LibraryCall

_LEAST_SHARED_WORK = 8 << 20
_WORK_OF_A_SLICE = 16 << 20  # long enough that the threads seldom wait for the GIL
_MOST_SLICES = 4096
_SHORTEST_RUN_BYTES = 256


def may_be_shared(kernel: LibraryCall) -> bool:
    """Whether threads would gain from slices of it."""
    return kernel.suits_threads and kernel.work >= _LEAST_SHARED_WORK and _most_slices(kernel) > 1


def _most_slices(kernel: LibraryCall) -> int:
    lines = math.prod(kernel.loop[axis] for axis in kernel.free_axes if kernel.can_crop(axis))
    return lines // kernel.fewest_lines


def prepare_library_call(kernel: LibraryCall) -> PreparedKernel | Callable[..., None]:
    return in_step_loop(kernel) if may_be_shared(kernel) else partial(_call_numpy, kernel.function)


def in_step_loop(kernel: LibraryCall, *, may_slice: bool = True) -> PreparedKernel:
    return derive(_python_kernel, kernel, may_slice)


def _python_kernel(kernel: LibraryCall, may_slice: bool) -> PreparedKernel:
    from mgbcore._ext.call.in_python import PythonKernel  # short calls never need it

    calls = []
    for part in _slices(kernel) if may_slice else [kernel]:
        pairs = zip(part.operands, kernel.operands, strict=True)
        operands = [(x.layout, x.offset - whole.offset) for x, whole in pairs]
        calls.append((partial(_call_numpy, part.function), operands))
    return PythonKernel(calls, kernel.work)


def _slices(kernel: LibraryCall) -> list[LibraryCall]:
    axis = max(kernel.free_axes, key=partial(_slice_count, kernel))
    length, count = kernel.loop[axis], _slice_count(kernel, axis)
    ends = [number * length // count for number in range(count + 1)]
    return [kernel.cropped(axis, start, stop) for start, stop in pairwise(ends)]


def _slice_count(kernel: LibraryCall, axis: int) -> int:
    """An even number, so that two threads end together."""
    target, length = kernel.target.layout, kernel.loop[axis]
    step = abs(target.stride[axis]) * target.dtype.itemsize
    is_outermost = step * length >= target.size * target.dtype.itemsize
    most = length if is_outermost else min(length, length * step // _SHORTEST_RUN_BYTES)
    count = min(max(kernel.work // _WORK_OF_A_SLICE, 2), most, _most_slices(kernel), _MOST_SLICES)
    return max(count // 2 * 2, 1)


def _call_numpy(function: Callable[..., None], *tensors: Tensor) -> None:
    with np.errstate(all="ignore"):
        function(np, *[x.numpy() for x in tensors])

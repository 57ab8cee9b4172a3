"""Finds gathered rows that are only weighted and added up: sparse times dense, in effect.

Such work waits on memory, so copying each row to a workspace first would double its time.
"""

import math

import numpy as np

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import derive
from mgbcore._ext.cpu.gather_sum import GatherSumKernel
from mgbcore.kernels.descriptions import Gather, ListingSources, Lookup, Map, Reduce, Scatter
from mgbcore.kernels.device import CPU
from mgbcore.kernels.expression import Apply, Expression, Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.schedule.schedule import Schedule, Step

# A group is added up in sequence, which past this is less accurate than a pairwise sum.
_LARGEST_GROUP = 128
_SHORTEST_ROW_BYTES = 32


@record
class GatherSum(ListingSources):
    """Adds dense rows of a table, in order, into rows of the target.

    The sources are the table, a dense index for each lookup, and perhaps a dense weight for each
    row. A second lookup is in the target; without it, each `group` of rows is summed into one.
    """

    lookups: tuple[Lookup, ...]
    row: TensorLayout
    group: int
    name, is_made_by_a_pass = "add rows", True

    def prepared(self) -> GatherSumKernel:
        indices = [index.layout for index in self.sources[1 : 1 + len(self.lookups)]]
        is_weighted = len(self.sources) > 1 + len(indices)
        return derive(
            GatherSumKernel, self.row, indices, list(self.lookups), is_weighted, self.group
        )


def fuse_gather_sums(schedule: Schedule) -> None:
    if not any(type(step.kernel) is Gather for step in schedule.steps):
        return
    steps = list(schedule.steps)
    lone = {
        step.kernel.target.aligned(step.kernel.target.layout): step
        for step in steps
        if _is_read_once(schedule, step.kernel.target)
    }
    absorbed: set[int] = set()
    for position, step in enumerate(steps):
        is_on_cpu = schedule.device_of(step.kernel.target) is CPU
        if is_on_cpu and (found := _match(step.kernel, lone)) is not None:
            kernel, producers = found
            absorbed.update(producer.kernel.target.buffer for producer in producers)
            names = tuple(name for part in (*producers, step) for name in part.operators)
            steps[position] = Step(kernel, names, producers[0].site)
    schedule.steps = [step for step in steps if step.kernel.target.buffer not in absorbed]


def _is_read_once(schedule: Schedule, target: Region) -> bool:
    """Whether it is a temporary that one step writes whole, and one operand of another reads."""
    uses, buffer = schedule.uses, target.buffer
    if uses.only_writer(buffer) is None or not schedule.is_whole_temporary(target):
        return False
    readers = (schedule.steps[position].kernel for position in uses.readers.get(buffer, ()))
    return sum(x.buffer == buffer for kernel in readers for x in kernel.sources) == 1


def _match(last: Kernel, lone: dict[Region, Step]) -> tuple[GatherSum, list[Step]] | None:
    """The kernel that replaces a sum and the steps that feed it, and those steps, if they fit."""
    if not isinstance(last, Reduce | Scatter) or last.ufunc is not np.add:
        return None
    loop, producers = last.target.layout, []
    value: Expression = last.value if isinstance(last, Reduce) else last.sources[0]
    step = lone.get(value.aligned(loop)) if isinstance(value, Region) else None
    if step is not None and type(step.kernel) is Map:
        value, producers = step.kernel.value, [step]
    factors = (
        value.arguments if isinstance(value, Apply) and value.operation is np.multiply else (value,)
    )
    read = [x.aligned(loop) for x in factors if isinstance(x, Region) and x.dtype == loop.dtype]
    if len(read) != len(factors) or loop.dtype.char not in "fd":
        return None
    for position, region in enumerate(read):
        step = lone.get(region)
        if step is not None and type(step.kernel) is Gather:
            kernel = _gather_sum(step.kernel, read[:position] + read[position + 1 :], last)
            return None if kernel is None else (kernel, [step, *producers])
    return None


def _gather_sum(gather: Gather, weights: list[Region], last: Reduce | Scatter) -> GatherSum | None:
    """None unless the loop's outer axes are dense points and its inner axes a dense row."""
    loop, (table, *indices) = gather.target.layout, gather.sources
    lookups = gather.lookups
    if len(indices) != 1 or (isinstance(last, Scatter) and len(last.lookups) != 1):
        return None
    if isinstance(last, Scatter):
        indices, lookups = [*indices, last.sources[1]], lookups + last.lookups
    points = indices[0].layout.size
    split = next((a for a in range(loop.ndim + 1) if math.prod(loop.shape[:a]) == points), 0)
    row = TensorLayout(math.prod(loop.shape[split:]), loop.dtype)
    if not split or row.size * row.dtype.itemsize < _SHORTEST_ROW_BYTES or not loop.size:
        return None
    everything, inner = range(loop.ndim), range(split, loop.ndim)
    if not all(_is_dense_along(x, loop, range(split)) for x in (*indices, *weights)):
        return None
    if not _is_dense_along(table, loop, inner):
        return None
    if isinstance(last, Scatter):
        group = 1 if _is_dense_along(last.target, loop, inner) else 0
    else:
        kept = [axis for axis in everything if axis in inner or last.target.layout.stride[axis]]
        outer = [axis for axis in kept if axis < split and loop.shape[axis] > 1]
        group = math.prod(loop.shape[max(outer, default=-1) + 1 : split])
        is_grouped = group * math.prod(loop.shape[axis] for axis in outer) == points
        group *= is_grouped and _is_dense_along(last.target, loop, kept)
    if not 1 <= group <= _LARGEST_GROUP:
        return None
    return GatherSum(last.target, (table, *indices, *weights), lookups, row, group)


def _is_dense_along(region: Region, loop: TensorLayout, axes: range | list[int]) -> bool:
    """Whether it is row-major along these axes of the loop, and repeats along the others."""
    shape = [length if axis in axes else 1 for axis, length in enumerate(loop.shape)]
    dense = region.viewed(TensorLayout(shape, region.dtype))
    return region.aligned(loop) == dense.aligned(loop)

"""Fuses kernels that one expression cannot: they run together, a band of their loops at a time.

Bands are cut along the outermost axes of the temporaries between the kernels, which then shrink to
one band each and stay in the cache. Each axis that is cut is a *level*. A *group* of steps that run
together grows from its last step towards its producers.

The windows of an image overlap, so what they read can only be cut into whole images. Where those
are too large for each thread to have one, all threads share one in the arena.
"""

import heapq
import math
from functools import reduce
from itertools import accumulate
from operator import floordiv
from typing import NamedTuple

from mgbcore._ext.cpu.bands import MAX_BAND_LEVELS
from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.backends.backend import backend_of
from mgbcore.kernels.descriptions import Bands, Member
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Interval, Kernel
from mgbcore.schedule.schedule import Role, Schedule, Step

_BAND_BYTES = 64 << 10  # of the largest region
_LARGEST_BAND_BYTES = 768 << 10
_SMALLEST_BANDED_BYTES = 1 << 20
_SHORTEST_RUN_BYTES = 256
_FEW_ROWS = 256  # the cache still holds a line of each of these when the next band starts
_MOST_SOURCES = 96
_MOST_MEMBERS = 64


class _Group(NamedTuple):
    lengths: tuple[int, ...]  # of the levels
    axes: dict[int, tuple[int, ...]]  # a step's position -> its loop's axis for each level
    local: dict[int, int]  # a buffer -> its elements for one position of the innermost level
    is_shared: bool = False


def form_bands(schedule: Schedule) -> None:
    if all(_loop_bytes(step.kernel) < _SMALLEST_BANDED_BYTES for step in schedule.steps):
        return
    former, steps = _Former(schedule), []
    taken: set[int] = set()
    for position in reversed(range(len(schedule.steps))):
        if position not in taken:
            group = former.group_from(position)
            steps.append(schedule.steps[position] if group is None else former.step_of(group))
            taken.update(() if group is None else group.axes)
    schedule.steps = steps[::-1]


def _loop_bytes(kernel: Kernel) -> int:
    widest = kernel.target.dtype.itemsize
    if kernel.sources:
        widest = max(widest, kernel.sources[0].dtype.itemsize)
    return kernel.target.layout.size * widest


def _reduces(kernel: Kernel) -> bool:
    return kernel.expression is not None and not kernel.is_elementwise


def _stays_in_band(
    kernel: Kernel, axes: tuple[int, ...], buffer: int, strides: tuple[int, ...]
) -> bool:
    """Whether each band of a kernel touches only that band of a buffer with these level strides."""
    for number, region in enumerate(kernel.operands):
        if region.buffer != buffer:
            continue
        low, high = kernel.span(number - 1) if number else region.span
        for axis, stride in zip(axes, strides, strict=True):
            read = kernel.reads(number - 1, axis) if number else Interval(axis)
            if read is None or read.has_halo or region.layout.stride[read.axis] != stride:
                return False
            high -= (region.layout.shape[read.axis] - 1) * stride
        if low < 0 or high > strides[-1]:
            return False
    return True


class _Former:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.kernels = schedule, [step.kernel for step in schedule.steps]
        self.loop_bytes = list(map(_loop_bytes, self.kernels))
        self.writers, self.readers = schedule.uses.writers, schedule.uses.readers

    def group_from(self, last: int) -> _Group | None:
        """The group that ends with this step, if bands would gain anything there."""
        kernel = self.kernels[last]
        *earlier, final = self.writers[kernel.target.buffer]
        if last != final or not (
            earlier or any(self._is_own(x.buffer, last) for x in kernel.sources)
        ):
            return None
        may_share = kernel.reads_windows and not earlier and self._can_band(kernel, is_shared=True)
        return (self._shared_group(last) if may_share else None) or self._cached_group(last)

    def _can_band(self, kernel: Kernel, *, is_shared: bool) -> bool:
        backend = backend_of(self.schedule.device_of(kernel.target))
        return backend.can_band(kernel, is_shared=is_shared)

    def _shared_group(self, last: int) -> _Group | None:
        group = _Group(self.kernels[last].target.layout.shape[:1], {last: (0,)}, {}, True)
        self._grow(group)
        return group if group.local else None

    def _cached_group(self, last: int) -> _Group | None:
        """The group with the fewest levels whose bands fit the cache."""
        for depth in range(1, MAX_BAND_LEVELS + 1):
            group = self._start(last, depth)
            if group is None:
                return None
            if self.loop_bytes[last] // math.prod(group.lengths) > _LARGEST_BAND_BYTES:
                continue
            self._grow(group)
            largest = self._largest_loop(group)
            # With no workspace, only the parts of one large result gain by sharing the cache.
            is_large = self.schedule.buffers[self.kernels[last].target.buffer].nbytes >= largest
            if (
                not (group.local or (is_large and len(group.axes) > 1))
                or largest < _SMALLEST_BANDED_BYTES
            ):
                return None
            if largest // math.prod(group.lengths) <= _LARGEST_BAND_BYTES:
                return None if self._reduces_thin_columns(group) else group
        return None

    def _largest_loop(self, group: _Group) -> int:
        return reduce(larger, map(self.loop_bytes.__getitem__, group.axes))

    def _band_of(self, group: _Group) -> int:
        """How many positions of the innermost level one band has."""
        largest = self._largest_loop(group) // math.prod(group.lengths)
        return smaller(larger(_BAND_BYTES // largest, 1), group.lengths[-1])

    def _reduces_thin_columns(self, group: _Group) -> bool:
        """Whether each band would take a few bytes from every row of a large array."""
        band = self._band_of(group)
        for position, axes in group.axes.items():
            kernel = self.kernels[position]
            if not _reduces(kernel) or self.loop_bytes[position] < _SMALLEST_BANDED_BYTES:
                continue
            loop = kernel.target.layout
            for source in (x for x in kernel.sources if x.buffer not in group.local):
                stride = [abs(step) for step in source.aligned(loop).layout.stride]
                run = band * stride[axes[-1]]
                moving = [(stride[a], n) for a, n in enumerate(loop.shape) if a not in axes]
                rows = math.prod(length for step, length in moving if step > run)
                if 0 < run * source.dtype.itemsize < _SHORTEST_RUN_BYTES and rows > _FEW_ROWS:
                    return True
        return False

    def _is_own(self, buffer: int, last: int) -> bool:
        """Whether a buffer is made for steps up to the last, and not needed after that."""
        return buffer in self.writers and self.readers[buffer][-1] <= last

    def _start(self, last: int, depth: int) -> _Group | None:
        """A group with this many levels, of the last step and any others that write its target."""
        kernel = self.kernels[last]
        writers, loop = self.writers[kernel.target.buffer], kernel.target.layout
        if not self._can_band(kernel, is_shared=False):
            return None
        if len(writers) > 1 and not kernel.updates_target:
            stored = self.schedule.buffers[kernel.target.buffer].layout
            levels = sorted(zip(stored.stride, stored.shape, strict=True), reverse=True)
            levels = [(stride, length) for stride, length in levels if length > 1][:depth]
            group = _Group(tuple(length for _, length in levels), {}, {})
            strides = tuple(stride for stride, _ in levels)
            is_joined = len(levels) == depth and self._join(group, kernel.target.buffer, strides)
            return group if is_joined else None
        axes = [axis for axis, length in enumerate(loop.shape) if length > 1]
        made = [x for x in kernel.sources if self._is_own(x.buffer, last)]
        # Bands follow the memory of the largest temporary, unless the order of the axes matters.
        if made and not (kernel.updates_target or kernel.reads_windows):
            largest = max(made, key=lambda x: self.schedule.buffers[x.buffer].nbytes)
            stride = largest.aligned(loop).layout.stride
            axes = sorted((axis for axis in axes if stride[axis]), key=lambda axis: -stride[axis])
        axes = axes[:depth]
        if len(axes) < depth or not all(map(kernel.can_crop, axes)):
            return None
        return _Group(tuple(loop.shape[axis] for axis in axes), {last: tuple(axes)}, {})

    def _grow(self, group: _Group) -> None:
        """Tries the temporaries that members read, latest first, so their readers come before."""
        pending: list[tuple[int, int]] = []
        seen = {self.kernels[position].target.buffer for position in group.axes}
        joined = list(group.axes)
        while True:
            for buffer in {x.buffer for p in joined for x in self.kernels[p].sources} - seen:
                seen.add(buffer)
                if self.schedule.buffers[buffer].role is Role.TEMPORARY and buffer in self.writers:
                    heapq.heappush(pending, (-self.writers[buffer][-1], buffer))
            if not pending:
                return
            _, buffer = heapq.heappop(pending)
            joined = self.writers[buffer] if self._localize(group, buffer) else []

    def _localize(self, group: _Group, buffer: int) -> bool:
        """Adds the writers of a temporary, if it can then shrink to one band."""
        readers = set(self.readers.get(buffer, ())).difference(self.writers[buffer])
        if not readers <= group.axes.keys():
            return False
        size = self.schedule.buffers[buffer].layout.size
        strides = tuple(accumulate(group.lengths, floordiv, initial=size))[1:]
        size = 0 if size % math.prod(group.lengths) else strides[-1]
        fits = size and all(
            _stays_in_band(self.kernels[p], group.axes[p], buffer, strides) for p in readers
        )
        if fits and group.is_shared:
            fits = self._is_worth_sharing(group, buffer)
        if not (fits and self._join(group, buffer, strides)):
            return False
        group.local[buffer] = size
        return True

    def _is_worth_sharing(self, group: _Group, buffer: int) -> bool:
        """A band of each buffer is alive at once, and together they must take less than before."""
        sizes = [self.schedule.buffers[x].nbytes for x in (buffer, *group.local)]
        (count,) = group.lengths
        return sizes[0] >= count * _SMALLEST_BANDED_BYTES and sum(sizes) < count * max(sizes)

    def _join(self, group: _Group, buffer: int, strides: tuple[int, ...]) -> bool:
        """Adds all the steps that write a buffer whose levels have these strides, or none."""
        members = [*group.axes, *self.writers[buffer]]
        if len(members) > _MOST_MEMBERS:
            return False
        if sum([len(self.kernels[position].sources) for position in members]) > _MOST_SOURCES:
            return False
        found = {}
        for position in self.writers[buffer]:
            kernel = self.kernels[position]
            own = list(zip(kernel.target.layout.stride, kernel.target.layout.shape, strict=True))
            levels = list(zip(strides, group.lengths, strict=True))
            if kernel.updates_target or not self._can_band(kernel, is_shared=group.is_shared):
                return False
            if not all(level in own and kernel.can_crop(own.index(level)) for level in levels):
                return False
            found[position] = tuple(map(own.index, levels))
            if not _stays_in_band(kernel, found[position], buffer, strides):
                return False
        group.axes.update(found)
        return True

    def step_of(self, group: _Group) -> Step:
        positions = sorted(group.axes)
        steps = [self.schedule.steps[position] for position in positions]
        band = self._band_of(group)
        for buffer, size in group.local.items():
            self.schedule.buffers[buffer].shrink_to_band(band * size, is_shared=group.is_shared)
        private = () if group.is_shared else group.local
        used = [
            steps[-1].kernel.target.buffer,
            *(x.buffer for s in steps for x in s.kernel.sources),
        ]
        outer = tuple(buffer for buffer in dict.fromkeys(used) if buffer not in private)
        target, *sources = (Region(x, self.schedule.buffers[x].layout) for x in outer)
        pairs = zip(positions, steps, strict=True)
        kernel = Bands(
            target,
            tuple(sources),
            outer,
            tuple(Member(step.kernel, step.site, group.axes[position]) for position, step in pairs),
            group.lengths,
            band,
            {buffer: self.schedule.buffers[buffer].nbytes for buffer in private},
            tuple(group.local) if group.is_shared else (),
        )
        return Step(
            kernel, tuple(name for step in steps for name in step.operators), steps[-1].site
        )

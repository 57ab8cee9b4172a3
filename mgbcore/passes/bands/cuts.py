"""Follows one axis from a temporary through the steps around it. The result is a *cut*.

Axes are matched by where they lie in memory, never by their lengths. So a cut passes through
transposes, reshapes and slices, and square shapes cannot mislead it.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from mgbcore._ext.shapes.derivation import larger, smaller
from mgbcore.backends.backend import backend_of
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Interval, Kernel
from mgbcore.passes.bands.policy import Policy
from mgbcore.schedule.schedule import Schedule

_SHORTEST_RUN_BYTES = 256  # of adjacent elements, for a loop to go through memory at full speed
_FEW_RUNS = 256  # the cache still holds a line of each of these when the next band starts
_BORDER_SHARE = 8  # a step is a *border* if the cut is this many times as long as it
_FOLLOW_TO_READER = -1  # in place of an operand's number, in a cut's queue


@dataclass
class Stripes:
    """How a cut divides a buffer. A band has the same range of elements in each period."""

    period: int  # the stride of the next axis out, or else the buffer's size
    pace: int  # the elements for each position of the cut
    origin: int = 0  # the first element that is written


class Access(NamedTuple):
    """The elements of each period that an operand touches, for a slice of its kernel's loop."""

    interval: Interval | None  # None if every slice touches the same
    length: int  # of the operand's axis
    stride: int
    low: int  # with that axis at 0, it touches [low, high)
    high: int

    def touched(self, start: int, stop: int) -> tuple[int, int]:
        if self.interval is None:
            return self.low, self.high
        first, end = self.interval.needed_by(start, stop, self.length)
        near, far = (first, end - 1) if self.stride >= 0 else (end - 1, first)
        return self.low + near * self.stride, self.high + far * self.stride

    @property
    def pace(self) -> int:
        return 0 if self.interval is None else self.interval.scale * self.stride


@dataclass
class Member:
    """A step that the cut runs through."""

    kernel: Kernel
    axis: int | None  # of its loop; None if it writes a single element of each period
    scale: int  # the positions of that axis for each position of the cut
    intervals: list[Interval | None]  # by operand
    # By operand: the access, if a band can find all that it needs of that buffer in a workspace.
    accesses: list[Access | None] = field(default_factory=list)

    @property
    def length(self) -> int:
        return 1 if self.axis is None else self.kernel.loop[self.axis]

    @property
    def accumulates(self) -> bool:
        return self.axis is not None and self.kernel.accumulates(self.axis)


def loop_bytes(kernel: Kernel) -> int:
    """The bytes of the widest values that a kernel's loop goes through."""
    if kernel.expression is not None:
        widest = max(x.dtype.itemsize for x in kernel.operands[:2])
        return kernel.target.layout.size * widest
    return reduce(
        larger, (x.layout.size * x.dtype.itemsize for x in (*kernel.targets, *kernel.sources[:1]))
    )


def _runs(kernel: Kernel, axis: int) -> Iterator[tuple[int, int]]:
    """For each operand that a slice takes many separate runs of: their number, and their bytes for
    each position of the axis."""
    for region, interval in zip(kernel.operands, _intervals(kernel, axis), strict=True):
        layout = region.layout
        if interval is not None and (step := abs(layout.stride[interval.axis] * interval.scale)):
            outer = (length for _, length, stride in _moving_axes(region) if abs(stride) > step)
            if (count := math.prod(outer)) > _FEW_RUNS:
                yield count, step * region.dtype.itemsize


def shortest_dense_slice(kernel: Kernel, axis: int) -> int:
    """The fewest positions of an axis for which a kernel goes through memory in long runs."""
    lengths = (-(-_SHORTEST_RUN_BYTES // nbytes) for _, nbytes in _runs(kernel, axis))
    return reduce(larger, lengths, 1)


def jumping_work(kernel: Kernel, axis: int) -> int:
    """The work that each slice of an axis loses by jumping from one run to the next."""
    return _SHORTEST_RUN_BYTES * sum(count for count, _ in _runs(kernel, axis))


def _intervals(kernel: Kernel, axis: int | None) -> list[Interval | None]:
    if axis is None:
        return [None] * len(kernel.operands)
    written = Interval(axis) if axis < kernel.target.layout.ndim else None
    read = (kernel.reads(source, axis) for source in range(len(kernel.sources)))
    return [*[written] * len(kernel.targets), *read]


def _target_in(kernel: Kernel, buffer: int) -> int:
    """The number of the operand through which a kernel writes this buffer."""
    return [target.buffer for target in kernel.targets].index(buffer)


def _moving_axes(region: Region) -> Iterator[tuple[int, int, int]]:
    """(axis, length, stride) for each axis along which the region goes through memory."""
    layout = region.layout
    for axis, (length, stride) in enumerate(zip(layout.shape, layout.stride, strict=True)):
        if stride and length > 1:
            yield axis, length, stride


def _access(kernel: Kernel, operand: int, interval: Interval | None, period: int) -> Access | None:
    """None if the operand crosses from one period into another, other than by whole periods."""
    region = kernel.operands[operand]
    low = high = region.offset % period
    length, stride, inner = 1, 0, kernel.indexed_axes(operand)
    for axis, count, step in _moving_axes(region):
        if interval is not None and axis == interval.axis:
            length, stride = count, step
        elif abs(step) < period:
            inner.append((count, step))
        elif step % period:
            return None
    for count, step in inner:
        reach = (count - 1) * step
        low, high = (low + reach, high) if step < 0 else (low, high + reach)
    reach = (length - 1) * stride
    if low + smaller(reach, 0) < 0 or high + larger(reach, 0) >= period:
        return None
    return Access(interval if stride else None, length, stride, low, high + 1)


class Cut:
    """Starts from one axis of a step, and spreads through the largest buffers first."""

    def __init__(self, schedule: Schedule, policy: Policy, position: int, axis: int) -> None:
        self.schedule, self.policy = schedule, policy
        self.members: dict[int, Member] = {}  # by position
        self.stripes: dict[int, Stripes] = {}  # of the buffers whose writers are all members
        self.length = schedule.steps[position].kernel.loop[axis]  # roughly, in its own positions
        self._queue: list[tuple[int, int, int, int]] = []  # (-bytes, buffer, position, operand)
        self._whole: set[int] = set()  # the buffers that members write, and that may not be divided
        if self.can_join(schedule, position) and self._is_efficient(position, axis):
            self._admit(position, axis, 1)
        while self._queue:
            _, buffer, position, operand = heapq.heappop(self._queue)
            if operand == _FOLLOW_TO_READER:
                self._follow_to_reader(buffer, position)
            elif buffer not in self.stripes and buffer not in self._whole:
                self._stripe(self.members[position], operand)
        for member in self.members.values():
            self._find_accesses(member)

    @staticmethod
    def can_join(schedule: Schedule, position: int) -> bool:
        """Steps may not join if a buffer of theirs is read and then written again.

        Bands reorder steps, and the reader might then see the later values.
        """
        kernel, uses = schedule.steps[position].kernel, schedule.uses
        if not backend_of(schedule.device_of(kernel.target)).can_band(kernel):
            return False
        if kernel.targets[1:] and any(uses.only_writer(x.buffer) is None for x in kernel.targets):
            return False
        return not any(region.buffer in uses.rewritten for region in kernel.operands)

    def is_border(self, member: Member) -> bool:
        """Whether it is in so few bands that each of them may have a body of its own."""
        return member.length * _BORDER_SHARE <= member.scale * self.length

    def _is_efficient(self, position: int, axis: int) -> bool:
        kernel = self.schedule.steps[position].kernel
        if not kernel.can_crop(axis) or (kernel.setup_work(axis) and not self.policy.allows_setups):
            return False
        return (
            self.policy.allows_thin_bands
            or 2 * shortest_dense_slice(kernel, axis) <= kernel.loop[axis]
        )

    def _admit(self, position: int, axis: int, scale: int) -> None:
        """Makes a step a member, with the other writers of its target if it does not accumulate."""
        kernel = self.schedule.steps[position].kernel
        member, buffer = Member(kernel, axis, scale, _intervals(kernel, axis)), kernel.target.buffer
        if not member.accumulates:
            self._stripe(member, 0)
        elif buffer not in self.stripes:
            self._whole.add(buffer)
            self._add(position, member)

    def _add(self, position: int, member: Member) -> None:
        self.members[position] = member
        for operand, region in enumerate(member.kernel.operands):
            is_made = (
                operand >= len(member.kernel.targets)
                and region.buffer in self.schedule.uses.writers
            )
            if is_made and not self.is_border(member):
                self._enqueue(region.buffer, position, operand)

    def _enqueue(self, buffer: int, position: int, operand: int) -> None:
        entry = -self.schedule.buffers[buffer].nbytes, buffer, position, operand
        heapq.heappush(self._queue, entry)

    def _stripe(self, member: Member, operand: int) -> None:
        """Divides an operand's buffer as the member goes through it, if all its writers can."""
        region, interval = member.kernel.operands[operand], member.intervals[operand]
        buffer, layout = region.buffer, region.layout
        if interval is None or buffer in self._whole or layout.stride[interval.axis] <= 0:
            return
        stride, positions = layout.stride[interval.axis], self.schedule.uses.writers[buffer]
        kernels = [self.schedule.steps[position].kernel for position in positions]
        size = self.schedule.buffers[buffer].layout.span[1]
        targets = [kernel.targets[_target_in(kernel, buffer)] for kernel in kernels]
        strides = [abs(step) for x in (region, *targets) for *_, step in _moving_axes(x)]
        reach = stride * (layout.shape[interval.axis] - 1)
        period = reduce(smaller, (step for step in strides if step > reach), size)
        stripes = Stripes(period, member.scale * interval.scale * stride)
        if stripes.pace >= period or size % period:
            return
        axes = [self._axis_through(x, _target_in(x, buffer), period) for x in kernels]
        writes = [
            self._write(p, buffer, axis, period) for p, axis in zip(positions, axes, strict=True)
        ]
        found = [write for write in writes if write is not None]
        if len(found) < len(writes):
            return
        stripes.origin = reduce(smaller, (write.low for write in found))
        for write in found:
            start = (write.low - stripes.origin) % write.stride if write.stride else 0
            if start + write.high - write.low > larger(write.stride, 1):
                return  # one position of its loop would lie in two bands
        if not self._keep_pace(stripes, [write.stride for write in found if write.stride]):
            return
        self.stripes[buffer] = stripes
        for position, kernel, axis, write in zip(positions, kernels, axes, found, strict=True):
            scale = stripes.pace // (write.stride or 1)
            self._add(position, Member(kernel, axis, scale, _intervals(kernel, axis)))
        for reader in self.schedule.uses.readers.get(buffer, ()):
            self._enqueue(buffer, reader, _FOLLOW_TO_READER)
        self._stripe_other_targets(self.members[positions[0]])

    def _stripe_other_targets(self, member: Member) -> None:
        """They must be divided along the same axis of the member's loop, or not at all."""
        for operand, target in enumerate(member.kernel.targets):
            if target.buffer not in self.stripes:
                self._stripe(member, operand)
            if target.buffer not in self.stripes:
                self._whole.add(target.buffer)

    def _write(self, position: int, buffer: int, axis: int | None, period: int) -> Access | None:
        """How a step writes a buffer along an axis. None if it cannot do that in bands."""
        kernel = self.schedule.steps[position].kernel
        if not self.can_join(self.schedule, position):
            return None
        is_alone = self.schedule.uses.only_writer(buffer) is not None
        if axis is None:
            can_crop = kernel.is_elementwise and not is_alone
        else:
            is_minor = not is_alone and loop_bytes(kernel) < self.policy.large_bytes
            can_crop = kernel.can_crop(axis) if is_minor else self._is_efficient(position, axis)
        if not can_crop:
            return None
        accesses = [
            _access(kernel, operand, interval, period)
            for operand, interval in enumerate(_intervals(kernel, axis))
            if kernel.operands[operand].buffer == buffer
        ]
        write = accesses[0]
        return None if None in accesses or write is None or write.stride < 0 else write

    @staticmethod
    def _axis_through(kernel: Kernel, operand: int, period: int) -> int | None:
        """The axis of the loop that takes an operand farthest through a period."""
        inner = [x for x in _moving_axes(kernel.operands[operand]) if abs(x[2]) < period]
        if not inner:
            return None
        own, _, _ = max(inner, key=lambda x: (abs(x[2]), x[1]))
        source = operand - len(kernel.targets)
        if source < 0:
            return own
        for axis in filter(kernel.can_crop, range(len(kernel.loop))):
            if (interval := kernel.reads(source, axis)) is not None and interval.axis == own:
                return axis
        return None

    def _keep_pace(self, stripes: Stripes, strides: list[int]) -> bool:
        """Makes the positions of the cut long enough to hold whole steps of these strides."""
        pace = reduce(larger, strides, stripes.pace)
        if any(pace % stride for stride in (stripes.pace, *strides)):
            return False
        factor = pace // stripes.pace
        if factor > 1:
            if self.length < 2 * factor:
                return False
            self.length //= factor
            for member in self.members.values():
                member.scale *= factor
            for other in self.stripes.values():
                other.pace *= factor
            stripes.pace = pace
        return True

    def _follow_to_reader(self, buffer: int, position: int) -> None:
        kernel, stripes = self.schedule.steps[position].kernel, self.stripes[buffer]
        if position in self.members or not self.can_join(self.schedule, position):
            return
        operand = next(n for n, x in enumerate(kernel.operands) if n and x.buffer == buffer)
        axis = self._axis_through(kernel, operand, stripes.period)
        if axis is None or not self._is_efficient(position, axis):
            return
        access = _access(kernel, operand, _intervals(kernel, axis)[operand], stripes.period)
        if access is None or access.interval is None or access.stride < 0:
            return
        if access.interval.taps is not None:
            self._admit(position, axis, larger(stripes.pace // access.pace, 1))
            return
        reads_much = kernel.loop[axis] * access.pace * _BORDER_SHARE > stripes.pace * self.length
        if reads_much and self._keep_pace(stripes, [access.pace]):
            self._admit(position, axis, stripes.pace // access.pace)

    def _find_accesses(self, member: Member) -> None:
        kernel = member.kernel
        written = [target.buffer for target in kernel.targets]
        for operand, interval in enumerate(member.intervals):
            buffer, access = kernel.operands[operand].buffer, None
            if (stripes := self.stripes.get(buffer)) is not None:
                access = _access(kernel, operand, interval, stripes.period)
            if access is not None and stripes is not None and buffer not in written:
                has_taps = interval is not None and interval.taps is not None
                is_in_step = access.pace * member.scale == stripes.pace
                if not (is_in_step or has_taps or self._is_filler(member)):
                    access = None
            member.accesses.append(access)

    def _is_filler(self, member: Member) -> bool:
        """Whether it writes a border of a buffer, and so needs little of whatever it reads."""
        is_alone = self.schedule.uses.only_writer(member.kernel.target.buffer) is not None
        return not is_alone and member.kernel.is_elementwise and self.is_border(member)

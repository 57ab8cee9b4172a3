"""Proves that bands stay inside their buffers, and apart from one another."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from mgbcore._ext.core.layout import TensorLayout
from mgbcore.kernels.expression import Region, are_apart
from mgbcore.kernels.kernel import Kernel
from mgbcore.schedule.bands import Bands, Body

# Up to this size a buffer is followed element by element. Past it, only neighbours are compared.
_MOST_REPLAYED = 1 << 18


class _Touch(NamedTuple):
    """Elements that a step reads or writes. Each axis is (length, stride)."""

    buffer: int
    is_write: bool
    offset: int
    axes: tuple[tuple[int, int], ...]

    def region(self, shift: int = 0) -> Region:
        shape, stride = zip(*self.axes, strict=True) if self.axes else ((), ())
        return Region(self.buffer, TensorLayout(shape, bool, stride), self.offset + shift)

    def repeated(self, count: int, pace: int) -> "_Touch":
        return self._replace(axes=((count, pace), *self.axes)) if count > 1 and pace else self

    def of(self, marks: NDArray[Any], first: int = 0) -> NDArray[Any]:
        """Its part of the marks, which stand for the elements from `first` on."""
        layout = self.region().layout
        strides = [stride * marks.itemsize for stride in layout.stride]
        return as_strided(marks[self.offset - first :], layout.shape, strides)


def faults_of(bands: Bands, *, is_outermost: bool) -> Iterator[str]:
    for count, body in bands.stretches:
        yield from _out_of_bounds(bands, count, body)
        yield from _reads_of_nothing(body)
    for operand in range(len(bands.targets)):
        if operand not in bands.accumulators:
            yield from _clashes(bands, operand, is_outermost)


def _touches(kernel: Kernel) -> Iterator[_Touch]:
    """In order, and by the numbers of the buffers around the kernel."""
    if isinstance(kernel, Bands):
        for count, body in kernel.stretches:
            for touch in _in_body(body):
                if (port := body.ports.get(touch.buffer)) is not None:
                    outer = kernel.operands[port.operand]
                    moved = touch._replace(buffer=outer.buffer, offset=outer.offset + touch.offset)
                    yield moved.repeated(count, port.pace)
        return
    for operand, region in reversed(list(enumerate(kernel.operands))):
        own = zip(region.layout.shape, region.layout.stride, strict=True)
        axes = tuple(x for x in (*own, *kernel.indexed_axes(operand)) if x[0] > 1 and x[1])
        is_target = operand < len(kernel.targets)
        if not is_target or kernel.updates_target:
            yield _Touch(region.buffer, False, region.offset, axes)
        if is_target:
            yield _Touch(region.buffer, True, region.offset, axes)


def _in_body(body: Body) -> Iterator[_Touch]:
    return (touch for step in body.steps for touch in _touches(step.kernel))


def _out_of_bounds(bands: Bands, count: int, body: Body) -> Iterator[str]:
    for touch in _in_body(body):
        layout, port = body.buffers[touch.buffer].layout, body.ports.get(touch.buffer)
        reach = touch
        if port is not None:
            layout, reach = bands.operands[port.operand].layout, touch.repeated(count, port.pace)
            if touch.is_write and port.operand >= len(bands.targets):
                yield f"a band writes its source {port.operand}"
        (low, high), (start, end) = reach.region().span, layout.span
        if low < start or high > end:
            yield f"a band touches [{low}, {high}) of a buffer that spans [{start}, {end})"


def _reads_of_nothing(body: Body) -> Iterator[str]:
    """A workspace holds an earlier band's values, so nothing may be read before it is written."""
    written: dict[int, NDArray[np.bool_]] = {}
    for touch in _in_body(body):
        owner = body.owner(touch.buffer)
        size = body.buffers[owner].layout.size
        if owner in body.ports or max(size, touch.region().layout.size) > _MOST_REPLAYED:
            continue
        marks = touch.of(written.setdefault(owner, np.zeros(size, bool)))
        if touch.is_write:
            marks[...] = True
        elif not marks.all():
            yield f"a band reads elements of its buffer {touch.buffer} that it has not written"


def _clashes(bands: Bands, operand: int, must_fill: bool) -> Iterator[str]:
    """Bands may run at once, so each element that any of them touches must be one band's alone."""
    layout, first = bands.operands[operand].layout, 1
    low, high = layout.span
    size = high - low
    owners = np.zeros(size if size <= _MOST_REPLAYED else 0, np.int32)
    for count, body in bands.stretches:
        ports = {number: x for number, x in body.ports.items() if x.operand == operand}
        touches = [touch for touch in _in_body(body) if touch.buffer in ports]
        for touch in touches:
            pace = ports[touch.buffer].pace
            if size > _MOST_REPLAYED:
                writes = (x.region(pace) for x in touches[:8] if x.is_write and count > 1)
                is_apart = all(are_apart(touch.region(), write) for write in writes)
            else:
                marks = touch._replace(axes=((count, pace), *touch.axes)).of(owners, low)
                own = np.arange(first, first + count).reshape(-1, *[1] * len(touch.axes))
                is_apart = bool(((marks == own) | (marks == 0)).all())
                marks[...] = own
                is_apart &= bool((marks == own).all())
            if not is_apart:
                yield f"two bands touch one element of their target {operand}"
        first += count
    if must_fill and size <= _MOST_REPLAYED and np.count_nonzero(owners) != layout.size:
        yield f"the bands leave part of their target {operand} unwritten"

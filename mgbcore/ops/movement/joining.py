"""Joining tensors along an axis, and splitting one into views."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.call import direct
from mgbcore._ext.core.convert import as_target, as_tensor
from mgbcore._ext.core.dtypes import as_dtype
from mgbcore._ext.core.layout import integers, normalize_axis
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, current_trace
from mgbcore.dispatch.builtin import Builtin, Input, Shortcut, Value
from mgbcore.dispatch.operator import ArrayLike, DepType, Gradients
from mgbcore.dispatch.spec import Spec, may_be_equal, total
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.device import Device
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.elementwise.base import WEAK_TYPES
from mgbcore.ops.elementwise.selection import unless
from mgbcore.ops.shapes import as_lengths, lengths_of
from mgbcore.ops.values import from_python
from mgbcore.ops.views.axes import expand_dims

MAX_SECTIONS = 1 << 24


@record
class Concat(Builtin):
    axis: int
    stacks: bool = False  # the axis is new, so the result does not keep the pieces' format
    casts_into_out = writes_once = keeps_format = True
    reason = "a piece that was not computed in its place"
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        first = inputs[0].shape
        if not first:
            raise ValueError("concat: at least 1 axis is needed, got shape ()")
        axis = normalize_axis(self.axis, len(first), self.name)
        common = [*first[:axis], None, *first[axis + 1 :]]
        for number, shape in enumerate(x.shape for x in inputs):
            if not may_be_equal(shape, tuple(common)):
                raise ValueError(
                    f"concat: shapes may differ along axis {axis} alone, "
                    f"got {first} for tensor 0 and {shape} for tensor {number}"
                )
            common = [
                own if known is None else known for known, own in zip(common, shape, strict=True)
            ]
            common[axis] = None
        common[axis] = total(tuple(x.shape[axis] for x in inputs))
        return Spec(common, as_dtype(np.result_type(*dict.fromkeys(x.dtype for x in inputs))))

    def format_inputs(self, inputs: Sequence[Input]) -> Sequence[Input]:
        return () if self.stacks else inputs

    def shortcut(self, *inputs: Value) -> Shortcut:
        is_alone = len(inputs) == 1 and inputs[0].is_contiguous
        return inputs[0] if is_alone and self.infer(inputs[0].spec) else None

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        axis = self.axis % result.layout.ndim
        cuts = pairwise(accumulate((x.layout.shape[axis] for x in inputs), initial=0))
        return [Map(result.sliced(axis, *cut), x) for cut, x in zip(cuts, inputs, strict=True)]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        sizes = [lengths_of(x)[self.axis] for x in inputs]
        return _between(upstream, self.axis % result.ndim, list(accumulate(sizes, initial=0)))


def concat(
    arrays: Sequence[ArrayLike], /, *, axis: int | None = 0, out: ArrayLike | None = None
) -> Tensor:
    """The arrays one after another along `axis`, or their elements in one row for None."""
    if axis is None and any(type(x) in WEAK_TYPES for x in arrays):
        dtype = np.result_type(
            *(x if type(x) in WEAK_TYPES else as_tensor(x).dtype for x in arrays)
        )
        arrays = [from_python(x, dtype) if type(x) in WEAK_TYPES else x for x in arrays]
    tensors, target = _pieces("concat", arrays, out)
    if axis is None:
        tensors, axis = [x.reshape(-1) for x in tensors], 0
    axis = operator.index(axis)
    joined = None if current_trace() else direct.concat(tensors, axis, False, target)
    return apply(Concat(axis), *tensors, out=target) if joined is None else joined


def stack(arrays: Sequence[ArrayLike], /, *, axis: int = 0, out: ArrayLike | None = None) -> Tensor:
    """Arrays of one shape, side by side along a new axis."""
    tensors, target = _pieces("stack", arrays, out)
    axis = normalize_axis(axis, tensors[0].ndim + 1, "stack")
    joined = None if current_trace() else direct.concat(tensors, axis, True, target)
    if joined is not None:
        return joined
    for x in tensors:
        if not may_be_equal(x.shape, tensors[0].shape):
            raise ValueError(f"stack: shapes must be equal, got {tensors[0].shape} and {x.shape}")
    return apply(Concat(axis, stacks=True), *(expand_dims(x, axis) for x in tensors), out=target)


def _pieces(
    name: str, arrays: Iterable[ArrayLike], out: ArrayLike | None
) -> tuple[list[Tensor], Tensor | None]:
    tensors = list(map(as_tensor, arrays))
    if not tensors:
        raise ValueError(f"{name}: at least one array is needed")
    return tensors, None if out is None else as_target(out, name)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each position along `axis`."""
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim, "unstack")
    return tuple(
        x[(*[slice(None)] * axis, index, ...)] for index in range(len(x.swapaxes(0, axis)))
    )


@record
class SectionSizes(Builtin):
    """The lengths of the pieces that a split into `count` makes of an axis."""

    axis: int
    count: int
    callback: Callable[[int], Sequence[int]] | None
    needs: ClassVar = {...: DepType.SHAPE}

    def infer(self, *inputs: Spec) -> Spec:
        return Spec((self.count,), np.int64)

    def infer_value(self, *inputs: Spec) -> NDArray[Any] | None:
        length = inputs[0].shape[self.axis]
        return None if length is None else np.array(self.sizes(length), np.int64)

    def compute(self, *inputs: NDArray[Any]) -> ArrayLike:
        return self.infer_value(Spec(inputs[0].shape, inputs[0].dtype))

    @cached_property
    def _latest(self) -> dict[int, Sequence[int]]:
        """The callback's last answer, which it is not asked for again when other shapes change."""
        return {}

    def sizes(self, length: int) -> Sequence[int]:
        if self.callback is None:
            whole, longer = divmod(length, self.count)
            return [whole + (piece < longer) for piece in range(self.count)]
        if (sizes := self._latest.get(length := operator.index(length))) is None:
            self._latest.clear()
            sizes = self._latest[length] = integers(list(self.callback(length)), "sizes")
        if len(sizes) != self.count:
            raise ValueError(f"split: the callback must return {self.count} lengths, got {sizes}")
        return sizes


def split(
    inp: ArrayLike,
    /,
    indices_or_sections: int | Sequence[int] | None = None,
    axis: int = 0,
    *,
    sizes: Sequence[int] | None = None,
    callback: Callable[[int], Sequence[int]] | None = None,
    devices: Sequence[Device | str] | None = None,
) -> list[Tensor]:
    """Consecutive views along `axis`, which may be empty.

    A number makes that many pieces, the first ones longer by one where they cannot be equal; with
    `callback`, their lengths are `callback(length of the axis)`. A sequence gives the positions to
    cut at, and `sizes` the pieces' lengths. `devices` has one for each piece to go to.
    """
    pieces = _split(as_tensor(inp), indices_or_sections, axis, sizes, callback)
    if devices is None:
        return pieces
    if isinstance(devices, str | Device) or len(devices) != len(pieces):
        raise ValueError(f"split: {len(pieces)} pieces need as many devices, got {devices!r}")
    return [piece.to_device(device) for piece, device in zip(pieces, devices, strict=True)]


def _split(
    x: Tensor,
    indices_or_sections: int | Sequence[int] | None,
    axis: int,
    sizes: Sequence[int] | None,
    callback: Callable[[int], Sequence[int]] | None,
) -> list[Tensor]:
    axis = normalize_axis(axis, x.ndim, "split")
    length = lengths_of(x)[axis]
    if (indices_or_sections is None) == (sizes is None):
        raise ValueError("split: give either indices_or_sections or sizes")
    given: Any = sizes if indices_or_sections is None else indices_or_sections
    is_listed = isinstance(given, list | tuple) or np.ndim(given) > 0
    if sizes is None and not is_listed:
        sections = SectionSizes(axis, operator.index(given), callback)
        if not 1 <= sections.count <= MAX_SECTIONS:
            raise ValueError(f"split: there must be 1 to {MAX_SECTIONS:,} sections, got {given}")
        given = apply(sections, x) if isinstance(length, Tensor) else sections.sizes(length)
    elif callback is not None:
        raise ValueError("split: a callback goes with a number of sections")
    numbers = as_lengths(given, "split's sizes or indices")
    if sizes is None and is_listed:
        return _between(x, axis, [0, *numbers, None])
    cuts = list(accumulate(numbers, initial=0))
    is_broken = reduce(operator.or_, (size < 0 for size in numbers), cuts[-1] != length)
    listed = "" if isinstance(is_broken, Tensor) else f" {length}, got {numbers}"
    message = f"split: sizes must not be negative, and must sum to the axis's length{listed}"
    return _between(x, axis, [unless(is_broken, cut, ValueError, message) for cut in cuts])


def _between(x: Tensor, axis: int, cuts: list[Any]) -> list[Tensor]:
    return [x[(*[slice(None)] * axis, slice(*cut))] for cut in pairwise(cuts)]

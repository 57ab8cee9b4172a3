"""Basic indexing: integers, slices, None and Ellipsis."""

import operator
from collections.abc import Hashable
from typing import Any, ClassVar, Self, TypeAlias

from numpy.typing import NDArray

from mgbcore._ext.core.layout import TensorLayout, out_of_bounds, unnamed_axes
from mgbcore._ext.core.symbols import decide, is_symbol
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import Shortcut, Value
from mgbcore.dispatch.operator import DepType
from mgbcore.dispatch.spec import Lengths, Shape, Spec, placeholder_layout
from mgbcore.kernels.records import record
from mgbcore.ops.shapes import ShapeOf, as_length, filled_in, split_lengths
from mgbcore.ops.views.base import View, viewed

Key: TypeAlias = tuple[Any, ...]
_LONGEST = 2**62


@record
class Subtensor(View):
    """The view for a basic key.

    A key's *numbers* are its integers and the start, stop and step of each slice, in order. Those
    at the `moving` positions are bounds, for which the key holds the values last bound, or 1.
    """

    key: Key
    moving: Shape = ()
    needs: ClassVar = {"bounds": DepType.HOST_VALUE | DepType.HOST_VALUE_DYNOUT}

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return layout.subtensor(self.key)

    def bind(self, *values: NDArray[Any]) -> Self:
        numbers = filled_in(_numbers(self.key), self.moving, values)
        return type(self)(_with_numbers(self.key, numbers), self.moving)

    def plan_key(self, *values: NDArray[Any]) -> Hashable:
        """Bounds share a plan if their slices have equal steps and lengths on an endless axis."""
        return tuple(
            (entry.step, len(range(_LONGEST)[entry]))
            for entry in self.bind(*values).key
            if isinstance(entry, slice)
        )

    def infer(self, *inputs: Spec) -> Spec:
        x, numbers = inputs[0], _numbers(self.key)
        if not all(0 <= i < len(numbers) and type(numbers[i]) is int for i in self.moving):
            raise ValueError(f"subtensor: only integers move, got {self.moving} of {self.key}")
        is_moving = _with_numbers(self.key, [i in self.moving for i in range(len(numbers))])
        unnamed = decide(unnamed_axes, placeholder_layout(x), self.key)
        axes = iter(enumerate(x.shape))
        shape: list[int | None] = []
        for entry, moves in zip(self.key, is_moving, strict=True):
            if entry is None or entry is ...:
                shape += [1] if entry is None else [next(axes)[1] for _ in range(unnamed)]
                continue
            axis, length = next(axes)
            if isinstance(entry, slice):
                is_open = length is None or moves.start or moves.stop or moves.step
                shape.append(None if is_open else len(range(length)[entry]))
            elif not (moves or length is None or -length <= entry < length):
                raise out_of_bounds(entry, axis, length)
        return Spec(shape + [length for _, length in axes], x.dtype)

    def shortcut(self, *inputs: Value) -> Shortcut:
        x = inputs[0]
        axis = self.key[0] if self.key and self.key[1:] in ((), (...,)) else None
        if self.moving or type(axis) is not int or x.operator != ShapeOf(None):
            return None
        self.infer(x.spec)
        return ShapeOf(axis % x.spec.shape[0]), x.inputs


def subtensor(x: Tensor, key: Key) -> Tensor:
    """The view for a basic key, whose numbers may be 0-d tensors."""
    numbers, moving, bounds = split_lengths(tuple(map(_number, _numbers(key))))
    numbers = filled_in(numbers, moving, [1] * len(moving))
    return viewed(x, Subtensor(_with_numbers(key, numbers), moving), *bounds)


def _number(given: Any) -> Any:
    if isinstance(given, Tensor):
        return as_length(given, "a slice")
    return (
        given if given is None or given is Ellipsis or is_symbol(given) else operator.index(given)
    )


def _numbers(key: Key) -> list[Any]:
    return [
        number
        for entry in key
        for number in (
            (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else [entry]
        )
    ]


def _with_numbers(key: Key, numbers: Lengths | list[Any]) -> Key:
    take = iter(numbers).__next__
    return tuple(slice(take(), take(), take()) if isinstance(e, slice) else take() for e in key)

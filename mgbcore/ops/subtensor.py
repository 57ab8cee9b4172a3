"""Basic indexing: integers, slices, None and Ellipsis."""

import operator
from dataclasses import dataclass
from typing import Any, TypeAlias

from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.tensor import Tensor
from mgbcore.ops.apply import Recorder, current_recorder
from mgbcore.ops.views import View

Key: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True)
class Subtensor(View):
    """`key` holds the numbers seen while tracing. Those marked in `moving` are inputs on each call.

    The numbers of a key are each integer, and the start, stop and step of each slice.
    """

    key: Key
    moving: tuple[int, ...] = ()

    def view(self, layout: TensorLayout) -> tuple[TensorLayout, int]:
        return layout.subtensor(self.key)

    def locate(self, x: Tensor, *bounds: Tensor) -> Tensor:
        numbers = _numbers(self.key)
        for position, bound in zip(self.moving, bounds, strict=True):
            numbers[position] = operator.index(bound)
        return x._apply_view(Subtensor(_with_numbers(self.key, numbers)))


def subtensor(x: Tensor, key: Key) -> Tensor:
    """The view for a basic key, whose numbers may be 0-d tensors."""
    numbers, recorder = _numbers(key), current_recorder()
    moving = {i: n for i, n in enumerate(numbers) if isinstance(n, Tensor) and n._is_traced}
    fixed = _with_numbers(key, [_fixed(number, recorder) for number in numbers])
    if recorder is None or not moving:
        return x._apply_view(Subtensor(fixed))
    return recorder.record(Subtensor(fixed, tuple(moving)), (x, *moving.values()), None)


def _fixed(number: Any, recorder: Recorder | None) -> Any:
    if isinstance(number, Tensor) and number._is_traced and recorder is not None:
        number = recorder.peek(number)
    return number if number is None or number is Ellipsis else operator.index(number)


def _numbers(key: Key) -> list[Any]:
    return [
        number
        for entry in key
        for number in (
            (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else [entry]
        )
    ]


def _with_numbers(key: Key, numbers: list[Any]) -> Key:
    take = iter(numbers).__next__
    return tuple(slice(take(), take(), take()) if isinstance(e, slice) else take() for e in key)

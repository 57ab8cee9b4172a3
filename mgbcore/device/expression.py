"""Elementwise expressions over regions of memory: what a map computes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mgbcore._ext.layout import TensorLayout

DType: TypeAlias = np.dtype[Any]


class Region(NamedTuple):
    """Elements of a numbered buffer. In an expression it stands for their values."""

    buffer: int
    layout: TensorLayout
    offset: int = 0  # in elements

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    def viewed(self, layout: TensorLayout, offset: int = 0) -> "Region":
        """A view of this region, given relative to its first element."""
        return Region(self.buffer, layout, self.offset + offset)

    def sliced(self, axis: int, *bounds: int | None) -> "Region":
        """The view with `slice(*bounds)` along one axis."""
        return self.viewed(*self.layout.subtensor((*[slice(None)] * axis, slice(*bounds))))


class Primitive(Enum):
    """The operations that are not NumPy ufuncs."""

    CAST = "cast"
    SELECT = "select"  # (condition, if true, if false)
    SPREAD = "spread"  # its argument, which loops must not take for a scalar


class Check(NamedTuple):
    """An operation on (value, failed) that gives the value, or raises if any `failed` is true."""

    error: type[Exception]
    message: str


class Constant(NamedTuple):
    """An operation on nothing that gives the item with these bytes."""

    item: bytes


@dataclass(frozen=True, eq=False, slots=True)
class Apply:
    """An operation on other expressions. A shared one is computed once."""

    operation: np.ufunc | Primitive | Check | Constant
    arguments: "tuple[Expression, ...]"
    dtype: DType


Expression: TypeAlias = Region | Apply


def cast(value: Expression, dtype: DType) -> Expression:
    return value if value.dtype == dtype else Apply(Primitive.CAST, (value,), dtype)


def constant(value: complex, dtype: DType) -> Apply:
    return Apply(Constant(np.array(value, dtype).tobytes()), (), dtype)


def walk(root: Expression) -> Iterator[Expression]:
    """Each distinct part of an expression, arguments first."""
    seen: set[Expression] = set()
    pending = [(root, False)]
    while pending:
        part, ready = pending.pop()
        if ready:
            yield part
        elif part not in seen:
            seen.add(part)
            pending.append((part, True))
            if isinstance(part, Apply):
                pending.extend((argument, False) for argument in reversed(part.arguments))


def substitute(root: Expression, replace: Callable[[Region], Expression]) -> Expression:
    """The expression with each region replaced."""
    rebuilt: dict[Expression, Expression] = {}
    for part in walk(root):
        if isinstance(part, Region):
            rebuilt[part] = replace(part)
        else:
            arguments = tuple(rebuilt[argument] for argument in part.arguments)
            rebuilt[part] = Apply(part.operation, arguments, part.dtype)
    return rebuilt[root]

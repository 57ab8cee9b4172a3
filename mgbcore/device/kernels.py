"""Descriptions of kernels: what operators ask of a device, free of any one device.

Each writes one `target` region and reads its `sources`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import Apply, Check, Expression, Region, cast, substitute, walk

Relocate: TypeAlias = Callable[[Region], Region]

MAX_MAP_SOURCES = 31
MAX_MAP_OPERATIONS = 64


@dataclass(frozen=True)
class Map:
    """Stores an expression, cast and broadcast to the target. With no operation it is a copy."""

    target: Region
    value: Expression

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", cast(self.value, self.target.dtype))

    @cached_property
    def sources(self) -> tuple[Region, ...]:
        return tuple(part for part in walk(self.value) if isinstance(part, Region))

    @cached_property
    def operations(self) -> tuple[Apply, ...]:
        return tuple(part for part in walk(self.value) if isinstance(part, Apply))

    @property
    def name(self) -> str:
        return "map" if isinstance(self.value, Apply) else "copy"

    @property
    def can_fail(self) -> bool:
        return any(isinstance(part.operation, Check) for part in self.operations)

    def relocated(self, relocate: Relocate) -> "Map":
        return Map(relocate(self.target), substitute(self.value, relocate))


@dataclass(frozen=True)
class _Explicit:
    """A kernel that lists its sources."""

    target: Region
    sources: tuple[Region, ...]

    def relocated(self, relocate: Relocate) -> Self:
        sources = tuple(map(relocate, self.sources))
        return replace(self, target=relocate(self.target), sources=sources)


@dataclass(frozen=True)
class HostCall(_Explicit):
    """Calls Python with the target and the sources as tensors."""

    function: Callable[..., object]
    name = "host call"


@dataclass(frozen=True)
class MovingView(_Explicit):
    """Finds on each call where a view of the first source lies. It writes no memory.

    `function` makes the view from the sources. The target's buffer is that view.
    """

    function: Callable[..., Tensor]
    name = "move view"


Kernel: TypeAlias = Map | HostCall | MovingView

from collections.abc import Callable, Sequence
from enum import IntFlag
from typing import Any, Self, final

from mgbcore._ext.capture.pending import Kind
from mgbcore._ext.shapes.classes import ShapeClasses

class Growth(IntFlag):
    BY_BROADCASTING = 0
    BY_PRODUCT = 1
    BY_MATRICES = 2
    BY_SHAPE = 3
    ALWAYS = 4
    NEVER = 5

@final
class Rule:
    def __new__(
        cls,
        name: str,
        plain: Callable[..., Any] | None = None,
        traced: Callable[..., Any] | None = None,
        *,
        handler: Callable[..., Any] | None = None,
        number_dtypes: Callable[..., Any] | None = None,
        result_kind: Kind | None = None,
        growth: Growth = ...,
        is_elementwise: bool = False,
        written: slice = ...,
        follows_first: bool = False,
        is_ours: bool = False,
        must_plan: bool = False,
        sizes: tuple[int, str | None] = (-1, None),
        miniature: Callable[..., Any] | None = None,
        rounds: bool = False,
    ) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def sizes_position(self) -> int: ...
    @property
    def sizes_keyword(self) -> str | None: ...
    @property
    def plain(self) -> Callable[..., Any]: ...
    @property
    def traced(self) -> Callable[..., Any]: ...
    @property
    def handler(self) -> Callable[..., Any] | None: ...
    @property
    def number_dtypes(self) -> Callable[..., Any] | None: ...
    @property
    def result_kind(self) -> Kind | None: ...
    @property
    def growth(self) -> Growth: ...
    @property
    def first_written(self) -> int: ...
    @property
    def last_written(self) -> int: ...
    @property
    def is_elementwise(self) -> bool: ...
    @property
    def follows_first(self) -> bool: ...
    @property
    def is_ours(self) -> bool: ...
    @property
    def must_plan(self) -> bool: ...
    @property
    def miniature(self) -> Callable[..., Any]: ...
    @property
    def rounds(self) -> bool: ...

@final
class Slot:
    def __new__(cls, position: int, is_generator: bool) -> Self: ...
    @property
    def position(self) -> int: ...
    @property
    def is_generator(self) -> bool: ...

@final
class Arguments: ...

@final
class Signature:
    probed: list[Any] | None
    @property
    def rule(self) -> Rule: ...
    @property
    def kinds(self) -> tuple[Kind, ...]: ...
    @property
    def generator_count(self) -> int: ...
    @property
    def is_differentiated(self) -> bool: ...
    @property
    def classes(self) -> ShapeClasses: ...
    @property
    def forms(self) -> dict[Any, int]: ...
    def filled(
        self, operands: list[Any], sizes: Any, generators: Sequence[Any] = ...
    ) -> tuple[tuple[Any, ...], dict[str, Any]]: ...

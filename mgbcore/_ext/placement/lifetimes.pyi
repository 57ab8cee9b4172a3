from typing import Self, final

@final
class Tables: ...

@final
class Lifetimes:
    def __new__(
        cls,
        starts: tuple[object, ...],
        ends: tuple[object, ...],
        sizes: tuple[object, ...],
        alignment: int,
    ) -> Self: ...
    @property
    def size(self) -> int: ...
    @property
    def lower_bound(self) -> int: ...
    def placed_offsets(self) -> list[int]: ...

from collections.abc import Callable
from typing import Any, Self, final

from typing_extensions import disjoint_base

from mgbcore._ext.cache import BoundedCache
from mgbcore._ext.executable import Executable
from mgbcore._ext.tensor import Tensor

@final
class Specialization:
    def __new__(
        cls,
        runner: Any,
        executable: Executable | None,
        structure: tuple[Any, ...],
        draw: Callable[[Call], list[Tensor]] | None,
    ) -> Self: ...
    @property
    def runner(self) -> Any: ...

@final
class Call:
    drawn: list[Tensor] | None
    @property
    def structure(self) -> tuple[Any, ...]: ...
    @property
    def arrays(self) -> list[Any]: ...
    @property
    def tensors(self) -> list[Tensor]: ...

@disjoint_base
class CachedFunction:
    @property
    def _cache(self) -> BoundedCache: ...
    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any: ...
    def _find(self, call: Call) -> Specialization: ...

def take_apart(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call: ...
def in_callers_kind(results: list[Tensor], arguments: list[Any]) -> list[Any]: ...

from typing import Any, Self, final

from typing_extensions import disjoint_base

from mgbcore._ext.cache import BoundedCache
from mgbcore._ext.tensor import Tensor

@final
class Specialization:
    def __new__(cls, program: Any, structure: tuple[object, ...]) -> Self: ...
    @property
    def program(self) -> Any: ...
    @property
    def structure(self) -> tuple[object, ...]: ...

@final
class Call:
    @property
    def structure(self) -> tuple[object, ...]: ...
    @property
    def arrays(self) -> list[Any]: ...
    @property
    def tensors(self) -> list[Tensor]: ...

@disjoint_base
class CachedFunction:
    @property
    def _cache(self) -> BoundedCache: ...
    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any: ...
    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Specialization: ...

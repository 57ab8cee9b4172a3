from typing import final

from mgbcore._ext.core.tensor import Tensor

@final
class Arenas:
    @property
    def idle(self) -> dict[object, list[Tensor]]: ...
    def clear(self) -> None: ...

def empty_cache() -> None: ...

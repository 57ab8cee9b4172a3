from typing import Any

from mgbcore._ext.core.tensor import Tensor

def split_key(x: Tensor, key: object) -> tuple[tuple[Any, ...], Tensor, list[Tensor]] | None: ...

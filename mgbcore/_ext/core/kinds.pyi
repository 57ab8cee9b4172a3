from typing import Any

from mgbcore._ext.core.tensor import Tensor

def in_callers_kind(results: list[Tensor], arguments: list[Any]) -> list[Any]: ...

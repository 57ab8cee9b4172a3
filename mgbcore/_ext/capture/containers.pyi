from collections.abc import Callable
from typing import Any

def leaves(value: Any) -> list[Any]: ...
def mapped(
    function: Callable[[Any], Any],
    value: Any,
    copies: list[tuple[Any, Any]] | None = None,
    known: dict[int, Any] | None = None,
) -> Any: ...

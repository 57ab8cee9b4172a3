"""Looks into the tuples, lists and dicts that arguments and results nest in."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

_MAX_DEPTH = 32


def leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    """A slice's bounds count too."""
    if type(value) is slice:
        yield from (value.start, value.stop, value.step)
    elif issubclass(type(value), tuple | list | dict) and depth < _MAX_DEPTH:
        for item in value.values() if isinstance(value, dict) else value:
            if item is not value:
                yield from leaves(item, depth + 1)
    else:
        yield value


def mapped(
    function: Callable[[Any], Any],
    value: Any,
    copies: list[tuple[Any, Any]] | None = None,
    depth: int = 0,
) -> Any:
    """The value with the function applied to its leaves. Only a container that changes is copied.

    `copies` gets each list and dict that was, with its copy.
    """
    if not issubclass(type(value), tuple | list | dict):
        return function(value)
    if depth >= _MAX_DEPTH:
        return value
    old = list(value.items() if isinstance(value, dict) else enumerate(value))
    new = [x if x is value else mapped(function, x, copies, depth + 1) for _, x in old]
    if all(item is was for item, (_, was) in zip(new, old, strict=True)):
        return value
    if isinstance(value, tuple):
        return value._make(new) if hasattr(value, "_make") else type(value)(new)
    changed = copy.copy(value)
    for (key, _), item in zip(old, new, strict=True):
        changed[key] = item
    if copies is not None:
        copies.append((value, changed))
    return changed

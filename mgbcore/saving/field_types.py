"""Checks the operator parameters that a file supplies against their fields' annotations."""

import dataclasses
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

# Shape rules may take quadratic time in the length of a parameter.
MAX_PARAMETER_ITEMS = 10_000


@lru_cache(maxsize=1024)
def field_types(kind: type) -> dict[str, Any]:
    """The annotation of each argument of a dataclass or a named tuple. Other classes have none."""
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.init]
    else:
        names = list(getattr(kind, "_fields", ()))
    hints = get_type_hints(kind) if names else {}
    return {name: hints.get(name, Any) for name in names}


def is_named_tuple(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def parameter_classes(kind: type) -> Iterator[type]:
    """The named tuples and enumerations that a class's fields are declared to hold."""
    pending, seen = list(field_types(kind).values()), set()
    while pending:
        hint = pending.pop()
        pending += get_args(hint)
        if is_named_tuple(hint) and hint not in seen:
            seen.add(hint)
            pending += field_types(hint).values()
            yield hint
        elif isinstance(hint, type) and issubclass(hint, Enum):
            yield hint


def check_fields(kind: type, values: dict[str, Any]) -> None:
    hints = field_types(kind)
    for name, value in values.items():
        if name not in hints:
            raise ValueError(f"{kind.__name__} has the fields {list(hints)}, got {name!r}")
        if isinstance(value, tuple | list) and len(value) > MAX_PARAMETER_ITEMS:
            raise ValueError(
                f"{kind.__name__}.{name} has at most {MAX_PARAMETER_ITEMS} items, got {len(value)}"
            )
        if not _conforms(value, hints[name]):
            raise ValueError(f"{kind.__name__}.{name} must be {hints[name]}, got {value!r}")


def _conforms(value: Any, hint: Any) -> bool:
    if hint is Any:
        return True
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None:
        # As for a type checker, an int passes for a float.
        widened: dict[type, Any] = {float: int | float, complex: int | float | complex}
        return isinstance(value, widened.get(hint, hint))
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is Literal:
        return any(type(value) is type(option) and value == option for option in arguments)
    if not isinstance(value, origin):
        return False
    if origin is type:
        return arguments[0] is Any or issubclass(value, arguments[0])
    if origin is tuple and arguments[-1:] != (...,):
        return len(value) == len(arguments) and all(map(_conforms, value, arguments))
    return not isinstance(value, tuple | list) or all(_conforms(x, arguments[0]) for x in value)

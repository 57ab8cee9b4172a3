"""Dataclasses that cost little to define. A full one compiles six methods while it is imported."""

from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform()
def record(cls: _Class) -> _Class:
    """Compiles only `__init__`. Records compare and hash by their class and their fields."""
    own = cls.__doc__
    cls.__doc__ = own or cls.__name__  # or one is made from the signature
    for name, method in (("__eq__", _equals), ("__hash__", _hash), ("__repr__", _repr)):
        setattr(cls, name, method)
    dataclass(cls, eq=False, repr=False)
    cls.__doc__ = own
    return cls


def _values(self: Any) -> tuple[Any, ...]:
    return tuple([getattr(self, name) for name in self.__match_args__])


def _equals(self: Any, other: Any) -> bool:
    return type(self) is type(other) and _values(self) == _values(other)


def _hash(self: Any) -> int:
    return hash(_values(self))


def _repr(self: Any) -> str:
    pairs = (f"{name}={getattr(self, name)!r}" for name in self.__match_args__)
    return f"{type(self).__qualname__}({', '.join(pairs)})"

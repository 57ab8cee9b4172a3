"""Dataclasses that keep imports fast: a standard one compiles six methods when it is defined."""

from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True)
def record(cls: _Class) -> _Class:
    """Makes a dataclass that compares and hashes by its class and its fields.

    Its `__init__` is compiled at the first call. Only mypy enforces that it is frozen.
    """

    def compile_and_init(self: Any, /, *args: Any, **kwargs: Any) -> None:
        init = _compiled_init(cls)
        type.__setattr__(cls, "__init__", init)
        init(self, *args, **kwargs)

    own = cls.__doc__
    cls.__doc__ = own or cls.__name__  # or one is made from the signature
    methods = {"init": compile_and_init, "eq": _equals, "hash": _hash, "repr": _repr}
    for name, method in methods.items():
        setattr(cls, f"__{name}__", method)
    dataclass(cls, init=False, eq=False, repr=False)
    cls.__doc__ = own
    return cls


def _compiled_init(cls: Any) -> Any:
    """Borrows `__init__` from a new dataclass, since another thread may be using this one."""
    listed = [(x.name, x.type, field(default=x.default)) for x in fields(cls)]
    hook = {"__post_init__": cls.__post_init__} if hasattr(cls, "__post_init__") else {}
    return make_dataclass(cls.__name__, listed, namespace=hook, eq=False, repr=False).__init__  # type: ignore[misc]


def _values(self: Any) -> tuple[Any, ...]:
    return tuple([getattr(self, name) for name in self.__match_args__])


def _equals(self: Any, other: Any) -> bool:
    return type(self) is type(other) and _values(self) == _values(other)


def _hash(self: Any) -> int:
    return hash(_values(self))


def _repr(self: Any) -> str:
    pairs = (f"{name}={getattr(self, name)!r}" for name in self.__match_args__)
    return f"{type(self).__qualname__}({', '.join(pairs)})"

"""Takes apart the objects that planning builds, so that a binding can build them again."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from mgbcore._ext.core.symbols import Symbol

Parts = tuple[Callable[..., Any], Sequence[Any]]  # a function that builds it, and its arguments
_PLAIN = {int, bool, str, type(None), type}


def parts_of(value: Any) -> Parts | None:
    """None for a value that can hold no symbol. The caller handles plain tuples and lists."""
    kind = type(value)
    if isinstance(value, tuple):
        return tuple.__new__, (kind, tuple(value))
    if kind is slice:
        return slice, (value.start, value.stop, value.step)
    if kind is dict:
        return dict, (list(value.items()),)
    if kind is partial:
        return _partial, (value.func, value.args, value.keywords)
    if kind is MethodType:
        return MethodType, (value.__func__, value.__self__)
    if kind is FunctionType and _is_ours(value):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return (_refuse_closure, (cells,)) if cells else None
    if isinstance(value, type) or not _is_ours(kind):
        return None
    if hasattr(value, "__dict__") and not hasattr(kind, "__members__"):
        fields = {name: x for name, x in vars(value).items() if name != "_identity"}
        return _with_fields, (kind, fields)
    if hasattr(kind, "__match_args__"):
        return kind, [getattr(value, name) for name in kind.__match_args__]
    return None


def _is_ours(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] == "mgbcore"


def _partial(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return partial(function, *args, **keywords)


def _with_fields(kind: type, fields: dict[str, Any]) -> Any:
    value: object = object.__new__(kind)
    vars(value).update(fields)
    return value


def _refuse_closure(cells: list[Any]) -> None:
    raise TypeError("a closure holds a symbol, and cannot be built again")


def resolved(value: Any, value_of: Callable[[Symbol], Any]) -> Any:
    """A copy of the value with each symbol replaced. Parts that hold none are shared with it."""
    copies: dict[int, tuple[Any, Any]] = {}  # the original is kept, so that its id stays its own

    def resolve(part: Any) -> Any:
        if type(part) in _PLAIN:
            return part
        if isinstance(part, Symbol):
            return value_of(part)
        if id(part) not in copies:
            copies[id(part)] = part, part
            if type(part) in (tuple, list):
                parts: Parts | None = (lambda *items: type(part)(items)), part
            else:
                parts = parts_of(part)
            if parts is not None:
                build, old = parts
                new = list(map(resolve, old))
                if any(x is not y for x, y in zip(new, old, strict=True)):
                    copies[id(part)] = part, build(*new)
        return copies[id(part)][1]

    return resolve(value)

"""Encodes operators and static values as JSON. Decoding looks names up in fixed tables only.

JSON's own values stand for themselves, and an array for a tuple. Any other value is an object with
one key, which says what kind it is.
"""

import math
import struct
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from importlib import import_module
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np

from mgbcore._ext.core.dtypes import DTYPE_NAMES, named_dtype
from mgbcore._ext.core.layout import TensorShape
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.builtin import registry
from mgbcore.dispatch.operator import Gradients, Operator
from mgbcore.dispatch.spec import Spec
from mgbcore.kernels.device import Device, as_device
from mgbcore.kernels.expression import DType
from mgbcore.ops.elementwise.special import PrivateSpecial
from mgbcore.ops.gradients import WithGradientOf, WithPullback
from mgbcore.ops.randomness import is_generator
from mgbcore.ops.views.base import Alias
from mgbcore.saving.field_types import check_fields, field_types, is_named_tuple, parameter_classes

MAX_INTEGER_BITS = 256
# Their operators are registered when they are imported, which a loading process may not have done.
_NAMESPACES = ("distributed", "fft", "linalg", "nn", "ops.routines", "quant", "vision")
_CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError, RuntimeError,
        bool, int, float, complex,
    )
}  # fmt: skip
_COLLECTIONS: dict[str, type] = {"list": list, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "OrderedDict": OrderedDict}


@dataclass(frozen=True)
class UnsavedGradient(Alias, abstract=True):
    """Replaces a gradient rule that was Python code, so that differentiating fails loudly."""

    source: str

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        raise TypeError(
            f"the gradient of {self.source} is Python code, which was not saved with the program. "
            "Trace and save mg.grad of the function instead"
        )


@dataclass(frozen=True)
class Output:
    """Marks where a node's value goes among nested results."""

    node: int


class Record(tuple[Any, ...]):
    """Stands for a user's named tuple, whose class a file cannot name."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]

    @classmethod
    def _make(cls, items: Iterable[Any]) -> Self:
        return cls(items)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return _record, (type(self).__name__, tuple(self._asdict().items()))


def _record(name: str, pairs: Iterable[tuple[str, Any]]) -> Record:
    values = dict(pairs)
    return _record_class(name, tuple(values))(values.values())


@lru_cache(maxsize=256)
def _record_class(name: str, fields: tuple[str, ...]) -> type[Record]:
    getters = {
        field: property(itemgetter(position))
        for position, field in enumerate(fields)
        if not field.startswith("_")
    }
    return type(name, (Record,), {"__slots__": (), "_fields": fields, **getters})


def dtype_named(name: object) -> DType:
    if name not in DTYPE_NAMES:
        raise ValueError(f"a dtype is one of {', '.join(DTYPE_NAMES)}; got {name!r}")
    return named_dtype(str(name))


class _Tables:
    def __init__(self) -> None:
        for namespace in _NAMESPACES:
            import_module(f"mgbcore.{namespace}")
        self._operators = {**registry, UnsavedGradient.name: UnsavedGradient}
        self._parameter_classes: dict[str, Any] = {
            held.__name__: held for kind in registry.values() for held in parameter_classes(kind)
        }


class Encoder(_Tables):
    """What JSON cannot hold is appended to `foreign`, for pickle. With no list, it raises."""

    def __init__(self, foreign: list[object] | None = None) -> None:
        super().__init__()
        self._foreign = foreign

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": struct.pack(">d", value).hex()}
        if kind in (tuple, TensorShape):
            return self._each(value)
        if isinstance(value, Operator):
            return self._operator(value)
        if isinstance(value, np.bool_ | np.number) and value.itemsize <= 16:
            return self.encode(value.item())
        return self._tagged(value) or self._as_foreign(
            value, "a static value must be plain data, such as a number, a string or a dtype"
        )

    def _each(self, values: Iterable[Any]) -> list[Any]:
        return [self.encode(value) for value in values]

    def _tagged(self, value: Any) -> dict[str, Any] | None:
        kind, name = type(value), type(value).__name__
        if _COLLECTIONS.get(name) is kind:
            return {name: self._each(value)}
        if _MAPPINGS.get(name) is kind:
            return {name: self._each(value.items())}
        if self._parameter_classes.get(name) is kind:
            if isinstance(value, Enum):
                return {"enum": [name, value.name]}
            return {"struct": [name, self._fields(value)]}
        if is_named_tuple(kind):
            if self._foreign is None or isinstance(value, Record):
                return {"record": [name, self._each(zip(value._fields, value, strict=True))]}
            return {"foreign_tuple": [self._as_foreign(kind, ""), self._each(value)]}
        match value:
            case _ if value is ...:
                return {"ellipsis": None}
            case complex() if kind is complex:
                return {"complex": self._each((value.real, value.imag))}
            case bytes() if kind is bytes:
                return {"bytes": value.hex()}
            case slice() | range():
                return {name: self._each((value.start, value.stop, value.step))}
            case np.dtype() if value.name in DTYPE_NAMES and value.isnative:
                return {"dtype": value.name}
            case type() if _CLASSES.get(value.__name__) is value:
                return {"class": value.__name__}
            case type() if issubclass(value, np.generic) and value.__name__ in DTYPE_NAMES:
                return {"scalar_type": value.__name__}
            case Device():
                return {"device": value.name}
            case Spec():
                shape, device = self._each(value.shape), as_device(value.device).name
                return {"spec": [shape, value.dtype.name, device]}
            case Output():
                return {"output": value.node}
        return None

    def _operator(self, operator: Operator) -> Any:
        if isinstance(operator, WithPullback):
            operator = UnsavedGradient("a custom_vjp function")
        elif isinstance(operator, WithGradientOf) and self._foreign is None:
            wrapped = operator.operator
            operator = operator if self._is_built_in(wrapped) else UnsavedGradient(wrapped.name)
        if isinstance(operator, PrivateSpecial):
            return self._as_foreign(operator, "a ufunc of SciPy's must have a public name")
        if not self._is_built_in(operator):
            rule = "an operator must be built in, or define `expand` in place of `compute`"
            return self._as_foreign(operator, rule)
        kind: type = type(operator)
        if any(key not in field_types(kind) and not hasattr(kind, key) for key in vars(operator)):
            return self._as_foreign(operator, "an operator's parameters must be dataclass fields")
        return {"operator": [type(operator).name, self._fields(operator)]}

    def _is_built_in(self, operator: Operator) -> bool:
        return self._operators.get(type(operator).name) is type(operator)

    def _fields(self, value: Any) -> dict[str, Any]:
        kind: type = type(value)
        return {name: self.encode(getattr(value, name)) for name in field_types(kind)}

    def _as_foreign(self, value: object, rule: str) -> dict[str, int]:
        if self._foreign is not None:
            self._foreign.append(value)
            return {"foreign": len(self._foreign) - 1}
        if isinstance(value, Operator):
            raise TypeError(f"save: {rule}; got {value.name}. The program can still be pickled")
        if is_generator(value):
            raise TypeError(
                "save: a file holds no Generator. Use rng=None, or take a seed as an input"
            )
        rule = "a file holds no Python callbacks or classes" if callable(value) else rule
        raise TypeError(f"save: {rule}; got {value!r}")


class Decoder(_Tables):
    def __init__(self, foreign: list[object]) -> None:
        super().__init__()
        self._foreign = foreign

    def decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return tuple([self.decode(item) for item in data])
        if isinstance(data, dict):
            if len(data) != 1:
                raise ValueError(f"a value's object has one key, got {list(data)}")
            return self._tagged(*next(iter(data.items())))
        if isinstance(data, int) and data.bit_length() > MAX_INTEGER_BITS:
            raise ValueError(
                f"an integer has at most {MAX_INTEGER_BITS} bits, got {data.bit_length()}"
            )
        return data

    def _tagged(self, tag: str, content: Any) -> Any:
        match tag, content:
            case "operator", [str(name), dict(fields)]:
                return self._instance(_looked_up(self._operators, name, "operator"), fields)
            case "struct", [str(name), dict(fields)]:
                return self._instance(_looked_up(self._parameter_classes, name, "struct"), fields)
            case "enum", [str(name), str(member)]:
                return _looked_up(self._parameter_classes, name, "enum").__members__[member]
            case "dtype", _:
                return dtype_named(content)
            case "scalar_type", _:
                return dtype_named(content).type
            case "class", str(name):
                return _looked_up(_CLASSES, name, "class")
            case "device", str(name):
                return Device(name)
            case "slice" | "range", [_, _, _]:
                return (slice if tag == "slice" else range)(*self.decode(content))
            case "ellipsis", None:
                return ...
            case "float", str(digits):
                return struct.unpack(">d", bytes.fromhex(digits))[0]
            case "complex", [_, _]:
                return complex(*self.decode(content))
            case "bytes", str(digits):
                return bytes.fromhex(digits)
            case _, list() if tag in _COLLECTIONS or tag in _MAPPINGS:
                return (_COLLECTIONS | _MAPPINGS)[tag](self.decode(content))
            case "record", [str(name), list(pairs)]:
                return _record(name, self.decode(pairs))
            case "spec", [list(shape), dtype, str(device)]:
                return Spec(self.decode(shape), dtype_named(dtype), Device(device))
            case "output", int(node):
                return Output(node)
            case "foreign", int(index) if self._foreign:
                return self._foreign[index]
            case "foreign_tuple", [kind, list(items)] if self._foreign:
                return self.decode(kind)._make(self.decode(items))
        raise ValueError(f"no value is written as {tag!r} with {content!r}")

    def _instance(self, kind: Any, fields: dict[str, Any]) -> Any:
        values = {name: self.decode(value) for name, value in fields.items()}
        check_fields(kind, values)
        return kind(**values)


def _looked_up(table: dict[str, Any], name: str, what: str) -> Any:
    if name not in table:
        raise ValueError(f"there is no {what} {name!r}; a newer mgbcore may have written the file")
    return table[name]

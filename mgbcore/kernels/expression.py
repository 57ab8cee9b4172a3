"""What a map computes. An operation is a NumPy ufunc, or one of those defined here."""

from collections.abc import Callable
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.symbols import decide, derive
from mgbcore._ext.regions import Apply as Apply
from mgbcore._ext.regions import Region as Region

DType: TypeAlias = np.dtype[Any]
Expression: TypeAlias = Region | Apply

# The most that one kernel's expression may have.
MAX_MAP_SOURCES = 31
MAX_MAP_OPERATIONS = 64
MAX_PACKED_BYTES = 16

_NOWHERE = 1 << 61
_WORK_TO_TELL_APART = 1000  # past this NumPy gives up, and answers that the regions may meet


class Primitive(Enum):
    CAST = "cast"
    BITCAST = "bitcast"  # the same bytes, as another dtype of the same size
    COMPLEX = "complex"  # (real part, imaginary part)
    IMAG = "imag"
    PACK = "pack"  # the bytes of its arguments, side by side in one item
    SELECT = "select"  # (condition, if true, if false)
    SPREAD = "spread"  # its argument, written out as a run even where it is a scalar

    __hash__ = object.__hash__  # Enum's own hash is slow, being Python


class Check(NamedTuple):
    """An operation on (value, failed) that gives the value, or raises if any `failed` is true."""

    error: type[Exception]
    message: str


class Constant(NamedTuple):
    """An operation on nothing that gives the item with these bytes."""

    item: bytes


class Call(NamedTuple):
    """An operation that gives one result of a ufunc which has several, or which is not NumPy's."""

    ufunc: np.ufunc
    results: tuple[DType, ...]
    position: int
    # If its library can be asked to warn or raise, this says whether the calling thread has asked.
    reports_errors: Callable[[], bool] | None = None
    may_raise: bool = False  # or warn, even unasked
    runs_on_gpu: bool = True


class Part(NamedTuple):
    """An operation that gives back the argument of a `PACK` with this number and byte offset."""

    number: int
    offset: int


_CHEAP = {
    *Primitive, np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square, np.maximum,
    np.minimum, np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal,
}  # fmt: skip


def is_cheap(part: Apply) -> bool:
    """Whether it takes far less time than moving its result to memory and back."""
    is_listed = type(part.operation) is not Constant and part.operation in _CHEAP
    return is_listed and part.dtype.char not in "eFD"


def can_raise(part: Apply) -> bool:
    operation = part.operation
    return type(operation) is Check or (type(operation) is Call and operation.may_raise)


def cast(value: Expression, dtype: DType) -> Expression:
    return value if value.dtype == dtype else Apply(Primitive.CAST, (value,), dtype)


def constant(value: complex, dtype: DType) -> Apply:
    return Apply(Constant(derive(_item, value, dtype)), (), dtype)


def _item(value: complex, dtype: DType) -> bytes:
    return np.array(value, dtype).tobytes()


def is_in_step(source: Region, target: Region) -> bool:
    """Whether a map reads each element of a source at the offset where it writes the target."""
    read, written = source.aligned(target.layout), target.aligned(target.layout)
    return (read.layout, read.offset) == (written.layout, written.offset)


def are_apart(one: Region, other: Region) -> bool:
    """Whether two regions, taken to lie in one buffer, surely have no element in common."""
    (low, high), (other_low, other_high) = one.span, other.span
    if high <= other_low or other_high <= low:
        return True
    return decide(_never_meet, one.layout, other.layout, other.offset - one.offset)


def _never_meet(one: TensorLayout, other: TensorLayout, distance: int) -> bool:
    """Asks NumPy, about two arrays of bytes with these strides at an address that is never read."""
    first, second = (
        np.asarray(SimpleNamespace(__array_interface__={
            "version": 3, "typestr": "|u1", "shape": x.shape, "strides": x.stride,
            "data": (_NOWHERE + start, True),
        }))
        for x, start in ((one, 0), (other, distance))
    )  # fmt: skip
    return not np.may_share_memory(first, second, max_work=_WORK_TO_TELL_APART)  # type: ignore[arg-type]

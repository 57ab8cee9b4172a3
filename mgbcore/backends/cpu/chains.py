"""Finds the parts of an expression that can be computed in registers, and writes their links.

A *chain* is such a part. It has one running value, which each *link* changes, perhaps with one or
two operands. A value that is needed later is saved in a *slot*.
"""

from collections import Counter, defaultdict
from functools import cache
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy._core.umath import clip  # type: ignore[attr-defined]

from mgbcore.kernels.expression import Apply, DType, Expression, Primitive, Region

# A name in `loops.LINKS`, and its operands: the numbers of arguments, or `~number` for slots.
Link: TypeAlias = tuple[str, tuple[int, ...]]


class Chain(NamedTuple):
    links: list[Link]
    arguments: list[Expression]


_UNARY: dict[object, str] = {
    np.negative: "negate", np.absolute: "absolute", np.fabs: "absolute", np.square: "square",
    np.sqrt: "square root", np.reciprocal: "reciprocal", np.logical_not: "not", np.invert: "not",
}  # fmt: skip
# Each ufunc's link if the running value is its left operand, and if it is its right.
_BINARY: dict[object, tuple[str, str]] = {
    np.add: ("add", "add"),
    np.subtract: ("subtract", "subtract from"),
    np.multiply: ("multiply", "multiply"),
    np.divide: ("divide", "divide into"),
    np.maximum: ("maximum", "maximum reflected"),
    np.minimum: ("minimum", "minimum reflected"),
    np.less: ("less", "greater"),
    np.less_equal: ("less equal", "greater equal"),
    np.greater: ("greater", "less"),
    np.greater_equal: ("greater equal", "less equal"),
    np.equal: ("equal", "equal"),
    np.not_equal: ("not equal", "not equal"),
    **dict.fromkeys((np.logical_and, np.bitwise_and), ("and", "and")),
    **dict.fromkeys((np.logical_or, np.bitwise_or), ("or", "or")),
}
_ON_TRUTHS = {
    np.logical_not,
    np.invert,
    np.logical_and,
    np.bitwise_and,
    np.logical_or,
    np.bitwise_or,
}
_ONLY_ON_FLOATS = {np.divide, np.reciprocal}
_CHAINED = set(map(np.dtype, ("float32", "float64", "int32", "int64")))
_WIDENED = set(map(np.dtype, ("bool", "uint8")))  # a chain of any dtype can start from these


def is_scalar(value: Expression) -> bool:
    return isinstance(value, Region) and value.layout.span == (0, 1)


def find_chains(operations: tuple[Apply, ...]) -> dict[Apply, Chain | None]:
    """Maps the last operation of each chain to the chain, and each of its others to None.

    An operation joins a chain if nothing outside that reads it. Work on scalars stays out of longer
    chains, which would repeat it for every item.
    """
    readers: defaultdict[Expression, list[Apply]] = defaultdict(list)
    scalars: set[Expression] = set()
    for part in operations:
        for argument in part.arguments:
            readers[argument].append(part)
        if all(x in scalars or is_scalar(x) for x in part.arguments):
            scalars.add(part)
    last_of: dict[Apply, Apply] = {}
    members: defaultdict[Apply, list[Apply]] = defaultdict(list)
    for part in filter(_has_link, reversed(operations)):
        lasts = {last_of.get(reader) for reader in readers[part]}
        last = lasts.pop() if len(lasts) == 1 else None
        if last is None or not _suits(part, last.dtype) or (part in scalars) != (last in scalars):
            last = part
        if last.dtype != bool:
            last_of[part] = last
            members[last].append(part)
    chains: dict[Apply, Chain | None] = dict.fromkeys(last_of)
    return chains | {last: _Writer(own[::-1]).chain() for last, own in members.items()}


def _has_link(part: Apply) -> bool:
    operation, dtypes = part.operation, {x.dtype for x in part.arguments}
    if operation is Primitive.CAST:
        return part.dtype in _CHAINED and dtypes <= _WIDENED
    if operation is Primitive.SELECT:
        return part.dtype in _CHAINED
    if not isinstance(operation, np.ufunc) or len(dtypes) > 1:
        return False
    (dtype,) = dtypes
    if operation in _ON_TRUTHS:
        return dtype.kind == "b"
    if dtype not in _CHAINED or (dtype.kind != "f" and operation in _ONLY_ON_FLOATS):
        return False
    if operation is clip:
        return all(map(is_scalar, part.arguments[1:])) and _breaks_ties_as_we_do(clip, dtype)
    if operation in (np.maximum, np.minimum):
        return _breaks_ties_as_we_do(operation, dtype)
    return operation in _UNARY or operation in _BINARY


@cache
def _breaks_ties_as_we_do(ufunc: np.ufunc, dtype: DType) -> bool:
    """Whether NumPy picks the same of two zeros as the links do. That depends on the CPU."""
    zeros = np.resize(np.array([0.0, -0.0], dtype), 131)
    if ufunc is clip:
        picks = [clip(zeros, limit, limit) for limit in zeros[:2]]
    else:
        picks = [ufunc(-zeros, zeros)]
    return all(pick.tobytes() == zeros.tobytes() for pick in picks)


def _suits(part: Apply, dtype: DType) -> bool:
    """Whether all the numbers that an operation reads or gives are of a chain's dtype."""
    return all(x.dtype == dtype for x in (part, *part.arguments) if x.dtype not in _WIDENED)


class _Writer:
    """Writes the links of one chain, whose operations are given with arguments first."""

    def __init__(self, members: list[Apply]) -> None:
        self._last = members[-1]
        self._heights: dict[Expression, int] = {}  # of the members
        for part in members:
            self._heights[part] = 1 + max(map(self._height, part.arguments))
        self._reads_left = Counter(x for part in members for x in part.arguments)
        self._links: list[Link] = []
        self._arguments: dict[Expression, int] = {}
        self._slots: dict[Expression, int] = {}
        self._running: Expression | None = None

    def chain(self) -> Chain:
        self._compute(self._last)
        return Chain(self._links, list(self._arguments))

    def _height(self, value: Expression) -> int:
        return self._heights.get(value, 0)

    def _is_operand(self, value: Expression) -> bool:
        """Whether a link can take the value as it is."""
        is_argument = value not in self._heights and value.dtype == self._last.dtype
        return is_argument or value in self._slots

    def _link(self, name: str, *operands: Expression) -> None:
        self._links.append((name, tuple(map(self._read, operands))))
        self._running = None

    def _argument(self, value: Expression) -> int:
        return self._arguments.setdefault(value, len(self._arguments))

    def _read(self, value: Expression) -> int:
        """The value's number as an operand. Its slot is free after its last read."""
        self._reads_left[value] -= 1
        if value not in self._slots:
            return self._argument(value)
        return ~(self._slots[value] if self._reads_left[value] else self._slots.pop(value))

    def _save(self, value: Expression) -> None:
        """Makes the value one that a link can take."""
        if self._is_operand(value):
            return
        self._compute(value)
        self._slots[value] = next(x for x in count() if x not in self._slots.values())
        self._links.append(("save", (~self._slots[value],)))
        self._running = value

    def _start_with(self, value: Expression) -> None:
        """Makes the value the running one, as one of its reads."""
        if self._reads_left[value] > 1:
            self._save(value)
        if self._running == value:
            self._read(value)
        elif self._is_operand(value):
            self._link("start", value)
        else:
            self._compute(value)

    def _compute(self, value: Expression) -> None:
        if isinstance(value, Region) or value not in self._heights:
            self._links.append(("start from truths", (self._argument(value),)))
            self._running = None
            return
        first, *others = value.arguments
        if value.operation is Primitive.CAST and first.dtype == np.uint8:
            self._link("start from bytes", first)
        elif value.operation is Primitive.SELECT:
            for choice in sorted(others, key=self._height, reverse=True):
                self._save(choice)
            self._start_with(first)
            self._link("select", *others)
        elif value.operation is clip:
            self._start_with(first)
            self._link("maximum reflected", others[0])
            self._link("minimum reflected", others[1])
        elif others:
            self._combine(value.operation, first, *others)
        else:
            self._start_with(first)
            self._link(
                "as number" if value.operation is Primitive.CAST else _UNARY[value.operation]
            )

    def _combine(self, ufunc: object, left: Expression, right: Expression) -> None:
        if ufunc is np.multiply and left == right:
            self._reads_left[left] -= 1
            self._start_with(left)
            self._link("square")
        elif ufunc in (np.add, np.subtract) and (factors := self._factors(right)):
            self._start_with(left)
            self._link("add product" if ufunc is np.add else "subtract product", *factors)
        elif ufunc is np.add and (factors := self._factors(left)):
            self._start_with(right)
            self._link("add product", *factors)
        else:
            # Saving the taller side first keeps the fewest slots in use.
            if not (self._is_operand(left) or self._is_operand(right)):
                self._save(max(left, right, key=self._height))
            is_reflected = not self._is_operand(right)
            self._start_with(right if is_reflected else left)
            self._link(_BINARY[ufunc][is_reflected], left if is_reflected else right)

    def _factors(self, value: Expression) -> tuple[Expression, ...]:
        """The factors of a product that a link can form by itself, or else none."""
        if isinstance(value, Region) or value not in self._heights or value in self._slots:
            return ()
        is_product = value.operation is np.multiply and self._reads_left[value] == 1
        return value.arguments if is_product and all(map(self._is_operand, value.arguments)) else ()

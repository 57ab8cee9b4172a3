"""`einsum`, computed as matrix products of two operands at a time, in a cheap order."""

import math
import re
import string
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple, TypeAlias

from mgbcore._ext.core.symbols import decide
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.spec import Lengths, Shape
from mgbcore.ops.elementwise.selection import unless, where
from mgbcore.ops.movement.rearranging import Diagonal
from mgbcore.ops.products import contracted
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.axes import moveaxis
from mgbcore.ops.views.base import broadcast_to, viewed

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_GUESSED_LENGTH = 1000  # of an open axis
_SHORTEST_LONG_LOOP = 1 << 20
_MOST_SEARCHED_IN_FULL = 5  # operands; more are paired greedily until so many are left

# Each pair has two positions in the list of operands. They leave it, and their product is appended.
_Order: TypeAlias = tuple[tuple[int, int], ...]


class _Step(NamedTuple):
    cost: int  # its multiplications, and the elements that it stores
    size: int
    pair: tuple[int, int]


class _Term(NamedTuple):
    x: Tensor
    labels: str


def einsum(subscripts: str, *operands: Tensor) -> Tensor:
    shapes = [x.shape for x in operands]
    labels, wanted = _parse(subscripts, shapes)
    _check_lengths(subscripts, shapes, labels)
    terms = list(map(_on_diagonals, operands, labels))
    for number, term in enumerate(terms):
        others = "".join(other.labels for other in terms if other is not term)
        terms[number] = _summed_down(term, wanted + others)
    order: _Order = ((0, 1),) * (len(terms) - 1)
    if len(terms) > 2:
        order = decide(_cheap_order, [x.shape for x, _ in terms], [x for _, x in terms], wanted)
    for first, second in order:
        right, left = terms.pop(second), terms.pop(first)
        terms.append(_product(left, right, wanted + "".join(term.labels for term in terms)))
    ((x, own),) = terms
    return x.transpose([own.index(label) for label in wanted])


def _on_diagonals(x: Tensor, labels: str) -> _Term:
    """A view with one axis for each label."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        label = repeated[0]
        x = moveaxis(x, (labels.index(label), labels.rindex(label)), (-2, -1))
        *_, rows, columns = lengths_of(x)
        message = f"einsum: the axes that one operand labels {label!r} must have the same length"
        checked = unless(rows != columns, columns, ValueError, message)
        # The slice makes a graph wait for the check of open lengths.
        x = viewed(x[..., :checked] if isinstance(checked, Tensor) else x, Diagonal(0))
        before, _, after = labels.replace(label, "", 1).rpartition(label)
        labels = before + after + label
    return _Term(x, labels)


def _summed_down(term: _Term, needed: str) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    return _Term(reductions.sum(x, axis=axes, dtype=x.dtype) if axes else x, kept)


def _product(left: _Term, right: _Term, needed: str) -> _Term:
    (x, labels), (other, others) = left, right
    pairs = {own: (labels.index(own), others.index(own)) for own in labels if own in others}
    shared = [label for label in pairs if label in needed]
    summed = [pair for label, pair in pairs.items() if label not in needed]
    x, other = _stretched(x, other, summed), _stretched(other, x, [p[::-1] for p in summed])
    free = [label for label in labels + others if label not in pairs]
    product = contracted("einsum", x, other, [pairs[label] for label in shared], summed)
    return _Term(product, "".join(shared + free))


def _cheap_order(shapes: Sequence[Lengths], terms: list[str], wanted: str) -> _Order:
    lengths = _lengths_by_label(shapes, terms)
    return tuple(step.pair for step in _cheap_steps(list(map(set, terms)), wanted, lengths))


def _lengths_by_label(shapes: Sequence[Lengths], terms: list[str]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for shape, labels in zip(shapes, terms, strict=True):
        for label, length in zip(labels, shape, strict=True):
            lengths[label] = max(
                lengths.get(label, 0), _GUESSED_LENGTH if length is None else length
            )
    return lengths


def _cheap_steps(terms: list[set[str]], wanted: str, lengths: dict[str, int]) -> list[_Step]:
    options = []
    for pair in combinations(range(len(terms)), 2):
        rest = [labels for number, labels in enumerate(terms) if number not in pair]
        joined = terms[pair[0]] | terms[pair[1]]
        kept = joined & set(wanted).union(*rest)
        products, size = (math.prod(lengths[label] for label in x) for x in (joined, kept))
        options.append((_Step(products + size, size, pair), [*rest, kept]))
    if len(terms) > _MOST_SEARCHED_IN_FULL:
        options = [min(options, key=lambda option: option[0])]
    found = ([step, *_cheap_steps(left, wanted, lengths)] for step, left in options)
    return min(found, key=lambda steps: sum(step.cost for step in steps), default=[])


@lru_cache(maxsize=256)
def gains_by_order(subscripts: str, *shapes: Shape) -> bool:
    """Whether our order saves most of a long loop over all labels, and stores nothing larger than
    an operand or the result."""
    terms, wanted = _parse(subscripts, shapes)
    lengths = _lengths_by_label(shapes, terms)
    if (loop := math.prod(lengths.values())) < _SHORTEST_LONG_LOOP:
        return False
    steps = _cheap_steps(list(map(set, terms)), wanted, lengths)
    largest = max(steps[-1].size, *map(math.prod, shapes))
    return 4 * sum(x.cost for x in steps) <= loop and all(x.size <= largest for x in steps)


def _parse(subscripts: str, shapes: Sequence[Lengths]) -> tuple[list[str], str]:
    """A label for each axis of each operand and of the result. Digits stand for an ellipsis."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")

    if len(terms) != len(shapes):
        raise _unfit("each operand needs one term", subscripts, shapes)
    if not all(re.fullmatch(_TERM, x) for x in (*terms, result)):
        raise _unfit("a term has only letters and at most one '...'", subscripts, shapes)
    unnamed = [len(x) - len(term.replace("...", "")) for term, x in zip(terms, shapes, strict=True)]
    if any(
        count < 0 or (count and "..." not in term)
        for count, term in zip(unnamed, terms, strict=True)
    ):
        raise _unfit("a term needs a label for each axis, or '...'", subscripts, shapes)
    spare = (string.digits + string.punctuation)[: max(unnamed)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in string.ascii_letters if given.count(x) == 1))
    wanted = result.replace("...", spare)
    terms = [
        term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, unnamed, strict=True)
    ]
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set("".join(terms)):
        raise _unfit("the result takes operands' labels, each at most once", subscripts, shapes)
    if not set(spare) <= set(wanted):
        raise _unfit("the result needs '...' for the axes that have no label", subscripts, shapes)
    return terms, wanted


def _check_lengths(subscripts: str, shapes: Sequence[Lengths], terms: list[str]) -> None:
    """Checks the known lengths. The products check the open ones, when the graph runs."""
    seen: dict[str, int] = {}
    for shape, labels in zip(shapes, terms, strict=True):
        for label, length in zip(labels, shape, strict=True):
            if length is None or seen.setdefault(label, length) == length or length == 1:
                continue
            if seen[label] != 1:
                axes = f"the axes labelled {label!r}" if label.isalpha() else "the axes of '...'"
                raise _unfit(f"{axes} must broadcast together", subscripts, shapes)
            seen[label] = length


def _unfit(rule: str, subscripts: str, shapes: Sequence[Lengths]) -> ValueError:
    listed = ", ".join(str(tuple(shape)) for shape in shapes)
    return ValueError(f"einsum: {rule}; got {subscripts!r} for shapes {listed}")


def _stretched(x: Tensor, other: Tensor, pairs: list[tuple[int, int]]) -> Tensor:
    """Broadcasts the summed axes of `x` that have length 1 to those of `other`, as NumPy does."""
    pairs = [(a, b) for a, b in pairs if x.shape[a] in (1, None) and other.shape[b] != 1]
    if not pairs:
        return x
    lengths, other_lengths = list(lengths_of(x)), lengths_of(other)
    for own, theirs in pairs:
        length, wanted = lengths[own], other_lengths[theirs]
        are_open = x.shape[own] is None and other.shape[theirs] is None
        lengths[own] = where(length == 1, wanted, length) if are_open else wanted
    return broadcast_to(x, lengths)

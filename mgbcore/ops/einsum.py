"""`einsum`, computed as one matrix product for each operand after the first."""

import re
import string

from mgbcore._ext.core.tensor import Tensor
from mgbcore.ops.elementwise.selection import where
from mgbcore.ops.products import contracted
from mgbcore.ops.reductions import base as reductions
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.views.base import broadcast_to

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


def einsum(subscripts: str, *operands: Tensor) -> Tensor | None:
    """Contracts the operands from left to right.

    It returns None if an operand repeats a label, since diagonals are not supported.
    """
    terms, wanted = _parse(subscripts, operands)
    if any(len(set(term)) < len(term) for term in terms):
        return None
    x, labels = _summed_down(operands[0], terms[0], wanted + "".join(terms[1:]))
    for number in range(1, len(operands)):
        later = wanted + "".join(terms[number + 1 :])
        other, others = _summed_down(operands[number], terms[number], later + labels)
        pairs = {own: (labels.index(own), others.index(own)) for own in labels if own in others}
        shared = [label for label in pairs if label in later]
        summed = [pair for label, pair in pairs.items() if label not in later]
        x, other = _stretched(x, other, summed), _stretched(other, x, [p[::-1] for p in summed])
        x = contracted(x, other, [pairs[label] for label in shared], summed)
        labels = "".join(shared + [label for label in labels + others if label not in pairs])
    return x.transpose([labels.index(label) for label in wanted])


def _parse(subscripts: str, operands: tuple[Tensor, ...]) -> tuple[list[str], str]:
    """A label for each axis of each operand and of the result. Digits stand for an ellipsis."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")

    def error() -> ValueError:
        shapes = [x.shape for x in operands]
        return ValueError(f"einsum: {subscripts!r} does not fit operands of shapes {shapes}")

    if len(terms) != len(operands) or not all(re.fullmatch(_TERM, x) for x in (*terms, result)):
        raise error()
    unnamed = [
        x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)
    ]
    if any(
        count < 0 or (count and "..." not in term)
        for count, term in zip(unnamed, terms, strict=True)
    ):
        raise error()
    spare = (string.digits + string.punctuation)[: max(unnamed)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in string.ascii_letters if given.count(x) == 1))
    wanted = result.replace("...", spare)
    terms = [
        term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, unnamed, strict=True)
    ]
    if len(set(wanted)) < len(wanted) or not set(spare) <= set(wanted) <= set("".join(terms)):
        raise error()
    return terms, wanted


def _summed_down(x: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    return reductions.sum(x, axis=axes, dtype=x.dtype) if axes else x, kept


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

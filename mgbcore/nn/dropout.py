"""Dropout, as one map that needs no stored mask.

The element at row-major position `i` is decided by output `i` of SplitMix64 started from a random
key. That generator's state is `key + i * _GAMMA`, a sum of one term for each axis, so small
broadcast vectors give every element its state in any loop order and on any device.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from mgbcore._ext.core.axes import common_order, dense
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply, derived_tensor
from mgbcore.dispatch.builtin import Builtin, Value
from mgbcore.dispatch.operator import ArrayLike, Gradients
from mgbcore.dispatch.spec import Spec, broadcasts_to
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.expression import Apply, Expression, Primitive, Region, cast, constant
from mgbcore.kernels.kernel import Kernel
from mgbcore.kernels.records import record
from mgbcore.ops.checks import as_fixed_number
from mgbcore.ops.copies import converted
from mgbcore.ops.creation import arange
from mgbcore.ops.randomness import random_key
from mgbcore.ops.shapes import lengths_of

_STATE = np.dtype(np.uint64)
_GAMMA = 0x9E3779B97F4A7C15
# SplitMix64's last shift is left out: it does not change the 31 highest bits.
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LONGEST_TERM = 1 << 14  # in elements; a term takes 8 bytes for each
_MOST_TERMS = 8
_SHORTEST_ROW = 16


@record
class Dropout(Builtin):
    """Drops elements of `x`. Each one's generator state is the key plus the broadcast terms."""

    drop_prob: float
    inputs = ("x", "key", "*terms")
    broadcasts = False

    def infer(self, *inputs: Spec) -> Spec:
        x, *terms = inputs
        if x.dtype.kind != "f":
            raise TypeError(f"dropout: needs float16, float32 or float64, got {x.dtype}")
        if not 0 <= self.drop_prob < 1:
            raise ValueError(f"dropout: needs 0 <= drop_prob < 1, got {self.drop_prob}")
        fit = all(term.dtype == _STATE and broadcasts_to(term.shape, x.shape) for term in terms)
        if not fit or len(terms) > 1 + _MOST_TERMS:
            raise ValueError(
                f"dropout: a key and up to {_MOST_TERMS} terms must be uint64 and broadcast to "
                f"{x.shape}, got {terms}"
            )
        return Spec(x.shape, x.dtype)

    def arrange(self, result: Spec, *inputs: TensorLayout) -> TensorLayout:
        return dense(result.shape, result.dtype, common_order(result.shape, inputs[:1]))

    def is_contiguous(self, *inputs: Value) -> bool:
        return inputs[0].is_contiguous or len(inputs[0].spec.shape) <= 1

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        x, *terms = inputs
        bits = reduce(lambda a, b: _on_states(np.add, a, b), list[Expression](terms))
        for shift, factor in _ROUNDS:
            shifted = _on_states(np.right_shift, bits, constant(shift, _STATE))
            mixed = _on_states(np.bitwise_xor, bits, shifted)
            bits = _on_states(np.multiply, mixed, constant(factor, _STATE))
        threshold = constant(int(self.drop_prob * 2**64), _STATE)
        is_dropped = Apply(np.less, (bits, threshold), np.dtype(bool))
        wide = np.promote_types(x.dtype, np.float32)
        scaled = Apply(np.multiply, (cast(x, wide), constant(1 / (1 - self.drop_prob), wide)), wide)
        return [Map(result, Apply(Primitive.SELECT, (is_dropped, constant(0, wide), scaled), wide))]

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        return [apply(self, upstream, *inputs[1:])]


def _on_states(ufunc: np.ufunc, *operands: Expression) -> Expression:
    return Apply(ufunc, operands, _STATE)


def dropout(
    inp: ArrayLike, /, drop_prob: float, training: bool = True, *, rng: Any = None
) -> Tensor:
    """Makes each element 0 with probability `drop_prob`, and scales the rest to keep the mean.

    `rng` is a seed or a `numpy.random.Generator`; None draws from the system. A compiled function
    makes a new mask on every call, unless `rng` is a seed.
    """
    x, operator = as_tensor(inp), Dropout(as_fixed_number("dropout", "drop_prob", drop_prob))
    operator.infer(Spec(x.shape, x.dtype))
    if not training or not operator.drop_prob:
        return x
    rows = _as_rows(x)
    result = apply(operator, rows, random_key("dropout", rng), *_position_terms(rows))
    return result if rows is x else result.reshape(x.shape)


def _as_rows(x: Tensor) -> Tensor:
    """Reshapes `x` to a matrix if it has a long axis, whose term would be as long."""
    if not (x._has_layout and x.layout.is_contiguous and max(x.shape, default=0) > _LONGEST_TERM):
        return x
    width = max(math.gcd(x.size, _LONGEST_TERM), math.gcd(x.size, 10_000))
    return x.reshape(x.size // width, width) if width >= _SHORTEST_ROW else x


def _position_terms(x: Tensor) -> list[Tensor]:
    """Tensors whose sum is each element's row-major position times _GAMMA."""
    if 0 in x.shape:
        return []
    lengths, terms, end = lengths_of(x), list[Tensor](), x.ndim
    stride: Any = 1
    while end:
        # Short axes share a term, which keeps the loop's runs long.
        start, count = end - 1, lengths[end - 1]
        while start and None not in x.shape[start - 1 : end]:
            if count * lengths[start - 1] > _LONGEST_TERM:
                break
            start, count = start - 1, count * lengths[start - 1]
        term = _multiples(count, stride).reshape(*lengths[start:end], *[1] * (x.ndim - end))
        terms.append(terms.pop() + term if len(terms) == _MOST_TERMS else term)
        end, stride = start, stride * count
    return terms


def _multiples(count: Any, stride: Any) -> Tensor:
    """The first `count` multiples of `stride * _GAMMA`."""
    if isinstance(count, int) and count > _LONGEST_TERM:
        # A compiled function would otherwise keep 8 bytes for each element of a long axis.
        rows = _multiples(-(-count // _LONGEST_TERM), stride * _LONGEST_TERM)
        return (rows[:, None] + _multiples(_LONGEST_TERM, stride)).reshape(-1)[:count]
    if isinstance(count, int) and isinstance(stride, int):
        return derived_tensor(_known_multiples, count, stride)
    return converted(arange(count) * stride, _STATE) * _GAMMA


def _known_multiples(count: int, stride: int) -> Tensor:
    return as_tensor(np.arange(count, dtype=_STATE) * np.uint64(stride * _GAMMA % 2**64))

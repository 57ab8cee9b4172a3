"""Rules for the routines that a plain rule would not serve: partitions, histograms and the like."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.signatures import Growth, Rule
from mgbcore._ext.capture.stand_ins import is_pending
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.twins.watcher import method_named
from mgbcore.capture.attributes import must_record
from mgbcore.capture.names import name_of
from mgbcore.capture.probing import LONGEST
from mgbcore.ops.einsum import gains_by_order
from mgbcore.ops.routines.interpolation import are_in_order
from mgbcore.ops.routines.segments import ASSOCIATIVE
from mgbcore.tracing.traced import TracedTensor

_NOTHING, _FIRST, _AFTER_TWO = slice(0), slice(1), slice(2, None)


# Each of these makes a call in miniature, with an argument that fits a miniature's short axes.


def _at_first(function: Callable[..., Any], a: Any, kth: Any, *args: Any, **kwargs: Any) -> Any:
    return function(a, 0, *args, **kwargs)


def _from_first(function: Any, array: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    return function(array, [0] * min(len(indices), LONGEST), *args, **kwargs)


def _with_one_knot(x: Any, xp: Any, fp: Any, *args: Any, **kwargs: Any) -> Any:
    return np.interp(x, [0], np.asarray(fp)[:1])


def _in_order_of_bits(a: Any, /, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Packed, a miniature's axis would be too short to show this order."""
    shape = a.size if axis is None or not a.ndim else a.shape
    return np.empty(shape, np.uint8, "F" if a.flags.fnc else "C")


# A number that is passed as a 0-d array is an operand, so a new value needs no new plan.


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _as_number(operand: Any) -> Any:
    """The number that was passed as this array, or a traced tensor that promotes as one."""
    if not isinstance(operand, TracedTensor):
        return operand if _is_number(operand) else operand.item()
    operand._is_weak = True
    return operand


def _at_number(function: Callable[..., Any], a: Any, q: Any, *args: Any, **kwargs: Any) -> Any:
    return function(a, _as_number(q), *args, **kwargs)


def _quantile(function: Callable[..., Any]) -> Rule:
    name = name_of(function)
    general, for_number = Rule(name, function), Rule(name, partial(_at_number, function))

    def handler(deferrer: Deferring, a: Any, q: Any, *args: Any, **kwargs: Any) -> Any:
        are_numbers = _is_number(q) or (type(q) in (list, tuple) and all(map(_is_number, q)))
        rule = for_number if _is_number(q) else general
        return deferrer.defer(rule, a, np.asarray(q) if are_numbers else q, *args, **kwargs)

    return Rule(name, handler=handler)


def _between_numbers(a: Any, bins: Any, ends: Any, *others: Any) -> Any:
    return np.histogram(a, bins, (_as_number(ends[0]), _as_number(ends[1])), *others)


_HISTOGRAM = Rule("np.histogram", np.histogram, rounds=True)
_HISTOGRAM_BETWEEN_NUMBERS = Rule("np.histogram", _between_numbers, rounds=True)


def _histogram(
    deferrer: Deferring, a: Any, bins: Any = 10, range: Any = None, density: Any = None,
    weights: Any = None,
) -> Any:  # fmt: skip
    has_edges = isinstance(bins, list | tuple) or getattr(bins, "ndim", 0) > 0
    # Between given edges only the weighted form runs in bands. The other is no faster than NumPy.
    if has_edges and weights is None and deferrer.memory_limit:
        weights = np.broadcast_to(np.int64(1), a.shape)
    elif has_edges and weights is None and not (must_record(deferrer) or isinstance(a, Tensor)):
        return NotImplemented
    if not (type(range) in (list, tuple) and len(range) == 2 and all(map(_is_number, range))):
        return deferrer.defer(_HISTOGRAM, a, bins, range, density, weights)
    ends = tuple(map(np.asarray, range))
    return deferrer.defer(_HISTOGRAM_BETWEEN_NUMBERS, a, bins, ends, density, weights)


_INTERP = Rule("np.interp", np.interp, miniature=_with_one_knot)


def _interp(
    deferrer: Deferring, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None,
    period: Any = None,
) -> Any:  # fmt: skip
    """Between knots that are out of order, each of NumPy's results depends on the one before."""
    is_known = not (is_pending(xp) or isinstance(xp, Tensor))
    if period is None and is_known and not are_in_order(np.asarray(xp)):
        return NotImplemented
    numbers = (np.asarray(y) if _is_number(y) else y for y in (left, right, period))
    return deferrer.defer(_INTERP, x, xp, fp, *numbers)


_EINSUM = Rule("np.einsum", np.einsum)


def _einsum(deferrer: Deferring, *args: Any, **kwargs: Any) -> Any:
    """Unless it is asked to optimise, NumPy runs one loop over all labels, which may be long."""
    subscripts, *operands = args
    is_plain = isinstance(subscripts, str) and len(operands) > 2 and not kwargs
    if is_plain and deferrer.may_round and all(isinstance(x, np.ndarray) for x in operands):
        is_wide = np.result_type(*(x.dtype for x in operands)).char in "fdFD"
        if is_wide and gains_by_order(subscripts, *(x.shape for x in operands)):
            return deferrer.try_to(lambda _: deferrer.defer(_EINSUM, *args))
    return deferrer.defer(_EINSUM, *args, **kwargs)


def _unless(is_better_in_numpy: Callable[..., bool], rule: Rule) -> Rule:
    """Leaves some calls of a rule to NumPy, where the choice is free."""

    def handler(deferrer: Deferring, a: Any, *args: Any, **kwargs: Any) -> Any:
        is_free = isinstance(a, np.ndarray) and not must_record(deferrer)
        if is_free and is_better_in_numpy(a, *args, **kwargs):
            return NotImplemented
        return deferrer.defer(rule, a, *args, **kwargs)

    return Rule(rule.name, handler=handler, written=_AFTER_TWO)


def _is_one_row(a: Any, kth: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> bool:
    """That cannot go in bands, and a program would hold its positions twice."""
    return bool(axis is None or a.size == a.shape[axis])


def _is_along_memory(a: Any, indices: Any, axis: int = 0, *args: Any, **kwargs: Any) -> bool:
    """Then NumPy's `reduceat` needs no help from the cache, and it keeps the GIL in a band."""
    return bool(abs(a.strides[axis]) <= a.itemsize or a.size == a.shape[axis])


def _is_on_bits(*args: Any, **kwargs: Any) -> bool:
    """NumPy packs or unpacks a whole array in less time than its bands would take to call it."""
    return True


def _rule(function: Any, written: slice = _NOTHING, **others: Any) -> Rule:
    return Rule(name_of(function), function, written=written, **others)


def _partition(function: Any, written: slice = _NOTHING, **others: Any) -> Rule:
    return _rule(function, written, miniature=partial(_at_first, function), **others)


_PARTITION, _ARGPARTITION = map(method_named, ("partition", "argpartition"))

RULES: dict[Any, Rule] = {
    # With `overwrite_input` these write to their first argument too.
    **{x: _rule(x, slice(None)) for x in (np.median, np.nanmedian)},
    **{x: _quantile(x) for x in (np.percentile, np.quantile)},
    **{x: _rule(x, rounds=True) for x in (np.convolve, np.correlate)},
    np.histogram: Rule("np.histogram", handler=_histogram, written=_NOTHING),
    **{
        x: _unless(_is_along_memory, _rule(x, miniature=partial(_from_first, x)))
        for x in (getattr(np, name).reduceat for name in ASSOCIATIVE)
    },
    np.partition: _partition(np.partition),
    _PARTITION: _partition(_PARTITION, _FIRST, follows_first=True),
    np.argpartition: _unless(_is_one_row, _partition(np.argpartition)),
    _ARGPARTITION: _unless(_is_one_row, _partition(_ARGPARTITION, follows_first=True)),
    **{
        x: _unless(_is_on_bits, _rule(x, miniature=_in_order_of_bits))
        for x in (np.packbits, np.unpackbits)
    },
    np.interp: Rule("np.interp", handler=_interp, written=_NOTHING),
    np.einsum: Rule("np.einsum", handler=_einsum, growth=Growth.BY_PRODUCT, written=_NOTHING),
}

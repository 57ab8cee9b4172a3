"""How the slices of a reduced axis add up to one result, when they run one after another."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mgbcore._ext.core import axes
from mgbcore._ext.core.layout import TensorLayout
from mgbcore.kernels.descriptions import Map, Reduce, SumOfProducts
from mgbcore.kernels.expression import Apply, DType, Expression, Primitive, Region, constant
from mgbcore.kernels.kernel import Kernel

NewBuffer: TypeAlias = Callable[[TensorLayout], Region]

MOST_CARRIED = 2
_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)
_MOST_UNCOMPENSATED = 16  # as in a leaf of NumPy's pairwise sum


class Accumulation(NamedTuple):
    """The kernels to run before the first slice and after the last.

    The *carried* regions hold what the slices need to know, apart from the target.
    """

    before: list[Kernel]
    carried: list[Region]
    after: list[Kernel]


def accumulation_of(kernel: Kernel, slices: int, new_buffer: NewBuffer) -> Accumulation:
    if isinstance(kernel, SumOfProducts) and not kernel.adds:
        return Accumulation([_filled(kernel.target, 0)], [], [])
    if not isinstance(kernel, Reduce):
        return Accumulation([], [], [])
    total, dtype = _without_repeats(kernel.target), kernel.value.dtype
    identity = _identity(kernel.ufunc, dtype)
    if kernel.finds_position:
        best, seen = new_buffer(_like(total, dtype)), new_buffer(TensorLayout((), _INT64))
        before = [_filled(total, 0), _filled(best, identity), _filled(seen, 0)]
        return Accumulation(before, [best, seen], [])
    if kernel.ufunc is not np.add or dtype.kind not in "fc" or slices <= _MOST_UNCOMPENSATED:
        return Accumulation([_filled(total, identity)], [], [])
    # What each addition rounds away is summed too, so that many slices lose no accuracy.
    lost = new_buffer(_like(total, dtype))
    mended = _where(Apply(np.isfinite, (lost,), _BOOL), _apply(np.add, total, lost), total)
    return Accumulation([_filled(total, 0), _filled(lost, 0)], [lost], [Map(total, mended)])


def accumulating(
    part: Kernel, axis: int, carried: list[Region], new_buffer: NewBuffer
) -> list[Kernel]:
    """The kernels that add one slice, which has been cropped from a kernel, to its target."""
    if isinstance(part, SumOfProducts):
        return [part.changed(adds=True)]
    if not isinstance(part, Reduce):
        return [part]
    total = _without_repeats(part.target)
    own = new_buffer(_like(total, part.value.dtype))
    kernels: list[Kernel] = [part.changed(target=_repeated(own, part), finds_position=False)]
    if part.finds_position:
        (best, seen), position = carried, new_buffer(_like(total, _INT64))
        winner = _where(_beats(part.ufunc, own, best), _apply(np.add, position, seen), total)
        return [
            *kernels,
            part.changed(target=_repeated(position, part)),
            Map(total, winner),
            Map(best, _apply(part.ufunc, best, own)),
            Map(seen, _apply(np.add, seen, constant(part.loop[axis], _INT64))),
        ]
    kernels += [Map(lost, _apply(np.add, lost, _rounding_error(total, own))) for lost in carried]
    return [*kernels, Map(total, _apply(part.ufunc, total, own))]


def _rounding_error(one: Expression, other: Expression) -> Expression:
    """Exactly what the sum of two floats lacks: Knuth's two-sum."""
    total = _apply(np.add, one, other)
    others_share = _apply(np.subtract, total, one)
    lost_of_one = _apply(np.subtract, one, _apply(np.subtract, total, others_share))
    return _apply(np.add, lost_of_one, _apply(np.subtract, other, others_share))


def _beats(ufunc: np.ufunc, new: Region, best: Region) -> Expression:
    """A tie goes to the earlier value, and so does a second NaN."""
    is_no_better = Apply(
        np.less_equal if ufunc is np.maximum else np.greater_equal, (new, best), _BOOL
    )
    is_number = Apply(np.equal, (best, best), _BOOL)
    return Apply(np.greater, (is_number, is_no_better), _BOOL)


def _identity(ufunc: np.ufunc, dtype: DType) -> Any:
    if ufunc.identity is not None:
        return ufunc.identity
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
        return lowest if ufunc is np.maximum else highest
    if dtype.kind == "b":
        return ufunc is np.minimum
    end = -np.inf if ufunc is np.maximum else np.inf
    return complex(end, end) if dtype.kind == "c" else end


def _without_repeats(target: Region) -> Region:
    shape, stride = target.layout.shape, target.layout.stride
    kept = [length if step else 1 for length, step in zip(shape, stride, strict=True)]
    return target.viewed(TensorLayout(kept, target.dtype, stride))


def _repeated(region: Region, kernel: Reduce) -> Region:
    return region.aligned(kernel.target.layout)


def _like(region: Region, dtype: DType) -> TensorLayout:
    return axes.dense(region.layout.shape, dtype, axes.kept_order(region.layout))


def _filled(target: Region, value: Any) -> Kernel:
    return Map(target, constant(value, target.dtype))


def _apply(ufunc: np.ufunc, one: Expression, other: Expression) -> Apply:
    return Apply(ufunc, (one, other), one.dtype)


def _where(condition: Expression, one: Expression, other: Expression) -> Apply:
    return Apply(Primitive.SELECT, (condition, one, other), one.dtype)

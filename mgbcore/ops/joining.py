"""Joining tensors along an axis, and splitting one into views."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from mgbcore._ext.convert import as_target, as_tensor
from mgbcore._ext.dtypes import as_dtype
from mgbcore._ext.join import join
from mgbcore._ext.layout import integers, normalize_axis
from mgbcore._ext.tensor import Tensor
from mgbcore.device.expression import Region
from mgbcore.device.kernels import Kernel, Map
from mgbcore.ops.apply import apply, current_recorder
from mgbcore.ops.operator import ArrayLike, Operator, Spec
from mgbcore.ops.views import expand_dims

MAX_SECTIONS = 1 << 24


@dataclass(frozen=True)
class Concat(Operator):
    axis: int
    casts_into_out = True

    def infer(self, *inputs: Spec) -> Spec:
        first = inputs[0].shape
        if not first:
            raise ValueError("concat: at least 1 axis is needed, got shape ()")
        axis = normalize_axis(self.axis, len(first), self.name)
        for number, (shape, _) in enumerate(inputs):
            if (len(shape), shape[:axis], shape[axis + 1 :]) != (
                len(first), first[:axis], first[axis + 1 :],
            ):  # fmt: skip
                raise ValueError(
                    f"concat: shapes may differ along axis {axis} alone, "
                    f"got {first} for tensor 0 and {shape} for tensor {number}"
                )
        length = sum(x.shape[axis] for x in inputs)
        dtype = as_dtype(np.result_type(*dict.fromkeys(x.dtype for x in inputs)))
        return Spec((*first[:axis], length, *first[axis + 1 :]), dtype)

    def kernels(self, result: Region, *inputs: Region) -> Sequence[Kernel]:
        axis = self.axis % result.layout.ndim
        cuts = pairwise(accumulate((x.layout.shape[axis] for x in inputs), initial=0))
        return [Map(result.sliced(axis, *cut), x) for cut, x in zip(cuts, inputs, strict=True)]


def concat(
    arrays: Sequence[ArrayLike], /, *, axis: int | None = 0, out: ArrayLike | None = None
) -> Tensor:
    """The arrays one after another along `axis`, or their elements in one row for None."""
    tensors, target = _pieces("concat", arrays, out)
    if axis is None:
        tensors, axis = [x.reshape(-1) for x in tensors], 0
    axis = operator.index(axis)
    joined = None if current_recorder() else join(tensors, axis, False, target)
    return apply(Concat(axis), *tensors, out=target) if joined is None else joined


def stack(arrays: Sequence[ArrayLike], /, *, axis: int = 0, out: ArrayLike | None = None) -> Tensor:
    """Arrays of one shape, side by side along a new axis."""
    tensors, target = _pieces("stack", arrays, out)
    axis = normalize_axis(axis, tensors[0].ndim + 1, "stack")
    joined = None if current_recorder() else join(tensors, axis, True, target)
    if joined is not None:
        return joined
    for x in tensors:
        if x.shape != tensors[0].shape:
            raise ValueError(f"stack: shapes must be equal, got {tensors[0].shape} and {x.shape}")
    return apply(Concat(axis), *(expand_dims(x, axis) for x in tensors), out=target)


def _pieces(
    name: str, arrays: Iterable[ArrayLike], out: ArrayLike | None
) -> tuple[list[Tensor], Tensor | None]:
    tensors = list(map(as_tensor, arrays))
    if not tensors:
        raise ValueError(f"{name}: at least one array is needed")
    return tensors, None if out is None else as_target(out, name)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each position along `axis`."""
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim, "unstack")
    return tuple(x[(*[slice(None)] * axis, index, ...)] for index in range(x.shape[axis]))


def split(
    inp: ArrayLike,
    /,
    indices_or_sections: int | Sequence[int] | None = None,
    axis: int = 0,
    *,
    sizes: Sequence[int] | None = None,
    callback: Callable[[int], Sequence[int]] | None = None,
) -> list[Tensor]:
    """Consecutive views along `axis`, which may be empty.

    A number makes that many pieces, the first ones longer by one where they cannot be equal; with
    `callback`, their lengths are `callback(length of the axis)`. A sequence gives the positions to
    cut at, and `sizes` the pieces' lengths.
    """
    x = as_tensor(inp)
    axis = normalize_axis(axis, x.ndim, "split")
    length = x.shape[axis]
    if (indices_or_sections is None) == (sizes is None):
        raise ValueError("split: give either indices_or_sections or sizes")
    if sizes is None and np.ndim(indices_or_sections) == 0:  # type: ignore[arg-type]
        sizes = _section_sizes(operator.index(indices_or_sections), length, callback)  # type: ignore[arg-type]
    elif callback is not None:
        raise ValueError("split: a callback goes with a number of sections")
    if sizes is None:
        cuts = [0, *integers(indices_or_sections, "indices"), length]  # type: ignore[arg-type]
    else:
        sizes = integers(sizes, "sizes")
        if sum(sizes) != length or min(sizes, default=0) < 0:
            raise ValueError(f"split: sizes must not be negative and sum to {length}, got {sizes}")
        cuts = list(accumulate(sizes, initial=0))
    return [x[(*[slice(None)] * axis, slice(*cut))] for cut in pairwise(cuts)]


def _section_sizes(
    count: int, length: int, callback: Callable[[int], Sequence[int]] | None
) -> Sequence[int]:
    if not 1 <= count <= MAX_SECTIONS:
        raise ValueError(f"split: there must be 1 to {MAX_SECTIONS:,} sections, got {count}")
    if callback is None:
        return [length // count + (piece < length % count) for piece in range(count)]
    sizes = list(callback(length))
    if len(sizes) != count:
        raise ValueError(f"split: the callback must return {count} lengths, got {sizes}")
    return sizes

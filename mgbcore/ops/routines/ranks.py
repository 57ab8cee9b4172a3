"""The values that would stand at given positions, or *ranks*, if rows were sorted."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgbcore._ext.core.tensor import Tensor
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.operator import Gradients
from mgbcore.dispatch.spec import Spec, may_be_equal
from mgbcore.kernels.records import record
from mgbcore.ops.copies import zero_gradient
from mgbcore.ops.elementwise.base import refuse_bfloat16
from mgbcore.ops.elementwise.selection import clip
from mgbcore.ops.indexing.gather import ScatterAdd, along_axis, take_along_axis
from mgbcore.ops.library_calls import LibraryOperator
from mgbcore.ops.routines.base import BLOCK_SIZE, blocks, check_positions
from mgbcore.ops.shapes import lengths_of
from mgbcore.ops.sorting import argsort, sortable
from mgbcore.ops.views.base import broadcast_to

# NumPy has vector code for a sort and for a partition at one rank, but none for several ranks.
_LONGEST_SORTED_ROW, _MOST_PARTITIONS = 256, 4
_LONGEST_WIDENED_ROW = 4 * BLOCK_SIZE


@record
class Ranking(LibraryOperator, abstract=True):
    """The last `row_ndim` axes make one row, and give way to one axis with a value for each rank.

    A rank outside the row counts as its nearer end, and an empty row gives zeros.
    """

    row_ndim: int
    inputs = ("x", "ranks")
    scratch_per_element = 16

    def infer(self, *inputs: Spec) -> Spec:
        x, ranks = inputs
        refuse_bfloat16(self.name, x.dtype)
        if not 0 <= self.row_ndim <= len(x.shape):
            raise ValueError(f"{self.name}: shape {x.shape} has no last {self.row_ndim} axes")
        kept = x.shape[: len(x.shape) - self.row_ndim]
        check_positions(self.name, "each row's ranks", Spec(ranks.shape[-1:], ranks.dtype))
        if not may_be_equal(ranks.shape[:-1], () if self.tables else kept):
            raise ValueError(f"{self.name}: ranks of shape {ranks.shape} do not fit rows {kept}")
        return Spec((*kept, ranks.shape[-1]), x.dtype)

    def working_axes(self, ndim: int) -> Collection[int]:
        return (ndim - 1,)

    def call(self, xp: Any, out: Any, *inputs: Any) -> None:
        x, ranks = inputs
        length = math.prod(x.shape[out.ndim - 1 :])
        if not length:
            out[...] = 0
            return
        ranks = xp.minimum(xp.maximum(ranks, 0), length - 1)
        for key in blocks(xp, out.shape[:-1], length):
            own = ranks if self.tables else ranks[key].reshape(-1, out.shape[-1])
            out[key] = self.select(xp, x[key], length, own).reshape(out[key].shape)

    def select(self, xp: Any, block: Any, length: int, ranks: Any) -> Any:
        """A matrix with the values for each of the block's rows, which have this length."""
        raise NotImplementedError(f"{self.name} selects nothing")

    def gradient(self, upstream: Tensor, result: Tensor, *inputs: Tensor) -> Gradients:
        x, ranks = inputs
        lengths, kept = lengths_of(x), x.ndim - self.row_ndim
        length = math.prod(lengths[kept:])
        rows = x.reshape([*lengths[:kept], length])
        ranks = broadcast_to(clip(ranks, 0, length - 1), lengths_of(result))
        origins = take_along_axis(argsort(rows), ranks)
        scatter = ScatterAdd(along_axis(self.name, rows, origins, -1))
        return [apply(scatter, zero_gradient(rows), upstream, origins).reshape(lengths)]


@record
class OrderStatistics(Ranking):
    """All rows have the same ranks. A row that holds a NaN gives NaN for each of them.

    Where zeros of both signs tie, it gives the one that NumPy's partition does. With `any_zero`
    it may give either.
    """

    any_zero: bool = False
    tables = (1,)

    def select(self, xp: Any, block: Any, length: int, ranks: Any) -> Any:
        if xp is not np:
            return _with_nan_of_last(xp, _sorted_rows(xp, block, length), ranks)
        if block.dtype.char in "BH" and length >= BLOCK_SIZE * block.itemsize**2:
            return _by_counting(block, ranks)  # such a block is a single row
        is_float = block.dtype.kind == "f"
        # NaNs and zeros have several forms, so the way that they are chosen can show in the bits.
        rows = _for_vector_code(block, length)
        if rows is not None and not (is_float and np.isnan(rows.min())):
            found = _by_vector_code(rows, ranks)
            if self.any_zero or not is_float or found.all() or not _has_negative_zero(block):
                return found
        del rows
        rows = _as_rows(block, length)
        rows.partition([*ranks, -1] if block.dtype.kind in "fc" else ranks)
        return _with_nan_of_last(xp, rows, ranks)


class OrderStatisticsByRow(Ranking):
    """Each row has ranks of its own. NaN ranks above every number."""

    def select(self, xp: Any, block: Any, length: int, ranks: Any) -> Any:
        rows = _for_vector_code(block, length) if xp is np else None
        if rows is None:
            rows = _sorted_rows(xp, block, length)
        elif len(rows) == 1:
            return _by_vector_code(rows, ranks[0])
        else:
            rows.sort()
        return rows[xp.arange(len(ranks))[:, None], ranks]


def _for_vector_code(block: NDArray[Any], length: int) -> NDArray[Any] | None:
    """A copy of the rows in a dtype that NumPy sorts with vector code.

    None for complex numbers, and where a wider dtype would take much memory.
    """
    if block.dtype.kind == "c" or (block.itemsize < 4 and length > _LONGEST_WIDENED_ROW):
        return None
    wide = np.float32 if block.dtype.kind == "f" else np.int32
    return block.astype(block.dtype if block.itemsize >= 4 else wide, "C").reshape(-1, length)


def _as_rows(block: Any, length: int) -> Any:
    return block.copy("C").reshape(-1, length)


def _sorted_rows(xp: Any, block: Any, length: int) -> Any:
    rows = _as_rows(sortable(xp, block), length)
    rows.sort()
    return rows


def _with_nan_of_last(xp: Any, rows: Any, ranks: Any) -> Any:
    last = rows[:, -1:]
    return xp.where(last != last, last, rows[:, ranks])


def _by_counting(row: NDArray[Any], ranks: NDArray[Any]) -> NDArray[Any]:
    counts = np.zeros(1 << 8 * row.itemsize, np.int64)
    for key in blocks(np, row.shape):
        own = np.bincount(row[key].ravel("K"))
        counts[: len(own)] += own
    return counts.cumsum().searchsorted(ranks, "right")


def _by_vector_code(rows: NDArray[Any], ranks: NDArray[Any]) -> NDArray[Any]:
    wanted, length = sorted(set(ranks.tolist())), rows.shape[1]
    splits = [rank for rank in wanted if 0 < rank < length - 1 and rank - 1 not in wanted]
    if length <= _LONGEST_SORTED_ROW or not wanted or len(splits) > _MOST_PARTITIONS:
        rows.sort()
        return rows[:, ranks]
    columns = _by_partitions(rows, wanted)
    return np.stack([columns[rank] for rank in ranks.tolist()], -1)


def _by_partitions(rows: NDArray[Any], wanted: list[int]) -> dict[int, NDArray[Any]]:
    """Goes up through the ranks, each time on the part of the rows that is still unsettled."""
    columns, settled = {}, 0
    for rank in wanted:
        rest = rows[:, settled:]
        if rank in (settled, rows.shape[1] - 1):
            columns[rank] = np.fmin.reduce(rest, 1) if rank == settled else rest.max(1)
        else:
            rest.partition(rank - settled)
            columns[rank], settled = rows[:, rank], rank + 1
    return columns


def _has_negative_zero(x: NDArray[Any]) -> bool:
    """Its bits are those of the lowest integer."""
    bits = x.view(f"i{x.itemsize}")
    return bool(bits.min() == np.iinfo(bits.dtype).min)

"""Prepares the kernels that select by a mask. Its true entries are listed, and serve as indices."""

import math
from typing import Any

import numpy as np

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, at_address
from mgbcore.backends.cuda import driver
from mgbcore.backends.cuda.indexing import prepare_gather, prepare_unordered, updated
from mgbcore.backends.cuda.launch import Launch, Prepared, blocks_for, status
from mgbcore.backends.cuda.loops import axes_of, merged
from mgbcore.backends.cuda.maps import prepare_map
from mgbcore.kernels.descriptions import (
    Compact,
    Coordinates,
    Gather,
    Lookup,
    Map,
    MaskedScatter,
    Scatter,
)
from mgbcore.kernels.expression import Apply, Primitive, Region

_ENTRIES = 16  # of the mask, for each thread


class _Listing:
    """Writes `start` plus the offset in `counter` of each true entry, as int64 `step` apart."""

    def __init__(
        self, mask: Region, counter: TensorLayout, count: int, start: int = 0, step: int = 1
    ) -> None:
        loop = merged(axes_of(mask.layout, [Region(0, counter), mask]), 2)
        self._count, self._blocks = count, blocks_for(mask.layout.size, _ENTRIES)
        self._count_entries = Launch(
            "masks.cuh",
            f"count_entries<{_ENTRIES}>",
            ["loop", "counts", "mask"],
            pointers={"counts": "int64", "mask": "const bool8"},
            values={"loop": loop},
            blocks=self._blocks,
        )
        self._list_entries = Launch(
            "masks.cuh",
            f"list_entries<{_ENTRIES}>",
            ["status", "loop", "expected", "start", "step", "listed", "mask", "ends"],
            pointers={
                "status": "int",
                "listed": "int64",
                "mask": "const bool8",
                "ends": "const int64",
            },
            values={"loop": loop, "expected": count, "start": start, "step": step},
            blocks=self._blocks,
        )

    def __call__(self, listed: int, mask: Tensor) -> None:
        counts = driver.cupy.empty(self._blocks, np.int64)
        self._count_entries(counts.data.ptr, mask._address)
        ends = counts.cumsum()
        self._list_entries(status.cleared(), listed, mask._address, ends.data.ptr)
        if status.first_failure() is not None:
            raise ValueError(
                "indexing: a mask must have one true entry for each of the "
                f"{self._count} values along its axes"
            )


def prepare_coordinates(kernel: Coordinates) -> Prepared:
    mask, listed = kernel.sources[0], kernel.target.layout
    strides = [int(axis == kernel.axis) for axis in range(mask.layout.ndim)]
    counter = TensorLayout(mask.layout.shape, bool, strides)
    listing = _Listing(mask, counter, listed.size, step=listed.stride[0])
    return lambda target, mask: listing(target._address, mask)


def prepare_masked(kernel: Compact | MaskedScatter) -> Prepared:
    source, mask = kernel.sources
    is_gather, axis, end = isinstance(kernel, Compact), kernel.axis, kernel.axis + mask.layout.ndim
    table, dense = (source, kernel.target) if is_gather else (kernel.target, source)
    count, trailing = dense.layout.shape[axis], table.layout.ndim - end
    if isinstance(kernel, MaskedScatter) and count == 1:
        return _prepare_fill(kernel)

    # Listed offsets count from the lowest one, in the strides' gcd, so that rows stay aligned.
    strides = table.layout.stride
    unit = math.gcd(*strides[axis:end]) or 1
    counter = TensorLayout(mask.layout.shape, bool, [x // unit for x in strides[axis:end]])
    low, high = counter.span
    listing = _Listing(mask, counter, count, start=-low)
    walked = TensorLayout(dense.layout.shape, table.dtype, [*strides[:axis], 0, *strides[end:]])
    index = Region(2, TensorLayout((count, *[1] * trailing), np.int64))
    lookups = (Lookup(axis, high - low, unit),)
    if isinstance(kernel, Compact):
        move = prepare_gather(Gather(dense, (Region(1, walked), index), lookups), is_checked=False)
    else:
        move = prepare_unordered(Scatter(Region(0, walked), (dense, index), lookups, kernel.ufunc))

    def run(target: Tensor, source: Tensor, mask: Tensor) -> None:
        listed = driver.cupy.empty(count, np.int64)
        listing(listed.data.ptr, mask)
        operands = [target, source, _over(listed, listed.data.ptr, index.layout, target)]
        given = operands[is_gather]
        lowest = given._address + low * unit * given.itemsize
        operands[is_gather] = _over(given._storage, lowest, walked, target)
        if walked.size:
            move(*operands)

    return run


def _over(storage: Any, address: int, layout: TensorLayout, beside: Tensor) -> Tensor:
    return at_address(storage, address, layout, True, beside.device)


def _prepare_fill(kernel: MaskedScatter) -> Prepared:
    """One value for any number of entries needs no list: it is a map over the whole table."""
    (values, mask), table, axis = kernel.sources, kernel.target.layout, kernel.axis
    after = table.ndim - axis - mask.layout.ndim
    spread = [*range(axis), *[-1] * mask.layout.ndim, *range(axis + 1, values.layout.ndim)]
    old = Region(0, table)
    new = Region(1, values.layout.dimshuffle(spread))
    chosen = Region(2, mask.layout.dimshuffle([*range(mask.layout.ndim), *[-1] * after]))
    choice = Apply(Primitive.SELECT, (chosen, updated(old, new, kernel.ufunc), old), old.dtype)
    fill = Map(old, choice)
    run = prepare_map(fill)
    return lambda *tensors: run(tensors[0], *[tensors[x.buffer] for x in fill.sources])

"""The two ways to say which elements a gather reads or a scatter writes.

A selector holds the geometry. The arrays that do the choosing, its *keys*, are operator inputs.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from mgbcore._ext.core.axes import CHANNELS_LAST, is_channels_last
from mgbcore._ext.core.layout import TensorLayout
from mgbcore.dispatch.spec import Lengths, Shape, Spec, broadcast_shapes, may_be_equal
from mgbcore.kernels import descriptions
from mgbcore.kernels.descriptions import Compact, Lookup, MaskedScatter
from mgbcore.kernels.expression import Region
from mgbcore.kernels.kernel import Kernel


class ByIndices(NamedTuple):
    """One integer array for each of the table's `axes`. The arrays broadcast against each other."""

    axes: Shape
    # For each axis of the selection, the table's axis that it walks along, or None if it is one of
    # the arrays' axes.
    walks: tuple[int | None, ...]
    trailing: int  # how many of the selection's axes follow those of the arrays
    labels: Shape  # `axes` as the user counts them

    @classmethod
    def inserted(
        cls, ndim: int, axes: Shape, position: int, rank: int, labels: Shape
    ) -> "ByIndices":
        """Keeps the table's other axes in order, and puts the arrays' `rank` axes at `position`."""
        others = [axis for axis in range(ndim) if axis not in axes]
        walks = (*others[:position], *[None] * rank, *others[position:])
        return cls(axes, walks, len(others) - position, labels)

    def shape(self, name: str, table: Spec, *keys: Spec) -> Lengths:
        for key in keys:
            if key.dtype.kind not in "iu":
                raise IndexError(f"{name}: an index array must hold integers, got {key.dtype}")
        self._check_geometry(name, table, keys)
        walked = tuple(1 if axis is None else table.shape[axis] for axis in self.walks)
        try:
            return broadcast_shapes(name, walked, *(k.shape + (1,) * self.trailing for k in keys))
        except ValueError:
            listed = " and ".join(str(key.shape) for key in keys)
            raise IndexError(
                f"{name}: indices of shape {listed} must broadcast together, "
                f"and with the axes of shape {table.shape} that they lie along"
            ) from None

    def gather(self, result: Region, table: Region, *keys: Region) -> Sequence[Kernel]:
        sources: tuple[Region, ...]
        sources = self._walked(table, result.layout.shape), *map(self._aligned, keys)
        if is_channels_last(result.layout):
            result, *others = _in_order(CHANNELS_LAST[result.layout.ndim], result, *sources)
            sources = tuple(others)
        return descriptions.Gather(result, sources, self._lookups(table)).or_checks()

    def scatter(
        self, ufunc: np.ufunc | None, table: Region, values: Region, *keys: Region
    ) -> Sequence[Kernel]:
        specs = (Spec(x.layout.shape, x.dtype) for x in (table, *keys))
        target = self._walked(table, self.shape("scatter", *specs))
        sources = [values, *map(self._aligned, keys)]
        if is_channels_last(table.layout) and target.layout.size:
            target, *sources = _in_order(self._channels_last(table.layout.ndim), target, *sources)
        return descriptions.Scatter(target, tuple(sources), self._lookups(table), ufunc).or_checks()

    def _channels_last(self, ndim: int) -> Sequence[int]:
        """The order of a scatter's loop axes over a channels-last table.

        Only walked axes may move: updates at different positions along one never reach the same
        element, so their order does not matter.
        """
        channel, loop = CHANNELS_LAST[ndim][-1], range(len(self.walks))
        if channel in self.walks:
            return sorted(loop, key=lambda axis: self.walks[axis] == channel)
        if self.axes == (channel,):
            return sorted(loop, key=lambda axis: self.walks[axis] is None)
        return loop

    def _check_geometry(self, name: str, table: Spec, keys: Sequence[Spec]) -> None:
        named = sorted([*self.axes, *(axis for axis in self.walks if axis is not None)])
        if not (
            named == list(range(len(table.shape)))
            and len(keys) == len(self.axes) == len(self.labels)
            and 0 <= self.trailing <= len(self.walks) - max((len(k.shape) for k in keys), default=0)
        ):
            raise ValueError(
                f"{name}: each axis of shape {table.shape} is walked or has one index array, "
                f"which must fit the selection; got {self} for {list(keys)}"
            )

    def _walked(self, table: Region, shape: Shape) -> Region:
        lengths, strides = table.layout.shape, table.layout.stride
        stride = [0 if axis is None or lengths[axis] == 1 else strides[axis] for axis in self.walks]
        return table.viewed(TensorLayout(shape, table.dtype, stride))

    def _aligned(self, key: Region) -> Region:
        return key.viewed(key.layout.dimshuffle([*range(key.layout.ndim), *[-1] * self.trailing]))

    def _lookups(self, table: Region) -> tuple[Lookup, ...]:
        lengths, strides = table.layout.shape, table.layout.stride
        pairs = zip(self.labels, self.axes, strict=True)
        return tuple(Lookup(label, lengths[axis], strides[axis]) for label, axis in pairs)


class ByMask(NamedTuple):
    """One mask that covers the table's axes from `axis` on. The selection has one axis for them."""

    axis: int
    label: int  # `axis` as the user counts it

    def shape(self, name: str, table: Spec, *keys: Spec) -> Lengths:
        (mask,) = keys
        if mask.dtype.kind != "b" or not mask.shape or self.axis < 0:
            raise ValueError(
                f"{name}: a mask holds bools and covers axes counted from the front, "
                f"got {mask} at axis {self.axis}"
            )
        end = self.axis + len(mask.shape)
        check_mask(name, mask.shape, table.shape[self.axis : end], self.label)
        return (*table.shape[: self.axis], None, *table.shape[end:])

    def scatter(
        self, ufunc: np.ufunc | None, table: Region, values: Region, *keys: Region
    ) -> Sequence[Kernel]:
        specs = (Spec(x.layout.shape, x.dtype) for x in (table, *keys))
        shape = list(self.shape("scatter", *specs))
        given = (1,) * len(shape) + values.layout.shape
        shape[self.axis] = given[self.axis - len(shape)]
        values = values.viewed(values.layout.broadcast(shape))
        axis, table, values = self._as_stored(table, values)
        return [MaskedScatter(table, (values, *keys), axis, ufunc)]

    def gather(self, result: Region, table: Region, *keys: Region) -> Sequence[Kernel]:
        axis, table, result = self._as_stored(table, result)
        return [Compact(result, (table, *keys), axis)]

    def _as_stored(self, table: Region, selection: Region) -> tuple[int, Region, Region]:
        """The mask's axis, the table and the selection, permuted to the table's stored order."""
        if selection.layout.ndim != table.layout.ndim or not is_channels_last(table.layout):
            return self.axis, table, selection
        order = CHANNELS_LAST[table.layout.ndim]
        table, selection = (x.viewed(x.layout.dimshuffle(order)) for x in (table, selection))
        return order.index(self.axis), table, selection


Selector: TypeAlias = ByIndices | ByMask


def _in_order(order: Sequence[int], target: Region, *sources: Region) -> list[Region]:
    """Permutes the loop axes of a kernel's regions. One of lower rank gains axes of length 1."""
    return [
        x.viewed(
            x.layout.dimshuffle([max(axis - len(order) + x.layout.ndim, -1) for axis in order])
        )
        for x in (target, *sources)
    ]


def check_mask(name: str, mask: Shape, covered: Shape, first_axis: int) -> None:
    if not may_be_equal(mask, covered):
        raise IndexError(
            f"{name}: a mask of shape {mask} must match the lengths {covered} "
            f"of the axes that it covers, from axis {first_axis} on"
        )

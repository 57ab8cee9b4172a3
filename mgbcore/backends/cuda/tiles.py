"""Shapes the tiles that take one source of a map through shared memory."""

import math
from collections.abc import Iterable, Sequence

from mgbcore.backends.cuda.expressions import Function, c_type
from mgbcore.backends.cuda.launch import Launch
from mgbcore.backends.cuda.loops import Axis, reach_of, size_of, widest_pack, with_coordinate
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.expression import Region

_TILE_BYTES = 16 << 10
_FEWEST_ITEMS = 4096  # a smaller source stays in the cache, however it is read
_SHORTEST_ROW = 16
_BANKS_BYTES = 128
_TARGET, _BUFFERED = 0, 1


def source_to_buffer(axes: list[Axis], sources: Sequence[Region]) -> int | None:
    """The index of the largest source that the target's order would read badly, or None."""
    inner, sizes = axes[0], {}
    for number, source in enumerate(sources):
        stride = inner.strides[number + 1]
        moving = [axis for axis in axes if axis.strides[number + 1]]
        crosses = any(abs(axis.strides[number + 1]) < abs(stride) for axis in moving)
        is_mirrored = stride == -1 and source.dtype.itemsize < 4
        if size_of(moving) >= _FEWEST_ITEMS and (
            crosses or is_mirrored or inner.length < _SHORTEST_ROW
        ):
            sizes[number] = size_of(moving) * source.dtype.itemsize
    return max(sizes, key=sizes.__getitem__, default=None)


def in_tiles(kernel: Map, function: Function, axes: list[Axis], addresses: list[int]) -> Launch:
    item, target_item = function.sources[0].dtype.itemsize, kernel.target.dtype.itemsize
    stored = list(range(len(axes)))
    loaded = sorted(stored, key=lambda k: abs(axes[k].strides[_BUFFERED]) or math.inf)
    extents = _cut(axes, [stored, loaded], _TILE_BYTES // max(item, target_item))
    cut = [k for k in stored if extents[k] > 1]
    load_steps, store_steps = _dense_steps(extents, loaded), _dense_steps(extents, stored)

    lowest = sum((length - 1) * min(strides[_BUFFERED], 0) for length, strides in axes)
    rising = [(axes[k].length, extents[k], abs(axes[k].strides[_BUFFERED])) for k in loaded]
    load_width = _pack_width(rising, item, addresses[_BUFFERED] + lowest * item)
    written = [(axes[k].length, extents[k], axes[k].strides[_TARGET]) for k in stored]
    store_width = _pack_width(written, target_item, addresses[_TARGET])

    # Neighbouring threads read shared memory this far apart.
    apart = item * sum(store_width // store_steps[k] % extents[k] * load_steps[k] for k in cut)
    volume = math.prod(extents)
    period = math.lcm(apart, _BANKS_BYTES) // item if apart > 4 else volume + 1

    tiles = axes
    for k in cut:
        tiles = with_coordinate(tiles, k)
    tiles = [axis.in_steps_of(extent) for axis, extent in zip(tiles, extents, strict=True)]
    tiles = [axis for axis in tiles if axis.length > 1] or tiles[:1]
    definition = (
        "struct Tile {\n"
        f"    using Extents = {_numbers(extents[k] for k in cut)};\n"
        f"    using IsReversed = {_numbers(axes[k].strides[_BUFFERED] < 0 for k in cut)};\n"
        f"    using LoadSteps = {_numbers(load_steps[k] for k in cut)};\n"
        f"    using StoreSteps = {_numbers(store_steps[k] for k in cut)};\n"
        f"    static constexpr uint32 VOLUME = {volume}, PERIOD = {period};\n"
        f"    static constexpr int LOAD_WIDTH = {load_width}, STORE_WIDTH = {store_width};\n"
        "};\n"
    )
    others = [f"Source<{c_type(x.dtype)}, {n}>{{x{n}}}" for n, x in enumerate(function.sources, 1)]
    return Launch(
        "tile.cuh",
        "map_tile<Tile>",
        ["Expression{status}", "tiles", "whole", "target", "x1", *others[1:]],
        pointers={"status": "int", "target": c_type(kernel.target.dtype), **function.pointers},
        values={"tiles": tiles, "whole": [axes[k] for k in cut]},
        blocks=size_of(tiles),
        definitions=function.definition + definition,
        reach=reach_of(axes),
    )


def _cut(axes: list[Axis], orders: list[list[int]], most_items: int) -> list[int]:
    """Grows a tile's extents while it fits, always for the order whose runs are shorter."""
    extents = [1] * len(axes)

    def end_of_run(order: list[int]) -> tuple[int, int]:
        position = next(i for i, k in enumerate(order) if extents[k] < axes[k].length)
        return math.prod(extents[k] for k in order[: position + 1]), order[position]

    while math.prod(extents) < size_of(axes):
        _, k = min(map(end_of_run, orders))
        room = most_items // (math.prod(extents) // extents[k])
        extent = axes[k].length if axes[k].length <= min(room, 3 * extents[k]) else 2 * extents[k]
        if extent > room:
            break
        extents[k] = extent
    return extents


def _dense_steps(extents: list[int], order: list[int]) -> dict[int, int]:
    return {k: math.prod(extents[j] for j in order[:i]) for i, k in enumerate(order)}


def _pack_width(axes: list[tuple[int, int, int]], itemsize: int, address: int) -> int:
    """The widest pack within a run and a tile. `axes` is (length, extent, stride), by stride."""
    run = whole_run = 1
    others = list(axes)
    while others and run == whole_run == others[0][2]:
        length, extent, _ = others.pop(0)
        run, whole_run = run * extent, run * length
    return widest_pack(itemsize, address, run, whole_run, *(stride for _, _, stride in others))


def _numbers(values: Iterable[int]) -> str:
    return f"Numbers<{', '.join(str(int(value)) for value in values)}>"

"""Prepares maps and copies."""

from functools import partial

from mgbcore._ext.core.tensor import Tensor
from mgbcore.backends.cuda import tiles
from mgbcore.backends.cuda.expressions import Function, c_type
from mgbcore.backends.cuda.launch import Launch, Prepared, blocks_for, for_each_alignment
from mgbcore.backends.cuda.loops import (
    PACK_BYTES,
    Axis,
    axes_of,
    by_stride,
    merged,
    packable,
    size_of,
    with_coordinate,
)
from mgbcore.kernels.descriptions import Map
from mgbcore.kernels.expression import DType, Region


def prepare_map(kernel: Map) -> Prepared:
    sources = list(kernel.sources)
    buffered = tiles.source_to_buffer(_loop(kernel, sources), sources)
    if buffered is not None:
        sources.insert(0, sources.pop(buffered))
    positions = [0, *(kernel.sources.index(x) + 1 for x in sources)]
    function, axes = Function(kernel.value, sources), _loop(kernel, sources)
    launch_for = partial(_in_packs if buffered is None else tiles.in_tiles, kernel, function, axes)

    def prepare(addresses: tuple[int, ...]) -> Prepared:
        launch = launch_for([addresses[position] for position in positions])

        def run(*tensors: Tensor) -> None:
            function.run(launch, *[tensors[position]._address for position in positions])

        return run

    return for_each_alignment(prepare)


def _loop(kernel: Map, sources: list[Region]) -> list[Axis]:
    axes = axes_of(kernel.target.layout, [kernel.target, *sources])
    return merged(by_stride(axes, 0), 1 + len(sources))


def _in_packs(kernel: Map, function: Function, axes: list[Axis], addresses: list[int]) -> Launch:
    sizes, inner = [x.dtype.itemsize for x in (kernel.target, *function.sources)], axes[0]
    widest = max(
        size for size, stride in zip(sizes, (1, *inner.strides[1:]), strict=True) if stride
    )
    width = min(packable(axes, 0, sizes[0], addresses[0]), PACK_BYTES // widest)
    operands = [
        source_type(axes, n, x.dtype, addresses[n], width) + f"{{x{n}}}"
        for n, x in enumerate(function.sources, 1)
    ]
    first, *others = with_coordinate(axes, 0)
    loop = [first.in_steps_of(width), *others]
    repeats = 2 if width * widest == PACK_BYTES else 4
    return Launch(
        "map.cuh",
        f"map_packs<{width}, {repeats}, {int(inner.length % width > 0)}>",
        ["Expression{status}", "loop", "length", "target", *operands],
        pointers={"status": "int", "target": c_type(kernel.target.dtype), **function.pointers},
        values={"loop": loop, "length": inner.length},
        blocks=blocks_for(size_of(loop), repeats),
        definitions=function.definition,
    )


def source_type(axes: list[Axis], operand: int, dtype: DType, address: int, width: int) -> str:
    """The C++ type that loads packs of this width along the first axis."""
    if not axes[0].strides[operand]:
        return f"Repeated<{c_type(dtype)}, {operand}>"
    is_packed = packable(axes, operand, dtype.itemsize, address) >= width
    return f"Source<{c_type(dtype)}, {operand}, {int(is_packed)}>"

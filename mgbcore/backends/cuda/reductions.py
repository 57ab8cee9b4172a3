"""Prepares reductions: a tree of launches, each of which leaves partial results for the next."""

import math

import numpy as np

from mgbcore._ext.core.tensor import Tensor
from mgbcore.backends.cuda import driver
from mgbcore.backends.cuda.expressions import Function, c_type
from mgbcore.backends.cuda.launch import THREADS, Launch, Prepared
from mgbcore.backends.cuda.loops import Axis, axes_of, by_stride, merged, reach_of, size_of
from mgbcore.kernels.descriptions import Reduce

_SERIAL = 32  # values that a thread combines in turn, which bounds the rounding error of a sum
_WARP = 32
_PASS_ON = "[](bool, auto partial) { return partial; }"


def prepare_reduce(kernel: Reduce) -> Prepared:
    regions, function = [kernel.target, *kernel.sources], Function(kernel.value, kernel.sources)
    spans = [high - low for low, high in (x.layout.span for x in kernel.sources)]
    main = spans.index(max(spans)) + 1 if spans else 0
    axes = by_stride(axes_of(kernel.target.layout, regions), main)
    kept_is_denser = bool(axes and axes[0].strides[0])
    kept = merged([axis for axis in axes if axis.strides[0]], len(regions))
    reduced = merged([axis for axis in axes if not axis.strides[0]], len(regions))
    levels = _levels(kernel, function, kept, reduced, kept_is_denser)
    partial_bytes = kernel.value.dtype.itemsize
    if kernel.finds_position:
        partial_bytes = np.dtype([("", kernel.value.dtype), ("", np.int64)], align=True).itemsize

    def run(target: Tensor, *sources: Tensor) -> None:
        partials = [driver.cupy.cuda.alloc(count * partial_bytes) for _, count in levels[:-1]]
        results = [*(block.ptr for block in partials), target._address]
        function.run(levels[0][0], results[0], *[x._address for x in sources])
        for (launch, _), result, before in zip(levels[1:], results[1:], results, strict=False):
            launch(0, result, before)

    return run


def _levels(
    kernel: Reduce, function: Function, kept: list[Axis], reduced: list[Axis], kept_is_denser: bool
) -> list[tuple[Launch, int]]:
    """Each launch, and the number of results that it writes."""
    value = c_type(kernel.value.dtype)
    partial = f"Ranked<{value}>" if kernel.finds_position else value
    expression, pointers, results = "Expression{status}", function.pointers, size_of(kept)
    levels: list[tuple[Launch, int]] = []
    while True:
        lanes = min(_power_of_two(results), _WARP) if kept_is_denser else 1
        rows = min(THREADS // lanes, _power_of_two(-(-size_of(reduced) // 4)))
        parts = -(-size_of(reduced) // (rows * _SERIAL))
        result_stride, part_stride = (1, results) if kept_is_denser else (parts, 1)
        dense = [result_stride * size_of(kept[:k]) for k in range(len(kept))]
        pairs = list(zip(kept, dense, strict=True))
        written = [Axis(axis.length, (stride, *axis.strides[1:])) for axis, stride in pairs]
        sources = [
            f"Source<{kind.removeprefix('const ')}, {n}>{{{name}}}"
            for n, (name, kind) in enumerate(pointers.items(), 1)
        ]
        is_last = parts == 1
        launch = Launch(
            "reduce.cuh",
            f"reduce<Fold, {rows}, {_SERIAL}, {int(kept_is_denser)}>",
            [expression, "kept", "reduced", "part_stride", "target", *sources],
            pointers={
                "status": "int",
                "target": c_type(kernel.target.dtype) if is_last else partial,
                **pointers,
            },
            values={
                "kept": kept if is_last else written,
                "reduced": reduced,
                "part_stride": part_stride,
            },
            blocks=math.ceil(results / (THREADS // rows)) * parts,
            definitions=_fold(kernel, partial) + ("" if levels else function.definition),
            reach=reach_of(kept + reduced),
        )
        levels.append((launch, results * parts))
        if is_last:
            return levels
        kept = [Axis(axis.length, (axis.strides[0], stride)) for axis, stride in pairs]
        reduced = [Axis(parts, (0, part_stride))]
        expression, pointers = _PASS_ON, {"x1": f"const {partial}"}


def _fold(kernel: Reduce, partial: str) -> str:
    start, combined = "value", f"cast<{partial}>(np::{kernel.ufunc.__name__}(widen(a), widen(b)))"
    if kernel.ufunc is np.add and kernel.value.dtype.kind in "fc":
        start = "combine(value, T{})"  # NumPy's sums start from 0.0, so none is -0.0
    if kernel.finds_position:
        start, combined = "ranked(value, at)", f"winner<{int(kernel.ufunc is np.maximum)}>(a, b)"
    return (
        "struct Fold {\n"
        f"    static DEVICE auto combine({partial} a, {partial} b) {{ return {combined}; }}\n"
        "    template <class T>\n"
        f"    static DEVICE auto start(T value, int64 at) {{ return {start}; }}\n"
        "};\n"
    )


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()

"""Prepares gathers and scatters by index arrays.

A call waits for the kernel that checks its indices, so that it can raise. A scatter is repeatable
because its points are sorted by the row that they update, and each row has one owner.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.cpu.gather import first_bad_index
from mgbcore.backends.cuda import driver
from mgbcore.backends.cuda.expressions import Function, c_type
from mgbcore.backends.cuda.launch import Launch, Prepared, blocks_for, for_each_alignment, status
from mgbcore.backends.cuda.loops import (
    Axis,
    axes_of,
    by_stride,
    merged,
    packable,
    reach_of,
    size_of,
    with_coordinate,
)
from mgbcore.backends.cuda.maps import source_type
from mgbcore.kernels.descriptions import CheckIndices, Gather, Indexed, Scatter
from mgbcore.kernels.expression import Apply, DType, Expression, Region, cast

_GATHERED_PACKS = 4
_CHECKED_AHEAD_BYTES = 8 << 20
_FIRST_INDEX = 2  # among the operands


def prepare_gather(kernel: Gather, *, is_checked: bool = True) -> Prepared:
    axes = merged(by_stride(_axes(kernel), 0), 1 + len(kernel.sources))
    size, item = kernel.target.dtype.itemsize, c_type(kernel.target.dtype)
    # Indices that are small beside the result are checked first, so the host need not await rows.
    nbytes = kernel.target.layout.size * size
    index_bytes = sum(size_of(_distinct(x)) * x.dtype.itemsize for x in kernel.sources[1:])
    is_ahead = is_checked and nbytes >= max(_CHECKED_AHEAD_BYTES, 4 * index_bytes)
    checks = [_checking(kernel, n) for n in range(len(kernel.lookups))] if is_ahead else []

    def prepare(addresses: tuple[int, ...]) -> Prepared:
        steps = [axes[0].length, *(lookup.stride for lookup in kernel.lookups)]
        width = min(packable(axes, n, size, addresses[n], *steps) for n in (0, 1))
        width = 1 if any(axes[0].strides[_FIRST_INDEX:]) else width
        loop = [axes[0].in_steps_of(width), *axes[1:]]
        launch = _launch(
            kernel,
            f"gather<{width}, {_GATHERED_PACKS}>",
            ["status", "loop", "target", "table"],
            {"status": "int", "target": item, "table": f"const {item}"},
            loop,
            _GATHERED_PACKS,
        )

        def run(*tensors: Tensor) -> None:
            flags = status.cleared()
            for check, index in zip(checks, tensors[_FIRST_INDEX:], strict=False):
                check(flags, 0, index._address)
            checkpoint = status.checkpoint() if checks else None
            # A gather that was checked ahead sets no flag, or the next call might be blamed for it.
            launch(flags if is_checked and not checks else 0, *[x._address for x in tensors])
            if is_checked:
                _raise_if_bad(kernel, tensors, checkpoint)

        return run

    return for_each_alignment(prepare)


def prepare_check(kernel: CheckIndices) -> Prepared:
    return partial(_check, kernel, _checking(kernel, 0))


def _checking(kernel: Indexed, number: int) -> Launch:
    """A launch that checks each distinct element of one index array."""
    other, index = kernel.sources[0], kernel.sources[1 + number]
    alone = CheckIndices(kernel.target, (other, index), (kernel.lookups[number],))
    return _point_check(alone, _distinct(index))


def _distinct(index: Region) -> list[Axis]:
    axes = [Axis(n, (0, 0, *own)) for n, own in axes_of(index.layout, [index]) if any(own)]
    return merged(axes, _FIRST_INDEX + 1)


def prepare_scatter(kernel: Scatter) -> Prepared:
    operands, stored = 1 + len(kernel.sources), kernel.target.dtype
    axes = _axes(kernel)
    points = merged([axis for axis in axes if not _is_of_row(axis)], operands)
    check = _point_check(kernel, points)
    is_exact = stored.kind in "iu" and kernel.sources[0].dtype.kind in "biu"
    is_exact = is_exact and np.result_type(stored, kernel.sources[0].dtype).kind in "iu"
    if kernel.ufunc is np.add and is_exact and stored.itemsize >= 4:
        add = prepare_unordered(kernel, adds_atomically=True)

        def check_and_add(*tensors: Tensor) -> None:
            _check(kernel, check, *tensors)
            add(*tensors)

        return check_and_add
    row = by_stride([Axis(axis.length, axis.strides[:2]) for axis in axes if _is_of_row(axis)], 0)

    def prepare(addresses: tuple[int, ...]) -> Prepared:
        launch = _in_order(kernel, points, merged(row, 2), addresses)

        def run(*tensors: Tensor) -> None:
            keys = driver.cupy.empty(size_of(points), f"i{check.bits // 8}")
            check(status.cleared(), keys.data.ptr, *[x._address for x in tensors[_FIRST_INDEX:]])
            checkpoint = status.checkpoint()
            order = keys.argsort()
            _raise_if_bad(kernel, tensors, checkpoint)
            launch(tensors[0]._address, tensors[1]._address, keys.data.ptr, order.data.ptr)

        return run

    return for_each_alignment(prepare)


def prepare_unordered(kernel: Scatter, *, adds_atomically: bool = False) -> Prepared:
    """Prepares a scatter whose indices are in range, and distinct unless it adds atomically."""
    update = _update(kernel)
    launch = _launch(
        kernel,
        f"scatter_at_once<{int(adds_atomically)}>",
        ["Expression{}", "loop", "target", "x2"],
        {"target": c_type(kernel.target.dtype), "x2": update.pointers["x2"]},
        merged(_axes(kernel), 1 + len(kernel.sources)),
        definitions=update.definition,
    )
    return lambda *tensors: launch(*[x._address for x in tensors])


def updated(old: Expression, value: Expression, ufunc: np.ufunc | None) -> Expression:
    """The expression for an element's value after a scatter has stored or combined `value`."""
    if ufunc is not None:
        *dtypes, result = ufunc.resolve_dtypes((old.dtype, value.dtype, None))
        value = Apply(ufunc, tuple(map(cast, (old, value), dtypes)), result)
    return cast(value, old.dtype)


def _update(kernel: Scatter) -> Function:
    old, value = _stand_in(0, kernel.target.dtype), _stand_in(1, kernel.sources[0].dtype)
    return Function(updated(old, value, kernel.ufunc), [old, value])


def _stand_in(buffer: int, dtype: DType) -> Region:
    return Region(buffer, TensorLayout((), dtype))


def _in_order(
    kernel: Scatter, points: list[Axis], row: list[Axis], addresses: tuple[int, ...]
) -> Launch:
    update, stored, given = _update(kernel), kernel.target.dtype, kernel.sources[0].dtype
    every = row + [Axis(length, strides[:2]) for length, strides in points]
    steps = [row[0].length, *(lookup.stride for lookup in kernel.lookups)]
    width = packable(every, 0, stored.itemsize, addresses[0], *steps)
    values = source_type(every, 1, given, addresses[1], width)
    loop = [row[0].in_steps_of(width), *row[1:], Axis(size_of(points), (0, 0))]
    return Launch(
        "indexing.cuh",
        f"scatter_in_order<{width}, {int(kernel.ufunc is None)}>",
        ["Expression{}", "loop", "points", "target", f"{values}{{x2}}", "keys", "order"],
        pointers={
            "target": c_type(stored),
            "x2": update.pointers["x2"],
            "keys": "const Offset",
            "order": "const int64",
        },
        values={"loop": with_coordinate(loop, len(row)), "points": points},
        blocks=blocks_for(size_of(loop)),
        definitions=update.definition,
        reach=_reach(kernel),
    )


def _axes(kernel: Indexed) -> list[Axis]:
    return axes_of(kernel.target.layout, [kernel.target, *kernel.sources])


def _is_of_row(axis: Axis) -> bool:
    """Whether an axis runs along a row: it moves in the target, and no index changes along it."""
    return axis.strides[0] != 0 and not any(axis.strides[_FIRST_INDEX:])


def _reach(kernel: Indexed) -> int:
    """A bound on offsets, shared by a kernel's launches so that they agree on the offset type."""
    chosen = sum(abs(lookup.stride) * lookup.length for lookup in kernel.lookups)
    return chosen + reach_of(merged(_axes(kernel), 1 + len(kernel.sources)))


def _point_check(kernel: Indexed, points: list[Axis]) -> Launch:
    pointers = {"status": "int", "keys": "Offset"}
    return _launch(kernel, "check_points", ["status", "loop", "keys"], pointers, points)


def _check(kernel: Indexed, check: Launch, *tensors: Tensor) -> None:
    check(status.cleared(), 0, *[x._address for x in tensors[_FIRST_INDEX:]])
    _raise_if_bad(kernel, tensors)


def _raise_if_bad(kernel: Indexed, tensors: Sequence[Tensor], checkpoint: Any = None) -> None:
    if status.first_failure(checkpoint) is not None:
        raise first_bad_index(list(tensors[_FIRST_INDEX:]), list(kernel.lookups))


def _launch(
    kernel: Indexed,
    template: str,
    arguments: list[str],
    pointers: dict[str, str],
    loop: list[Axis],
    each_thread: int = 1,
    definitions: str = "",
) -> Launch:
    """Appends the indices to the arguments and the pointers."""
    values: dict[str, int | list[Axis]] = {"loop": loop}
    pairs = zip(kernel.sources[1:], kernel.lookups, strict=True)
    for n, (index, (_, length, stride)) in enumerate(pairs, _FIRST_INDEX):
        pointers[f"index{n}"] = f"const {c_type(index.dtype)}"
        values |= {f"length{n}": length, f"stride{n}": stride}
        arguments.append(f"Index<{c_type(index.dtype)}, {n}>{{index{n}, length{n}, stride{n}}}")
    return Launch(
        "indexing.cuh",
        template,
        arguments,
        pointers=pointers,
        values=values,
        blocks=blocks_for(size_of(loop), each_thread),
        definitions=definitions,
        reach=_reach(kernel),
    )

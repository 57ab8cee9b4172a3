"""Runs a script's calls one by one, unfused, when planning it would not pay."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mgbcore._errors import add_site
from mgbcore._ext.capture.pending import Kind
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, at_address, may_overlap, uninitialized
from mgbcore.capture.script import INPUT, TENSOR_KINDS, Line, Script, Use
from mgbcore.dispatch.apply import apply
from mgbcore.dispatch.spec import dense_like, have_same_order
from mgbcore.ops.copies import COPY


@np.errstate(all="ignore")
def run_plainly(script: Script, inputs: list[Tensor], targets: Sequence[Tensor]) -> list[Tensor]:
    """Runs the script. Its last outputs go into the targets, and the others are returned."""
    values = {(INPUT, number): x for number, x in enumerate(inputs)}
    sources = [use.source for use in script.outputs]
    returned = sources[: len(sources) - len(targets)]
    target_of = dict(zip(sources[len(returned) :], targets, strict=True))
    for line_number, line in enumerate(script.lines):
        bases = [values[use.source] for use in line.uses]
        for number, position in enumerate(line.description.written):
            source = line.uses[position].source
            if (line_number, number) in target_of:
                bases[position] = target_of[line_number, number]
            elif source[0] == INPUT or script.last_reader[source] > line_number:
                bases[position] = _copy(bases[position], dense_like(bases[position].layout))
        values |= {(line_number, n): x for n, x in enumerate(_call(line, bases))}
        del bases
        for use in line.uses:
            if script.last_reader[use.source] == line_number:
                values.pop(use.source, None)
    return [values[source] for source in returned]


def in_layout(x: Tensor, layout: TensorLayout) -> Tensor:
    """Gives a new value its described layout, since the offsets of its views rely on that."""
    if not have_same_order(x.layout, layout):
        return _copy(x, layout)
    return x if x.layout == layout else at_address(x._storage, x._address, layout, True, x.device)


def _call(line: Line, bases: list[Tensor]) -> list[Tensor]:
    signature = line.description.signature
    operands = zip(bases, line.uses, signature.kinds, strict=True)
    args, kwargs = signature.filled(
        [_as_kind(_view(x, use), k) for x, use, k in operands], line.sizes
    )
    try:
        returned = signature.rule.plain(*args, **kwargs)
    except (ValueError, IndexError, AssertionError) as error:
        add_site(error, line.site)
        raise
    values = [bases[position] for position in line.description.written]
    for array, layout in line.new_results(returned):
        x = as_tensor(array)
        is_own = x._writable and not any(may_overlap(x, base) for base in bases)
        values.append(in_layout(x, layout) if is_own else _copy(x, layout))
    return values


def _view(base: Tensor, use: Use) -> Tensor:
    if use.offset is None:
        return base
    offset = use.offset if use.part < 0 else 2 * use.offset + use.part
    address = base._address + offset * use.layout.dtype.itemsize
    return at_address(base._storage, address, use.layout, base._writable, base.device)


def _as_kind(x: Tensor, kind: Kind) -> Any:
    array = x if kind in TENSOR_KINDS else x.numpy()
    return array[()] if kind in (Kind.SCALAR, Kind.TENSOR_SCALAR) else array


def _copy(x: Tensor, layout: TensorLayout) -> Tensor:
    return apply(COPY, x, out=uninitialized(layout, x.device))

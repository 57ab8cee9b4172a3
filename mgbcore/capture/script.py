"""A list of deferred calls that holds no arrays, and can be made again: in NumPy, or in a trace."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from mgbcore._errors import Site, locate
from mgbcore._ext import axes, trees
from mgbcore._ext.convert import as_tensor
from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.pending import Description, Kind, Walk
from mgbcore._ext.tensor import Tensor, at_address, uninitialized
from mgbcore.ops.apply import apply, attributed_to, current_recorder
from mgbcore.ops.copies import COPY, Copy
from mgbcore.ops.parts import imag, real
from mgbcore.ops.randomness import KEY
from mgbcore.ops.spec import have_same_order, is_dense
from mgbcore.ops.views import strided_view
from mgbcore.runtime.randomness import GeneratorArgument
from mgbcore.runtime.trace import Trace
from mgbcore.runtime.traced import TracedTensor, Variable, traced

TENSOR_KINDS = (Kind.TENSOR, Kind.TENSOR_SCALAR)
_KEY_LAYOUT = TensorLayout(KEY.shape, KEY.dtype)
INPUT = -1


class Use(NamedTuple):
    """Where an operand, or an output, comes from."""

    source: tuple[int, int]  # a call's place and the position of its value, or INPUT and a number
    layout: TensorLayout
    offset: int | None  # which of the script's offsets it lies at, if it is a view
    part: int  # 0 or 1 for the real or imaginary parts, or else -1


class Line(NamedTuple):
    description: Description
    uses: list[Use]
    site: Site


class InOrder(Copy, abstract=True):
    """A copy into another memory order, which the planner lets the producer make at once."""

    name = "copy"
    writes_once: ClassVar[bool] = True


class Script:
    def __init__(self, walk: Walk) -> None:
        calls, references, outputs = walk.listing()
        layouts = [
            layout
            for description, count, _ in calls
            for layout in (*description.layouts, *[_KEY_LAYOUT] * len(description.draws))
        ]
        numbers = iter(range(len(references)))
        uses = iter([
            Use((place, position), layout, next(numbers) if is_view else None, part)
            for (place, position, is_view, part), layout in zip(references, layouts + outputs, strict=True)
        ])  # fmt: skip
        self.lines = [Line(x, [next(uses) for _ in range(count)], site) for x, count, site in calls]
        self.outputs = list(uses)
        self._last_reader = {
            use.source: n for n, line in enumerate(self.lines) for use in line.uses
        }
        self._last_reader |= {use.source: len(self.lines) for use in self.outputs}

    @property
    def recording(self) -> int:
        """Equal for scripts that differ only in their lengths, numbers and offsets."""
        lines = [(id(x.description.signature), *map(_origin, x.uses)) for x in self.lines]
        return hash((*lines, *map(_origin, self.outputs)))

    def run_plainly(
        self, inputs: list[Tensor], offsets: list[int], targets: Sequence[Tensor]
    ) -> list[Tensor]:
        """Makes each call as Python would have. The last outputs go into the targets."""
        values = {(INPUT, number): x for number, x in enumerate(inputs)}
        first_written = len(self.outputs) - len(targets)
        target_of = dict(
            zip([x.source for x in self.outputs[first_written:]], targets, strict=True)
        )
        with np.errstate(all="ignore"):
            for place, line in enumerate(self.lines):
                bases = [values[use.source] for use in line.uses]
                for number, position in enumerate(line.description.written):
                    source = line.uses[position].source
                    is_spent = source[0] != INPUT and self._last_reader[source] == place
                    if (place, number) in target_of:
                        bases[position] = target_of[place, number]
                    elif not is_spent:
                        bases[position] = _stored_as(bases[position].layout, bases[position])
                values.update(enumerate_values(place, _call_plainly(line, bases, offsets)))
                del bases
                for use in line.uses:
                    if self._last_reader[use.source] == place:
                        values.pop(use.source, None)
        return [values[use.source] for use in self.outputs[:first_written]]

    def trace(
        self, inputs: Sequence[Tensor], offsets: Sequence[int | tuple[int, Tensor]]
    ) -> list[Tensor]:
        """Makes the calls in the active trace. An offset that moves comes with its traced value."""
        trace = cast(Trace, current_recorder())
        values = {(INPUT, number): x for number, x in enumerate(inputs)}
        for place, line in enumerate(self.lines):
            known = len(trace.graph._nodes)
            with attributed_to(line.site):
                bases = [values[use.source] for use in line.uses]
                made = _call_in_trace(trace, line, bases, offsets)
            values.update(enumerate_values(place, made))
            is_read = any((place, number) in self._last_reader for number in range(len(made)))
            if line.description.may_fail and not is_read:
                trace.graph._check_from(known)
        return [_traced_view(values[use.source], use, offsets) for use in self.outputs]


def _origin(use: Use) -> tuple[int, int] | None:
    return None if use.source[0] == INPUT else use.source


def enumerate_values(place: int, values: list[Tensor]) -> Iterator[tuple[tuple[int, int], Tensor]]:
    return (((place, number), value) for number, value in enumerate(values))


def _fresh_results(description: Description, returned: Any) -> list[tuple[Any, TensorLayout]]:
    if not description.results:
        return []
    arrays = [returned] if len(description.structure) == 1 else trees.flatten(returned)[1]
    pairs = zip(arrays, description.results, strict=True)
    return [(array, result.layout) for array, result in pairs if result.viewed < 0]


# In NumPy


def _call_plainly(line: Line, bases: list[Tensor], offsets: list[int]) -> list[Tensor]:
    description, signature = line.description, line.description.signature
    operands = [
        _as_kind(_view(base, use, offsets), kind)
        for base, use, kind in zip(bases, line.uses, signature.kinds, strict=True)
    ]
    args, kwargs = signature.filled(operands)
    try:
        returned = signature.rule.plain(*args, **kwargs)
    except (ValueError, IndexError, AssertionError) as error:
        locate(error, line.site)
        raise
    made = [bases[position] for position in description.written]
    for array, layout in _fresh_results(description, returned):
        x = as_tensor(array)
        is_borrowed = (
            not x._writable
            or any(x._storage is base._storage for base in bases)
            or (
                isinstance(array, np.ndarray)
                and array.base is not None
                and any(
                    np.may_share_memory(array, o) for o in operands if isinstance(o, np.ndarray)
                )
            )
        )
        if is_borrowed or not have_same_order(x.layout, layout):
            made.append(_stored_as(layout, x))
        else:
            made.append(
                x
                if x.layout == layout
                else at_address(x._storage, x._address, layout, True, x.device)
            )
    return made


def _view(base: Tensor, use: Use, offsets: list[int]) -> Tensor:
    if use.offset is None:
        return base
    offset = offsets[use.offset] if use.part < 0 else 2 * offsets[use.offset] + use.part
    address = base._address + offset * use.layout.dtype.itemsize
    return at_address(base._storage, address, use.layout, base._writable, base.device)


def _as_kind(x: Tensor, kind: Kind) -> Any:
    if kind in TENSOR_KINDS:
        return x if kind is Kind.TENSOR else x[()]
    return x.numpy()[()] if kind is Kind.SCALAR else x.numpy()


def _stored_as(layout: TensorLayout, x: Tensor) -> Tensor:
    if not is_dense(layout):
        layout = axes.dense(layout.shape, layout.dtype, axes.kept_order(layout))
    return apply(COPY, x, out=uninitialized(layout, x.device))


# In a trace


def traced_call(trace: Trace, description: Description, operands: list[Any]) -> Any:
    """What the described call returns for traced operands."""
    signature, lengths = description.signature, description.lengths
    generators = [
        GeneratorArgument(trace.graph, number) for number in range(signature.generator_count)
    ]
    args, kwargs = signature.filled(operands, generators)
    trace.known_count = lengths if isinstance(lengths, int) else None
    returned = signature.rule.traced(*args, **kwargs)
    trace.known_count = None
    if not isinstance(lengths, tuple):
        return returned
    structure, arrays = trees.flatten(returned)
    fixed = [x.reshape(shape).copy() for x, shape in zip(arrays, lengths, strict=True)]
    return trees.unflatten(structure, fixed)


def as_kind_in_trace(
    trace: Trace, x: Tensor, kind: Kind, *, is_writable: bool = True
) -> TracedTensor:
    """The same value in a variable of its own, which a call may write to."""
    is_scalar = kind in (Kind.SCALAR, Kind.TENSOR_SCALAR)
    return traced(Variable(trace, trace.node_of(x)), is_scalar=is_scalar, is_writable=is_writable)


def _call_in_trace(
    trace: Trace, line: Line, bases: list[Tensor], offsets: Sequence[int | tuple[int, Tensor]]
) -> list[Tensor]:
    description, kinds = line.description, line.description.signature.kinds
    operands: list[Tensor] = []
    for position, (use, kind) in enumerate(zip(line.uses, kinds, strict=False)):
        if position in description.written:
            bases[position] = as_kind_in_trace(trace, bases[position], Kind.ARRAY)
            operands.append(_traced_view(bases[position], use, offsets))
        else:
            operands.append(
                as_kind_in_trace(trace, _traced_view(bases[position], use, offsets), kind)
            )
    layouts = [bases[position].layout for position in description.written]
    trace.drawn_keys = bases[len(kinds) :]
    returned = traced_call(trace, description, operands)
    written = [
        as_kind_in_trace(trace, bases[position], Kind.ARRAY) for position in description.written
    ]
    made = [*zip(written, layouts, strict=True), *_fresh_results(description, returned)]
    return [
        _in_order(as_kind_in_trace(trace, as_tensor(x), Kind.ARRAY), layout) for x, layout in made
    ]


def _in_order(x: Tensor, layout: TensorLayout) -> Tensor:
    """Views of a value are found by their offsets, so its memory order must be as described."""
    if not is_dense(layout) or (x._has_layout and have_same_order(x.layout, layout)):
        return x
    return apply(InOrder(None, axes.kept_order(layout)), x)


def _traced_view(base: Tensor, use: Use, offsets: Sequence[int | tuple[int, Tensor]]) -> Tensor:
    if use.offset is None:
        is_exact = not base._has_layout or base.layout == use.layout or not is_dense(use.layout)
        return base if is_exact else strided_view(base, use.layout, 0)
    offset, layout = offsets[use.offset], use.layout
    if use.part >= 0:
        layout = TensorLayout(layout.shape, base.dtype, [step // 2 for step in layout.stride])
    view = strided_view(base, layout, *(offset if isinstance(offset, tuple) else (offset,)))
    return view if use.part < 0 else (real, imag)[use.part](view)


class Offsets:
    """Where a script's views lie. One that has ever moved is an input of its graph from then on."""

    def __init__(self, first: list[int]) -> None:
        self._first, self.moving = first, list[int]()

    def admit(self, offsets: list[int]) -> bool:
        """Returns whether more of them move now than did before."""
        if offsets == self._first:
            return False
        moved = [
            i for i, pair in enumerate(zip(offsets, self._first, strict=True)) if pair[0] != pair[1]
        ]
        if set(moved) <= set(self.moving):
            return False
        self.moving = sorted({*moved, *self.moving})
        return True

    @staticmethod
    def inputs(moving: Sequence[int], offsets: list[int]) -> list[Tensor]:
        return [as_tensor(np.array(offsets[position], np.int64)) for position in moving]

    def traced(
        self, moving: Sequence[int], inputs: Sequence[Tensor]
    ) -> list[int | tuple[int, Tensor]]:
        values = dict(zip(moving, inputs, strict=True))
        return [(x, values[i]) if i in values else x for i, x in enumerate(self._first)]

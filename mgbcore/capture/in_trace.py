"""Makes a script's calls on traced tensors, which gives a graph to plan or to differentiate."""

from collections.abc import Sequence
from typing import Any, ClassVar, cast

from mgbcore._ext.capture.pending import Kind
from mgbcore._ext.capture.signatures import Signature
from mgbcore._ext.core import axes, trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor
from mgbcore.capture.script import INPUT, Line, Script, Use
from mgbcore.dispatch.apply import apply, attributed_to, current_trace
from mgbcore.dispatch.spec import have_same_order, is_dense
from mgbcore.ops.copies import Copy
from mgbcore.ops.elementwise.complex_parts import imag, real
from mgbcore.ops.routines.memory_views import view_of_memory
from mgbcore.ops.views.base import strided_view
from mgbcore.tracing.randomness import GeneratorArgument
from mgbcore.tracing.trace import Trace
from mgbcore.tracing.traced import TracedTensor, Variable, traced


class InOrder(Copy, abstract=True):
    """A copy into another memory order, which the planner lets its producer write at once."""

    name = "copy"
    writes_once: ClassVar[bool] = True


class ScriptTracer:
    """Makes a script's calls in the active trace."""

    def __init__(self) -> None:
        self._trace = cast(Trace, current_trace())

    def outputs(self, script: Script, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = {(INPUT, number): x for number, x in enumerate(inputs)}
        graph = self._trace.graph
        for line_number, line in enumerate(script.lines):
            first_node = len(graph._nodes)
            with attributed_to(line.site):
                made = self._call(line, [values[use.source] for use in line.uses])
            own = {(line_number, number): x for number, x in enumerate(made)}
            if line.description.may_fail and script.last_reader.keys().isdisjoint(own):
                graph._check_from(first_node)
            values |= own
        return [self._view(values[use.source], use) for use in script.outputs]

    def _call(self, line: Line, bases: list[Tensor]) -> list[Tensor]:
        trace, description, kinds = self._trace, line.description, line.description.signature.kinds
        written = {i: as_variable(trace, bases[i]) for i in description.written}
        operands = [
            self._view(written[i], use)
            if i in written
            else as_variable(trace, self._view(bases[i], use), kinds[i])
            for i, use in enumerate(line.uses[: len(kinds)])
        ]
        trace.drawn_keys = bases[len(kinds) :]
        results = line.new_results(
            traced_call(trace, description.signature, operands, line.lengths, line.sizes)
        )
        made = [*((x, x.layout) for x in written.values()), *results]
        return [_in_order(as_variable(trace, as_tensor(x)), layout) for x, layout in made]

    def _view(self, base: Tensor, use: Use) -> Tensor:
        layout = use.layout
        if use.offset is None:
            # The strides of axes of length 1 may differ, and they can decide a format.
            is_exact = not base._has_layout or base.layout == layout or not is_dense(layout)
            return base if is_exact else strided_view(base, layout, 0)
        if use.part < 0:
            return view_of_memory(base, layout, use.offset)
        layout = TensorLayout(layout.shape, base.dtype, [n // 2 for n in layout.stride])
        is_all = use.offset == 0 and base._has_layout and layout == base.layout
        return (real, imag)[use.part](base if is_all else strided_view(base, layout, use.offset))


def traced_call(
    trace: Trace, signature: Signature, operands: Sequence[Tensor], lengths: Any, sizes: Any
) -> Any:
    """What a call returns for traced operands. `Description` says what the last two are."""
    generators = [GeneratorArgument(trace.graph, n) for n in range(signature.generator_count)]
    args, kwargs = signature.filled(list(operands), sizes, generators)
    trace.known_count = lengths if isinstance(lengths, int) else None
    returned = signature.rule.traced(*args, **kwargs)
    trace.known_count = None
    if not isinstance(lengths, tuple):
        return returned
    structure, arrays = trees.flatten(returned)
    fixed = [x.reshape(shape).copy() for x, shape in zip(arrays, lengths, strict=True)]
    return trees.unflatten(structure, fixed)


def as_variable(
    trace: Trace, x: Tensor, kind: Kind = Kind.ARRAY, *, is_writable: bool = True
) -> TracedTensor:
    """The current value of `x` in a new variable, so that a write to one spares the other."""
    is_scalar = kind in (Kind.SCALAR, Kind.TENSOR_SCALAR)
    return traced(Variable(trace, trace.node_of(x)), is_scalar=is_scalar, is_writable=is_writable)


def _in_order(x: Tensor, layout: TensorLayout) -> Tensor:
    """Views of a value are found by their offsets, so its memory order must be as described."""
    if not is_dense(layout) or (x._has_layout and have_same_order(x.layout, layout)):
        return x
    return apply(InOrder(None, axes.kept_order(layout)), x)

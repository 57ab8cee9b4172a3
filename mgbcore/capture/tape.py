"""Records a function on a tape, and defers that tape's gradient as one more call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgbcore._ext.capture.pending import Kind, Operand, Walk
from mgbcore._ext.capture.signatures import Rule
from mgbcore._ext.capture.stand_ins import is_pending
from mgbcore._ext.capture.survey import layout_of
from mgbcore._ext.capture.tapes import Tape
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore._ext.core.tensor import Tensor
from mgbcore._ext.twins.watcher import call_watched
from mgbcore.capture.collectives import Token
from mgbcore.capture.deferrer import Deferrer
from mgbcore.capture.in_trace import ScriptTracer
from mgbcore.capture.script import Outline, Script, Shapes
from mgbcore.dispatch.spec import is_dense
from mgbcore.ops.formats import copy_in_format
from mgbcore.tracing.gradients import Differentiated


class _TapeScript:
    """The script from a tape's sources to its results. Tapes that differ in shapes share it."""

    def __init__(self, walk: Walk, result_count: int, sources: slice) -> None:
        """The walk's outputs start with the results, and have the sources at these positions."""
        self._outline, self._result_count, self._sources = Outline.of(walk), result_count, sources

    def gradients(
        self, shapes: Shapes, inputs: list[Tensor], upstream: list[Tensor] | None, with_value: bool
    ) -> list[Tensor]:
        """Traces the gradients. A scalar has no upstream."""
        script = Script(self._outline, shapes)
        sources = [use.source[1] for use in script.outputs[self._sources]]

        def forward(*tensors: Tensor) -> list[Tensor]:
            return ScriptTracer().outputs(script, tensors)[: self._result_count]

        differentiated = Differentiated(forward, inputs)
        if upstream is None:
            return differentiated.of_scalar(sources, with_value=with_value)
        return differentiated.gradients(sources, upstream)


_AS_TENSORS = Rule("grad", _TapeScript.gradients, is_ours=True, must_plan=True, sizes=(1, "shapes"))
_AS_ARRAYS = Rule(
    "grad", _TapeScript.gradients, result_kind=Kind.ARRAY, must_plan=True, sizes=(1, "shapes")
)


class TapedCall:
    """One call of `function(*sources)`, and how to get its gradients by those arrays."""

    def __init__(
        self, deferrer: Deferrer, function: Callable[..., Any], sources: list[Any], *, is_kept: bool
    ) -> None:
        """With `is_kept`, gradients may be asked for after the arrays that it read have changed.

        Otherwise they are asked for at once, and their program replaces the function's own.
        """
        self._rule = _AS_TENSORS if not sources or isinstance(sources[0], Tensor) else _AS_ARRAYS
        tape = Tape(deferrer)
        token, outer_tokens = Token(tape), deferrer.tokens
        deferrer.tokens = *outer_tokens, token
        try:
            arguments = [tape.start(_dense_source(deferrer, x)) for x in sources]
            self.structure, self.results = trees.flatten(call_watched(function, *arguments))
            results = [x if is_pending(x) else as_tensor(x) for x in self.results]
            ends = results if token.value is None else [*results, token.value]
            key, walk = tape.walk(ends, takes_over_checks=not is_kept)
            if (script := deferrer.tables.forms.get(key)) is None:
                script = _TapeScript(walk, len(results), slice(len(ends), len(ends) + len(sources)))
                deferrer.tables.forms.put(key, script)
        finally:
            deferrer.tokens, token.value, ends = outer_tokens, None, []
            tape.close()
        self._script, self._shapes = script, walk.shapes()
        self._inputs: list[Operand] = tape.frozen(walk.inputs) if is_kept else walk.inputs

    def gradients(
        self, deferrer: Deferrer, upstream: list[Any] | None, *, with_value: bool = False
    ) -> list[Any]:
        arguments = self._script, self._shapes, self._inputs, upstream, with_value
        return list(must_defer(deferrer, self._rule, *arguments))


def must_defer(deferrer: Deferrer, rule: Rule, *args: Any) -> Any:
    """Defers a call that NumPy cannot make instead, and raises if it is refused."""
    results = deferrer.defer(rule, *args)
    refusal = deferrer.refusal
    if results is not NotImplemented:
        return results
    if isinstance(refusal, Exception):
        raise type(refusal)(*refusal.args)
    raise TypeError(f"{rule.name}: {refusal}")


def _dense_source(deferrer: Deferrer, x: Any) -> Any:
    """`x` if it is real and dense, and otherwise a dense copy that no other stand-in shares."""
    if not is_pending(x) and layout_of(x) is None:
        x = as_tensor(x)
    return x if not is_pending(x) and is_dense(layout_of(x)) else must_defer(deferrer, _SOURCE, x)


def _dense_copy(x: Any) -> Any:
    if not x.ndim:
        return np.positive(x)  # unlike `copy`, this gives a scalar for any 0-d array
    # NumPy's order puts a broadcast axis innermost, which could change a tensor's format.
    is_broadcast = isinstance(x, Tensor) and not x.layout.is_non_overlapping
    return copy_in_format(x) if is_broadcast else x.copy("K")


_SOURCE = Rule("grad", _dense_copy)

"""One call of a compiled function: what happens before the function runs, and after it."""

import contextlib
import functools
from typing import Any

from mgbcore._ext.capture.compiled import Call, Verdict, holds_tensor
from mgbcore._ext.capture.containers import mapped
from mgbcore._ext.core import trees
from mgbcore._ext.core.convert import as_tensor
from mgbcore.backends.backend import hand_back
from mgbcore.capture.account import Accountant
from mgbcore.capture.boundary import OtherKinds, in_kind_of, paired_with_out
from mgbcore.capture.deferrer import RETURNED, Deferrer
from mgbcore.capture.indexing import assign_to_view


class Invocation:
    """Holds the state of one call, which `compiled.watch` makes. With no watcher it runs plain."""

    __slots__ = ("_call", "_kinds", "_out", "args", "kwargs", "verdict", "watcher")

    def __init__(
        self,
        watcher: Deferrer | None,
        call: Call,
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        out: Any,
        verdict: Verdict | None = None,
    ) -> None:
        self.watcher, self.verdict, self._call, self._out = watcher, verdict, call, out
        self._kinds = OtherKinds(call.first) if call.has_other_kinds else None
        if self._kinds is not None:
            arguments = self._kinds.converted(arguments)
        if watcher is not None:
            watcher.expect(call.largest)
        if self._kinds is not None and watcher is not None:
            watcher.vets_methods = self._kinds.has_torch
            watcher.converts_gpu_arrays = True
            watcher.to_callers_kind = self._kinds.for_foreign_code
        self.args, self.kwargs = arguments

    def fail(self) -> None:
        """Cleans up after the function has raised. What it stored earlier is still computed."""
        try:
            if self.watcher is not None:
                # The function's own error matters more. A value that could not be made keeps this.
                with contextlib.suppress(MemoryError):
                    self.watcher.finish("the function raised")
        finally:
            self._return_arguments()

    def end(self, made: list[Any]) -> Any:
        """Returns the caller's result. `made` holds our only reference to the function's."""
        try:
            if self._out is not None:
                self._write_to_out(made)
            if self.watcher is not None:
                self.watcher.release(RETURNED)
                self.watcher.failure = None  # a caught error's traceback refers to the watcher
        except BaseException:
            made.clear()
            self.fail()
            raise
        result = made.pop()
        if self.watcher is not None:
            self._update_verdict(self.watcher)
            if self.watcher.insists:  # then truth values are deferred too
                (result,) = self.watcher.realized((result,), RETURNED)
        self._return_arguments()
        if self._kinds is not None:
            return result if self._out is not None else self._kinds.restored(result)
        if self._out is None and holds_tensor(result):
            return mapped(functools.partial(in_kind_of, self._call.first), result)
        return result

    def _return_arguments(self) -> None:
        if self._out is not None:
            hand_back(trees.flatten(self._out)[1])
        if self._kinds is not None:
            hand_back(self._kinds.given)
            self._kinds.update_containers()

    def _write_to_out(self, made: list[Any]) -> None:
        """Writes the results to `out`. One that nothing else holds is computed straight there."""
        returned, pairs = paired_with_out(made.pop(), self._out)
        made.append(returned)
        if (watcher := self.watcher) is not None:
            watcher.hold_writes()
            pairs = [x for x in pairs if watcher.try_to(assign_to_view, *x) is NotImplemented]
            watcher.make_held_writes(RETURNED)
        for target, source in pairs:
            target[...] = as_tensor(source)

    def _update_verdict(self, watcher: Deferrer) -> None:
        if not watcher.program_count:
            watcher.tables.count(self._call.classes)
        if isinstance(watcher, Accountant):
            watcher.raise_any_violation()
        if self.verdict is not None:
            self.verdict.must_watch |= (
                watcher.has_rounded or watcher.is_needed or bool(watcher.budget)
            )
            self.verdict.update(watcher.gains.have_paid(watcher))


class Rehearsal(Invocation):
    """A call whose last program is planned, and run only if something outlives the result."""

    __slots__ = ()
    watcher: Accountant

    def end(self, made: list[Any]) -> None:
        self.watcher.note_last_program()
        made.clear()
        self.watcher.forget_checks()
        self.fail()

"""The watcher of one compiled call: it runs the programs, and keeps account of what they gain."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from mgbcore._errors import TraceError, calling_site, locate
from mgbcore._ext import hooks, trees
from mgbcore._ext.convert import as_tensor
from mgbcore._ext.deferring import Deferring
from mgbcore._ext.layout import TensorLayout
from mgbcore._ext.pending import Walk
from mgbcore._ext.signatures import Rule, Tables
from mgbcore._ext.tensor import Tensor, at_address
from mgbcore.capture.describing import OpenShapeError, describe
from mgbcore.capture.programs import RecordedProgram
from mgbcore.capture.rules import RULES, name_of, rule_for_ours
from mgbcore.capture.torch_methods import refuse_if_ambiguous
from mgbcore.ops.gather import count_true
from mgbcore.ops.randomness import draw_key
from mgbcore.twins.callees import CALLEES
from mgbcore.twins.containers import leaves, mapped
from mgbcore.twins.handlers import is_inside_try

# Rough costs in nanoseconds, beyond those of the plain function.
_PER_HOOK, _PER_RECORDED_CALL, _PER_CALL_RUN_PLAINLY, _PER_DESCRIPTION = 20, 1_000, 8_000, 100_000
_PER_WATCHED_CALL = 3_000
# After this much has been lost on programs that were not worth planning, only large work is deferred.
_MOST_LOST = 3_000_000
_SMALLEST_AFTER_LOSSES = 1 << 18

# Why a program ended: a sentence, or a function with what happened to it and perhaps why.
Reason = str | tuple[Any, ...]


def new_tables() -> Tables:
    return Tables(describe)


def worded(reason: Reason) -> str:
    if isinstance(reason, str):
        return reason
    function, event, *causes = reason
    cause = f" ({causes[0]})" if causes and causes[0] is not None else ""
    return f"{name_of(function)} {event}{cause}"


class Deferrer(Deferring):
    gain = 0.0  # over the plain function so far, roughly, in nanoseconds
    lost = 0.0
    has_rounded = False  # differently from NumPy, perhaps
    to_callers_kind: Callable[[Any], Any] | None = None
    outs_are_written = False

    def __init__(self, tables: Tables) -> None:
        super().__init__(CALLEES, tables, RULES)

    def has_paid(self, new_descriptions: int) -> bool:
        overhead = _PER_HOOK * self.hooks_passed + _PER_RECORDED_CALL * self.calls_recorded
        return (
            self.gain - self.lost
            > overhead + _PER_DESCRIPTION * new_descriptions + _PER_WATCHED_CALL
        )

    # Programs

    def new_program(self, walk: Walk) -> RecordedProgram:
        return RecordedProgram(walk, self.tables.arenas)

    def execute(
        self, program: RecordedProgram, walk: Walk, targets: list[Tensor], reason: Reason
    ) -> list[Tensor]:
        self.tables.count(program.recording)
        program.runs += 1
        self.has_rounded |= program.is_inexact
        if program.is_planned or self.records_all or program.is_worth_planning:
            self.gain += program.saving
            return program.run(walk, targets, is_atomic=not self.outs_are_written)
        # One that has come before may yet be planned, if it keeps coming.
        if program.saving > 0 and (program.runs > 1 or self.is_early):
            self.gain += program.saving
        self.lost += (
            _PER_CALL_RUN_PLAINLY
            * len(program.script.lines)
            * ((program.runs == 1 and not self.is_early) or program.saving <= 0)
        )
        if self.lost > _MOST_LOST:
            self.smallest = _SMALLEST_AFTER_LOSSES
        return program.run_plainly(walk, targets)

    is_early = True

    def must_check_now(self) -> bool:
        return is_inside_try()

    def copied(self, x: Tensor) -> Tensor:
        """A copy with the same layout."""
        low, high = (end * x.itemsize for end in x.layout.span)
        spanned = at_address(
            x._storage, x._address + low, TensorLayout(high - low, "u1"), False, x.device
        )
        copy = hooks.call_unwatched(spanned.copy)
        return at_address(copy._storage, copy._address - low, x.layout, False, x.device)

    # Calls

    def rule_for(self, function: Any) -> Rule | None:
        is_ours = isinstance(function, FunctionType) and function.__globals__[
            "__name__"
        ].startswith("mgbcore.")
        return rule_for_ours(function) if is_ours else None

    def python_behind(
        self, function: Any, args: tuple[Any, ...], kwargs: Any
    ) -> Callable[..., Any] | None:
        """NumPy's own Python for a function that mgbcore lacks, whose parts it may well have."""
        python = getattr(function, "_implementation", function)
        if not isinstance(python, FunctionType) or (kwargs and "like" in kwargs):
            return None
        module = python.__globals__["__name__"]
        if not module.startswith("numpy.") or module.startswith("numpy.random"):
            return None
        return (
            None if any(isinstance(x, Tensor) and not self.tapes for x in leaves(args)) else python
        )

    def try_again(self, rule: Rule, args: tuple[Any, ...], kwargs: Any, lengths: Any) -> Any:
        """For a call that could not be described without some of its operands' values."""
        refusal, given = self.refusal, (args, kwargs or {})

        def fixed(x: Any) -> Any:
            is_scalar = (
                isinstance(x, np.generic | np.ndarray | Tensor)
                and not x.ndim
                and (x is not args[0] or (rule.is_ours and x.dtype.kind in "iu"))
            )
            if is_scalar and not self.is_varying(x) and (x.dtype.kind in "biu" or rule.is_ours):
                return self.peek(x, f"an argument of {rule.name}").item()
            return x

        # An operand of arithmetic would lose its dtype.
        if rule.number_dtypes is None and (with_numbers := mapped(fixed, given)) is not given:
            return self.defer_with_lengths(rule, lengths, *with_numbers)
        if (
            isinstance(refusal, OpenShapeError)
            and lengths is None
            and any(map(self.is_varying, leaves(given)))
        ):
            peeked_args, peeked_kwargs = mapped(
                lambda x: self.peek(x, f"the shape that {rule.name} gives"), given
            )
            results = trees.flatten(
                hooks.call_unwatched(rule.plain, *peeked_args, **peeked_kwargs)
            )[1]
            return self.defer_with_lengths(rule, tuple(x.shape for x in results), *given)
        return NotImplemented

    def count_true(self, mask: Any) -> int:
        return int(hooks.call_unwatched(count_true, as_tensor(mask)))

    def draw_key(self, generator: Any) -> Tensor:
        key: Tensor = hooks.call_unwatched(draw_key, generator)
        return key

    def vet_method(self, name: str, args: tuple[Any, ...], kwargs: Any) -> None:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(("numpy.", "mgbcore.")):
            refuse_if_ambiguous(name, args, kwargs or {})

    def for_foreign_code(self, args: tuple[Any, ...], kwargs: Any) -> Any:
        assert self.to_callers_kind is not None
        return mapped(self.to_callers_kind, (args, kwargs))

    # Errors

    def gradient_error(self, reason: Reason) -> Exception:
        cause = reason[2] if isinstance(reason, tuple) and len(reason) > 2 else None
        if isinstance(cause, Exception) and not isinstance(cause, TraceError):
            error: Exception = type(cause)(*cause.args)  # the call is wrong in its own right
        else:
            error = TraceError(
                f"grad: {worded(reason)}, so the gradient of a value that is being differentiated "
                "would be lost. Use operations that mgbcore has, give the function a rule with "
                "mg.custom_vjp, or pass mg.stop_gradient(x)"
            )
        locate(error, calling_site())
        return error

    def write_error(self) -> TraceError:
        return TraceError(
            "grad: a value that is being differentiated cannot be written to an array that other "
            "code made or has seen, since its gradient would be lost. Write to a copy of that array"
        )

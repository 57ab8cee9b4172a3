"""The *deferrer* watches one compiled call. This is its Python part; `Deferring` is the hot one."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from mgbcore._errors import TraceError, add_site, calling_site
from mgbcore._ext.capture.containers import leaves, mapped
from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.pending import Walk
from mgbcore._ext.capture.signatures import Rule
from mgbcore._ext.capture.tables import Tables
from mgbcore._ext.core import trees
from mgbcore._ext.core.layout import TensorLayout
from mgbcore._ext.core.tensor import Tensor, at_address
from mgbcore._ext.twins.watcher import call_unwatched
from mgbcore.capture.budget import Budget
from mgbcore.capture.collectives import CollectiveOnTapeError, Token, defer_in_two
from mgbcore.capture.describing import OpenShapeError, describe
from mgbcore.capture.elementwise_rules import rule_for_special
from mgbcore.capture.gains import Gains
from mgbcore.capture.in_numpy import run_plainly
from mgbcore.capture.names import name_of
from mgbcore.capture.programs import ProgramForm, RecordedProgram
from mgbcore.capture.rules import RULES, rule_for_ours, rule_for_scipy
from mgbcore.capture.torch_methods import refuse_if_ambiguous
from mgbcore.ops.randomness import draw_key
from mgbcore.runtime.limits import Room
from mgbcore.twins.callees import CALLEES
from mgbcore.twins.handlers import is_inside_try

# Why a program ended: a clause, or (a function, what happened to it, and perhaps why).
Reason: TypeAlias = str | tuple[Any, ...]
RETURNED = "the function returned"


def new_tables() -> Tables:
    return Tables(describe)


def worded(reason: Reason) -> str:
    if isinstance(reason, str):
        return reason
    function, event, *causes = reason
    cause = f" ({causes[0]})" if causes and causes[0] is not None else ""
    return f"{name_of(function)} {event}{cause}"


class Deferrer(Deferring):
    budget: Budget | None = None
    tokens: tuple[Token, ...] = ()  # one for each open tape
    # NumPy reuses a temporary only on platforms where it can see who called it.
    numpy_reuses_temporaries = (
        np.zeros((512, 512), bool, "F") | np.zeros((512, 512), bool)
    ).flags.fnc
    to_callers_kind: Callable[[Any], Any]  # for a GPU array that foreign code is given

    def __init__(self, tables: Tables, is_early: bool = True, is_hopeful: bool = True) -> None:
        super().__init__(CALLEES, tables, RULES)
        self.gains, self.may_repeat = Gains(tables, is_early, is_hopeful), True

    def keep_within(self, limit: int) -> None:
        """Holds the rest of the call to a memory limit, so NumPy must not be left any work."""
        self.budget = self.budget or Budget(limit)
        self.budget.limit = min(self.budget.limit, limit)
        self.records_all, self.may_repeat, self.memory_limit = True, False, self.budget.limit

    def room_for(
        self, program: RecordedProgram, targets: list[Tensor], reason: Reason
    ) -> Room | None:
        if self.budget is None:
            return None
        new_values = len(program.script.outputs) - len(targets)
        return self.budget.room_for(0 if reason == RETURNED else new_values)

    # Programs

    def new_program(self, walk: Walk) -> RecordedProgram:
        if (form := self.tables.forms.get(key := walk.form_key())) is None:
            self.tables.forms.put(key, form := ProgramForm(walk, self.tables.arenas))
        return RecordedProgram(form, walk)

    def execute(
        self, program: RecordedProgram, walk: Walk, targets: list[Tensor], reason: Reason
    ) -> list[Tensor]:
        self.tables.count(program.recording)
        if self.gains.is_worth_planning(program) or self.records_all:
            self.has_rounded |= program.is_inexact
            room = self.room_for(program, targets, reason)
            if room is not None and (room.taken or room.counted):
                self.tables.arenas.clear()  # an idle one may be larger than the room that is left
            results = program.run(walk, targets, not self.writes_to_out, room)
            if self.budget is not None:
                self.budget.carry(results)
            return results
        return run_plainly(program.script, walk.tensors(), targets)

    def must_check_now(self) -> bool:
        return is_inside_try()

    def copied(self, x: Tensor) -> Tensor:
        """A read-only copy with the same layout."""
        low, high = (end * x.itemsize for end in x.layout.span)
        span = TensorLayout(high - low, np.uint8)
        if self.budget is not None:
            self.budget.make_room_for_copy(high - low)
        copy = call_unwatched(at_address(x._storage, x._address + low, span, False, x.device).copy)
        if self.budget is not None:
            self.budget.carry([copy])
        return at_address(copy._storage, copy._address - low, x.layout, False, x.device)

    # Calls

    def rule_for(self, function: Any) -> Rule | None:
        """The rule for a function that `RULES` lacks, if it is SciPy's or mgbcore's own."""
        if isinstance(ufunc := getattr(function, "__self__", function), np.ufunc):
            return rule_for_special(ufunc, function, is_differentiated=bool(self.tapes))
        if str(getattr(function, "__module__", "")).startswith("scipy."):
            return rule_for_scipy(function)
        return rule_for_ours(function) if _module_of(function).startswith("mgbcore.") else None

    def python_behind(self, function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        """NumPy's Python source of a function without a rule, whose parts may have rules."""
        python = getattr(function, "_implementation", function)
        module = _module_of(python)
        if not module.startswith("numpy.") or module.startswith("numpy.random"):
            return None
        # Given a tensor, NumPy would dispatch to `__array_function__` and not run this code.
        is_handed_over = any(isinstance(x, Tensor) for x in leaves((args, kwargs)))
        return None if is_handed_over and not self.tapes else python

    def try_again(self, rule: Rule, args: tuple[Any, ...], kwargs: Any, lengths: Any) -> Any:
        """Retries a refused call with the values of its 0-d operands, or its results' shapes."""
        if isinstance(self.refusal, CollectiveOnTapeError):
            return defer_in_two(self, self.tokens, rule, args, kwargs or {})
        given, is_open = (args, kwargs or {}), isinstance(self.refusal, OpenShapeError)

        def as_parameter(x: Any) -> Any:
            if not isinstance(x, np.generic | np.ndarray | Tensor) or x.ndim or self.is_varying(x):
                return x
            is_length = x.dtype.kind in "biu" and (rule.is_ours or x is not args[0])
            is_setting = rule.is_ours and x is not args[0]
            reason = f"an argument of {rule.name}"
            return self.peek(x, reason).item() if is_length or is_setting else x

        # An operand of arithmetic must keep its dtype.
        if (
            rule.number_dtypes is None
            and (with_numbers := mapped(as_parameter, given)) is not given
        ):
            return self.defer_with_lengths(rule, lengths, *with_numbers)
        if is_open and lengths is None and any(map(self.is_varying, leaves(given))):
            args, kwargs = mapped(lambda x: self.peek(x, f"the shape of {rule.name}"), given)
            results = trees.flatten(call_unwatched(rule.plain, *args, **kwargs))[1]
            return self.defer_with_lengths(rule, tuple(x.shape for x in results), *given)
        return NotImplemented

    def draw_key(self, generator: Any) -> Tensor:
        key: Tensor = call_unwatched(draw_key, generator)
        return key

    def vet_method(self, name: str, args: tuple[Any, ...], kwargs: Any) -> None:
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        if not caller.startswith(("numpy.", "mgbcore.")):
            refuse_if_ambiguous(name, args, kwargs or {})

    def for_foreign_code(self, args: tuple[Any, ...], kwargs: Any) -> Any:
        return mapped(self.to_callers_kind, (args, kwargs))

    # Errors

    def gradient_error(self, reason: Reason) -> Exception:
        """The error for needing, for this reason, a value that is being differentiated."""
        cause = reason[-1] if isinstance(reason, tuple) else None
        if isinstance(cause, Exception) and not isinstance(cause, TraceError):
            error: Exception = type(cause)(*cause.args)  # the call itself is invalid
        else:
            error = TraceError(
                f"grad: {worded(reason)}, so the gradient of a value that is being differentiated "
                "would be lost. Use operations that mgbcore has, give the function a rule with "
                "mg.custom_vjp, or pass mg.stop_gradient(x)"
            )
        add_site(error, calling_site())
        return error


def _module_of(function: Any) -> str:
    """The name of a Python function's module. It is empty for any other callable."""
    return str(function.__globals__.get("__name__")) if isinstance(function, FunctionType) else ""

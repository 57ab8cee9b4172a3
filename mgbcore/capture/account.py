"""Watchers that list a call's programs and what was left to NumPy, for `explain` and its kin."""

import textwrap
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from mgbcore._errors import Site, TraceError, add_site, calling_site, quoted
from mgbcore._ext.capture.containers import leaves
from mgbcore._ext.capture.pending import Walk
from mgbcore._ext.capture.stand_ins import is_pending
from mgbcore._ext.capture.tables import Tables
from mgbcore._ext.core.tensor import Tensor, may_overlap
from mgbcore.capture.deferrer import RETURNED, Deferrer, Reason, worded
from mgbcore.capture.indexing import InPlace
from mgbcore.capture.names import name_of
from mgbcore.capture.programs import RecordedProgram
from mgbcore.dispatch.builtin import as_builtin
from mgbcore.dispatch.operator import Operator
from mgbcore.planner.plan import MemoryPlan

_MOST_LISTED = 50


class ProgramRun(NamedTuple):
    plan: MemoryPlan
    site: Site
    reason: str


class LeftCall(NamedTuple):
    name: str
    site: Site
    reason: str


class Explanation(str):
    """What `explain` returns. It shows as its text in a notebook or at the prompt too."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str.__str__(self)


class Accountant(Deferrer):
    def __init__(self, tables: Tables) -> None:
        super().__init__(tables)
        self.reports, self.may_repeat = True, False
        self.programs: dict[tuple[int, Site, str], ProgramRun] = {}
        self.runs, self.left = Counter[tuple[int, Site, str]](), Counter[LeftCall]()

    def execute(
        self, program: RecordedProgram, walk: Walk, targets: list[Tensor], reason: Reason
    ) -> list[Tensor]:
        self.note_program(program, walk, targets, reason)
        return super().execute(program, walk, targets, reason)

    def note_program(
        self, program: RecordedProgram, walk: Walk, targets: list[Tensor], reason: Reason
    ) -> None:
        site = program.form.outline.calls[-1][1] if reason == RETURNED else calling_site()
        key = program.form.recording, site, worded(reason)
        if key not in self.programs:
            room = self.room_for(program, targets, reason)
            self.programs[key] = ProgramRun(program.memory_plan(walk, targets, room), *key[1:])
        self.runs[key] += 1

    def report_call(self, function: Any, args: Any, kwargs: Any, reason: str) -> None:
        if function is Operator.__call__:  # it is foreign only once deferring has been declined
            name, reason = as_builtin(args[0]).label, str(self.refusal or reason)
        else:
            name = name_of(function)
        if _arrays_in((args, kwargs)):
            self.note_left(LeftCall(name, calling_site(), reason))

    def report_result(
        self, function: Any, args: Any, kwargs: Any, result: Any, refusal: Any
    ) -> None:
        operands = _arrays_in((args, kwargs))
        is_view = isinstance(result, np.ndarray | Tensor) and any(
            _is_view_of(result, x) for x in operands
        )
        is_value = (
            result is not None and not _arrays_in(result) and not isinstance(result, np.generic)
        )
        if operands and not (is_view or is_value or isinstance(function, InPlace)):
            reason = str(refusal or "mgbcore lacks this form of it").partition(". ")[0]
            self.note_left(LeftCall(name_of(function), calling_site(), reason))

    def note_left(self, call: LeftCall) -> None:
        self.left[call] += 1

    def note_last_program(self) -> None:
        """Notes the program that would end the call, without running it."""
        if (last := self.final_walk()) is not None:
            self.note_program(*last, [], RETURNED)

    def raise_any_violation(self) -> None:
        """Does nothing: only a strict call can have a violation."""

    def largest_plan(self) -> MemoryPlan:
        plans = [run.plan for run in self.programs.values()]
        return max(
            plans,
            key=lambda x: (x.arena_bytes, x.unplanned_bytes),
            default=MemoryPlan((), (), 0, 0, 0),
        )

    def explanation(self, name: str) -> Explanation:
        runs, left = self.runs.total(), self.left.total()
        parts = [
            f"{name}: {_counted(runs, 'program')}, and {_counted(left, 'call')} left to other code"
        ]
        for number, (key, run) in enumerate(list(self.programs.items())[:_MOST_LISTED], 1):
            heading = f"program {number}{_times(self.runs[key])} ended because {run.reason}"
            parts.append(f"{heading}\n{_where(run.site)}\n{textwrap.indent(str(run.plan), '  ')}")
        if self.left:
            lines = [
                f"  {call.name}{_times(count)}: {call.reason}\n  {_where(call.site)}"
                for call, count in list(self.left.items())[:_MOST_LISTED]
            ]
            parts.append("\n".join(["left to NumPy or to other code:", *lines]))
        if max(len(self.programs), len(self.left)) > _MOST_LISTED:
            parts.append(f"Only the first {_MOST_LISTED} of each are listed.")
        return Explanation("\n\n".join(parts))


class StrictAccountant(Accountant):
    """Raises unless the call is one program."""

    ending: tuple[Site, str] | None = None
    violation: TraceError | None = None

    def note_program(
        self, program: RecordedProgram, walk: Walk, targets: list[Tensor], reason: Reason
    ) -> None:
        if self.ending is None:
            self.ending = calling_site(), worded(reason)
        elif self.violation is None:
            self.violation = _violation(
                self.ending[0], f"a program ended early, because {self.ending[1]}"
            )

    def note_left(self, call: LeftCall) -> None:
        if self.violation is None:
            self.violation = _violation(
                call.site, f"{call.name} is no part of a program: {call.reason}"
            )

    def raise_any_violation(self) -> None:
        if self.violation is not None:
            raise self.violation


def _violation(site: Site, what: str) -> TraceError:
    error = TraceError(f"compile: with strict=True a call must be one program, but {what}")
    add_site(error, site)
    return error


def _arrays_in(value: Any) -> list[Any]:
    return [x for x in leaves(value) if is_pending(x) or isinstance(x, np.ndarray | Tensor)]


def _is_view_of(view: Any, array: Any) -> bool:
    if isinstance(view, Tensor) and isinstance(array, Tensor):
        return view is not array and may_overlap(view, array)
    is_numpys = isinstance(view, np.ndarray) and isinstance(array, np.ndarray)
    return is_numpys and view is not array and (np.may_share_memory(view, array) or not view.size)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _times(count: int) -> str:
    return f" ({count} times)" if count > 1 else ""


def _where(site: Site) -> str:
    return f"  at {quoted(site)}" if site else "  at an unknown line"

"""Estimates whether planning a program pays, and whether watching a function does.

Costs are rough figures in nanoseconds. They are counted, never measured, so that decisions repeat.
"""

from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.tables import Tables
from mgbcore.capture.programs import RecordedProgram

_TO_PLAN, _TO_PLAN_AN_OPERATOR = 300_000, 70_000
_TO_WATCH, _PER_HOOK, _TO_RECORD, _PER_HANDLER = 4_000, 40, 700, 25_000
_TO_START_A_PROGRAM, _TO_REPEAT_A_PROGRAM = 10_000, 4_000
_TO_START_PLAINLY, _TO_CALL_PLAINLY = 25_000, 8_000
# The next three are twice what a tight loop measures, since other work empties the caches.
_TO_BIND, _TO_BIND_AN_OPERATOR, _TO_DESCRIBE = 30_000, 12_000, 8_000
_TO_TRACE_A_DESCRIPTION = 100_000
_MOST_LOST = 3_000_000


class Gains:
    """What one watched call has gained over the plain function."""

    __slots__ = (
        "_always_lost", "_describing_before", "_gained", "_is_early", "_is_hopeful", "_lost",
        "_tables",
    )  # fmt: skip

    def __init__(self, tables: Tables, is_early: bool, is_hopeful: bool) -> None:
        """`is_early` excuses a first call's one-time costs, since later calls reuse that work.

        Unless `is_hopeful`, the next calls will probably run plain, so a plan must pay at once.
        """
        self._is_early, self._is_hopeful = is_early, is_hopeful
        self._gained = self._lost = 0.0
        self._always_lost = 0.0  # the part of the loss that no earlier call could have changed
        self._tables, self._describing_before = tables, _cost_of_describing(tables)

    def is_worth_planning(self, program: RecordedProgram) -> bool:
        """Counts a run and decides, assuming that a program which ran often will keep running."""
        form = program.form
        form.runs, program.runs = form.runs + 1, program.runs + 1
        saving = program.saving - _TO_START_A_PROGRAM
        if program.is_planned:
            self._gained += saving
            return True
        to_plan = _TO_PLAN + _TO_PLAN_AN_OPERATOR * form.operator_count
        # While new shapes tend to fit a template, all runs of a form share the cost of planning.
        runs = form.runs if form.classes.are_worth_deriving else program.runs
        if runs > program.runs:
            saving -= (_TO_BIND + _TO_BIND_AN_OPERATOR * form.operator_count) / program.runs
        expected_runs = runs**2 if self._is_hopeful else 1
        is_worth_it = form.must_be_planned or saving * expected_runs >= to_plan
        if is_worth_it or (saving > 0 and (runs > 1 or self._is_early)):
            self._gained += saving
        if not is_worth_it and (saving <= 0 or runs == 1):
            loss = _TO_START_PLAINLY + _TO_CALL_PLAINLY * len(form.outline.calls)
            self._lost += loss
            if program.saving <= _TO_START_A_PROGRAM:
                self._always_lost += loss
        return is_worth_it

    def should_record_less(self, may_round: bool) -> bool:
        """Whether this call has wasted much time recording programs that NumPy then ran.

        What is recorded decides what fuses into a sum, and so how that rounds. If the call
        `may_round`, the answer must therefore not depend on earlier calls.
        """
        return (self._always_lost if may_round else self._lost) > _MOST_LOST

    def have_paid(self, watcher: Deferring) -> bool:
        overhead = (
            _TO_WATCH
            + _PER_HOOK * watcher.hooks_passed
            + _TO_RECORD * watcher.calls_recorded
            + _PER_HANDLER * watcher.handlers_called
            + _TO_REPEAT_A_PROGRAM * watcher.repeat_count
        )
        if not self._is_early:
            overhead += _cost_of_describing(self._tables) - self._describing_before
        lost = self._lost * (self._lost > _MOST_LOST or not self._is_early)
        return self._gained + watcher.saved_by_repeats - lost > overhead


def _cost_of_describing(tables: Tables) -> int:
    traced = _TO_TRACE_A_DESCRIPTION * tables.descriptions_traced
    return _TO_DESCRIBE * tables.descriptions_made + traced

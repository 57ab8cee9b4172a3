"""Estimates whether planning a program pays, and whether watching a function does.

Costs are rough figures in nanoseconds. They are counted, never measured, so that decisions repeat.
"""

from mgbcore._ext.capture.deferring import Deferring
from mgbcore._ext.capture.tables import Tables
from mgbcore.capture.programs import RecordedProgram

_TO_WATCH, _PER_HOOK, _TO_RECORD, _PER_HANDLER = 4_000, 40, 700, 25_000
_TO_REPEAT_A_PROGRAM = 4_000
# To describe is twice what a tight loop measures, since other work empties the caches.
_TO_DESCRIBE, _TO_TRACE_A_DESCRIPTION = 8_000, 100_000
_MOST_EXCUSED = 3_000_000


class Gains:
    """What one watched call has gained over the plain function."""

    __slots__ = ("_describing_before", "_gained", "_is_early", "_is_hopeful", "_lost", "_tables")

    def __init__(self, tables: Tables, is_early: bool, is_hopeful: bool) -> None:
        """`is_early` excuses a first call's one-time costs, since later calls reuse that work.

        Unless `is_hopeful`, the next calls will probably run plain, so a plan must pay at once.
        """
        self._is_early, self._is_hopeful = is_early, is_hopeful
        self._gained = self._lost = 0.0
        self._tables, self._describing_before = tables, _cost_of_describing(tables)

    def is_worth_planning(self, program: RecordedProgram) -> bool:
        """Counts a run and decides, assuming that a program which ran often will keep running."""
        form = program.form
        form.runs, program.runs = form.runs + 1, program.runs + 1
        saving = program.saving - form.cost.to_start
        if program.is_planned:
            self._gained += saving
            return True
        # While new shapes tend to fit a template, all runs of a form share the cost of planning.
        runs = form.runs if form.classes.are_worth_deriving else program.runs
        if runs > program.runs:
            saving -= form.cost.to_bind / program.runs
        expected_runs = runs**2 if self._is_hopeful else 1
        is_worth_it = form.must_be_planned or saving * expected_runs >= form.cost.to_plan
        if is_worth_it or (saving > 0 and (runs > 1 or self._is_early)):
            self._gained += saving
        if not is_worth_it and (saving <= 0 or runs == 1):
            self._lost += form.cost.to_run_plainly
        return is_worth_it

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
        lost = self._lost * (self._lost > _MOST_EXCUSED or not self._is_early)
        return self._gained + watcher.saved_by_repeats - lost > overhead


def _cost_of_describing(tables: Tables) -> int:
    traced = _TO_TRACE_A_DESCRIPTION * tables.descriptions_traced
    return _TO_DESCRIBE * tables.descriptions_made + traced

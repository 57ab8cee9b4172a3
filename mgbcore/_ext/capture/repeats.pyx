"""Runs a program again as it ran last, with no Python in between: the step of a warm loop."""

from mgbcore._ext.call.executable cimport Executable
from mgbcore._ext.capture.pending cimport Walk


cdef class Repeatable:
    """Repeatable(recording, is_inexact, saving, losses): what the ledger knows of a program.

    The losses are those on NumPy's time, in nanoseconds: of a first run if its shapes are new, and
    of any further run.
    """

    def __init__(self, recording, bint is_inexact, double saving, tuple losses not None):
        self.recording, self.is_inexact, self.saving = recording, is_inexact, saving
        self.first_loss, self.further_loss = losses

    def repeat_with(
        self, Executable executable not None, list hazards not None, Py_ssize_t result_count,
        Py_ssize_t target_count,
    ):
        """The executable's first results are returned, and its last go into the targets."""
        self.executable, self.hazards = executable, hazards
        self.result_count, self.target_count = result_count, target_count

    cdef list repeat(self, Walk walk, list targets):
        """The results, or None if the last executable does not suit these targets."""
        # Another thread may replace these while the program runs.
        executable, hazards, result_count = self.executable, self.hazards, self.result_count
        if executable is None or len(targets) != self.target_count:
            return None
        if not targets:
            return executable.run(walk.tensors(), None)
        if not executable.suits(targets):
            return None
        results = executable.run_into(walk.tensors(), targets, hazards)
        return None if results is None else results[:result_count]

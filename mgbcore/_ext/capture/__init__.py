"""The parts of `mgbcore.capture` that run for every recorded operation."""

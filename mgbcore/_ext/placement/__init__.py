"""The searches for buffers' offsets in an arena, behind `mgbcore.planner.place`."""

"""From calls of operators to a graph."""

"""Operators that copy elements to positions which follow from shapes alone."""

"""Operators that change a layout and move no data, and assignment through them."""

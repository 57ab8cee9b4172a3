"""Operators that read or write at positions which are data."""

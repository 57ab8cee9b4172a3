"""Tracing, programs, and `compile` with its cache."""

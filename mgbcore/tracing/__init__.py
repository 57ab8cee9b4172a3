"""Tracing: runs a function on tensors without values, and records its operators as a graph."""

"""Graphs of operators, their lowering to kernels, and the passes over those."""

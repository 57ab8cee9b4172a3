"""Graphs of operators: inference, gradients, lowering to kernels, and the passes over those."""

from mgbcore.graph.node import InferType
from mgbcore.ops.operator import DepType

__all__ = ["DepType", "InferType"]

"""Graphs of operators: inference, gradients, lowering to kernels, and the passes over those."""

from mgbcore.dispatch.operator import DepType
from mgbcore.graph.node import InferType

__all__ = ["DepType", "InferType"]

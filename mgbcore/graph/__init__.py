"""Graphs of operators: inference, gradients, lowering to kernels, and the passes over those."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.dispatch.operator import DepType
from mgbcore.graph.node import InferType

__all__ = ["DepType", "InferType"]
_publish(__name__, __all__)

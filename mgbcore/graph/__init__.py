"""Graphs of operators: their shapes, stages and gradients. Nothing here knows of kernels."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.dispatch.operator import DepType
from mgbcore.graph.node import InferType

__all__ = ["DepType", "InferType"]
_publish(__name__, __all__)

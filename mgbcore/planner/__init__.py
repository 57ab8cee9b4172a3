"""The memory planner: which buffers share memory, and where each lies in the arena."""

from mgbcore.planner.placement import Placement, place

__all__ = ["Placement", "place"]

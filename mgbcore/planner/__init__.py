"""The memory planner: which buffers share memory, and where each lies in the arena."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.planner.placement import Placement, place

__all__ = ["Placement", "place"]
_publish(__name__, __all__)

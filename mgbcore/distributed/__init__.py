"""Collectives over MPI. mpi4py is imported, and MPI started, when the first one is called."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.distributed.collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    broadcast,
    gather,
    reduce,
    reduce_scatter,
    scatter,
)

__all__ = [
    "all_gather", "all_reduce", "all_to_all", "broadcast", "gather", "reduce", "reduce_scatter",
    "scatter",
]  # fmt: skip
_publish(__name__, __all__)

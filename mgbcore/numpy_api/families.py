"""Importing this fills the registry with every family of NumPy's functions."""

from mgbcore.numpy_api import (  # noqa: F401
    elementwise,
    forwarded,
    indexing,
    movement,
    norms,
    products,
    reductions,
    sorting,
    statistics,
    views,
)
from mgbcore.numpy_api.creation import TAKE_LIKE as TAKE_LIKE
from mgbcore.numpy_api.registry import FUNCTIONS as FUNCTIONS

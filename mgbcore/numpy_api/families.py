"""Importing this fills the registry with every family of NumPy's functions."""

from mgbcore.numpy_api import (  # noqa: F401
    elementwise,
    forwarded,
    fourier,
    histograms,
    indexing,
    linalg,
    memory,
    movement,
    products,
    ranking,
    reductions,
    segments,
    signals,
    sorting,
    statistics,
    views,
)
from mgbcore.numpy_api.creation import TAKE_LIKE as TAKE_LIKE
from mgbcore.numpy_api.registry import FUNCTIONS as FUNCTIONS
from mgbcore.numpy_api.registry import implementation_of as implementation_of
